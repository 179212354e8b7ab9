from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import auc as area
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.planted_states import DRAWS, RATES
from interp.config.studies import TransferConfig
from interp.data.builtin import capitals
from interp.errors import InputError
from interp.results import to_json
from interp.sections.transfer import headline, takeaway
from interp.stats.auc import weighted_auc, with_few_cases
from interp.stats.estimate import Estimate, cross_validated
from interp.stats.resampling import resample_weights
from interp.studies.formats import FormatFolds, residual_transfer
from interp.studies.transfer import headline_formats, transfer_results
from interp.studies.transfer.left_out import left_out_results
from interp.studies.transfer.published import published_results, split_source
from interp.studies.transfer.rule import conclude
from tests.planted_states import commitments, matched_auc, reader, statements_of
from tests.sections import plots_of, tables_of

EACH = 150
LABELS = np.arange(2 * EACH) % 2 == 0
FORMATS = np.repeat(["arithmetic", "capitals"], EACH)
SUMS = FORMATS == "arithmetic"
QUICK = {"resamples": 200, "probe_tokens": 5, "split_repeats": 1, "folds": 3}


def planted(in_sums, in_capitals, top_k=None):
    """Each argument is the token that moves with truth in that format, and by how much.

    Layer 1 holds truth on one axis in both formats.
    """
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2 * EACH, 30))
    for rows, (token, size) in ((SUMS, in_sums), (~SUMS, in_capitals)):
        table[rows, token] += size * LABELS[rows]
    resid = rng.normal(size=(2 * EACH, 2, 6))
    resid[:, 1, 0] += 3 * LABELS
    return commitments(resid, statements_of(LABELS, FORMATS), 0.03 + table / 300, top_k)


def study(records, **settings):
    config = TransferConfig(**{**QUICK, **settings})
    return transfer_results(records, reader(records), records.layers, "no template", config)


def draw(results):
    saved = to_json(results | {"items": None})
    plots = plots_of("transfer", saved)
    for plot in plots:
        plot.figure.draw_without_rendering()
    return [plot.name for plot in plots], tables_of("transfer", saved)


def test_the_published_numbers_follow_the_papers_recipe():
    records = planted((0, 1.5), (0, 0.5), top_k=20)
    table = np.zeros((2 * EACH, 30))
    np.put_along_axis(table, records.top_ids.numpy(), records.top_probs.numpy(), axis=1)
    train, test = train_test_split(
        np.arange(EACH), test_size=0.2, stratify=LABELS[SUMS], random_state=42
    )
    true, false = table[train][LABELS[train]], table[train][~LABELS[train]]
    d = (true.mean(0) - false.mean(0)) / np.sqrt((true.var(0, ddof=1) + false.var(0, ddof=1)) / 2)
    x = table[:, np.argsort(-np.abs(d))[:8]]
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9))
    scores = model.fit(x[train], LABELS[train]).decision_function(x)
    results = published_results(records, "arithmetic", "capitals", TransferConfig(probe_tokens=8))
    rng = np.random.default_rng(42)
    for key, rows in (("in_format_auc", test), ("cross_format_auc", np.flatnonzero(~SUMS))):
        expected = roc_auc_score(LABELS[rows], scores[rows])
        assert results[key].value == pytest.approx(expected)
        curve = results["roc"][key]
        assert area(curve["fpr"], curve["tpr"]) == pytest.approx(expected, abs=1e-5)
        resamples = rows[rng.integers(0, len(rows), (2000, len(rows)))]
        draws = [(scores[r][LABELS[r], None] > scores[r][~LABELS[r]]).mean() for r in resamples]
        ties = [(scores[r][LABELS[r], None] == scores[r][~LABELS[r]]).mean() for r in resamples]
        interval = np.percentile(np.add(draws, np.divide(ties, 2)), [2.5, 97.5])
        expected = Estimate(expected, *interval, len(rows))
        expected = with_few_cases(expected, LABELS[rows].sum(), (~LABELS[rows]).sum())
        assert [results[key].low, results[key].high] == pytest.approx([expected.low, expected.high])
    period = records.period[SUMS & LABELS].mean().item()
    assert results["period"]["arithmetic"]["bare_true"].value == pytest.approx(period)


