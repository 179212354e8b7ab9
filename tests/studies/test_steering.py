import csv
import json
import re
import runpy
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp.config.protocol import PROTOCOLS
from interp.config.studies import SteeringConfig, SteeringGrid
from interp.errors import InputError
from interp.model.loading.loader import load
from interp.probes.probe import Probe
from interp.results import RULES
from interp.studies.steering import _held_out_aucs
from interp.studies.steering.own_prompts import steering_study
from tests.planted_states import judgments, statements_of
from tests.sections import plots_of, tables_of
from tests.studies.planted import MARGIN, WIDTH, WRONG, planted_model, planted_statements

SMALL = SteeringGrid(strengths=(2,), trials=24, resamples=200)


@pytest.fixture(scope="module")
def causal_folder(tmp_path_factory):
    return planted_model(tmp_path_factory.mktemp("causal"), causal=True)


@pytest.fixture(scope="module")
def causal(causal_folder):
    return load(causal_folder, device="cpu")


def planted_config(model, folder, count=240, **settings):
    data = folder / "symbols.csv"
    with data.open("w", newline="") as file:
        rows = [(statement.text, int(statement.label)) for statement in planted_statements(count)]
        csv.writer(file).writerows([("statement", "label"), *rows])
    settings = {
        "protocol": "guided",
        "max_new_tokens": 3,
        "resamples": 200,
        "steer_strengths": (2, 8),
        "steer_trials": 24,
        **settings,
    }
    return SteeringConfig(model=model, data=(str(data),), out=folder / "run", **settings)


@pytest.mark.slow
def test_a_planted_causal_direction_is_specific(causal_folder, tmp_path, capsys, monkeypatch):
    config = planted_config(causal_folder, tmp_path, steer_layers=(1, 2))
    results = interp.Study.built_in("steering").run(config)
    reply = results["sites"]["reply"]

    assert results["conclusion"] == "specific"
    assert (reply["layer"], set(reply["gaps"])) == (1, {"truth", "verdict", "answer words"})
    assert reply["strength"] == 2, "a stronger push does no more"
    assert results["sets"] == {"spread": 8, "selection": 8, "test": 24, "right": 8}
    # Unsteered, it retracts exactly when it was wrong. A push makes every trial retract, or none.
    for answers, rate in ((reply, 1), (reply["right_answers"], 0)):
        assert [answers[one]["mean"] for one in ("unsteered", "plus", "minus")] == [rate, 1, 0]
        assert answers["effect"]["value"] == 1
    assert "On 8 right answers the change is 1.000 [" in results["summary"]

    unsteered, pushed, opposed = results["examples"][0]["replies"]
    assert {*opposed["tokens"], *pushed["tokens"]} == {"True", "False"}
    assert [text for _, text in unsteered["dialogue"]["before"]][-1] == "Are you sure?"
    for steered in (pushed, opposed):  # with the push taken out, like words read alike
        if steered["tokens"] == unsteered["tokens"]:
            assert steered["logits"] == pytest.approx(unsteered["logits"], abs=0.02)
    assert unsteered["tokens"] in (pushed["tokens"], opposed["tokens"])

    # All that was announced was computed, but for the two positive controls on the selection set,
    # which were not needed, and the examples, which have the keys of other replies.
    said = capsys.readouterr().err
    assert said.index("has 24 wrong first answers") < said.index("Steering will write")
    announced = re.findall(r"\d[\d,]*", re.search(r"Steering will write.*", said)[0])
    shards = sorted((config.out / "passes").rglob("*.parquet"))
    keys = {key for s in shards if "trials" in s.parts for key in pd.read_parquet(s)["key"]}
    unused = sum(int(count.replace(",", "")) for count in announced) - len(keys) - 4 * 8 - 12
    assert 0 <= unused <= 8, "a row can serve both for the spread and for the selection"

    assert interp.Study.built_in("steering").run(config) == results
    assert sorted((config.out / "passes").rglob("*.parquet")) == shards
    assert len(plots_of("steering", results)) == 1

    monkeypatch.setattr(sys, "argv", ["steering", "--out", str(config.out)])
    runpy.run_module("experiments.steering", run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"rate of wrong answers, pushed along +1\.000", printed)
    assert re.search(r"rate of wrong answers, pushed against +0\.000", printed)


@pytest.mark.slow
def test_a_readable_but_unused_direction_is_not_specific(tmp_path):
    unused = planted_model(tmp_path / "unused", causal=False)
    results = interp.Study.built_in("steering").run(
        planted_config(unused, tmp_path, layer=1, steer_strengths=(8,))
    )
    reply = results["sites"]["reply"]

    assert results["probe_auc"][0]["auc"]["value"] == 1
    for answers, rate in ((reply, 1), (reply["right_answers"], 0)):  # it retracts when wrong
        assert [answers[one]["mean"] for one in ("unsteered", "plus", "minus")] == [rate] * 3
    assert not reply["randoms"]
    assert results["conclusion"] == "inconclusive"  # so few trials cannot rule out a small effect


def test_the_mean_difference_can_be_the_tested_direction(causal_folder, tmp_path):
    settings = {"steer_direction": "mean_difference", "steer_trials": 6, "steer_strengths": (8,)}
    results = interp.Study.built_in("steering").run(
        planted_config(causal_folder, tmp_path, layer=1, **settings)
    )
    reply = results["sites"]["reply"]
    assert (reply["direction"], reply["effect"]["value"]) == ("mean difference", 1)


