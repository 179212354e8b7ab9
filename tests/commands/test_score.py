import csv
import io
from dataclasses import replace

import pytest
from sklearn.metrics import roc_auc_score

from interp.commands.score import run
from interp.config.commands import ScoreConfig
from interp.config.protocol import Protocol
from interp.data.builtin import arithmetic
from interp.data.statement import Statement
from interp.errors import InputError
from interp.probes.probe import Probe

PROTOCOL = Protocol(name="mine", question="True or False? {statement}")
STATEMENTS = arithmetic(240)
TRAIN, NEW = STATEMENTS[:200], STATEMENTS[200:]


@pytest.fixture(scope="module")
def probe(tiny):
    return Probe.fit(tiny.judge(TRAIN, PROTOCOL), target="truth", layer=2)


@pytest.fixture
def score(tmp_path, capsys):
    def scored(probe, content):
        probe.save(tmp_path / "probe.safetensors")
        (tmp_path / "new.csv").write_text(content)
        run(ScoreConfig(probe=tmp_path / "probe.safetensors", file=str(tmp_path / "new.csv")))
        out, err = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(out))), err

    return scored


def test_scores_are_the_probes_under_its_own_protocol(tiny, probe, score):
    rows, err = score(probe, "text,label\n" + "".join(f"{s.text},{s.label}\n" for s in NEW))
    scores = [float(row["score"]) for row in rows]
    assert scores == pytest.approx(probe.score(tiny.judge(NEW, PROTOCOL)).tolist(), abs=1e-4)
    assert scores != pytest.approx(probe.score(tiny.judge(NEW)).tolist(), abs=1e-2)
    assert f"{roc_auc_score([s.label for s in NEW], scores):.3f} [" in err
    # A random model gives the answer words little probability, and nothing else is amiss.
    assert err.count("Warning") == err.count("Warning: The answer words hold little") == 1


def test_unlike_material_is_scored_without_labels_and_with_a_warning(probe, score):
    rows, err = score(probe, "statement\n=The capital of France is Paris, they say\n-Rome is old\n")
    assert [row["statement"][:2] for row in rows] == ["'=", "'-"]
    assert [row["label"] for row in rows] == ["", ""]
    assert "2 of 2 statements in 'new' are unlike" in err
    assert "AUC" not in err


def test_saved_cuts_decide_verdicts_and_a_format_without_one_is_named(tiny, probe, score):
    margin = float(tiny.judge([Statement("1 + 1 = 2")], PROTOCOL).margin[0])
    cuts = {"low": margin - 1, "high": margin + 1}
    content = "text,format\n1 + 1 = 2,low\n1 + 1 = 2,high\n1 + 1 = 2,other\n"
    rows, err = score(replace(probe, protocol=replace(PROTOCOL, cuts=cuts)), content)
    assert [row["verdict"] for row in rows] == ["1", "0", str(int(margin > 0))]
    assert "no cut for 'other'" in err


def test_another_models_probe_is_refused(probe, score):
    with pytest.raises(InputError, match="was fitted on"):
        score(replace(probe, model=replace(probe.model, revision="other")), "text\na\n")
