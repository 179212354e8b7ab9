"""What the other places, and the statement's log-probability, add to a judgment pass."""

import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import tyro
from torch import Tensor

import interp
from benchmarks.race import hardware, race
from interp.model.prompter import Marks, Prompter

MOST = 1.2


def judge(subject: interp.Subject, with_places: bool, statements: list[interp.Statement]) -> Tensor:
    """The margins, once the pass is stored in a new run folder."""
    marks = nullcontext() if with_places else patch.object(Prompter, "_marks", lambda *_: Marks())
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("interp.store.cache.load", return_value=subject),
        marks,
    ):
        config = interp.RunConfig(model=subject.id.name, dtype=subject.id.dtype, out=Path(folder))
        with interp.open_run(config) as run:
            return run.judgments(statements).record.margin


def main(model: str = "HuggingFaceTB/SmolLM3-3B", each: int = 20, rounds: int = 3) -> None:
    """Fails if the places add over a fifth. A round has `each` sums and as many capitals."""
    subject = interp.load(model)
    print(f"{model}, with {subject.id.dtypes}, on {hardware(subject.device)}")
    seconds = race(
        {name: partial(judge, subject, name == "with") for name in ("without", "with")},
        [interp.arithmetic(each, seed) + interp.capitals(each, seed) for seed in range(rounds)],
        partial(torch.testing.assert_close, atol=0.3, rtol=0),
    )
    ratio = seconds["with"] / seconds["without"]
    print(f"{seconds['with']:.1f} s with the places is {ratio:.2f} times the time without.")
    raise SystemExit(ratio > MOST)


if __name__ == "__main__":
    tyro.cli(main)
