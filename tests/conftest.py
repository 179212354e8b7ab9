import os

import pytest
from hypothesis import settings

# The expected values are a CPU's, in float32. With a GPU in sight, `auto` would mean bfloat16.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Whole studies go first, so that no worker is left with a long file at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("tests", "studies", "runs"))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests.models import make_model

    return make_model(tmp_path_factory.mktemp("tiny-qwen2"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    from interp.model.loading.loader import load

    return load(tiny_folder, device="cpu")
