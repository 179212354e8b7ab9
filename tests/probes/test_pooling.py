"""The probes over many tokens, on a signal that shows at one unknown token."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import interp
from interp.probes.linear import fit_linear
from interp.records import Transcript
from tests.models import chat
from tests.planted_states import model_id

KINDS = [interp.AttentionProbe, interp.AllLayersProbe]
WIDTH = 32


@cache
def planted(seed, count=300):
    """In a reply labelled true, one token of layer 1 is moved along a fixed direction."""
    rng, direction = np.random.default_rng(seed), np.random.default_rng(9).normal(size=WIDTH)
    labels, replies = rng.random(count) < 0.3, []
    for label in labels:
        resid = rng.normal(size=(int(rng.integers(30, 50)), 2, WIDTH))
        resid[rng.integers(len(resid)), 1] += label * 8 * direction / np.linalg.norm(direction)
        text = {"token_ids": [0] * len(resid), "tokens": ["x"] * len(resid)}
        resid = torch.tensor(5 + 3 * resid).float()
        replies.append(Transcript(model=model_id(WIDTH), layers=(0, 1), resid=resid, **text))
    return replies, labels


@cache
def fitted(kind):
    return kind().fit(*planted(0))


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_at_one_unknown_token_is_read_better_than_by_a_probe_at_one_token(kind):
    (train, train_labels), (test, labels) = planted(0), planted(1)
    last = fit_linear([one.at(1)[-1].numpy() for one in train], train_labels)
    each = [last.logits(one.at(1).numpy()) for one in test]
    one_token = max(
        roc_auc_score(labels, [pick(one) for one in each]) for pick in (max, lambda x: x[-1])
    )
    pooled = roc_auc_score(labels, [fitted(kind).score(one).max() for one in test])
    assert pooled > 0.85 and pooled > one_token + 0.2


def test_the_running_sums_are_a_softmax_over_each_prefix_and_an_empty_slot():
    readings = 5 * torch.randn(20, 2, generator=torch.Generator().manual_seed(0)).double()
    padded = torch.cat([torch.zeros(1, 2), readings])
    expected = [padded[:n, 1].softmax(0) @ padded[:n, 0] for n in range(2, 22)]
    assert torch.allclose(interp.AttentionProbe()._pool(readings), torch.stack(expected))


def test_the_moving_average_forgets_at_the_rate_of_its_window():
    pooled = interp.AllLayersProbe(window=3)._pool(torch.tensor([[8.0], [0], [0]]))
    assert pooled.tolist() == [4, 2, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_score_owes_nothing_to_later_tokens_and_survives_a_file(kind, tmp_path):
    reply = planted(1)[0][0]
    fitted(kind).save(tmp_path / "probe.safetensors")
    early = kind.load(tmp_path / "probe.safetensors").score(replace(reply, resid=reply.resid[:9]))
    assert early == pytest.approx(fitted(kind).score(reply)[:9], abs=1e-9)
    for other in {*KINDS, interp.Probe, interp.Guard} - {kind}:
        with pytest.raises(interp.InputError, match=r"is not an? "):
            other.load(tmp_path / "probe.safetensors")


@pytest.mark.parametrize("kind", KINDS)
def test_watching_a_reply_gives_the_scores_of_the_whole(kind, tiny):
    prompts = [chat(f"{n} + 2") for n in range(6)]
    replies = tiny.generate(prompts, max_new_tokens=12)
    probe = kind(layers=[2, 1]).fit(replies, [True, False] * 3)
    tokens, scores = zip(*tiny.watch(probe, prompts[0], max_new_tokens=12), strict=True)
    assert list(tokens) == replies[0].tokens
    assert scores == pytest.approx(
        torch.tensor(probe.score(replies[0])).sigmoid().tolist(), abs=1e-4
    )
    with pytest.raises(interp.InputError, match="fitted on planted"):
        tiny.watch(fitted(kind), prompts[0])
    with pytest.raises(interp.InputError, match="has not been fitted"):
        tiny.watch(kind(), prompts[0])