def test_a_signal_in_other_tokens_is_format_specific_where_the_residual_transfers():
    results = study(planted((0, 3), (1, 3)), probe_tokens=1, split_repeats=2)
    assert results["conclusion"] == "format_specific"
    assert results["residual_conclusion"] == "transfers"
    assert results["residual"]["chosen_layers"]["arithmetic"] == [1] * 6
    gap = results["token"]["gap"]["arithmetic"]["capitals"]
    assert 0.25 < gap.low < 0.983 - 0.5 < gap.high
    baselines = results["baselines"]["arithmetic"]
    assert baselines["period"]["auc"].value > 0.9
    assert baselines["p_true"]["auc"].reason == "no template"
    names, tables = draw(results)
    assert (len(names), len(tables)) == (3, 4) and results["left_out"] == {}
    aucs = results["token"]["auc"]
    assert takeaway(results).sentence == (
        "The token probe does not fully carry over from arithmetic to capitals: the AUC within "
        f"capitals is {aucs['arithmetic']['capitals']:.2f}, against "
        f"{aucs['capitals']['capitals']:.2f} for a probe trained on capitals."
    )


@pytest.mark.parametrize(
    ("in_sums", "in_capitals", "conclusion"),
    [(3, 3, "transfers"), (0, 3, "no_signal"), (3, 0, "inconclusive")],
)
def test_the_conclusion_follows_the_planted_signal(in_sums, in_capitals, conclusion):
    assert study(planted((0, in_sums), (0, in_capitals)))["conclusion"] == conclusion


@pytest.mark.parametrize(
    ("carried", "reach", "conclusion"),
    [
        (0.92, 0.015, "transfers"),
        (0.92, 0.03, "inconclusive"),
        (0.92, 0.06, "inconclusive"),
        (0.8, 0.03, "format_specific"),
        (0.6, 0.2, "format_specific"),
        (0.6, 0.25, "inconclusive"),
        (0.6, 0.3, "inconclusive"),
    ],
)
def test_a_small_shortfall_is_not_format_specific(carried, reach, conclusion):
    def around(value, reach):
        return cross_validated(Estimate(value, value - reach, value + reach, 300), least=-1)

    own = around(0.99, 0.01)
    matrix = {
        "auc": {"a": {"a": own, "b": around(carried, reach)}, "b": {"b": own}},
        "shortfall": {"a": {"b": around(0.99 - carried, reach)}},
    }
    assert conclude(matrix, "a", "b") == conclusion


def test_a_probe_that_the_text_alone_matches_is_flagged():
    # In order, a statement's number would give its label away.
    numbers = np.random.default_rng(0).permutation(2 * EACH)
    records = replace(planted((0, 3), (0, 3)), statements=statements_of(LABELS, FORMATS, numbers))
    assert not any("text alone" in warning for warning in study(records)["warnings"])
    telling = tuple(
        replace(statement, text=f"{statement.text} {'indeed' if statement.label else 'never'}")
        if statement.format == "arithmetic"
        else statement
        for statement in records.statements
    )
    results = study(replace(records, statements=telling))
    (warning,) = [warning for warning in results["warnings"] if "text alone" in warning]
    assert warning.startswith("In arithmetic, the statement's text alone gives an AUC of 1.000")
    assert "token probe" in warning and "residual probe" in warning


