import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# The expected values are a CPU's, in float32. With a GPU in sight, `auto` would mean bfloat16.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# Importing torch and transformers makes a million objects, which the collector would keep visiting.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


SLOW_FIXTURES = {"chromium", "smol", "smollm3"}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
    # Whole studies go first, so that no worker is left with a long file at the end.
    items.sort(key=lambda item: item.path.parent.name not in ("tests", "studies", "runs"))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests.models import make_model

    return make_model(tmp_path_factory.mktemp("tiny-qwen2"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    from interp.model.loading.loader import load

    return load(tiny_folder, device="cpu")


@pytest.fixture(scope="session", autouse=True)
def save_plot():
    """Plots are built, but saved as empty files: rendering one takes longer than most tests."""
    from interp.report.parts import Plot

    def save_empty(plot, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for suffix in ("png", "pdf"):
            Path(folder, f"{plot.name}.{suffix}").touch()

    real = Plot.save
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plot, "save", save_empty)
        yield real


@pytest.fixture(scope="session", autouse=True)
def own_assets_cache(tmp_path_factory):
    """The hashes of the tests' model folders stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("assets"))
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", folder)
        patch.setenv("HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(scope="session", autouse=True)
def has_nvidia_card():
    """A card that PyTorch cannot use would stop every test that leaves the device to `auto`."""
    import torch

    from interp.model import hardware

    real = hardware._has_nvidia_card
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "_has_nvidia_card", lambda: False)
        patch.setattr(torch.backends.cuda, "is_built", torch.cuda.is_available)
        yield real


@pytest.fixture
def passes(monkeypatch):
    """How many tokens each forward pass of a HookedTransformer is given."""
    from transformer_lens.components import Embed

    counts, forward = [], Embed.forward

    def counted(embed, tokens):
        counts.append(tokens.numel())
        return forward(embed, tokens)

    monkeypatch.setattr(Embed, "forward", counted)
    return counts


@pytest.fixture
def real_figures(save_plot, monkeypatch):
    monkeypatch.setattr("interp.report.parts.Plot.save", save_plot)


@pytest.fixture
def no_model_work(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("The model was loaded.")

    monkeypatch.setattr("interp.model.engine.engine.Engine.__init__", refuse)
