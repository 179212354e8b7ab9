"""A study defined outside the package gets all that a built-in one gets."""

import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import interp
from interp.cli import main


@dataclass(frozen=True, kw_only=True)
class Config(interp.RunConfig):
    layer: str = "top"
    """A built-in study has a setting of this name, and of another type."""
    scale: float = 1.0


def compute(run, config):
    judged = run.judgments().load()
    return {
        "summary": f"The <b>mean</b> margin, times {config.scale}.",
        "warnings": ["Only a mean."],
        "mean": judged.margin.mean() * config.scale,
        "by": {"truth": interp.auc(judged.labels, judged.margin, resamples=20)},
    }


def report(found):
    figure = Figure(figsize=(1, 1))
    figure.subplots().plot([found["mean"]])
    view = interp.show_tokens(["a", "</script>"], [0.1, 0.9], label="first")
    return [
        interp.Table("My table", ["AUC"], [[found["by"]["truth"].value]]),
        interp.Plot("layers", "My caption", figure),
        interp.Replies("My replies", [("My row", view + view)]),
    ]


def headline(found):
    curve = interp.Curve([0, 1], [found["by"]["truth"]] * 2, "x", "AUC")
    return {"the mean": found["mean"], "a curve": curve}


STUDY = interp.Study(
    name="margins",
    title="My title",
    config=Config,
    compute=compute,
    about="My method.",
    report=report,
    takeaway=lambda found: interp.Takeaway("My answer", "My measure", {"mine": found["mean"]}, 0),
    headline=headline,
)
SHOWN = ["My title", "My table", "My caption", "My replies", "&lt;b&gt;mean", "Only a mean."]
SHOWN += ["My method.", "My answer", "My measure"]


