"""The standard truth probe: bare statements, a choice of method, pooled sets, saved probes, PCA."""

import csv
import json
from io import StringIO
from unicodedata import normalize

import numpy as np
import pytest
from sklearn.decomposition import PCA

import interp
from interp.cli import main
from interp.studies.transfer.truth_probes import file_names
from tests.models import Reference

SETS = ["arithmetic", "capitals", "arithmetic-last-digit"]
POOLED = "arithmetic + capitals"


@pytest.fixture(scope="module")
def folder(tiny_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("truth")
    flags = "--placement bare --probe-method mean_difference --limit 20 --resamples 50 --layers 2"
    main(
        [
            "transfer",
            *flags.split(),
            "--data",
            *SETS,
            "--train-on",
            *SETS[:2],
            "--model",
            tiny_folder,
            "--out",
            str(out),
        ]
    )
    return out


@pytest.fixture(scope="module")
def found(folder):
    return json.loads((folder / "results.json").read_text())["transfer"]


@pytest.fixture(scope="module")
def rows(folder, tiny_folder):
    """Each statement's format and label, and transformers' state when it stands alone."""
    reference = Reference(tiny_folder)
    statements = interp.open_run(folder).statements()
    states = [reference.run(reference.encode(one.text))[0][-1, 2].numpy() for one in statements]
    return (
        np.array([s.format for s in statements]),
        np.array([s.label for s in statements]),
        np.array(states),
    )


def test_the_pooled_sets_are_the_source_and_the_other_is_the_target(found):
    assert (found["source"], found["target"]) == (POOLED, SETS[2])
    assert [found["residual"]["auc"][POOLED][name]["n"] for name in (POOLED, SETS[2])] == [40, 20]
    assert found["n_train"] > 20


def test_the_saved_probe_is_the_difference_of_the_pooled_sets_means(found, folder, rows):
    formats, labels, states = rows
    probe, pooled = (
        interp.open_run(folder).probe(found["probes"][POOLED]["name"]),
        formats != SETS[2],
    )
    difference = states[pooled & labels].mean(0) - states[pooled & ~labels].mean(0)
    assert probe.direction.numpy() == pytest.approx(
        difference / np.linalg.norm(difference), abs=1e-3
    )
    assert (probe.method, probe.placement, len(found["probes"])) == ("mean_difference", "bare", 4)


def test_score_reads_such_a_probe_on_bare_statements(folder, tiny_folder, tmp_path, capsys):
    file, reference = folder / "probes/truth-capitals.safetensors", Reference(tiny_folder)
    (tmp_path / "new.txt").write_text("Ice is cold.\n")
    main(["score", str(file), str(tmp_path / "new.txt")])
    (row,) = csv.DictReader(StringIO(capsys.readouterr().out))
    state = reference.run(reference.encode("Ice is cold."))[0][-1, 2]
    assert float(row["logit"]) == pytest.approx(
        float(interp.Probe.load(file).logits(state)), abs=1e-3
    )


def test_the_figure_shows_each_formats_principal_components(found, folder, rows):
    formats, labels, states = rows
    shown, own = found["pca"]["capitals"], formats == "capitals"
    assert np.abs(shown["points"]) == pytest.approx(
        np.abs(PCA(2).fit_transform(states[own])), abs=1e-2
    )
    assert (
        shown["labels"] == labels[own].tolist() and (folder / "figures/transfer_pca.png").exists()
    )


def test_the_method_reaches_the_wrongness_probe_too(tiny_folder, tmp_path):
    flags = "--protocol guided --limit 30 --resamples 50 --probe-method lda --layers 2"
    main(["layers", *flags.split(), "--model", tiny_folder, "--out", str(tmp_path)])
    with interp.open_run(tmp_path) as run:
        fitted = interp.Probe.fit(run.judgments().load([2]), layer=2, method="lda")
        assert run.probe().weights == pytest.approx(fitted.weights, rel=1e-3, abs=1e-4)


def test_a_study_replaces_its_own_probes_and_keeps_a_users(tiny_folder, tmp_path):
    def saved_after(command, flags):
        shared = f"--model {tiny_folder} --out {tmp_path} --protocol guided --limit 30"
        main(f"{command} {shared} --resamples 50 {flags}".split())
        return {path.stem for path in (tmp_path / "probes").glob("*.safetensors")}

    saved_after("transfer", "--layers 1 2 --data capitals arithmetic")
    assert {"truth-capitals", "wrong-layer-01"} <= saved_after("layers", "")
    mine = {"truth-mine", "wrong-layer-mine", "wrong-my-answer"}
    for name in mine:
        interp.open_run(tmp_path).probe().save(tmp_path / f"probes/{name}.safetensors")

    saved_after("transfer", "--layers 2 --data arithmetic")
    ours = {"truth-arithmetic", "wrong", "truth", "verdict", "wrong-layer-02"}
    assert saved_after("layers", "") == ours | mine


def test_a_format_that_is_trained_on_cannot_be_the_target():
    with pytest.raises(interp.InputError, match="which --train-on names too"):
        interp.Study.built_in("transfer").config(train_on=("a", "b"), target_format="b")


def test_no_two_sources_share_a_file_on_any_file_system():
    long = "a-set-of-statements-with-a-long-name"
    sources = ["a + b", "a-b", "a.b", "A b", "a-b-2", "a-b-3", "a.safetensors", "a", "?", "!"]
    sources += ["Straße", "STRASSE", "é", "e\u0301", "𠀀" * 30, "𠀀" * 99, "𠀀" * 100]
    sources += [" + ".join([long] * n + [last]) for n in (2, 9) for last in "xy"]
    names = file_names(sources)
    assert len({normalize("NFD", name).casefold() for name in names.values()}) == len(sources)
    assert all(len(name.encode()) < 200 and "." not in name for name in names.values())
    assert file_names(sources[::-1]) == names


def test_a_name_holds_every_source():
    sets = ["companies-true-false", "common-claim-true-false", "counterfact-true-false"]
    assert list(file_names(["capitals + arithmetic", "Quiz", " + ".join(sets)]).values()) == [
        "truth-capitals-arithmetic",
        "truth-quiz",
        f"truth-{'-'.join(sets)}",
    ]


def test_a_format_cannot_have_the_pooled_sets_name(tiny_folder, tmp_path, capsys, no_model_work):
    formats = ["a", "b", "a + b"]
    lines = [f"{name} is {n},{n % 2},{name}\n" for name in formats for n in range(4)]
    (tmp_path / "sets.csv").write_text("statement,label,format\n" + "".join(lines))
    flags = f"--model {tiny_folder} --out {tmp_path}/run --data {tmp_path}/sets.csv --train-on a b"
    with pytest.raises(SystemExit):
        main(["transfer", *flags.split()])
    assert "a format 'a + b'" in capsys.readouterr().err
