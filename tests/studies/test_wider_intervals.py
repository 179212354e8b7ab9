"""No rule of the layers, transfer or replay study claims more when an interval is wider.

Each rule is turned into the set of things that it claims. Widening may only take some away.
"""

import re
from dataclasses import replace

import numpy as np
import pytest

from interp.sections.layers import ANSWERS, NEED_NO_PROBE, SIGNALS
from interp.sections.replay import FINDINGS
from interp.sections.transfer import FINDINGS as TRANSFER_FINDINGS
from interp.stats.baseline import advantage, at_least_chance
from interp.stats.estimate import Estimate
from interp.studies import answers, layers, replay
from interp.studies.transfer import rule as transfer

VERDICTS = ("said_true", "said_false")
CLAIMS = {
    "not_testable": set(),
    "no_signal": set(),
    "one_format": {"signal"},
    "inconclusive": {"signal"},
    "confounded": {"signal"},
    "not_separated": {"signal"},
    "transfers": {"signal", "transfers"},
    "format_specific": {"signal", "format_specific"},
    "wrongness": {"signal", "wrongness"},
    "beyond_text": {"signal", "beyond_text"},
}


def transfer_claims(auc, lead):
    matrix = {"auc": {s: {t: auc() for t in "ab"} for s in "ab"}, "shortfall": {"a": {"b": lead()}}}
    inverted = {"inverted"} if transfer.inverted(matrix, "a", "b") else set()
    return CLAIMS[transfer.conclude(matrix, "a", "b")] | inverted


def one_format_claims(auc, lead):
    return CLAIMS[transfer.conclude({"auc": {"a": {"a": auc()}}}, "a", None)]


def left_out_claims(auc, lead):
    return CLAIMS[transfer.carries(auc(), auc(), lead())] - {"signal"}


def text_claims(auc, lead):
    """A probe that no warning names is taken to be free of doubt."""
    leads = {probe: advantage(auc(), lead()) for probe in ("token", "residual")}
    warnings = "".join(transfer.text_warning("Here", at_least_chance(auc()), leads))
    return {probe for probe in leads if probe not in warnings}


def layers_claims(auc, lead, confounded=False):
    within = {"advantage_over_text": {said: advantage(auc(), lead()) for said in VERDICTS}}
    return CLAIMS[layers.conclude(auc(), ["a"] * layers.passes(within), confounded)]


def confounded_claims(auc, lead):
    return layers_claims(auc, lead, confounded=True)


def answers_claims(auc, lead):
    probe = auc()
    signals = {
        name: {"auc": auc(), "advantage": advantage(probe, lead())} for name in NEED_NO_PROBE
    }
    said = answers.answers_sentence({"n": 9, "n_wrong": 4, "signals": signals})
    phrases = ["beats each", *(f"by {SIGNALS[name]}" for name in NEED_NO_PROBE)]
    return {phrase for phrase in phrases if phrase in said}


def replay_claims(auc, lead):
    probe = auc()
    return CLAIMS[replay.conclude(probe, advantage(probe, lead()))]


def claims_at(rule, seed, widening):
    """The estimates depend on the seed alone. Each end moves out by up to `widening`, and some
    intervals are lost altogether."""
    rng = np.random.default_rng(seed)

    def estimate(least, most):
        value = rng.uniform(least, most)
        down, up = rng.uniform(0, 0.08, 2) + widening * rng.random(2) * (rng.random() < 0.5)
        found = Estimate(value, value - down, value + up, 99)
        return replace(found, low=None, high=None) if rng.random() < widening / 5 else found

    return rule(lambda: estimate(0.3, 1), lambda: estimate(-0.2, 0.5))


@pytest.mark.parametrize(
    "rule",
    [
        transfer_claims,
        one_format_claims,
        left_out_claims,
        text_claims,
        layers_claims,
        confounded_claims,
        answers_claims,
        replay_claims,
    ],
)
def test_a_wider_interval_adds_no_claim(rule):
    weakened = 0
    for seed in range(400):
        claims = [claims_at(rule, seed, widening) for widening in (0, 0.05, 0.2, 0.6)]
        assert claims[0] >= claims[1] >= claims[2] >= claims[3], seed
        weakened += claims[0] != claims[3]
    assert weakened > 20


@pytest.mark.parametrize("words", [ANSWERS, layers.REASONS, TRANSFER_FINDINGS, FINDINGS])
def test_what_is_not_shown_is_not_denied(words):
    for conclusion in words.keys() - {"format_specific"}:
        assert not re.search(r"^No\b|cannot|does not|no sign", words[conclusion]), conclusion
