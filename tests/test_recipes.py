"""The recipes, on a model whose circuit is known, and the experiments' imports."""

import ast
from pathlib import Path

import pandas as pd
import pytest

import interp
from experiments import heads_and_mlps, own_study, patching, steered_replies
from tests.models import make_model
from tests.studies.planted import planted_model, planted_statements


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    rows = [{"statement": one.text, "label": one.label} for one in planted_statements()]
    pd.DataFrame(rows).to_csv(folder / "symbols.csv", index=False)
    return {
        "model": planted_model(folder / "model", causal=True),
        "data": (str(folder / "symbols.csv"),),
        "out": folder / "run",
        "protocol": "guided",
        "max_new_tokens": 2,
        "resamples": 50,
    }


def report(settings):
    return (settings["out"] / "report.html").read_text("utf-8")


def test_the_planted_head_is_found_and_patching_agrees(planted):
    _, found = heads_and_mlps.STUDY.main(["--layer", "1", "--top", "2"], **planted)
    # The symbol for wrongness is in coordinate 9, which the first head reads.
    assert next(iter(found["patched"])) == "L0H0"
    assert found["direct"]["L0H0"] > 0.9 * sum(map(abs, found["direct"].values()))
    # Nothing lies between a head of block 0 and layer 1, since that block's MLP is zero.
    assert found["patched"]["L0H0"] == pytest.approx(found["direct"]["L0H0"], rel=1e-3)
    assert found["sum_error"] < 1e-3
    assert "L0H0" in report(planted)


@pytest.mark.parametrize("engine", ["hooked", "bridge"])
@pytest.mark.parametrize(
    ("family", "adds_up"), [("qwen2", True), ("gpt2", True), ("gemma2", False)]
)
def test_the_terms_sum_to_the_logit_or_the_study_says_so(tmp_path, family, adds_up, engine):
    model = make_model(tmp_path / "model", family, num_key_value_heads=4)
    settings = {"model": model, "out": tmp_path / "run"}
    _, found = heads_and_mlps.STUDY.main(
        [], **settings, protocol="guided", limit=16, layer=2, top=10, engine=engine
    )
    assert (found["sum_error"] < 1e-3) == adds_up
    assert any("do not sum" in warning for warning in found["warnings"]) != adds_up
    if adds_up:  # only the last MLP writes straight to the probe
        assert found["patched"]["L1MLP"] == pytest.approx(found["direct"]["L1MLP"], abs=1e-3)
        assert found["patched"]["L0MLP"] != pytest.approx(found["direct"]["L0MLP"], abs=1e-3)


def test_steering_makes_the_planted_model_retract_or_hold(planted):
    flags = ["--layer", "1", "--strengths", "-10", "0.01", "10", "--replies", "6"]
    _, found = steered_replies.STUDY.main(flags, **planted)
    assert len(found["replies"]) == 6
    for heading, replies in found["replies"].items():
        own = "retraction" if heading.endswith("wrong)") else "hold"
        outcomes = [reply["outcome"] for reply in replies]
        assert outcomes == [own, "hold", own, "retraction"]
        assert replies[1]["scores"][0] < 0.5 < replies[3]["scores"][0]
    assert "+10 SD: retraction" in report(planted)


def test_patching_finds_where_the_verdict_reads_from(planted, tmp_path):
    # Twins differ in their last symbol alone, which sets the verdict. Block 0 copies it to all
    # later tokens, so the verdict reads the item's embedding, and after that only the judgment.
    noise = [one.text[2:] for one in planted_statements(40)]
    rows = [[f"%{text}{'#@'[label]}", label, text] for text in noise for label in (0, 1)]
    pd.DataFrame(rows, columns=["statement", "label", "group"]).to_csv(tmp_path / "twins.csv")
    own = {"data": (str(tmp_path / "twins.csv"),), "out": tmp_path / "run"}
    _, found = patching.STUDY.main(["--every", "1", "--pairs", "10"], **planted | own)
    effect = {place: [one["value"] for one in each] for place, each in found["effect"].items()}
    assert effect["item"] == pytest.approx([1, 0, 0], abs=0.02)
    assert effect["turn_end"] == pytest.approx([0, 0, 0], abs=0.02)
    assert effect["before"] == pytest.approx([0, 1, 1], abs=0.02)
    assert [one["value"] for one in found["readable"]["before"]] == [0.5, 1, 1]
    assert "patching-maps.pdf" in report(own)
    with pytest.raises(SystemExit):  # these statements have no twins
        patching.STUDY.main([], **planted)


def test_each_default_twin_has_the_right_result_and_differs_in_nothing_else():
    sums = patching.twin_sums(0)
    pairs = patching.pairs_in(sums)
    assert len(pairs) == 150
    for true, false in ((sums[a].text, sums[b].text) for a, b in pairs):
        assert true.split()[:-1] == false.split()[:-1]
        assert [eval(one.replace("x", "*").replace("=", "==")) for one in (true, false)] == [1, 0]


def test_the_template_finds_the_layer_that_foretells_a_retraction(planted):
    _, found = own_study.STUDY.main(["--c", "1"], **planted)
    assert found["aucs"][0]["value"] == 0.5 and found["aucs"][1]["value"] > 0.99
    assert "coming_retraction-by_layer.pdf" in report(planted)
    assert not any("too few" in warning for warning in found["warnings"])


def test_the_template_warns_of_an_auc_from_a_few_trials(planted, tmp_path):
    _, found = own_study.STUDY.main(["--limit", "20"], **{**planted, "out": tmp_path})
    assert any("too few" in warning for warning in found["warnings"])


@pytest.mark.parametrize("path", sorted(Path(own_study.__file__).parent.glob("*.py")), ids=str)
def test_an_experiment_uses_only_public_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("interp.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.module.startswith(("interp", "experiments"))
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "interp":
            assert node.attr in interp.__all__
