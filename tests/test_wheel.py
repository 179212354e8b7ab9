"""The wheel works by itself, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import interp


@pytest.mark.slow
def test_the_installed_wheel_runs_on_a_users_file(tiny_folder, tmp_path):
    site = tmp_path / "site"
    install = ["pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([sys.executable, "-m", *install, Path(__file__).parents[1]], check=True)
    assert (site / "interp" / "py.typed").exists()
    assert (site / "interp" / "data" / "capitals.csv").exists()
    assert not (site / "experiments").exists()

    rows = [f"{s.text},{s.label}" for s in interp.arithmetic(24)]
    (tmp_path / "mine.csv").write_text("\n".join(["statement,label", *rows]))
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "text": True}
    where = [sys.executable, "-c", "import interp; print(interp.__file__)"]
    assert str(site) in subprocess.check_output(where, **elsewhere)
    flags = ["--model", tiny_folder, "--max-new-tokens", "3", "--resamples", "50"]
    command = [site / "bin" / "interp", "run", "--data", "mine.csv", *flags]
    assert "Report:" in subprocess.check_output(command, **elsewhere)
    assert (tmp_path / "runs" / "default" / "report.html").stat().st_size > 10_000
