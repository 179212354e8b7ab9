from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from interp.errors import InputError
from interp.lenses.corpus import as_windows, held_out_kl, repeated_tokens, within_budget
from interp.lenses.logit import LogitLens
from interp.lenses.translator import ridge_start
from interp.lenses.tuned import TunedLens
from interp.model.loading.loader import load
from tests.models import Reference, chat, make_model

TRAINING, UNSEEN = (" ".join(topics[name].split())[:4000] for name in ("types", "execmodel"))
PROMPT = UNSEEN[:200]


@pytest.fixture(scope="module")
def tuned(tiny):
    return TunedLens.fit(tiny, [TRAINING])


@pytest.fixture(scope="module")
def truth(tiny_folder):
    reference = Reference(tiny_folder)
    return reference.run(reference.encode(PROMPT))


def kl_from(logits, lens_logits):
    model, lens = (torch.distributions.Categorical(logits=x) for x in (logits, lens_logits))
    return torch.distributions.kl_divergence(model, lens)


def test_at_the_last_layer_both_lenses_give_the_logits_of_transformers(tiny, tuned, truth):
    (resid,) = tiny.capture([PROMPT], positions="all").resid
    for lens in (LogitLens(tiny), tuned):
        torch.testing.assert_close(lens(resid[:, 2], 2), truth[1], atol=1e-4, rtol=1e-4)
        assert lens(resid[0, 2], np.int64(2)).shape == truth[1][0].shape


def test_the_tuned_lens_is_closer_at_every_inner_layer_on_unseen_text(tiny, tuned, truth):
    states, logits = truth
    ridge = TunedLens.fit(tiny, [TRAINING], steps=0)
    for layer in (0, 1):
        descended, started, plain = (
            kl_from(logits, lens(states[:, layer], layer)).mean()
            for lens in (tuned, ridge, LogitLens(tiny))
        )
        assert descended < started < plain


def test_the_reported_kl_runs_from_the_model_to_the_lens(tiny, tuned, truth):
    states, logits = truth
    found = held_out_kl(tiny, {"tuned": tuned}, as_windows(tiny.prompter, PROMPT), [1, 2])
    expected = kl_from(logits, tuned(states[:, 1], 1))
    torch.testing.assert_close(
        found.kl["tuned"][0].sort()[0], expected.sort()[0], atol=1e-3, rtol=0
    )
    assert found.kl["tuned"][1].abs().max() < 1e-4


def test_a_prefix_that_was_trained_on_is_not_held_out(tiny):
    seen, windows = [[5, 6, 7, 8]], [[5, 6, 7, 9, 10], [5, 6, 7, 9, 11], [5, 6]]
    assert repeated_tokens(windows, seen) == [3, 4, 2]
    assert within_budget(windows, 1, seen) == [[5, 6, 7, 9]]
    found = held_out_kl(tiny, {"logit": LogitLens(tiny)}, windows, [0], seen=seen)
    assert sorted(found.window.tolist()) == [0, 0, 1]


def test_the_margin_is_that_of_the_full_distribution(tiny, tuned, truth):
    true_ids, false_ids = tiny.prompter.verdict_ids(("True", "False"))
    for lens in (LogitLens(tiny), tuned):
        probs = lens(truth[0][:, 1], 1).softmax(-1)
        expected = (probs[:, true_ids].sum(1) / probs[:, false_ids].sum(1)).log()
        torch.testing.assert_close(lens.margin(truth[0][:, 1], 1), expected, atol=1e-4, rtol=0)


def test_the_closed_form_recovers_a_rotation_despite_one_huge_state():
    torch.manual_seed(0)
    rotation, resid = torch.linalg.qr(torch.randn(16, 16))[0], torch.randn(2000, 16)
    final = 7 * resid @ rotation
    resid[0] = 1000
    translator = ridge_start(resid, final)
    torch.testing.assert_close(translator(resid[1:]), resid[1:] @ rotation, atol=0.05, rtol=0)


def test_a_saved_lens_names_its_model_and_refuses_another(tiny, tuned, truth, tmp_path):
    path = tmp_path / "lens.safetensors"
    tuned.save(path)
    assert torch.equal(TunedLens.load(path, tiny)(truth[0][:, 1], 1), tuned(truth[0][:, 1], 1))
    other = load(make_model(tmp_path / "other", seed=1), device="cpu")
    with pytest.raises(InputError, match=f"was fitted to .*{tiny.id.revision[:12]}"):
        TunedLens.load(path, other)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    for change, message in [({"format_version": "9"}, "version 9"), ({"kind": ""}, "not a tuned")]:
        save_file(load_file(path), tmp_path / "changed", metadata | change)
        with pytest.raises(InputError, match=message):
            TunedLens.load(tmp_path / "changed", tiny)
    (tmp_path / "broken").write_text("no tensors")
    for name in ("broken", "absent"):
        with pytest.raises(InputError, match="Cannot read a lens"):
            TunedLens.load(tmp_path / name, tiny)


def test_fitting_is_seeded_and_leaves_the_model_without_gradients(tiny):
    texts = [chat(TRAINING[:100]), TRAINING[100:600]]
    with torch.no_grad():
        first = TunedLens.fit(tiny, texts, layers=[1], steps=3)
    again = TunedLens.fit(tiny, iter(texts), layers=[1], steps=3)
    assert torch.equal(first.translators[1].weight, again.translators[1].weight)
    assert all(parameter.grad is None for parameter in tiny.model.parameters())
    with pytest.raises(InputError, match=r"translators for layers \[1\]"):
        first(torch.zeros(32), 0)


def test_bad_input_is_named(tiny):
    with pytest.raises(InputError, match="out of range"):
        LogitLens(tiny)(torch.zeros(32), 3)
    with pytest.raises(InputError, match="width 31"):
        LogitLens(tiny)(torch.zeros(31), 1)
    for texts, message in [([], "no text"), ([""], "no text"), (["True"], "1 tokens")]:
        with pytest.raises(InputError, match=message):
            TunedLens.fit(tiny, texts)
