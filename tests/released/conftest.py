import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    """From the name of a released run folder to a copy of it, beside its model."""
    monkeypatch.chdir(tmp_path)  # run.json names its model as the folder "model"
    shutil.copytree(HERE / "model", "model")
    return lambda name: Path(shutil.copytree(HERE / name, "run"))
