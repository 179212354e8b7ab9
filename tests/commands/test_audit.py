import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks import planted
from interp.cli import main

WITHOUT_TORCH = (
    "import sys, interp.cli; interp.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
)


@pytest.mark.slow
def test_a_shuffled_file_with_every_column_is_audited_without_torch(tmp_path):
    rng = np.random.default_rng(0)
    trials = planted.trials(rng, planted.outcomes(60, 90), rng.integers(15, 20, 150))
    trials = trials.plus(2 * trials.events_from(-6))
    trial, position = np.nonzero(trials.positions < trials.lengths[:, None])
    rows = pd.DataFrame(
        {
            "trial": trial,
            "position": position + 100,
            "score": trials.grid[trial, position],
            "pivot": trials.pivots[trial] + 100,
            "revealed": trials.pivots[trial] + 99,
            "baseline_asking": rng.normal(size=len(trial)),
            "event": trials.events[trial].astype(int),
            "group": trial // 2,
            "stratum": trial % 2,
            "token": rng.choice(["a", "b", "$"], len(trial)),
            **{f"null_{index}": rng.normal(size=len(trial)) for index in range(3)},
        }
    )
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "scores.csv", index=False)
    arguments = ["audit", tmp_path / "scores.csv", "--out", tmp_path / "out", "--threshold", "-9"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads((tmp_path / "out" / "results.json").read_text())["audit"]
    assert (found["conclusion"], found["lead_tokens"]) == ("leads", 5)
    assert (found["naive_led_fraction"], found["groups"]) == (1, 75)
    assert found["null_directions"]["passed"] and found["text_baseline"]["passed"]
    assert found["baselines"]["asking"]["passed"]
    assert found["summary"] in done.stdout
    assert (tmp_path / "out" / "figures" / "audit_predictiveness.png").exists()
    assert (tmp_path / "out" / "report.html").exists()


def test_the_report_names_what_was_audited_and_what_that_replaced(tmp_path, capsys):
    trial, position = np.divmod(np.arange(40 * 8), 8)
    rows = pd.DataFrame({"trial": trial, "position": position, "pivot": 8, "event": trial % 2})
    (tmp_path / "results.json").write_text('{"run": {"model": "org/model"}}')

    def audit(name, seed, *flags):
        rows["score"] = np.random.default_rng(seed).normal(size=len(rows))
        rows.to_csv(tmp_path / name, index=False)
        main(["audit", str(tmp_path / name), "--out", str(tmp_path), "--resamples", "50", *flags])
        return json.loads((tmp_path / "results.json").read_text())["audit"]

    first = audit("one.csv", 0, "--threshold", "0.25", "--alpha", "0.02")
    opening = (tmp_path / "report.html").read_text("utf-8").partition("</header>")[0]
    for words in ("one.csv: 20 events and 20 holds", "level of 0.02", "threshold is 0.25"):
        assert words in opening
    assert audit("one.csv", 0, "--threshold", "0.25", "--alpha", "0.02") == first
    assert "replaces" not in capsys.readouterr().err

    audit("two.csv", 1)
    earlier = audit("two.csv", 2)["earlier"]  # the same name, with other scores
    assert [one["settings"]["file"] for one in earlier] == ["one.csv", "two.csv"]
    assert earlier[0]["p_value"] == first["p_value"]
    assert len(audit("two.csv", 1)["earlier"]) == 2
    assert "If all 3 are tries at one question" in capsys.readouterr().err
    assert "Earlier audits in this folder" in (tmp_path / "report.html").read_text("utf-8")
