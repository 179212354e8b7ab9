import json

import pytest

from interp.commands import compare
from interp.config.commands import CompareConfig
from interp.errors import InputError
from interp.report.parts import Plot
from interp.results import RULES
from tests.sections import released_results

REAL = released_results("results")


def estimate(value):
    return {"value": value, "low": value - 0.1, "high": value + 0.1, "n": 40}


def save(folder, model, data, aucs, **studies):
    """Each study's results are a real run's, with these changes."""
    layers = {
        "summary": f"{model} <b>reads</b> it.",
        "warnings": [f"Few [rows] for {model}."],
        "best_layer": len(aucs) - 1,
        "layers": list(range(len(aucs))),
        "auc": [estimate(auc) for auc in aucs],
        "computed_from": {"data": {"data": data}, "rules": RULES},
    }
    results = {
        name: REAL[name] | changes for name, changes in {"layers": layers, **studies}.items()
    }
    folder.mkdir()
    run = {"model": model, "n_layers": len(aucs)}
    (folder / "results.json").write_text(json.dumps({"run": run, **results}))
    return folder


def table_rows(output):
    rows = [
        [cell.strip() for cell in line.split("   ") if cell.strip()] for line in output.splitlines()
    ]
    return {row[0]: row[1:] for row in rows if row}


def test_each_run_has_a_column_and_a_missing_study_is_said_to_be_missing(tmp_path, capsys):
    undefined = {"value": None, "low": None, "high": None, "n": 0, "reason": "one format"}
    transfer = {"summary": "", "in_format_auc": estimate(0.8), "cross_format_auc": undefined}
    transfer |= {"conclusion": "one_format", "target": None}
    none, two = ({"summary": "", "leading": names} for names in ([], ["frozen", "entropy"]))
    first = save(tmp_path / "a", "small", "same", [0.5, 0.7], transfer=transfer, positions=none)
    second = save(tmp_path / "b", "large", "same", [0.5, 0.6, 0.9], positions=two)
    assert compare.run(CompareConfig(runs=(first, second))) is None
    output, errors = capsys.readouterr()
    rows = table_rows(output)
    assert rows["Model"] == ["small", "large"]
    assert rows["Folder"] == [str(first), str(second)]
    said, missing = rows["Does a probe for truth carry over to other kinds of statement?"]
    assert "the only format: the AUC within arithmetic is" in said and missing == "not run"
    assert rows["Layers: best layer"] == ["1", "2"]
    assert rows["Transfer: in-format AUC, as published"] == ["0.800 [0.700, 0.900]", "not run"]
    assert rows["Transfer: cross-format AUC, as published"] == ["undefined (one format)", "not run"]
    assert rows["Transfer: the token probe"] == [
        "reads truth in arithmetic, the only format",
        "not run",
    ]
    assert rows["Positions: scores that lead"] == ["none", "frozen probe, next-token entropy"]
    assert "b: large <b>reads</b> it." in output
    assert "Few [rows] for small." in errors
    assert "different statements" not in errors