@pytest.fixture(scope="module")
def first(tiny_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("outside") / "run"
    STUDY.main(["--model", tiny_folder, "--out", str(out), "--scale", "2"], limit=6, resamples=20)
    return out


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


def page(folder):
    return (folder / "report.html").read_text("utf-8")


def test_it_is_in_the_report_and_stays_there_without_its_code(folder, no_model_work, capsys):
    assert all(text in page(folder) for text in SHOWN)
    for command in (["layers", "--out", str(folder)], ["report", str(folder)]):
        main(command)
        assert all(text in page(folder) for text in SHOWN)
    assert (folder / "figures" / "margins-layers.pdf").exists()
    said = capsys.readouterr().out
    assert "My title\n  My answer: the My measure is " in said
    assert "My title\nThe <b>mean</b> margin, times 2.0." in said
    assert ", against 0 by chance.\n\nReport: " in said


def test_its_settings_come_from_flags_toml_and_the_folder(folder, no_model_work, tmp_path, capsys):
    config, results = STUDY.main(["--out", str(folder)])
    assert (config.scale, config.limit) == (2, 6)
    printed = capsys.readouterr()
    assert "times 2.0" in printed.out and "Warning: Only a mean." in printed.err
    (tmp_path / "mine.toml").write_text("scale = 6\nsustain = 2\n")
    _, tripled = STUDY.main(["--out", str(folder), "--config", str(tmp_path / "mine.toml")])
    assert tripled["mean"] == pytest.approx(3 * results["mean"])
    with pytest.raises(SystemExit):
        STUDY.main(["--help"])
    assert "--scale" in capsys.readouterr().out


def test_only_a_setting_that_it_used_puts_it_out_of_date(folder):
    main(["layers", "--out", str(folder), "--layer", "1"])
    assert interp.open_run(folder).results["margins"]["warnings"] == ["Only a mean."]
    main(["layers", "--out", str(folder), "--limit", "4"])
    assert "--limit was 6, now 4" in interp.open_run(folder).results["margins"]["warnings"][0]
    assert all(text in page(folder) for text in SHOWN)


def test_compare_shows_its_headline_settings_and_curve(first, folder, tmp_path, capsys):
    _, results = STUDY.main(["--out", str(folder), "--scale", "5"])
    main(["compare", str(first), str(folder), "--out", str(tmp_path / "both")])
    printed = " ".join(capsys.readouterr().out.split())
    assert f"Margins: the mean {0.4 * results['mean']:.3f} {results['mean']:.3f}" in printed
    assert "--scale (margins) 2.0 5.0" in printed
    assert (tmp_path / "both/figures/compare_margins-a-curve.png").exists()


def test_results_with_no_section_or_a_stale_one_are_shown_as_a_table(folder):
    results = json.loads((folder / "results.json").read_text())
    results["margins"]["mean"] = 123.456
    results["bare"] = {"tiny": 2e-7}
    (folder / "results.json").write_text(json.dumps(results))
    main(["report", str(folder)])
    assert all(text in page(folder) for text in ("123.456", "by.truth", "2.0e-07"))
    assert "My table" not in page(folder)


def test_a_killed_study_goes_on_from_its_stored_passes(tiny_folder, tmp_path, request):
    def interrupted(run, config):
        run.judgments()
        raise KeyboardInterrupt

    with pytest.raises(SystemExit):
        replace(STUDY, compute=interrupted).main(
            [], model=tiny_folder, out=tmp_path, limit=2, scale=3
        )
    request.getfixturevalue("no_model_work")
    assert "times 3" in STUDY.main(["--out", str(tmp_path)])[1]["summary"]


def test_after_an_interruption_the_page_says_what_the_results_say(folder):
    def interrupted(run, config):
        raise KeyboardInterrupt

    with pytest.raises(SystemExit):
        replace(STUDY, compute=interrupted).main(["--out", str(folder), "--scale", "9"])
    assert "Out of date." in page(folder) and "--scale was 2.0, now 9.0" in page(folder)


def test_a_finished_study_is_on_the_page_though_the_next_is_interrupted(folder, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("interp.studies.layers.wrongness_sweep", interrupted)
    with pytest.raises(SystemExit):
        main(["run", "--out", str(folder), "--max-new-tokens", "2"])
    assert 'id="transfer"' in page(folder) and 'id="layers"' not in page(folder)


def unrenderable(found):
    figure = Figure(figsize=(1, 1))
    figure.suptitle(r"$\nothing$")
    return [interp.Plot("layers", "", figure)]


@pytest.mark.parametrize(
    "broken",
    [{"report": lambda _: 1 / 0}, {"takeaway": lambda _: 1 / 0}, {"report": unrenderable}],
)
def test_an_error_in_drawing_loses_nothing(folder, real_figures, broken):
    def figures():
        return {file.name: file.read_bytes() for file in (folder / "figures").iterdir()}

    before = figures()
    with pytest.raises((ZeroDivisionError, ValueError)):
        replace(STUDY, **broken).main(["--out", str(folder)])
    assert figures() == before and all(text in page(folder) for text in SHOWN)
    with pytest.raises((ZeroDivisionError, ValueError)):
        replace(STUDY, **broken).main(["--out", str(folder), "--scale", "7"])
    assert figures() == before
    assert "times 7.0" in page(folder) and "My table" not in page(folder)


class Undecorated(interp.RunConfig):
    size: int = 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../up"}, "letters, digits"),
        ({"name": "timing"}, "is taken"),
        ({"name": "run"}, "is taken"),
        ({"config": dict}, "subclass of `interp.RunConfig`"),
        ({"config": Undecorated}, "@dataclass"),
        ({"compute": None}, "no `compute`"),
        ({"compute": lambda *_: None}, "Give a dictionary"),
        ({"compute": lambda *_: {"warnings": "one"}}, "list of warnings"),
        ({"compute": lambda *_: {"a": {"b": {1}}}}, "The result a.b is the set"),
        ({"report": lambda _: [np.zeros(2)]}, "a Table, a Plot or Replies"),
        ({"report": lambda _: [interp.Plot("a/b", "", Figure())]}, "letters, digits"),
        ({"report": lambda _: [interp.Plot("a", "", Figure())] * 2}, "Two plots"),
        ({"takeaway": lambda _: "Yes"}, "an `interp.Takeaway`"),
        ({"takeaway": lambda _: interp.Takeaway("Yes", values=[0.5])}, "dictionary of numbers"),
        ({"takeaway": lambda _: interp.Takeaway("Yes", values={"a": "high"})}, "a number"),
    ],
)
def test_a_mistake_in_a_study_is_named(folder, tiny_folder, changes, message):
    with pytest.raises(interp.InputError, match=message):
        replace(STUDY, **changes).run(Config(model=tiny_folder, out=folder, limit=6))
