"""How the directions for different layers, targets and formats lie to one another."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from interp.arguments import Checked, as_instance, as_list
from interp.errors import InputError
from interp.probes.crossfit import fit_each, require_both_classes
from interp.probes.held_out import ReadLayer
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.probes.targets import CLASS_NAMES, other_targets, statement_labels
from interp.progress import progress
from interp.records import Judgments
from interp.studies.layers.results import Cosines, DirectionCosines

Task = tuple[np.ndarray, np.ndarray]
"""Each row's label, and whether the row is trained on."""


def probe_cosines(probes: Checked[Mapping[str, Probe] | Iterable[Probe]]) -> Cosines:
    """The `matrix` of cosines between the directions of `probes`, a list or a dictionary of one
    model's probes, and their `names`.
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
    return {"names": names, "matrix": _cosines([probe.weights.numpy() for probe in listed])}


def direction_results(
    judged: Judgments,
    read: ReadLayer,
    wrong_probes: Mapping[int, Probe],
    formats: Sequence[str],
    retracted: Sequence[bool | None] | None,
    layer: int,
) -> DirectionCosines:
    """Cosines between layers, with wrongness at each layer, and among all at one layer."""
    tasks = _tasks(judged, formats, retracted)
    names = ["wrong", *tasks]
    matrices = {}
    with progress("Comparing directions", len(wrong_probes)) as advance:
        for each, probe in wrong_probes.items():
            x = read(each)
            others = [fit_each(x, labels, [rows])[0].weights for labels, rows in tasks.values()]
            matrices[each] = _cosines([probe.weights.numpy(), *others])
            advance(1)
    across = probe_cosines({str(each): probe for each, probe in wrong_probes.items()})
    return {
        "layers": across,
        "targets": {"layer": layer, "names": names, "matrix": matrices[layer]},
        "with_wrong": {
            name: [matrix[0][column] for matrix in matrices.values()]
            for column, name in enumerate(tasks, start=1)
        },
    }


def _tasks(
    judged: Judgments, formats: Sequence[str], retracted: Sequence[bool | None] | None
) -> dict[str, Task]:
    """Everything, beside pooled wrongness, that the judgment state has enough of to be fitted."""
    everything = np.ones(len(judged), dtype=bool)
    targets = {name: (statement_labels(judged, name), everything) for name in other_targets(judged)}
    if retracted is not None:
        parsed = np.array([outcome is not None for outcome in retracted])
        targets["retraction"] = (np.array(retracted, dtype=bool), parsed)
    tasks = {}
    for name, (labels, rows) in targets.items():
        try:
            require_both_classes(labels[rows], CLASS_NAMES[name])
        except NotFittable:
            continue
        tasks[name] = (labels, rows)
    if len(set(judged.formats)) > 1:
        tasks |= {f"wrong in {name}": (judged.wrong, judged.formats == name) for name in formats}
    return tasks


def _cosines(vectors: Sequence[np.ndarray]) -> list[list[float | None]]:
    """None for a probe with no direction, as at a layer whose states do not vary."""
    stacked = np.stack(vectors).astype(np.float64)
    norms = np.linalg.norm(stacked, axis=1, keepdims=True)
    units = stacked / np.where(norms > 0, norms, np.nan)
    return [[None if np.isnan(c) else round(float(c), 4) for c in row] for row in units @ units.T]
