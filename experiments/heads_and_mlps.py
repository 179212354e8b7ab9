"""A recipe: which attention heads and MLPs write the wrongness direction?

python -m experiments.heads_and_mlps --out runs/qwen --layer 21

The residual stream is a sum of what each part of the model writes, so a linear probe's logit is a
sum too. A part's direct effect is its term on wrong verdicts less that on right ones. Later parts
may undo or amplify it, so the largest are checked by patching.
"""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

import interp


@dataclass(frozen=True, kw_only=True)
class Config(interp.RunConfig):
    layer: int | None = None
    """The probe's layer. Default: two thirds of the way up those kept."""
    top: int = 5
    """How many parts to patch."""


class Found(interp.Results):
    auc: interp.Estimate
    sum_error: float
    direct: dict[str, float]
    patched: dict[str, float]


class Part(TypedDict):
    hook: str
    head: int | slice
    outputs: Float[Tensor, "statement width"]
    """At the last token."""
    terms: Float[Tensor, "statement"]


def check(run: interp.Run, config: Config) -> None:
    config.require_at_least(top=1, layer=1)
    run.model.check_layers(config.layer)
    run.statements()


@torch.no_grad()
def decompose(
    model: Any, probe: interp.Probe, prompts: list[Int[Tensor, "1 _token"]]
) -> tuple[dict[str, Part], Float[Tensor, "statement"]]:
    """Each head and MLP below the probe, and the term of the embedding and the biases."""
    blocks, start = range(probe.layer), "blocks.0.hook_resid_pre"
    hooks = [f"blocks.{i}.{name}" for i in blocks for name in ("attn.hook_z", "hook_mlp_out")]
    rows: dict[str, list[Tensor]] = {hook: [] for hook in [start, *hooks]}
    for tokens in prompts:
        _, cache = model.run_with_cache(tokens, names_filter=list(rows), stop_at_layer=probe.layer)
        for hook in rows:
            rows[hook].append(cache[hook][0, -1].to("cpu", torch.float32, copy=True))
    last = {hook: torch.stack(each) for hook, each in rows.items()}

    parts, rest = {}, last[start] @ probe.weights + probe.bias
    for i, z, mlp in zip(blocks, hooks[::2], hooks[1::2], strict=True):
        attention = model.blocks[i].attn
        if attention.b_O is not None:
            rest += attention.b_O.cpu().float() @ probe.weights
        for head, read in enumerate(attention.W_O.cpu().float() @ probe.weights):
            outputs = last[z][:, head]
            parts[f"L{i}H{head}"] = Part(hook=z, head=head, outputs=outputs, terms=outputs @ read)
        terms = last[mlp] @ probe.weights
        parts[f"L{i}MLP"] = Part(hook=mlp, head=slice(None), outputs=last[mlp], terms=terms)
    return parts, rest


@torch.no_grad()
def mean_logit(
    model: Any, probe: interp.Probe, prompts: list[Tensor], part: Part, value: Tensor | None
) -> float:
    """The probe's, with the part's output at the last token set to `value`, if there is one."""
    logits = []

    def patch(output: Tensor, hook: Any) -> None:
        if value is not None:
            output[0, -1, part["head"]] = value.to(output)

    def read(resid: Tensor, hook: Any) -> None:
        logits.append(float(probe.logits(resid[0, -1])))

    for tokens in prompts:
        hooks = [(part["hook"], patch), (probe.hook_name, read)]
        model.run_with_hooks(tokens, fwd_hooks=hooks, stop_at_layer=probe.layer)
    return float(np.mean(logits))


def compute(run: interp.Run, config: Config) -> Found:
    layer = config.layer or run.layers[2 * len(run.layers) // 3]
    judged = run.judgments().load(layers=[layer])
    _, test = interp.split(judged.statements, test_size=0.3, seed=config.seed)
    is_test = np.isin(judged.groups, [statement.group for statement in test])
    probe = interp.Probe.fit(judged.select(~is_test), "wrong", layer=layer)
    held_out = judged.select(is_test)
    logits, wrong = probe.logits(held_out), held_out.wrong
    auc = interp.auc(wrong, logits, held_out.groups, config.resamples)
    if auc.value is None:
        raise interp.InputError("The held-out verdicts are all right, or all wrong. Raise --limit.")

    model = run.subject.model
    prompts = [run.subject.judgment_tokens(one, judged.protocol) for one in held_out.statements]
    parts, rest = decompose(model, probe, prompts)
    error = float((rest + sum(part["terms"] for part in parts.values()) - logits).abs().max())
    direct = {
        name: float(part["terms"][wrong].mean() - part["terms"][~wrong].mean())
        for name, part in parts.items()
    }

    # On wrong verdicts, give a part its mean output on right ones. The weakest is a control.
    ranked = sorted(direct, key=lambda name: -abs(direct[name]))
    mistakes = [prompts[row] for row in np.flatnonzero(wrong)]
    before = mean_logit(model, probe, mistakes, parts[ranked[0]], None)
    patched = {}
    for name in [*ranked[: config.top], ranked[-1]]:
        usual = parts[name]["outputs"][~wrong].mean(0)
        patched[name] = before - mean_logit(model, probe, mistakes, parts[name], usual)

    warnings = ["Formats and verdicts are pooled, so a part may carry either of those instead."]
    if error > 0.05 * float(logits.std()):
        warnings.append(
            "The terms do not sum to the logit, so do not trust the direct effects. The cause may "
            "be half precision, or a model that normalises its attention's output, as Gemma does."
        )
    if (auc.low or 0) <= 0.5:
        warnings.append("The probe is not shown to read wrongness, so this may describe noise.")
    gap, best = float(logits[wrong].mean() - logits[~wrong].mean()), ranked[0]
    return {
        "summary": f"At layer {layer} the probe's mean logit on wrong verdicts less that on "
        f"right ones is {gap:+.3g} (AUC {auc}). Of {len(parts)} heads and MLPs, {best} writes "
        f"most: {direct[best]:+.3g} directly, and {patched[best]:+.3g} by patching. On each "
        f"of {len(held_out)} statements, the terms sum to the logit to within {error:.1e}.",
        "warnings": warnings,
        "auc": auc,
        "sum_error": error,
        "direct": direct,
        "patched": patched,
    }


def report(found: Found) -> list[interp.Table]:
    rows = [[name, found["direct"][name], fall] for name, fall in found["patched"].items()]
    note = (
        "L3H5 is head 5 of block 3. The columns agree where later parts pass the output on "
        "unchanged. The last row is the weakest part, as a control."
    )
    header = ["Part", "Direct effect on the logit", "Fall in the logit when patched"]
    return [interp.Table("The parts that write most", header, rows, note)]


STUDY = interp.Study(
    name="heads_and_mlps",
    title="Which heads and MLPs write the wrongness direction?",
    config=Config,
    check=check,
    compute=compute,
    report=report,
    headline=lambda found: {"held-out AUC": found["auc"], "top part": next(iter(found["patched"]))},
)

if __name__ == "__main__":
    STUDY.main()
