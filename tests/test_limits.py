"""Every count has a documented range, and no refused or failing count stays in a run folder."""

import json
import re
import shutil
from dataclasses import dataclass, fields, replace
from pathlib import Path

import pytest

import interp
from interp.arguments import LIMITS
from interp.cli import main
from interp.config.studies import BUILT_IN, PapersConfig

ROOT = Path(__file__).parents[1]
STUDIES = BUILT_IN | {"run": PapersConfig}
COUNTS = [
    (command, field.name)
    for command, kind in STUDIES.items()
    for field in fields(kind)
    if field.type in (int, int | None) and field.name not in ("seed", "layer")
]


def test_the_manuals_table_is_the_codes():
    section = (ROOT / "docs/runs.md").read_text().partition("## Limits")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+`) \| ([\d,]+) \| ([\d,]+) \|$", section, re.MULTILINE)
    assert {
        name: tuple(int(bound.replace(",", "")) for bound in bounds)
        for names, *bounds in rows
        for name in re.findall(r"\w+", names)
    } == LIMITS


@pytest.mark.parametrize(("command", "name"), COUNTS)
def test_every_count_of_every_study_has_both_bounds(command, name):
    least, most = LIMITS[name]
    least = 2 if (command, name) == ("reasoning", "samples") else least  # it compares them
    for value in (least, most):
        assert getattr(STUDIES[command](**{name: value}), name) == value
    for value in (least - 1, most + 1):
        with pytest.raises(interp.InputError, match=f"is {value}. Give {least} to {most}"):
            STUDIES[command](**{name: value})


def test_counts_in_python_have_limits(tiny):
    many, statements = 10**9, interp.capitals(2)
    judged = tiny.judge(statements)
    trials = tiny.challenge(judged, max_new_tokens=2)
    for call in [
        lambda: interp.auc([0, 0, 1, 1], [1, 2, 3, 4], resamples=many),
        lambda: interp.audit([[0.0]], [0], [1], resamples=many),
        lambda: interp.audit([[0.0]], [0], [1], folds=many),
        lambda: interp.audit([[0.0]], [0], [1], sustain=many),
        lambda: interp.Protocol(max_new_tokens=many),
        lambda: interp.SteeringGrid(resamples=many),
        lambda: interp.SteeringGrid(trials=many),
        lambda: interp.Subject(tiny.model, batch_size=many),
        lambda: interp.TunedLens.fit(tiny, ["a"], steps=many),
        lambda: interp.TunedLens.fit(tiny, ["a"], max_tokens=many),
        lambda: tiny.generate(["a"], many),
        lambda: tiny.commit(statements, top_k=many),
        lambda: tiny.branch(trials, at=0, samples=many),
    ]:
        with pytest.raises(interp.InputError, match=rf"is {many}\. Give \d+ to \d+"):
            call()


def test_an_outside_study_may_mean_something_else_by_a_name():
    @dataclass(frozen=True, kw_only=True)
    class Config(interp.RunConfig):
        samples: str = "all"
        rounds: int = 500
        share: float = 0.1

    with pytest.raises(interp.InputError, match=r"--share is 0\.1\. Give 0\.5 or more"):
        Config().require_at_least(share=0.5)


@pytest.fixture(scope="module")
def first(tiny_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("limits") / "run"
    small = "--limit 4 --max-new-tokens 2 --resamples 20 --layers 1"
    main(["layers", "--model", tiny_folder, "--out", str(out), *small.split()])
    return out


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("timing --rounds 101", "--rounds is 101"),
        ("layers --folds 9", "groups, --folds is 9"),
        ("transfer --folds 9", "groups, --folds is 9"),
        (f"replay {ROOT}/docs/examples/chats.jsonl --limit None --folds 21", "groups, --folds"),
        ("layers --max-new-tokens 100000", "--max-new-tokens is 100000"),
        ("lens --layers None --layer 9", "out of range"),
        ("steer --layers None --steer-layers 1 --layer 9", "out of range"),
    ],
)
def test_a_refused_count_is_not_saved(folder, no_model_work, capsys, command, message):
    before = (folder / "run.json").read_text()
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "--out", str(folder)])
    assert message in capsys.readouterr().err
    assert (folder / "run.json").read_text() == before


def test_a_study_that_fails_later_puts_the_counts_back(folder):
    def fail(run, config):
        raise MemoryError

    before = interp.open_run(folder).results
    study = replace(interp.Study.built_in("timing"), name="mine", compute=fail)
    with pytest.raises(MemoryError):
        study.main(["--out", str(folder), "--resamples", "9000", "--samples", "900"])
    settings = json.loads((folder / "run.json").read_text())["settings"]
    assert (settings["resamples"], settings["timing.samples"], settings["limit"]) == (20, None, 4)
    assert interp.open_run(folder).results == before
    assert "--resamples was" not in (folder / "report.html").read_text("utf-8")


def test_a_folder_that_holds_a_count_over_its_limit_still_works(folder, no_model_work, capsys):
    saved = json.loads((folder / "run.json").read_text())
    saved["settings"] |= {"folds": 10**6, "timing.samples": 10**6, "mine.samples": 10**6}
    (folder / "run.json").write_text(json.dumps(saved))
    assert len(interp.open_run(folder).judgments().load()) == 8
    main(["layers", "--out", str(folder)])
    printed = capsys.readouterr().err
    assert "folds = 1000000" in printed and "timing.samples" in printed and "mine." not in printed
