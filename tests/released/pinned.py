"""Every study's results on a tiny model, so that moving code cannot change a number unnoticed.

After a change that is meant to alter them, read the differences that tests/test_rows.py lists.
Then write the file again with `python -m tests.released.pinned`.
"""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from interp.cli import main

HERE = Path(__file__).parent
EXPECTED = HERE / "results.json.gz"
SHARED = "--protocol guided --limit 40 --max-new-tokens 8 --min-verdict-mass 0 --resamples 50"
COMMANDS = [
    "run --null-directions 20 --split-repeats 1 --challenge Sure? Really?",
    "guard --risk 0.6",
    "positions --samples 2",
    "lens --lens-tokens 256 --lens-steps 1",
    "steer --steer-trials 12 --steer-strengths 4 --steer-layers 1",
]


def compute(folder, flags=""):
    for command in COMMANDS:
        main(
            [
                *f"{command} {SHARED} {flags}".split(),
                "--model",
                str(HERE / "model"),
                "--out",
                str(folder),
            ]
        )
    trial, position = np.divmod(np.arange(60 * 15), 15)
    score = np.random.default_rng(0).normal(size=len(trial)) + 2 * (trial % 2) * (position > 6)
    rows = {"trial": trial, "position": position, "score": score, "pivot": 13, "event": trial % 2}
    pd.DataFrame(rows).to_csv(folder / "scores.csv", index=False)
    main(["audit", str(folder / "scores.csv"), "--resamples", "50", "--out", str(folder)])
    results = json.loads((folder / "results.json").read_text())
    del results["run"]  # it names the machine's paths and libraries
    return results


def leaves(value, place=""):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{place}/{key}")
    else:
        yield place, value


def differences(expected, found):
    expected, found = dict(leaves(expected)), dict(leaves(found))
    assert found.keys() == expected.keys()
    # Processors round differently, and some results are stored to three places.
    return {
        place: (value, found[place])
        for place, value in expected.items()
        if found[place] != (pytest.approx(value, abs=2e-3) if type(value) is float else value)
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        EXPECTED.write_bytes(gzip.compress(json.dumps(compute(Path(scratch))).encode(), mtime=0))
