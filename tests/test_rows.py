"""`run.estimates()` and `run.items(study)`, on a run of every study."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import interp
from interp.cli import main
from interp.config.studies import BUILT_IN
from interp.report.parts import cell
from interp.results import STAMP
from tests.planted_states import matched_auc
from tests.released.pinned import compute, differences, leaves
from tests.sections import released_results, tables_of
from tests.studies.planted_solver import planted_solver, write_problems

pytestmark = pytest.mark.slow
CHATS = Path(__file__).parents[1] / "docs/examples/chats.jsonl"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-study")
    compute(folder)
    main(["replay", str(CHATS), "--out", str(folder)])
    return interp.open_run(folder)


@pytest.fixture(scope="module")
def runs(run, tmp_path_factory):
    """By study. Solutions need a model that gets some of them right."""
    folder = tmp_path_factory.mktemp("solutions")
    model, data = planted_solver(folder / "model", 4), write_problems(folder / "a.jsonl", "1" * 20)
    main(
        ["reasoning", "--model", model, "--data", data, "--step-tokens", "1", "--out", str(folder)]
    )
    return dict.fromkeys(BUILT_IN, run) | {"reasoning": interp.open_run(folder)}


def test_every_study_gives_the_results_that_it_gave(run):
    expected = released_results("results")
    assert not differences(expected, {name: run.results[name] for name in expected})


@pytest.mark.parametrize("study", BUILT_IN)
def test_every_estimate_has_a_row_that_no_other_shares(runs, study):
    run = runs[study]
    rows = run.estimates().query("study == @study")
    repeated = {STAMP, "auc"} if study == "timing" else {STAMP}  # a copy of one audit's
    saved = dict(
        leaves({key: one for key, one in run.results[study].items() if key not in repeated})
    )
    lows = [value for place, value in saved.items() if place.endswith("/low") and value is not None]
    assert lows and sorted(lows) == sorted(rows["low"].dropna())
    named = rows.query("metric != 'roc'")  # a ROC curve can rise straight up
    assert not named.duplicated(["metric", "signal", "subset", "x"]).any()


def test_the_rows_have_the_documented_columns_and_their_own_x(run):
    rows, found = run.estimates(), run.results
    assert " ".join(rows) == "study metric signal subset x value low high n"

    def curve(query):
        return rows.query(query).dropna(subset="x").set_index("x")["value"].dropna().to_dict()

    def saved(xs, estimates):
        return {x: e["value"] for x, e in zip(xs, estimates, strict=True) if e["value"] is not None}

    by_layer = curve("study == 'layers' and metric == 'auc' and subset == ''")
    assert by_layer == saved([0, 1, 2], found["layers"]["auc"])
    by_layer = curve("metric == 'verdict_auc' and signal == 'tuned lens'")
    assert by_layer == saved([0, 1, 2], found["lens"]["lenses"]["tuned"]["judgment"]["verdict_auc"])
    by_offset = curve("study == 'audit' and metric == 'auc'")
    assert by_offset == saved(range(-25, 1), found["audit"]["auc"])


@pytest.mark.parametrize("study", BUILT_IN)
def test_the_reports_exports_hold_only_intervals_that_are_among_the_rows(runs, study):
    run = runs[study]
    tables = [
        pd.read_csv(io.StringIO(one.to_csv())) for one in tables_of(study, run.results[study])
    ]
    exported = {
        low for one in tables for name in one if name.endswith("low") for low in one[name].dropna()
    }
    rows = run.estimates().query("study == @study")["low"].dropna()
    assert exported and exported <= {float(f"{low:.3f}") for low in rows}


def test_the_steering_tables_name_each_line_and_column():
    found = released_results("results")["steering"]
    site, tables = found["sites"]["reply"], {t.title: t for t in tables_of("steering", found)}
    assert all(all(table.header) for table in tables.values())
    assert tables["The push against its opposite"].rows[0][0] == "wrong first answers"
    assert tables["How many replies can be read"].rows[0][-2:] == [*map(cell, site["extremes"])]
    gaps = {name: [*map(cell, pair)] for name, pair in site["gaps"].items()}
    assert {row[0]: row[-2:] for row in tables["Controls"].rows} == gaps


def test_the_items_give_back_the_studies_numbers(run, runs):
    found, items = run.results, {study: runs[study].items(study) for study in BUILT_IN}
    first = items["layers"]
    auc = matched_auc(
        first["wrong"], first["probe"], first["fold"], first["format"], first["verdict"]
    )
    assert auc == pytest.approx(found["layers"]["held_out_auc"]["value"])
    trials = items["timing"]
    assert (trials["outcome"] == "retraction").sum() == found["timing"]["retractions"]
    assert trials["first_right"].tolist() == (~first["wrong"]).tolist()
    assert trials["frozen probe by token"].str.len().equals(trials["tokens"].str.len())
    tested, site = items["steering"].query("set == 'test'"), found["steering"]["sites"]["reply"]
    for push in ("unsteered", "plus", "minus"):
        assert tested[push].mean() == pytest.approx(site[push]["mean"])
    chats = items["replay"]
    auc = matched_auc(chats["label"], chats["over"], np.zeros(len(chats)))
    assert auc == pytest.approx(found["replay"]["auc"]["value"])
    counts = [len(items[study]) for study in ("transfer", "positions", "lens", "audit")]
    assert counts == [80, 80, found["lens"]["trials"], 60]


def test_an_outside_study_has_rows_and_items_too(tiny_folder, tmp_path):
    config = interp.RunConfig(model=tiny_folder, out=tmp_path, limit=2)
    own = {"summary": "", "rates": {"a": 0.25}, "items": pd.DataFrame({"score": [1.5, 2.5]})}
    interp.Study(name="mine", compute=lambda *_: own).run(config)
    run = interp.open_run(tmp_path)
    assert run.estimates()[["study", "metric", "value"]].to_numpy().tolist() == [
        ["mine", "rates.a", 0.25]
    ]
    assert run.items("mine").equals(own["items"])
    with pytest.raises(interp.InputError, match="no results of a study 'timing'"):
        run.items("timing")
    interp.Study(name="mine", compute=lambda *_: {"summary": ""}).run(config)
    with pytest.raises(interp.InputError, match="saved no items"):
        run.items("mine")