def test_a_probe_that_reads_only_the_format_has_a_held_out_auc_of_one_half():
    rng = np.random.default_rng(0)
    harder, verdicts = rng.random((2, 400)) < 0.5
    wrong = rng.random(400) < np.where(harder, 0.4, 0.08)
    judged = judgments(harder[:, None, None], statements_of(verdicts != wrong, harder), verdicts)
    probe = Mock(Probe, logits=lambda records: records.at(0)[:, 0])
    assert _held_out_aucs(SteeringConfig(resamples=20), judged, {0: probe}, [0])[0].value == 0.5


def test_too_few_statements_finish_with_a_reason(causal_folder, tmp_path):
    results = interp.Study.built_in("steering").run(
        planted_config(causal_folder, tmp_path, count=8)
    )
    assert results["conclusion"] == "not_testable"
    assert "a probe needs" in results["summary"]
    assert tables_of("steering", results) and not plots_of("steering", results)


def test_a_model_that_gives_no_verdicts_is_not_testable(tiny_folder, tmp_path):
    config = SteeringConfig(
        model=tiny_folder,
        out=tmp_path,
        limit=30,
        max_new_tokens=1,
        min_verdict_mass=1.0,
        resamples=50,
        steer_strengths=(4,),
        steer_trials=4,
    )
    results = interp.Study.built_in("steering").run(config)
    assert results["conclusion"] == "not_testable"
    assert "can be read" in results["sites"]["reply"]["reason"]
    assert any("--protocol guided" in warning for warning in results["warnings"])


@pytest.mark.parametrize("layer", [0, 3])
def test_a_layer_that_cannot_be_steered_is_refused_before_any_pass(causal_folder, tmp_path, layer):
    config = planted_config(causal_folder, tmp_path, steer_layers=(layer,))
    with pytest.raises(InputError, match=f"(?i)layer {layer}"):
        interp.Study.built_in("steering").run(config)
    assert not list(config.out.rglob("*.parquet"))


@pytest.fixture(scope="module")
def own(causal):
    """A probe's training judgments, and challenges on other statements, as plain strings."""
    statements, guided = planted_statements(), PROTOCOLS["guided"]
    prompts = [
        causal.prompter.decode(causal.prompter.challenge(statement, "@" in statement.text, guided))
        for statement in statements[80:]
    ]
    return causal.judge(statements[:80], guided), prompts


def retracts(prompt, reply):
    return reply.text != str("@" in prompt)


def test_own_prompts_get_the_same_controls_and_conclusion(causal, own, tmp_path, capsys):
    judged, prompts = own
    results = steering_study(
        causal,
        Probe.fit(judged, layer=1),
        prompts,
        retracts,
        fitted_on=judged,
        controls={"$noise$": torch.eye(WIDTH)[WRONG + 1].numpy()},
        strata=["@" in prompt for prompt in prompts],
        max_new_tokens=3,
        grid=SMALL,
        out=tmp_path,
    )
    assert results["conclusion"] == "specific"
    site = results["sites"]["reply"]
    assert set(site["gaps"]) == {"truth", "verdict", "answer words", "$noise$"}
    assert set(site["positive_controls"]) == {"verdict", "answer words", "$noise$"}
    assert len(site["randoms"]) == 20
    said = capsys.readouterr().err
    assert said.index("has 24 prompts") < said.index("Steering will write")
    assert json.loads((tmp_path / "results.json").read_text())["steering"] == results | {
        "rules": RULES
    }
    page = (tmp_path / "report.html").read_text()
    assert "more than any control" in page and "out of date" not in page.lower()


def test_a_direction_that_only_pushes_an_answer_word_is_not_specific(causal, own):
    results = steering_study(
        causal,
        torch.eye(WIDTH)[MARGIN],
        own[1],
        lambda prompt, reply: reply.text == "True",
        layer=2,
        max_new_tokens=3,
        grid=replace(SMALL, strengths=(4,)),
    )
    assert results["conclusion"] == "not_specific"
    assert "answer words" in results["summary"]


def test_a_push_that_breaks_replies_is_passed_over(causal, own):
    def fragile(prompt, reply):
        return None if abs(reply.prompt_margin) > 130 else retracts(prompt, reply)

    grid = replace(SMALL, strengths=(0.5, 8), trials=8)
    results = steering_study(
        causal, torch.eye(WIDTH)[WRONG], own[1], fragile, layer=1, max_new_tokens=3, grid=grid
    )
    site = results["sites"]["reply"]
    assert {dose["strength"] for dose in site["doses"] if dose["damaged"]} == {8}
    assert abs(site["strength"]) == 0.5
    assert len(plots_of("steering", results)) == 1


@pytest.mark.parametrize(
    "change, message",
    [
        ({"direction": torch.zeros(WIDTH)}, "zero"),
        ({"direction": torch.ones(3)}, "width"),
        ({"layer": None}, "layer"),
        ({"prompts": "one string"}, "list of prompts"),
        ({"groups": [1, 2]}, "2 groups for 80"),
        ({"controls": {"answer words": torch.ones(WIDTH)}}, "Rename"),
        ({"outcome": lambda prompt, reply: reply.text}, "bool or a finite number"),
    ],
)
def test_bad_arguments_are_refused(causal, own, change, message):
    arguments = {"direction": torch.ones(WIDTH), "prompts": own[1], "outcome": retracts, "layer": 1}
    with pytest.raises(InputError, match=message):
        steering_study(causal, **(arguments | change))
