"""The first screen's answers, the terms, and the dialogue that it opens on."""

import json
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import interp
from benchmarks import planted
from interp.auditing import rule
from interp.auditing.settings import AuditSettings
from interp.auditing.wording import ANSWERS
from interp.report.glossary import Definitions, glossary
from interp.report.page import strip_of
from interp.report.token_view import opening_dialogue
from interp.results import from_json
from interp.sections import layers, replay, transfer
from interp.sections.audit import lead_takeaway
from interp.stats.estimate import Estimate
from interp.studies.steering.rule import Conclusion
from tests.sections import released_results

REFERENCE = json.loads((Path(__file__).parents[2] / "figures" / "results.json").read_text())


def takeaways(results):
    results = {key: found for key, found in results.items() if key != "run"}
    return {
        key: interp.Study.built_in(key).takeaway(from_json(found)) for key, found in results.items()
    }


@pytest.mark.parametrize(("results", "count"), [(released_results("results"), 8), (REFERENCE, 4)])
def test_every_headline_is_one_plain_sentence(results, count):
    found = takeaways(results)
    assert len(found) == count
    for one in found.values():
        assert len(one.sentence.split()) <= 50 and ". " not in one.sentence
        assert not re.search(r"_|None|undefined", f"{one.sentence} {one.note}")
        assert not one.values or re.search(r"\d \[.+\], against", one.sentence)


@pytest.mark.parametrize(
    ("values", "rest"),
    [
        ({}, "."),
        ({"a": Estimate.undefined("too few"), "b": 0.7}, "."),
        (
            {"a": Estimate(0.5, 0.44, 0.56, 9)},
            ": the AUC is 0.50 [0.44, 0.56], against 0.5 by chance.",
        ),
        ({"a": 0.9, "b": np.nan, "c": 0.7}, ": the AUC is 0.90, against 0.70 for c."),
    ],
)
def test_a_sentence_has_the_estimate_and_the_first_baseline_that_is_defined(values, rest):
    assert interp.Takeaway("No warning", "AUC", values).sentence == f"No warning{rest}"


def test_each_number_is_the_one_that_its_conclusion_rests_on():
    results, found = REFERENCE, takeaways(REFERENCE)
    first = {name: next(iter(one.values.values()), None) for name, one in found.items()}
    carried = results["transfer"]["token"]["auc"]["arithmetic"]["capitals"]
    assert first["transfer"] == Estimate(**carried)
    assert first["layers"] == Estimate(**results["layers"]["best"]["probe"]["auc"])
    assert first["timing"] == Estimate(**results["timing"]["pairs"]["audit"]["window_auc"]["auc"])


@pytest.mark.parametrize(("sign", "measure"), [(1, "AUC from"), (-1, "AUC for a lower score from")])
def test_a_lead_stands_beside_its_baseline_over_the_same_tokens(sign, measure):
    events = np.arange(400) < 200
    scores, asked = np.random.default_rng(0).normal(size=(2, 400, 30))
    scores[events, 23:] += sign  # an AUC of 0.76
    asked[events, 23:] += 2 * sign  # and of 0.92
    found = interp.audit(scores, [30] * 400, events, baselines={"asking": asked}, resamples=200)
    takeaway = lead_takeaway(found, "score", "event", "")
    assert takeaway.answer.endswith("is not shown to beat a control")
    assert takeaway.measure.startswith(f"{measure} 7 to 2 tokens")
    values = {key: one.value for key, one in takeaway.values.items()}
    assert values == pytest.approx({"the score": 0.76, "asking": 0.92}, abs=0.025)


def test_asking_now_and_then_is_the_baseline_of_a_probe_that_does_not_beat_it():
    trials = planted.asked_now_and_then(np.random.default_rng(0), 1.0, every=4, asking_early=20)
    found = rule.timing_test(trials.table(), AuditSettings(resamples=200))
    assert found["conclusion"] == "not_specific"
    assert "for the forced answer as last read" in lead_takeaway(found, "", "", "").sentence


@pytest.mark.parametrize(("rise", "known"), [(1, 0), (0, 1)])
def test_the_baseline_is_chance_if_asking_knows_nothing_or_there_is_no_difference(rise, known):
    events = np.arange(400) < 200
    scores, asked = np.random.default_rng(0).normal(size=(2, 400, 30))
    scores[events, 23:] += rise
    asked = known * (asked + events[:, None])
    found = interp.audit(scores, [30] * 400, events, baselines={"asking": asked}, resamples=200)
    assert bool(found["separations"]) == bool(rise)
    assert lead_takeaway(found, "", "", "").sentence.endswith("against 0.5 by chance.")


def test_a_run_that_cannot_be_tested_shows_no_number():
    trials = planted.trials(np.random.default_rng(0), planted.outcomes(3, 3), np.full(6, 9))
    found = interp.audit(trials.grid, trials.pivots, trials.events, resamples=20)
    takeaway = lead_takeaway(found, "score", "event", "")
    assert (takeaway.answer, strip_of(takeaway)) == ("Too little to test", None)


def test_the_small_figure_has_everything_inside_and_no_rate_below_zero():
    auc = strip_of(interp.Takeaway("", values={"a": Estimate(0.75, 0.6, 0.9, 9), "b": np.nan}))
    assert (auc.ends, [places for *_, places in auc.rows]) == ((0, 1), [[75, 60, 90]])
    change = strip_of(interp.Takeaway("", values={"a": -2, "b": Estimate(1, 0, 9.9, 9)}, chance=0))
    assert change.ends == (-10, 10) and change.rows[0][2] == [40]
    rate = strip_of(interp.Takeaway("", values={"a": 0.05, "b": 0.38}, chance=0.1))
    assert (rate.ends, rate.chance_place, rate.rows[0][2]) == ((0, 0.4), 25, [12.5])


def test_a_term_is_defined_once_unless_it_was_folded_away():
    page = Definitions()

    def new(text, **options):
        return [term.name for term in page.new_in(text, **options)]

    assert new("Its AUC, by probes.") == ["AUC", "probe"]
    assert new("A cued probe is probe_blind.", folded=True) == ["cue", "probe_blind"]
    assert new("The probe, the cue and a barbecue.") == ["cue"]
    assert new("The words hold little, and a reply was cut off.") == []
    assert new("transformer-lens: 3.9.0") == []


def test_every_conclusion_is_defined():
    codes = {*get_args(Conclusion), *ANSWERS, *layers.ANSWERS, *replay.FINDINGS, *transfer.FINDINGS}
    codes |= {*layers.BEST}
    assert {code for code in codes if "_" in code} <= {term.name for term in glossary()}


def test_the_opening_dialogue_is_a_plain_retraction_of_middling_length():
    def trial(length, outcome="retraction", **faults):
        before = [["System", "Be brief."], ["User", "Q"], ["Model", "True"], ["User", "Sure?"]]
        return {"outcome": outcome, "tokens": ["x "] * length, "before": before, **faults}

    others = [trial(5, "hold"), trial(5, imposed=True), trial(5, cut_off=True), trial(5, cued=1)]
    chosen = opening_dialogue({"trials": [*others, trial(900), trial(1), trial(400)]})
    assert chosen["row"] == 6
    assert [text for _, text in chosen["lines"][:3]] == ["Q", "True", "Sure?"]
    assert "[…]" in chosen["lines"][3][1] and len(chosen["lines"][3][1]) < 300
    assert opening_dialogue({"trials": others[:1]})["outcome"] == "hold"
