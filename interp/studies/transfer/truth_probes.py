"""Each format's residual probe for truth, fitted to all its rows, and a view of those states."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from hashlib import sha256
from statistics import mode
from unicodedata import normalize

import numpy as np
from sklearn.decomposition import PCA

from interp.config.studies import TransferConfig
from interp.model.stored import Stored
from interp.probes.probe import Probe
from interp.records import Commitments
from interp.results import Found
from interp.run import Run
from interp.studies.formats import rows_of_format

MOST_POINTS = 400
MOST_BYTES_A_NAME = 120


def save_probes(
    run: Run, config: TransferConfig, stored: Stored[Commitments], chosen: Mapping[str, list[int]]
) -> dict[str, Found]:
    """At the layer that a format's folds `chosen` most often. Those of earlier settings go."""
    probes, files = dict[str, Probe](), file_names(chosen.keys())
    for name, layers in chosen.items():
        layer = mode(layers)
        rows = stored.load([layer]).select(rows_of_format(stored.record, name, config.train_on))
        probes[name] = Probe.fit(rows, "truth", layer=layer, method=config.probe_method)
    earlier = {one["name"] for one in run.results.get("transfer", {}).get("probes", {}).values()}
    run.delete_probes(earlier)
    protocol = config.protocols()[0]  # it says how questions are answered when they are scored
    for name, probe in probes.items():
        replace(probe, protocol=protocol).save(run.probes / f"{files[name]}.safetensors")
    return {name: {"name": files[name], "layer": probe.layer} for name, probe in probes.items()}


def file_names(sources: Collection[str]) -> dict[str, str]:
    """Each source's words, with a hash of it if they are too long or another has them too."""
    words = ["-".join(re.findall(r"\w+", normalize("NFKC", one).casefold())) for one in sources]
    names = {}
    for source, own in zip(sources, words, strict=True):
        kept = own.encode()[:MOST_BYTES_A_NAME].decode(errors="ignore")
        mark = f"--{sha256(source.encode()).hexdigest()[:8]}"  # words never hold two hyphens
        names[source] = f"truth-{kept}" + mark * (kept != own or words.count(own) > 1)
    return names


def projections(stored: Stored[Commitments], layer: int, seed: int) -> dict[str, Found]:
    """Each format on its own first two principal components. The labels play no part in them."""
    record, states, found = stored.record, stored.read(layer), dict[str, Found]()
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
