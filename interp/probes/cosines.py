"""How the directions of several probes lie to one another."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from interp.arguments import as_instance, as_list
from interp.errors import InputError
from interp.probes.probe import Probe


def probe_cosines(probes: Mapping[str, Probe] | Iterable[Probe]) -> dict[str, Any]:
    """The `matrix` of cosines between the directions of `probes`, a list or a dictionary of one
    model's probes, and their `names`. A probe that has no direction gives None.
    """
    given = probes.values() if isinstance(probes, Mapping) else probes
    listed = [as_instance(probe, Probe, "A probe") for probe in as_list(given, "probes")]
    if isinstance(probes, Mapping):
        names = [str(name) for name in probes]
    else:
        names = [f"{probe.target}, layer {probe.layer}" for probe in listed]
    if not listed:
        raise InputError("There are no probes to compare. Give two or more.")
    for probe in listed:
        probe.check(listed[0].model)
    weights = np.stack([probe.weights.double().numpy() for probe in listed])
    norms = np.linalg.norm(weights, axis=1, keepdims=True)
    units = weights / np.where(norms > 0, norms, np.nan)
    cosines = (units @ units.T).round(4)
    return {"names": names, "matrix": np.where(np.isnan(cosines), np.array(None), cosines).tolist()}
