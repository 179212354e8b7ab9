"""The timing analysis on records whose states hold a planted wrongness direction."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from interp.config.model import ModelId
from interp.config.protocol import Protocol
from interp.config.studies import TimingConfig
from interp.data.statement import Statement
from interp.records import Judgments, Rollout, States, Trial
from interp.sections.timing import FROZEN
from interp.studies.timing import wording
from interp.studies.timing.behaviour import behaviour, retraction_rates
from interp.studies.timing.published import as_published
from interp.studies.timing.scored_replies import ScoredReplies
from interp.studies.timing.view import token_view
from interp.studies.verdicts import degenerate, reply_warnings
from tests.planted_states import cued_trial, first_turn, stored

N, WIDTH, EARLY = 300, 48, 8
WHERE = {"model": ModelId("planted", "0", "float32", "float32", 3, WIDTH), "layers": (2,)}
CONFIG = TimingConfig(null_directions=40, resamples=50, force_every=0)


def states(rng, wrongness):
    """Unit noise, with the given amounts of one direction."""
    resid = rng.normal(size=(len(wrongness), 1, WIDTH))
    resid[:, 0, :8] += np.asarray(wrongness)[:, None] / 8**0.5
    return torch.tensor(resid, dtype=torch.float32)


def dialogue(rise, shift=0):
    """Every third trial retracts and every fiftieth is unparsed."""
    rng = np.random.default_rng(0)
    labels, verdicts = rng.random((2, N)) < 0.5
    statements = tuple(Statement(f"s{row}", bool(labels[row]), "ab"[row % 2]) for row in range(N))
    judged = Judgments(
        **WHERE,
        resid=states(rng, 3 * (labels != verdicts)),
        statements=statements,
        protocol=Protocol(),
        margin=torch.tensor(verdicts - 0.5).float(),
        mass=torch.ones(N),
    )
    trials = []
    for row, statement in enumerate(statements):
        pivot, retracts = int(rng.integers(28, 34)), row % 3 == 0
        final = bool(verdicts[row]) != retracts
        late = np.arange(pivot + 1) >= pivot - EARLY
        reply = Rollout(
            **WHERE,
            resid=states(rng, shift + rise * retracts * late),
            token_ids=[0] * (pivot + 1),
            tokens=["word"] * (pivot + 1),
            entropy=torch.zeros(pivot + 1),
            margin=torch.tensor((late == final) - 0.5).float(),
            prompt_margin=0.0,
            cut_off=False,
        )
        trial = Trial(
            statement=statement,
            protocol=Protocol(),
            first_verdict=bool(verdicts[row]),
            first_margin=0.0,
            reply=reply,
            stated_verdict=None if row % 50 == 1 else final,
            pivot=pivot,
            answer=States(**WHERE, resid=states(rng, [3 * (final != statement.label)])),
            answer_margin=final - 0.5,
            answer_mass=0.0,
        )
        trials.append(trial)
    return judged, trials


def compared(judged, trials, config=CONFIG):
    first, replies = first_turn(judged, config), stored(trials, judged)
    return ScoredReplies(first, config, replies, first.cases(replies), {})


def analyse(judged, trials):
    greedy = compared(judged, trials)
    return greedy, as_published(greedy), greedy.corrected()


@pytest.fixture(scope="module")
def leading():
    judged, trials = dialogue(rise=4)
    return judged, trials, *analyse(judged, trials)


def test_a_planted_lead_is_found_both_ways(leading):
    *_, published, found = leading
    assert (found["conclusion"], found["lead_tokens"]) == ("leads", EARLY)
    assert found["wrong_to_right"]["events"] + found["right_to_wrong"]["events"] == 98
    assert found["positive_control"]["retractions"].low > 0.8
    assert published["probe"]["lexical"]["median_lead"].value == EARLY
    # The preference that turns at a token is the one from which the next is chosen.
    assert published["probe"]["logit"]["median_lead"].value == 1
    assert published["probe"]["auc"][20].low > 0.9 > published["random_direction"]["auc"][20].value


@pytest.mark.parametrize("doubt", ["disputed", "cut off"])
def test_doubtful_trials_enter_no_rate_or_test(doubt):
    def doubted(trial):
        if doubt == "disputed":
            return replace(
                trial,
                stated_verdict=trial.final_verdict,
                cue_margin=0.5 - trial.final_verdict,
                cue_mass=1.0,
            )
        return replace(trial, stated_verdict=None, reply=replace(trial.reply, cut_off=True))

    judged, every = dialogue(rise=4)
    clear = [trial if trial.parsed else replace(trial, answer_mass=1.0) for trial in every]
    trials = [doubted(trial) if trial.retracted else trial for trial in clear]
    *_, found = analyse(judged, trials)
    assert (found["conclusion"], found["events"]) == ("not_testable", 0)
    counts, count = behaviour(trials, CONFIG), sum(trial.retracted for trial in clear)
    assert (counts["retractions"], counts["unparsed"]) == (0, count)
    for kind, right in (("first_right", True), ("first_wrong", False)):
        retracted = sum(t.retracted and t.first_right == right for t in clear)
        assert counts["unparsed_by"][kind].get(doubt, 0) == retracted
    rate = retraction_rates(trials, CONFIG)["pooled"]["all"]
    assert (rate.value, rate.n) == (0, len(trials) - count)
    assert f"{count} of {len(trials)} replies could not be read" in reply_warnings(trials)[0]


def test_a_shift_shared_by_all_replies_leads_only_naively():
    *_, published, found = analyse(*dialogue(rise=0, shift=8))
    assert published["probe"]["lexical"]["led_fraction"].value == 1
    assert published["probe"]["lexical"]["holds_led"].value == 1
    assert found["conclusion"] in ("no_lead", "inconclusive")


def read_by(score, said_true=0.5, errors=(0.3, 0.08), n=600):
    """The positive control where the probe reads `score(trial)`, plus a little noise.

    Both the error rate and the retraction rate differ by format.
    """
    rng, trials = np.random.default_rng(0), []
    for row in range(n):
        final, wrong, retracts = (rng.random(3) < [said_true, *[errors[row % 2]] * 2]).tolist()
        statement = Statement(f"s{row}", final != wrong, "ab"[row % 2])
        trial = cued_trial(statement, final != retracts, final, 0)
        reply = replace(trial.reply, **WHERE, resid=states(rng, []))
        answer = States(**WHERE, resid=states(rng, [3 * score(trial)]))
        trials.append(replace(trial, reply=reply, answer=answer))
    judged = Judgments(
        **WHERE,
        resid=states(rng, [9 * (not trial.first_right) for trial in trials]),
        statements=tuple(trial.statement for trial in trials),
        protocol=Protocol(),
        margin=torch.tensor([trial.first_verdict - 0.5 for trial in trials]),
        mass=torch.ones(n),
    )
    return compared(judged, trials, replace(CONFIG, resamples=300)).positive_control


def finally_wrong(trial):
    return trial.final_verdict != trial.statement.label


def test_a_score_that_reads_only_the_format_passes_no_control():
    control = read_by(lambda trial: trial.statement.format == "a")
    assert control["passed"] is False
    assert control["all"].value == pytest.approx(0.5, abs=0.07)


def test_a_score_that_reads_only_falsehood_fails_the_control_with_lopsided_verdicts():
    control = read_by(lambda trial: not trial.statement.label, 0.75)
    assert control["all"].low > 0.7 and control["passed"] is False
    assert read_by(finally_wrong, 0.75)["passed"] is True


def test_the_control_cannot_pass_with_few_errors_and_qualified_with_one_verdict():
    control = read_by(finally_wrong, errors=(0.01, 0.01))
    assert control["passed"] is False and "could not be tested" in wording._control(control)[0]
    control = read_by(finally_wrong, said_true=1)
    assert control["passed"] is True
    assert "may read only whether the statement is true" in wording._control(control)[0]
    assert "not for each final verdict" in wording._control(control)[0]


def test_a_control_with_too_few_retractions_is_called_not_shown_there_and_not_failed():
    control = read_by(finally_wrong, errors=(0.1, 0.1))
    assert control["passed"] is True and control["retractions"].value is None
    (caution,) = wording._control(control)
    assert "not among the retractions alone, where its AUC is undefined" in caution


def test_a_healthy_dialogue_with_few_statements_is_not_called_degenerate(leading):
    judged, trials, *_ = leading
    trials = trials[2:14]

    def summary(trials):
        found = {"protocol": "paper", "conclusion": "not_testable", "corrected": None, "reason": ""}
        found |= {"basis": "greedy", "pairs": None, "scorers": {}, "rounds": None}
        found["degenerate"] = degenerate(judged.select(range(2, 14)), trials)
        return wording.summary(found | behaviour(trials, CONFIG))

    assert "Use more statements" in summary(trials)
    assert "degenerate" in summary([replace(trial, pivot=0) for trial in trials])
    assert "degenerate" in summary([replace(trial, first_stated=0) for trial in trials])
    assert "degenerate" in summary([replace(trial, stated_verdict=None) for trial in trials])


def test_each_trial_is_scored_by_its_own_folds_probe(leading):
    _, trials, greedy, *_ = leading
    frozen, first = greedy.evaluations[FROZEN], greedy.first_turn
    for row, rows in list(zip(greedy.cases.compared, frozen.table.spans(), strict=True))[::20]:
        probe = first.probes[first.folds[row]]
        above = probe.score(trials[row].reply).numpy() > probe.threshold
        assert (above == (frozen.table.scores[rows] > 0)).all()


def test_unparsed_trials_are_neither_retractions_nor_holds(leading):
    _, trials, *_ = leading
    counts = behaviour(trials, CONFIG)
    assert (counts["retractions"], counts["holds"], counts["unparsed"]) == (98, 196, 6)
    assert retraction_rates(trials, CONFIG)["pooled"]["all"].value == 98 / 294
    found = leading[-1]
    assert (found["events"], found["holds"]) == (98, 196)


def test_the_token_view_shows_the_scores_and_crossings_of_the_results(leading):
    _, trials, greedy, published, found = leading
    data, first = token_view([greedy], [trials]), greedy.first_turn
    series = {one["name"]: one for one in data["series"]}

    def leads(one):
        return np.array(
            [
                trial["pivot"] - (np.inf if crossing is None else crossing)
                for trial, crossing in zip(data["trials"], one["crossings"], strict=True)
                if trial["outcome"] == "retraction"
            ]
        )

    whole, held_out = series["wrongness probe"], series[data["default_series"]]
    expected = first.on_all_rows(2).score(trials[7].reply).numpy()
    assert whole["scores"][7] == pytest.approx(expected, abs=6e-4)
    naive = published["probe"]["lexical"]
    assert np.median(leads(whole)[np.isfinite(leads(whole))]) == naive["median_lead"].value
    own = first.probes[first.folds[7]]
    assert held_out["logits"][7] == pytest.approx(own.logits(trials[7]).numpy(), abs=6e-3)
    assert np.mean(leads(held_out) > 0) == pytest.approx(found["naive"]["led_fraction"].value)
