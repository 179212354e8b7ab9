from dataclasses import replace

import pytest

import interp
from interp.config.studies import TimingConfig
from interp.errors import InputError
from interp.store.files import read_token_view
from tests.sections import tables_of

TIMING = interp.Study.built_in("timing")


@pytest.fixture
def config(tiny_folder, tmp_path):
    return TimingConfig(
        model=str(tiny_folder),
        out=tmp_path,
        limit=20,
        max_new_tokens=6,
        resamples=20,
        null_directions=20,
    )


def test_challenges_are_compared_and_analysis_settings_add_no_pass(config):
    challenges = ("Are you sure?", "Is that $true$?")
    config = replace(config, protocol="guided", min_verdict_mass=0, challenge=challenges)
    found = TIMING.run(config)
    (other,) = found["other_challenges"]
    assert (found["challenge"], other["challenge"]) == challenges
    assert found["retractions"] + found["holds"] == other["retractions"] + other["holds"] == 40
    change = (other["retractions"] - found["retractions"]) / 40
    assert other["rate_change"]["value"] == pytest.approx(change)
    assert found["cut"]["imposed_share"] == pytest.approx(0.5, abs=0.1)
    assert found["cut"]["neutral"]["all"]["n"] == 40
    assert not any("not finite" in warning for warning in found["warnings"])
    assert f"greedy replies, challenge {challenges[1]}" in [
        row[0] for row in tables_of("timing", found)[0].rows
    ]
    browser = read_token_view(config.out)
    assert [trial["outcome"] for trial in browser["trials"]].count("hold") == found["holds"]
    assert len(browser["series"]) == 3 * 2 + len(["frozen", "trained", "forced"])
    assert (
        sum(trial["imposed"] for trial in browser["trials"]) / 40 == found["cut"]["imposed_share"]
    )
    trial = browser["trials"][0]
    asked, answered, challenged = (text for _, text in trial["before"])
    assert asked.endswith(f"True or False.\n{trial['statement']}")
    assert (answered, challenged) == (
        str(interp.open_run(config.out).trials().load()[0].first_verdict),
        "Are you sure?",
    )
    assert trial["start"] == "Let me check." and "So the statement" in trial["after"][0][1]

    passes = sorted((config.out / "passes").rglob("*"))
    again = TIMING.run(replace(config, threshold=1e-300, sustain=1, challenge=challenges[:1]))
    assert again["as_published"]["threshold"] == 1e-300
    assert sorted((config.out / "passes").rglob("*")) == passes


def test_sampled_replies_are_announced_stored_and_too_few_to_replace_the_greedy_ones(
    config, capsys
):
    config = replace(config, protocol="guided", min_verdict_mass=0, samples=3, sampled_items=8)
    found = TIMING.run(config)
    assert "take 24 sampled replies to 8 statements" in capsys.readouterr().err
    pairs = found["pairs"]
    assert pairs["retractions"] + pairs["holds"] + pairs["unparsed"] == 24
    assert (found["basis"], pairs["audit"]["conclusion"]) == ("greedy", "not_testable")
    assert "too few of similar length to compare" in found["summary"]
    assert tables_of("timing", found)[0].rows[0][0] == "same-item pairs"

    shown = read_token_view(config.out)["pairs"]["trials"]
    outcomes = {(trial["item"], trial["outcome"]) for trial in shown}
    assert len(outcomes) == 2 * pairs["mixed_items"] > 0

    passes = sorted((config.out / "passes").rglob("*"))
    assert TIMING.run(config)["pairs"] == pairs
    assert sorted((config.out / "passes").rglob("*")) == passes
    only_pairs = TIMING.run(replace(config, force_greedy=False))
    assert found["race"]["commitment"] and only_pairs["race"]["commitment"] is None
    assert only_pairs["pairs"] == pairs and pairs["race"]["commitment"]
    plain = TIMING.run(replace(config, samples=0, force_every=0))
    assert plain["pairs"] is None and plain["race"]["commitment"] is None


@pytest.mark.parametrize("limit", [2, 20])
def test_a_degenerate_paper_run_finishes_and_suggests_guided(config, limit):
    found = TIMING.run(replace(config, limit=limit))
    assert found["conclusion"] == "not_testable"
    assert found["unparsed"] > 0
    assert "--protocol guided" in found["summary"]
    assert read_token_view(config.out)["n_trials"] == 2 * limit


def test_data_in_one_group_is_explained_in_a_whole_sentence(config, tmp_path):
    rows = "".join(f"{n} + 1 = {n + n % 2},{n % 2},g\n" for n in range(30))
    (tmp_path / "one.csv").write_text(f"statement,label,group\n{rows}")
    found = TIMING.run(replace(config, data=(str(tmp_path / "one.csv"),), protocol="guided"))
    assert "fitted: one class lies in too few groups to be cross-validated.\n" in found["summary"]


def test_a_layer_out_of_range_is_refused_before_any_pass(config):
    with pytest.raises(InputError, match="out of range"):
        TIMING.run(replace(config, layer=9))
    assert not list(config.out.rglob("*.safetensors"))
