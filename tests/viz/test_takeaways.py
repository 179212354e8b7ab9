"""The first screen's answers, the terms, and the dialogue that it opens on."""

import json
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import interp
from benchmarks import planted
from interp.auditing.report import lead_takeaway
from interp.auditing.results import Conclusion
from interp.stats.estimate import Estimate
from interp.studies.reporting import takeaway_of
from interp.studies.steering.rule import Conclusion as SteeringConclusion
from interp.studies.transfer.results import ANSWERS
from interp.viz.browser import opening_dialogue
from interp.viz.frame import strip_of
from interp.viz.glossary import Definitions, glossary
from tests.sections import released_results

REFERENCE = json.loads((Path(__file__).parents[2] / "figures" / "results.json").read_text())


def takeaways(results):
    results = {key: found for key, found in results.items() if key != "run"}
    return {key: takeaway_of(interp.Study.built_in(key), found) for key, found in results.items()}


@pytest.mark.parametrize(("results", "count"), [(released_results("results"), 7), (REFERENCE, 4)])
def test_every_study_answers_in_a_few_plain_words(results, count):
    found = takeaways(results)
    assert len(found) == count
    for one in found.values():
        assert 1 <= len(one.answer.split()) <= 10
        assert not re.search(r"[_\[]|None", f"{one.answer} {one.note} {one.measure}")


def test_each_number_is_the_one_that_its_conclusion_rests_on():
    results, found = REFERENCE, takeaways(REFERENCE)
    first = {name: next(iter(one.values.values()), None) for name, one in found.items()}
    carried = results["transfer"]["token"]["auc"]["arithmetic"]["capitals"]
    assert first["transfer"] == Estimate(**carried)
    assert first["layers"] == Estimate(**results["layers"]["held_out_auc"])
    assert first["steering"] == Estimate(**results["steering"]["sites"]["reply"]["effect"])
    assert found["transfer"].answer == "No"


def test_a_probe_that_carries_over_in_part_and_a_lens_that_settles_say_so():
    results = released_results("first_reference")
    transfer = results["transfer"] | {"inverted": False, "residual_inverted": False}
    found = takeaways({"transfer": transfer, "lens": results["lens"]})
    assert found["transfer"].answer == "Only in part"
    assert found["lens"].answer == "By layer 15"


@pytest.mark.parametrize(("sign", "name"), [(1, "the score"), (-1, "the score, which falls")])
def test_a_lead_stands_beside_its_rival_over_the_same_tokens(sign, name):
    events = np.arange(400) < 200
    scores, asked = np.random.default_rng(0).normal(size=(2, 400, 30))
    scores[events, 23:] += sign  # an AUC of 0.76
    asked[events, 23:] += 2 * sign  # and of 0.92
    found = interp.audit(scores, [30] * 400, events, baselines={"asking": asked}, resamples=200)
    takeaway = lead_takeaway(found, "the score", "event", "")
    assert takeaway.answer == "Not shown to beat a control"
    assert "the last 7 tokens" in takeaway.measure
    values = {key: one.value for key, one in takeaway.values.items()}
    assert values == pytest.approx({name: 0.76, "asking": 0.92}, abs=0.025)


def test_with_no_difference_a_rival_is_shown_as_it_is():
    events = np.arange(400) < 200
    scores, asked = np.random.default_rng(0).normal(size=(2, 400, 30))
    asked[events] -= 1
    found = interp.audit(scores, [30] * 400, events, baselines={"asking": asked}, resamples=200)
    assert not found["separations"]
    assert lead_takeaway(found, "", "", "").values["asking"].value == pytest.approx(0.24, abs=0.03)


def test_a_run_that_cannot_be_tested_shows_no_number():
    trials = planted.trials(np.random.default_rng(0), planted.outcomes(3, 3), np.full(6, 9))
    found = interp.audit(trials.grid, trials.pivots, trials.events, resamples=20)
    takeaway = lead_takeaway(found, "the score", "event", "")
    assert (takeaway.answer, strip_of(takeaway)) == ("Too little to test", None)


def test_the_small_figure_puts_chance_in_the_middle_and_everything_inside():
    auc = strip_of(interp.Takeaway("", values={"a": Estimate(0.75, 0.6, 0.9, 9), "b": np.nan}))
    assert (auc.ends, [places for *_, places in auc.rows]) == ((0, 1), [[75, 60, 90]])
    change = strip_of(interp.Takeaway("", values={"a": -2, "b": Estimate(1, 0, 9.9, 9)}, chance=0))
    assert change.ends == (-10, 10) and change.rows[0][2] == [40]


def test_a_term_is_defined_once_unless_it_was_folded_away():
    page = Definitions()

    def new(text, **options):
        return [term.name for term in page.new_in(text, **options)]

    assert new("Its AUC, by probes.") == ["AUC", "probe"]
    assert new("A cued probe is probe_blind.", folded=True) == ["cue", "probe_blind"]
    assert new("The probe, the cue and a barbecue.") == ["cue"]
    assert new("The words hold little, and a reply was cut off.") == []
    assert new("transformer-lens: 3.9.0") == []


def test_every_conclusion_is_defined_and_the_manual_has_every_term():
    codes = {*get_args(Conclusion), *get_args(SteeringConclusion), *ANSWERS}
    assert {code for code in codes if "_" in code} <= {term.name for term in glossary()}
    manual = (Path(__file__).parents[2] / "docs" / "glossary.md").read_text("utf-8")
    rows = re.findall(r"^\| `?([^|`]+)`? \| (.+\.) \|$", manual, re.MULTILINE)
    assert dict(rows) == {term.name: term.means for term in glossary()}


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
