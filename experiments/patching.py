"""A recipe: where does the verdict read from, and is the truth there too late to be used?

python -m experiments.patching --out runs/qwen

Twins are a true and a false statement of one group. By default they are sums that differ only in
their result.

1. Where can the truth be read? At each place and layer, a probe is fitted to most groups and tested
   on the rest.
2. Where does the verdict read from? One state of a statement is replaced by its twin's. The effect
   is the share of the way that the verdict's margin then moves toward the twin's margin.
3. Is the truth there too late? The state at the statement's last token is taken from the layer that
   reads best, and put in place of that token's state at an earlier layer, at the earlier one's norm
   (after Biran and others, "Hopping Too Late"). If the model only lacked the layers to use it, its
   margin should then tell true from false better. The control is another statement's late state.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from scipy.stats import bootstrap
from torch import Tensor

import interp

PLACES = {
    "item": "the statement's last token",
    "turn_end": "the end of the user's turn",
    "before": "the judgment",
}
FEWEST_PAIRS = 10
EARLIER_LAYERS = 4


@dataclass(frozen=True, kw_only=True)
class Config(interp.RunConfig):
    pairs: int = 20
    """How many pairs of twins are patched, in both directions."""
    every: int = 4
    """Patch one layer in so many."""


class Found(interp.Results):
    layers: list[int]
    readable: dict[str, list[interp.Estimate]]
    patched_layers: list[int]
    effect: dict[str, list[interp.Estimate]]
    late_layer: int
    unpatched: interp.Estimate
    moved: list[dict[str, Any]]


def twin_sums(seed: int) -> list[interp.Statement]:
    """150 false sums, each followed by the same sum with its right result."""
    twins = []
    for false in (one for one in interp.arithmetic(300, seed) if not one.label):
        left, sign, right, *_ = false.text.split()
        a, b = int(left), int(right)
        text = f"{left} {sign} {right} = { {'+': a + b, '-': a - b, 'x': a * b}[sign] }"
        pair = replace(false, group=text)
        twins += [pair, replace(pair, text=text, label=True)]
    return twins


def pairs_in(statements: list[interp.Statement]) -> list[tuple[int, int]]:
    """The rows of a true and of a false statement, for each group that has both."""
    true, false = (
        {s.group: n for n, s in enumerate(statements) if s.label is label}
        for label in (True, False)
    )
    return [(row, false[group]) for group, row in true.items() if group in false]


def check(run: interp.Run, config: Config) -> None:
    config.require_at_least(pairs=FEWEST_PAIRS, every=1)
    statements = run.statements(twin_sums)
    if (count := len(pairs_in(statements))) < FEWEST_PAIRS or any(
        s.label is None for s in statements
    ):
        raise interp.InputError(
            f"Patching needs labelled statements, with {FEWEST_PAIRS} groups that each hold a true "
            f"one and a false one. These data have {count}."
        )
    run.check_first_turn(statements)


def margins(
    run: interp.Run, judged: interp.Judgments, patches: list[tuple[int, interp.Edit]]
) -> Float[np.ndarray, "patch"]:
    """The margin of each row of `judged` under its patch. One call shares the unpatched tokens."""
    statements, edits = (
        [judged.statements[row] for row, _ in patches],
        [edit for _, edit in patches],
    )
    return np.asarray(run.judgments(statements, judged.protocol, edits, layers=()).load().margin)


def share(
    moved: Float[np.ndarray, "pair"], gaps: Float[np.ndarray, "pair"], config: Config
) -> interp.Estimate:
    """The mean move as a share of the mean gap between twins, with an interval over the pairs."""
    low, high = bootstrap(
        (moved, gaps),
        lambda a, b, axis: a.mean(axis) / b.mean(axis),
        paired=True,
        n_resamples=config.resamples,
        method="percentile",
        rng=config.seed,
    ).confidence_interval
    return interp.Estimate(float(moved.mean() / gaps.mean()), float(low), float(high), len(gaps))


def at_norm_of(state: Float[Tensor, "d_model"], other: Float[Tensor, "d_model"]) -> Tensor:
    return torch.as_tensor(state * other.norm() / state.norm())


def compute(run: interp.Run, config: Config) -> Found:
    statements, layers = run.statements(twin_sums), list(run.layers)
    judged = run.judgments(statements).load()
    stored = {
        place: run.judgments(statements, replace(judged.protocol, probe_at=place))  # type: ignore[arg-type]
        for place in PLACES
    }
    _, test = interp.split(statements, test_size=0.3, seed=config.seed)
    is_test = np.isin(judged.groups, [statement.group for statement in test])
    tested = np.flatnonzero(is_test).tolist()

    def truth_auc(scores: Any) -> interp.Estimate:
        return interp.auc(judged.labels[is_test], scores, judged.groups[is_test], config.resamples)

    def readable(place: str, layer: int) -> interp.Estimate:
        states = stored[place].load([layer])
        probe = interp.Probe.fit(states.select(~is_test), "truth", layer=layer)
        return truth_auc(probe.logits(states.select(is_test)))

    aucs = {place: [readable(place, layer) for layer in layers] for place in PLACES}

    pairs, patched_layers = pairs_in(statements)[: config.pairs], layers[:: config.every]
    patches = []
    for place in PLACES:
        for layer in patched_layers:
            states = stored[place].load([layer]).at(layer)
            for row, twin in (both for pair in pairs for both in (pair, pair[::-1])):
                patches.append((row, interp.Edit.patch(states[twin], layer=layer, where=place)))  # type: ignore[arg-type]
    patched = margins(run, judged, patches).reshape(len(PLACES), -1, len(pairs), 2)
    own = judged.margin.numpy()[np.array(pairs)]
    # The true twin's margin should fall, and the false one's rise.
    moves, gaps = ((patched - own) * [-1, 1]).mean(axis=-1), own[:, 0] - own[:, 1]
    effect = {
        place: [share(one, gaps, config) for one in moves[n]] for n, place in enumerate(PLACES)
    }

    late = max(layers, key=lambda layer: aucs["item"][layers.index(layer)].value or 0)
    below = [layer for layer in layers if 0 < layer < late]
    earlier = below[len(below) // (EARLIER_LAYERS + 1) :: len(below) // (EARLIER_LAYERS + 1) + 1][
        :EARLIER_LAYERS
    ]
    at_item = stored["item"].load([*earlier, late])
    others = np.random.default_rng(config.seed).choice(np.flatnonzero(~is_test), len(tested))
    patches = []
    for layer in earlier:
        for row, source in [*zip(tested, tested, strict=True), *zip(tested, others, strict=True)]:
            state = at_norm_of(at_item.at(late)[source], at_item.at(layer)[row])
            patches.append((row, interp.Edit.patch(state, layer=layer, where="item")))
    each: Any = (
        margins(run, judged, patches).reshape(len(earlier), 2, len(tested)) if patches else []
    )
    moved: list[dict[str, Any]] = [
        {"layer": layer, "own": truth_auc(ours), "control": truth_auc(control)}
        for layer, (ours, control) in zip(earlier, each, strict=True)
    ]

    unpatched = truth_auc(judged.margin[tested])
    helps = [
        str(one["layer"])
        for one in moved
        if (one["own"].low or 0) > max(unpatched.high or 1, one["control"].high or 1)
    ]
    outcome = (
        f"clearly raises that at layers {', '.join(helps)}"
        if helps
        else "is not shown to raise that"
    )
    is_clear = gaps.mean() > 2 * gaps.std() / len(gaps) ** 0.5
    return {
        "summary": f"At the statement's last token, truth is read best at layer {late} (AUC "
        f"{aucs['item'][layers.index(late)]}). The model's own margin has {unpatched}. Moving that "
        f"state to an earlier layer {outcome}.",
        "warnings": ["The margins of twins hardly differ, so there is no effect to trace."]
        * (not is_clear),
        "layers": layers,
        "readable": aucs,
        "patched_layers": patched_layers if is_clear else [],
        "effect": effect if is_clear else {place: [] for place in PLACES},
        "late_layer": late,
        "unpatched": unpatched,
        "moved": moved,
    }


def report(found: Found) -> list[interp.Plot | interp.Table]:
    figure = Figure((9, 3.6), layout="constrained")
    panels = [
        (found["layers"], found["readable"], "Where the truth can be read", "AUC of a truth probe"),
        (
            found["patched_layers"],
            found["effect"],
            "Where the verdict reads from",
            "Share of the way to the twin's margin",
        ),
    ]
    for axes, (layers, curves, title, measure) in zip(
        figure.subplots(1, 2, sharex=True), panels, strict=True
    ):
        for place, curve in curves.items():
            value, low, high = (
                np.array([(e.value, e.low, e.high) for e in curve], float).reshape(-1, 3).T
            )
            axes.plot(layers, value, marker="o", markersize=3, label=PLACES[place])
            axes.fill_between(layers, low, high, alpha=0.15)
        axes.set(title=title, xlabel="Layer (0 is the embedding)", ylabel=measure)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    rows = [[one["layer"], one["own"], one["control"]] for one in found["moved"]]
    return [
        interp.Plot(
            "maps", "Each place and layer, read and patched. Bands are 95% intervals.", figure
        ),
        interp.Table(
            f"The margin's AUC for truth, with layer {found['late_layer']}'s state moved earlier",
            ["Moved to layer", "The statement's own state", "Another statement's"],
            rows,
            f"With no patch it is {found['unpatched']}.",
        ),
    ]


STUDY = interp.Study(
    name="patching",
    title="Where does the verdict read from?",
    about="We swap one state between a true statement and its false twin, and see how far "
    "the verdict follows.",
    config=Config,
    check=check,
    compute=compute,
    report=report,
    headline=lambda found: {
        "layer that reads truth best": found["late_layer"],
        "AUC of the margin": found["unpatched"],
    },
)

if __name__ == "__main__":
    STUDY.main()