def test_groups_shared_between_formats_do_not_leak():
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(EACH), 2)
    labels = (rng.random(EACH) < 0.5)[rows]
    statements = statements_of(labels, FORMATS, groups=rows)
    table = rng.random((EACH, 300))[rows]
    records = commitments(rng.normal(size=(EACH, 1, 300))[rows], statements, table)
    results = study(records, probe_tokens=100, folds=5)
    for probe in ("token", "residual", "text"):
        across = results[probe]["auc"]["arithmetic"]["capitals"]
        assert across.value == pytest.approx(results[probe]["auc"]["capitals"]["capitals"].value)
        assert across.value < 0.62
    assert results["cross_format_auc"].n == results["in_format_auc"].n == 30
    assert results["within_format_auc"]["capitals"].value > 0.8, "the paper's selection leak"


def test_an_auc_compares_only_rows_of_one_fold():
    folds = FormatFolds(planted((0, 0), (0, 0)), "truth", TransferConfig(resamples=50))
    scores = np.random.default_rng(0).normal(size=2 * EACH) + LABELS + 100 * folds.repeats[0]
    by_fold = [SUMS & (folds.repeats[0] == fold) for fold in range(5)]
    expected = [roc_auc_score(LABELS[rows], scores[rows]) for rows in by_fold]
    assert folds.auc(scores, SUMS).estimate().value == pytest.approx(np.mean(expected))


def test_the_interval_of_a_difference_is_that_of_a_paired_bootstrap():
    folds = FormatFolds(planted((0, 0), (0, 0)), "truth", TransferConfig())
    shared, own = np.random.default_rng(0).normal(size=(2, 2 * EACH))
    ours, theirs = shared + LABELS, shared + 0.5 * own + 0.7 * LABELS
    found = (folds.auc(ours, fitted=False) - folds.auc(theirs, fitted=False)).estimate()
    cells, counts = folds.cells[0], resample_weights(2 * EACH, resamples=4000, seed=1)
    first, second = (weighted_auc(LABELS, scores, cells)(counts) for scores in (ours, theirs))
    paired = np.percentile(first - second, [2.5, 97.5])
    assert [found.low, found.high] == pytest.approx(paired, abs=0.005)
    alone = folds.auc(ours, fitted=False).estimate()
    assert found.high - found.low < 0.7 * (alone.high - alone.low)


def test_pooled_sources_gain_nothing_from_their_shares_of_true_statements():
    rng, formats = np.random.default_rng(0), np.repeat(["a", "b", "c"], 100)
    labels = rng.random(300) < np.repeat([0.8, 0.2, 0.5], 100)
    table = rng.normal(size=(300, 6))
    table[:, 0] += 4 * (formats == "a")
    statements = [replace(one, text=one.format) for one in statements_of(labels, formats)]
    records = commitments(table[:, None], statements, 0.03 + table / 300)
    results = study(records, train_on=("a", "b"))
    assert results["within_format_auc"]["a + b"].low > 0.6, "as published, formats are mixed"
    aucs = [results[probe]["auc"]["a + b"]["a + b"] for probe in ("token", "residual", "text")]
    period = results["baselines"]["a + b"]["period"]["auc"]
    for auc in (*aucs, period):
        assert auc.low <= 0.5 <= auc.high
    assert results["conclusion"] == results["residual_conclusion"] == "no_signal"
    assert list(results["left_out"]) == ["a", "b", "c"]
    fold_of_row = FormatFolds(records, "truth", TransferConfig(**QUICK)).repeats[0]
    expected = matched_auc(labels[:200], table[:200, 0], formats[:200], fold_of_row[:200])
    assert period.value == pytest.approx(expected)


def test_text_that_leaks_the_other_label_counts_as_chance():
    statements = capitals(300)
    labels = np.array([one.label for one in statements])
    table = np.random.default_rng(0).normal(size=(len(labels), 4)) + labels[:, None]
    results = study(commitments(table[:, None], statements, 0.03 + table / 300))
    text = results["baselines"]["capitals"]["text"]
    assert text["auc"] == results["text"]["auc"]["capitals"]["capitals"]
    assert (text["auc"].value, text["auc"].high) == (0.5, None)
    for probe, leads in results["advantage_over_text"].items():
        auc, lead = results[probe]["auc"]["capitals"]["capitals"], leads["capitals"]["capitals"]
        assert (lead.value, lead.low) == pytest.approx((auc.value - 0.5, auc.low - 0.5))
    assert text["probe_advantage"].value < 0.5


