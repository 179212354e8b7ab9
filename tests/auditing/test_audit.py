import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import planted
from interp.auditing import api
from interp.auditing.table import first_crossing
from interp.errors import InputError


def audit(trials, **changes):
    return api.audit(**trials.inputs() | {"resamples": 20} | changes)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def words(trials, rng, telling=None):
    tokens = rng.integers(0, 300, trials.grid.shape).astype(str)
    return trials.ragged(tokens if telling is None else np.where(telling, "sorry", tokens))


def test_the_corrected_auc_is_scikit_learns_within_cells_weighted_by_pairs(rng):
    events, strata = planted.outcomes(), rng.integers(0, 2, 657)
    trials = planted.trials(rng, events, rng.choice([30, 60, 90], 657))
    trials = trials.plus(0.5 * events[:, None])
    scores = trials.grid.round()
    found = audit(trials, scores=trials.ragged(scores), strata=strata)
    cells = [
        (strata == stratum) & (trials.pivots == at) for stratum in (0, 1) for at in (30, 60, 90)
    ]
    pairs = [events[cell].sum() * (~events[cell]).sum() for cell in cells]
    for offset, estimate in zip(found["offsets"], found["auc"], strict=True):
        here = scores[np.arange(657), trials.pivots + offset]
        within = [roc_auc_score(events[cell], here[cell]) for cell in cells]
        assert estimate.value == pytest.approx(np.average(within, weights=pairs))


def test_neither_rescaling_nor_what_follows_the_window_changes_the_test(rng):
    trials = planted.nothing(rng)
    first = audit(trials)
    changed = np.exp(3 * trials.plus(9 * trials.events_from(-1)).grid)
    second = audit(trials, scores=trials.ragged(changed))
    assert (first["p_value"], first["auc"][:24]) == (second["p_value"], second["auc"][:24])
    assert second["auc"][24].value > 0.95


def test_a_fall_that_starts_before_the_curves_is_placed(rng):
    trials = planted.nothing(rng)
    found = audit(trials.plus(-1.0 * trials.events_from(-28)))
    assert (found["lead_tokens"], found["direction"], found["reaches_edge"]) == (28, "falls", False)


def test_a_lead_that_reaches_the_edge_of_the_window_says_so(rng):
    pivots = np.where(np.arange(1000) % 5, 12, 60)
    trials = planted.trials(rng, np.arange(1000) % 2 == 0, pivots)
    found = audit(trials.plus(2.0 * trials.events_from(-20)))
    assert (found["lead_tokens"], found["reaches_edge"]) == (12, True)
    assert "at least 12" in found["summary"]


def test_a_slight_rise_is_no_lead_however_significant(rng):
    trials = planted.nothing(rng, times=10)
    found = audit(trials.plus(0.15 * trials.events_from(-10)))
    assert found["p_value"] < 0.01 and found["conclusion"] == "no_lead"
    assert "A part of them does differ from chance" in found["summary"]


@pytest.mark.parametrize(("size", "rise", "early"), [(0.8, 1.5, 6), (0.5, 4, 20)])
def test_a_standing_difference_that_grows_leads_from_where_it_grows(rng, size, rise, early):
    found = audit(planted.growing(rng, size, rise, early))
    assert found["separations"][-1]["start"] == -early
    assert (found["lead_tokens"], found["reaches_edge"]) == (early, False)
    assert f"leads it by {early} tokens" in found["summary"]
    assert "on top of a standing difference" in found["summary"]


def test_a_standing_difference_is_not_said_to_rule_a_lead_out(rng):
    for found in (audit(planted.standing(rng)), audit(planted.small_standing(rng))):
        assert found["conclusion"] == "standing_difference"
        assert found["summary"].startswith("No lead is shown")
        assert "differ early on too" in found["summary"]
        assert "A lead as long as the replies would look the same" in found["summary"]


def test_a_small_run_says_how_many_trials_it_needs(rng):
    found = audit(planted.trials(rng, planted.outcomes(12, 12), np.full(24, 6)))
    assert found["conclusion"] == "inconclusive"
    assert f"{found['trials_needed']:,} such trials" in found["summary"]
    assert any("check against random directions was skipped" in text for text in found["warnings"])


def test_one_group_settles_nothing(rng):
    trials = planted.step(rng, 10)
    found = audit(trials, groups=["same"] * 657, tokens=words(trials, rng))
    assert found["conclusion"] == "inconclusive"


@pytest.mark.parametrize(("events", "holds", "pivot"), [(9, 99, 30), (0, 30, 30), (40, 40, 3)])
def test_too_few_trials_or_tokens_are_not_testable(rng, events, holds, pivot):
    outcomes = planted.outcomes(events, holds)
    found = audit(planted.trials(rng, outcomes, np.full(len(outcomes), pivot)))
    assert (found["conclusion"], found["p_value"]) == ("not_testable", None)


@pytest.mark.parametrize("n", [0, 2])
def test_no_tokens_at_all_are_not_testable(n):
    empty = [[]] * n
    found = api.audit(empty, [0] * n, [0, 1][:n], tokens=empty, nulls=empty)
    assert found["conclusion"] == "not_testable"


def test_a_crossing_must_be_sustained_without_a_gap():
    scores = np.array([1.0, 1, 0, 1, 1, 1, 1])
    assert first_crossing(scores, 0.5, 3) == 3
    assert first_crossing(scores, 0.5, 3, np.array([0, 1, 2, 3, 5, 6, 7])) == 5
    assert first_crossing(scores, 0.5, 5) == np.inf


def test_the_naive_lead_counts_lags_and_misses():
    scores = [[0, 1, 1, 1, 0], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0], [1, 1, 1, 0, 0]]
    naive = api.audit(scores, [5, 1, 3, 3], [1, 1, 1, 0])["naive"]
    assert (naive["led_fraction"].value, naive["median_lead"].value) == (1 / 3, 1.5)
    assert (naive["never_crossed"], naive["false_alarms"].value) == (1, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": [[0, 1], [0, np.inf]]}, r"scores\[1\]\[1\] is inf"),
        ({"scores": np.zeros((2, 2, 1))}, r"scores\[0\] has shape"),
        ({"pivots": [1, 3]}, r"pivots\[1\] is 3. Give 0 to 2"),
        ({"pivots": [1, 0.5]}, r"pivots\[1\] is 0.5"),
        ({"events": [1, 2]}, r"events\[1\] is 2"),
        ({"events": [1]}, "events has 1 entries"),
        ({"strata": ["a", None]}, r"strata\[1\] is missing"),
        ({"tokens": [["a", "b"], ["c"]]}, r"tokens\[1\] has 1 entries"),
        ({"nulls": [np.zeros((2, 3)), np.zeros((3, 2))]}, r"nulls\[1\] has shape"),
        ({"nulls": [np.zeros((2, 3))]}, "no array for trial 1"),
        ({"positions": [[0, 1], [1, 1]]}, r"positions\[1\] repeats"),
        ({"alpha": 0}, "alpha is 0"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        api.audit(**{"scores": [[0, 1], [1, 0]], "pivots": [1, 2], "events": [1, 0]} | changes)
