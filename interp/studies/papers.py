"""Both papers in one run."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from interp.studies import layers, timing, transfer
from interp.studies.study import run_studies


@dataclass(frozen=True, kw_only=True)
class PapersConfig(transfer.TransferConfig, timing.TimingConfig):
    """Run both papers' studies: transfer, layers and timing, then the report."""


def run(config: PapersConfig) -> dict[str, dict[str, Any]]:
    from interp.studies.layers.study import compute

    # The layers study uses any trials that are stored, and the timing study is about to store them.
    # Unless they are made first, the same command would give other results a second time.
    with_trials = replace(layers.STUDY, compute=partial(compute, make_trials=True))
    return run_studies(config, [transfer.STUDY, with_trials, timing.STUDY])