TOPICS = np.repeat(["a", "b", "c", "d"], 80)


def topics():
    """Layer 1 holds truth on one axis, and layer 2 more clearly, on an axis for each topic. The
    topics share their groups."""
    rng, rows = np.random.default_rng(0), np.arange(len(TOPICS))
    labels, resid = rng.random(len(rows)) < 0.5, rng.normal(size=(len(rows), 3, 6))
    resid[:, 1, 0] += 2 * labels
    resid[rows, 2, rows // 80] += 5 * labels
    statements = statements_of(labels, TOPICS, rows % 80)
    return commitments(resid, statements, rng.random((len(rows), 6)))


def test_a_format_left_out_is_read_at_the_layer_that_transfers():
    records = topics()
    results = study(records)
    assert set(results["residual"]["chosen_layers"]["a"]) == {2}
    assert results["residual_conclusion"] == "format_specific"
    fold_of_row = FormatFolds(records, "truth", TransferConfig(**QUICK)).repeats[0]
    x, labels = records.at(1).numpy(), records.labels
    for name, found in results["left_out"].items():
        assert found["chosen_layers"] == [1] * 3 and found["advantage_over_text"].low > 0
        own, scores = name == TOPICS, np.zeros(len(x))
        for test in (fold_of_row == fold for fold in range(3)):
            model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9))
            model.fit(x[~own & ~test], labels[~own & ~test])
            scores[test] = model.decision_function(x[test])
        expected = matched_auc(labels[own], scores[own], fold_of_row[own])
        assert found["auc"].value == pytest.approx(expected)
    assert "With each format left out in turn" in results["summary"]
    (table,) = (one for one in draw(results)[1] if "left out" in one.title)
    assert [row[2] for row in table.rows] == [
        str(one["auc"]) for one in results["left_out"].values()
    ]


@pytest.mark.parametrize("n_folds", [2, 4])
def test_the_layer_owes_nothing_to_the_format_left_out_or_to_the_folds_groups(n_folds):
    records = topics()
    folds = FormatFolds(records, "truth", TransferConfig(resamples=20, folds=n_folds))

    def chosen(tempting):
        """Among layers of noise any leak moves the choice, and the last tells these rows' truth."""
        x = np.random.default_rng(1).normal(size=(9, len(TOPICS), 4))
        x[-1, tempting] += 9 * (records.labels[tempting, None] - 0.5)
        sweeps = folds.fit(x.__getitem__, range(9))
        matrix = residual_transfer(folds, sweeps, [])[0]
        return left_out_results(records, folds, sweeps, x.__getitem__, matrix)["a"]["chosen_layers"]

    plain, first_fold = chosen(TOPICS == ""), folds.repeats[0] == 0
    assert chosen(TOPICS == "a") == plain
    assert chosen(first_fold)[0] == plain[0] != chosen(~first_fold)[0] == 8


def test_a_group_shared_with_the_format_left_out_is_not_trained_on():
    rng, rows = np.random.default_rng(0), np.tile(np.arange(80), 4)
    statements = statements_of((rng.random(80) < 0.5)[rows], TOPICS, rows)
    records = commitments(rng.normal(size=(80, 1, 200))[rows], statements, rng.random((320, 6)))
    assert all(one["auc"].low < 0.5 for one in study(records)["left_out"].values())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loudness", [0, 3])
