"""Each format's residual probe for truth, fitted to all its rows, and a view of those states."""

import re
from collections.abc import Mapping
from dataclasses import replace
from statistics import mode

import numpy as np
from sklearn.decomposition import PCA

from interp.probes.probe import Probe
from interp.records import Commitments
from interp.runs.run import Run
from interp.runs.stored import Stored
from interp.studies.format_matrix import rows_of_format
from interp.studies.transfer import TransferConfig
from interp.studies.transfer.results import Projection, SavedProbe

MOST_POINTS = 400


def save_probes(
    run: Run, config: TransferConfig, stored: Stored[Commitments], chosen: Mapping[str, list[int]]
) -> dict[str, SavedProbe]:
    """At the layer that a format's folds `chosen` most often. Those of earlier settings go."""
    probes: dict[str, tuple[str, Probe]] = {}
    for name, layers in chosen.items():
        layer = mode(layers)
        rows = stored.load([layer]).select(rows_of_format(stored.record, name, config.train_on))
        file = "truth-" + re.sub(r"\W+", "-", name).strip("-").lower()[:60]
        file += f"-{len(probes) + 1}" * (file in probes)
        probe = Probe.fit(rows, "truth", layer=layer, method=config.probe_method)
        # The protocol says how any questions are to be answered when they are scored.
        probes[file] = name, replace(probe, protocol=config.protocols()[0])
    for path in run.probes.glob("truth-*.safetensors"):
        path.unlink()
    for file, (_, probe) in probes.items():
        probe.save(run.probes / f"{file}.safetensors")
    return {name: {"name": file, "layer": probe.layer} for file, (name, probe) in probes.items()}


def projections(stored: Stored[Commitments], layer: int, seed: int) -> dict[str, Projection]:
    """Each format on its own first two principal components. The labels play no part in them."""
    record, states, found = stored.record, stored.read(layer), dict[str, Projection]()
    for name in dict.fromkeys(record.formats.tolist()):
        rows = np.flatnonzero(record.formats == name)
        if len(rows) < 3 or not np.ptp(states[rows], axis=0).any():
            continue
        pca = PCA(2, random_state=seed % 2**32).fit(states[rows])
        shown = np.sort(np.random.default_rng(seed).permutation(rows)[:MOST_POINTS])
        found[name] = {
            "layer": layer,
            "points": pca.transform(states[shown]).astype(float).round(4).tolist(),
            "labels": record.labels[shown].tolist(),
            "explained": pca.explained_variance_ratio_.tolist(),
        }
    return found