def test_the_page_warns_of_different_data_and_plots_by_relative_depth(
    tmp_path, real_figures, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    plots, save_plot = [], Plot.save
    monkeypatch.setattr(Plot, "save", lambda plot, to: plots.append(plot) or save_plot(plot, to))
    runs = (
        save(tmp_path / "_a$x^$", "small", "one", [0.5, 0.7]).relative_to(tmp_path),
        save(tmp_path / "b", "large", "other", [0.5, 0.6, 0.9]).relative_to(tmp_path),
    )
    html = compare.run(CompareConfig(runs=runs, out=tmp_path / "out")).read_text("utf-8")
    assert "The layers study used different statements" in html
    assert "&lt;b&gt;reads" in html
    assert (tmp_path / "out/figures/compare_layers.pdf").is_file()
    (axes,) = plots[0].figure.axes
    assert axes.lines[1].get_xydata().tolist() == [[0, 0.5], [0.5, 0.6], [1, 0.9]]
    names = [text.get_text().strip() for text in plots[0].figure.legends[0].get_texts()]
    assert names == [r"_a\$x^\$", "b"]


def test_changed_settings_and_the_figures_behind_each_conclusion_are_shown(tmp_path, capsys):
    def results(challenge, conclusions):
        stamp = {"rules": RULES, "settings": {"seed": 42, "challenge": challenge}}
        matrix = {"arithmetic": {"arithmetic": estimate(0.9), "capitals": estimate(0.6)}}
        matrix["capitals"] = {"capitals": estimate(0.8)}
        scores = {
            key: REAL["positions"]["scores"][key] | {"audit": {"conclusion": each}}
            for key, each in zip(["frozen", "retrained", "first_margin"], conclusions, strict=True)
        }
        return {
            "transfer": {"token": {"auc": matrix}},
            "timing": {"computed_from": stamp},
            "positions": {"leading": [], "scores": scores, "computed_from": stamp},
        }

    first, second = (
        results([], ["not_testable"] * 3),
        results(["Really?"], ["no_lead", "probe_blind", "no_lead"]),
    )
    runs = (
        save(tmp_path / "a", "m", "same", [0.5, 0.7], **first),
        save(tmp_path / "b", "m", "same", [0.5, 0.7], **second),
    )
    compare.run(CompareConfig(runs=runs))
    rows = table_rows(capsys.readouterr().out)
    assert [label for label in rows if label.startswith("flag")] == [
        "flag --challenge (timing, positions)"
    ]
    assert rows["flag --challenge (timing, positions)"] == ["the default", '["Really?"]']
    assert rows["Transfer: formats"] == ["arithmetic to capitals"] * 2
    assert rows["Transfer: in-format AUC, corrected"] == ["0.900 [0.800, 1.000]"] * 2
    assert rows["Transfer: cross-format AUC, corrected"] == ["0.600 [0.500, 0.700]"] * 2
    assert rows["Positions: scores shown not to lead"] == ["0", "2"]
    assert rows["Positions: scores that could not be tested"] == ["3", "0"]


def differing_runs(parent):
    """Alike but for what the first release's comparison left out."""
    folders = []
    for number, (dtype, file, alpha) in enumerate(
        [("float32", "a.csv", 0.05), ("bfloat16", "b.csv", 0.01)]
    ):
        audit = {"settings": {"file": file, "--alpha": str(alpha), "--threshold": str(number)}}
        audit["settings"]["--seed"] = "42"
        stamp = {"computed_from": {"rules": RULES, "settings": {"sustain": 2} if number else {}}}
        folder = parent / f"{'a-very-long-name-' * 8}{number}"
        folders.append(save(folder, "m", "same", [0.5, 0.7], audit=audit, timing=stamp))
        results = json.loads((folder / "results.json").read_text())
        results["run"] |= {"dtype": dtype, "revision": f"{number}" * 40, "seed": 42}
        results["run"] |= {"libraries": {"torch": f"2.{number}"}, "prompts": {"judgment": file}}
        (folder / "results.json").write_text(json.dumps(results))
    return tuple(folders)


def test_every_difference_is_listed_and_nothing_else(tmp_path, capsys):
    compare.run(CompareConfig(runs=differing_runs(tmp_path)))
    rows = table_rows(capsys.readouterr().out)
    assert rows["dtype"] == ["float32", "bfloat16"]
    assert rows["revision"] == ["0" * 40, "1" * 40]
    assert rows["torch"] == ["2.0", "2.1"]
    assert len(set(rows["hash of a judgment prompt"])) == 2
    assert rows["file (audit)"] == ["a.csv", "b.csv"]
    assert rows["flag --threshold (audit)"] == ["0", "1"]
    assert rows["flag --alpha (audit)"] == ["0.05", "0.01"]
    assert not {"seed", "flag --seed (audit)", "flag --sustain (timing)", "layers"} & rows.keys()


def test_answers_of_the_first_release_are_marked(tmp_path, capsys):
    audit = {
        key: value for key, value in REAL["audit"].items() if key not in ("stretches", "rules")
    }
    old = save(tmp_path / "old", "m", "same", [0.5, 0.7])
    (old / "results.json").write_text(
        json.dumps(released_results("first_reference") | {"audit": audit})
    )
    compare.run(CompareConfig(runs=(old, save(tmp_path / "new", "m", "same", [0.5, 0.7]))))
    rows = table_rows(capsys.readouterr().out)
    then, now = rows["Can a probe tell when the model is wrong?"]
    assert then.endswith("(out of date)") and "out of date" not in now
    assert rows["Does the score come before the event?"][0].endswith("(out of date)")


def test_two_finished_runs_are_needed(tmp_path):
    run = save(tmp_path / "a", "small", "same", [0.5, 0.7])
    with pytest.raises(InputError, match="two different"):
        CompareConfig(runs=(run, run))
    with pytest.raises(InputError, match=r"no results\.json in .*typo"):
        compare.run(CompareConfig(runs=(run, tmp_path / "typo")))