def test_a_carried_auc_that_hangs_on_the_training_rows_has_a_wide_interval(loudness, seed):
    """Ten tokens are noise in the source, so their weights are chance. Made loud and telling in
    the target, they decide the ranking there."""
    table = np.random.default_rng(seed).normal(size=(2 * EACH, 11))
    table[:, 0] += 1.5 * LABELS
    table[~SUMS, 1:] += loudness * LABELS[~SUMS, None] * np.tile([1, -1], 5)
    records = commitments(np.zeros((2 * EACH, 1, 2)), statements_of(LABELS, FORMATS), table)
    results = study(records, probe_tokens=11, split_repeats=3)
    token = results["token"]
    for key in ("auc", "gap", "shortfall"):
        carried = token[key]["arithmetic"]["capitals"]
        assert (carried.high - carried.low > 0.5) == bool(loudness)


def test_probes_that_agree_add_nothing_to_the_interval():
    folds = FormatFolds(planted((0, 0), (0, 0)), "truth", TransferConfig(resamples=200))
    scores = np.random.default_rng(0).normal(size=2 * EACH) + LABELS
    carried = folds.carried_auc(np.tile(scores, (5, 1)), "capitals").estimate()
    plain = folds.auc(scores, ~SUMS, fitted=False).estimate()
    assert carried.value == plain.value
    for end, plain_end in ((carried.low, plain.low), (carried.high, plain.high)):
        assert end - carried.value == pytest.approx(np.sqrt(2) * (plain_end - plain.value))


def test_a_probe_that_reads_the_target_backwards_is_called_inverted():
    results = study(planted((7, 3), (7, -3)))
    assert results["conclusion"] == "format_specific"
    assert (results["inverted"], results["residual_inverted"]) == (True, False)
    assert results["summary"].count("reads capitals backwards") == 1
    assert results["token"]["shortfall"]["arithmetic"]["capitals"].high <= 1
    assert headline(results)["the token probe"].startswith("reads capitals backwards")


@pytest.mark.parametrize("scenario", DRAWS)
def test_a_seed_of_each_planted_scenario_meets_its_requirements(scenario):
    found = DRAWS[scenario](0)
    for rate in RATES[scenario]:
        assert rate.least <= rate.of(found) <= rate.most, rate.name


def test_the_users_split_and_groups_are_honoured():
    records = planted((0, 3), (0, 3))
    marked = [
        replace(statement, split="test" if row < 50 else "train")
        for row, statement in enumerate(records.statements)
    ]
    config = TransferConfig(data=("mine.csv",))
    _, test = split_source(replace(records, statements=tuple(marked)), "arithmetic", config)
    assert test.tolist() == list(range(50))
    grouped = replace(records, statements=statements_of(LABELS, FORMATS, np.arange(2 * EACH) // 6))
    train, test = split_source(grouped, "arithmetic", config)
    assert len(test) == 30
    assert not set(grouped.groups[train]) & set(grouped.groups[test])


def test_one_format_has_no_cross_format_number():
    results = study(planted((0, 3), (0, 3)).select(range(EACH)))
    assert results["conclusion"] == "one_format"
    assert results["cross_format_auc"].reason == "the data hold one format"
    assert draw(results)[0] == ["transfer_matrix", "transfer_layers", "transfer_roc"]


def test_a_handful_of_statements_finishes_with_reasons():
    results = study(planted((0, 3), (0, 3)).select([0, 1, EACH, EACH + 1]))
    assert results["conclusion"] == "not_testable"
    assert "too few" in results["in_format_auc"].reason
    assert draw(results)[0] == []


def test_the_headline_formats_can_be_named():
    statements = statements_of([True] * 3, ["law", "capitals", "arithmetic"])
    assert headline_formats(statements, TransferConfig()) == ("arithmetic", "capitals")
    named = TransferConfig(target_format="arithmetic")
    assert headline_formats(statements, named) == ("law", "arithmetic")
    with pytest.raises(InputError, match="Choose from law, capitals, arithmetic"):
        headline_formats(statements, TransferConfig(source_format="art"))
