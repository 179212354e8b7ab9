"""The keys under which passes are stored. A key that changes orphans every user's stored passes.

These were computed by the first release. Never write them again to make this pass.
"""

from pathlib import Path

import pandas as pd
import torch

import interp
from interp.config.run import RunConfig
from interp.run import open_run

MODEL = str(Path(__file__).with_name("model"))
STATEMENT = [interp.Statement("2 + 2 = 5", False)]
AXIS = torch.eye(32)[3]

KEYS = {
    "commitment": "57009c926ce6f021807852859443f8ca",
    "judgment": "0649a95348966899bc833f105c048424",
    "steered judgment": "db913f26716a68ff51c49b262120fb31",
    "trial": "a604ca68b15d161e376ba9109e8a5cd1",
    "sampled trial": "e029b60cc2d5a40b6eafcde86eac8b9d",
    "steered trial": "9695ec0ef6b51d47cf17b54889eaf071",
}


def test_each_kind_of_pass_keeps_its_key(tmp_path):
    found = {}

    def stored(name):
        keys = {key for path in tmp_path.rglob("*.parquet") for key in pd.read_parquet(path)["key"]}
        (found[name],) = keys - set(found.values())

    with open_run(RunConfig(model=MODEL, out=tmp_path, device="cpu", max_new_tokens=2)) as run:
        run.commitments(STATEMENT, "assistant", 3)
        stored("commitment")
        judged = run.judgments(STATEMENT).load()
        stored("judgment")
        run.judgments(STATEMENT, edits=interp.Edit.set_projection(AXIS, 0.5, layer=2, where="all"))
        stored("steered judgment")
        run.trials(judged)
        stored("trial")
        run.trials(judged, "guided", temperature=0.7, seed=3)
        stored("sampled trial")
        run.trials(judged, edits=interp.Edit.add(AXIS, 2.0, layer=1, window=(0, 4)))
        stored("steered trial")
    assert found == KEYS
