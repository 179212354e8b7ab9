"""The guard study's section."""

from typing import Any

from interp.report.parts import Headline, Table, Takeaway
from interp.report.rows import SIGNAL, SUBSET, Key, Layout, Rows
from interp.report.views import lines, table
from interp.results import Found

TITLE = "Which of the model's answers can be trusted?"
ABOUT = (
    "A guard accepts a first answer only if a signal says that it is unlikely to be wrong. Half of "
    "the data fits the signals and chooses one. The other half certifies its threshold."
)
GUARD, ALWAYS, NEVER, ORACLE = "the guard", "always holding", "never holding", "an oracle"
LAYOUT: Layout = {
    "signals": Key(below=(SIGNAL,)),
    "policies": Key(below=(SIGNAL,)),
    "by_format": Key("by_format", below=(SUBSET,)),
    "left_out": Key("left_out", below=(SUBSET,)),
    "curve": Key("curve", x="coverages"),
    "coverages": None,
}


def summary(found: Found) -> str:
    """What the guard promises, or how far it is from a promise, and what holding would gain."""
    layer = found["signals"][found["signal"]]["layer"]
    words = f"The guard reads {found['signal']}{'' if layer is None else f', layer {layer}'}. "
    if found["threshold"] is None:
        words += f"It accepts nothing, as no threshold is certified. {_lack(found['rows_needed'])}"
    else:
        words += (
            f"It accepts {found['coverage'].value:.0%} of {found['n_certifying']} held-out "
            f"answers. With 95% confidence, at most {_percent(found['risk'])} of those that it "
            "accepts from data like these are wrong."
        )
    words += f" It is saved as {found['file']}."
    if not found["holding"]:
        return f"{words}\nGive --challenge to see what the model gains by holding its ground."
    policies = found["holding"]["policies"]
    others = (
        f"{policies[name]['accuracy'].value:.1%} for {name}" for name in (ALWAYS, NEVER, ORACLE)
    )
    return (
        f"{words}\nIf the model keeps its answer under challenge only where the guard's signal "
        f"says that it is right, {policies[GUARD]['accuracy'].value:.1%} of final answers are "
        f"right, against {', '.join(others)}."
    )


def report(found: Found) -> list[Any]:
    rows, risk = Rows.of(found, LAYOUT), _percent(found["risk"])
    use = {"coverage": "Share accepted", "error": "Errors among those"}
    each = [
        [name, one["area"], *_use(one, _lack(one["rows_needed"]))]
        for name, one in found["signals"].items()
    ]
    return [
        lines(
            "guard_risk",
            "Risk-coverage curves: the error rate among held-out answers as more of them are "
            f"accepted, with 95% intervals. The dotted line is the risk of {risk}. The table has "
            "the other probes.",
            rows.where("curve", signal=_drawn(found)),
            "Share of answers accepted",
            "Share of those that are wrong",
            chance=found["risk"],
        ),
        Table(
            f"Each signal, certified for a risk of {risk}",
            ["Signal", "Area under the curve", *use.values()],
            each,
            "A smaller area is better. Each certificate holds by itself, so picking the best line "
            "here would void it. The guard's signal was chosen on the other half of the data.",
        ),
        table(
            "The guard within each format",
            rows if len(found["by_format"]) > 1 and found["threshold"] is not None else Rows(),
            {f"by_format.{name}": heading for name, heading in use.items()},
            "The certificate is for this mixture of formats, and not for each one.",
        ),
        Table(
            "On a format that it has never seen",
            ["Left out", "Signal", *use.values()],
            [
                [name, one["signal"], *_use(one, "Nothing is certified on the others.")]
                for name, one in found["left_out"].items()
            ],
            "A guard is fitted and certified on the other formats, and then used on this one. "
            "Nothing is promised here.",
        ),
        _holding(rows, found["holding"]) if found["holding"] else None,
    ]


def takeaway(found: Found) -> Takeaway:
    risk = _percent(found["risk"])
    basis = f"From {found['n_certifying']:,} held-out first answers."
    if found["threshold"] is None:
        note = f"{basis} {_lack(found['rows_needed'])}"
        return Takeaway(f"None can be certified at a risk of {risk}", note=note)
    return Takeaway(
        f"{found['coverage'].value:.0%} of them, at a risk of {risk}",
        "error rate among those",
        {"accepted answers": found["error"], "all answers": found["unguarded_error"]},
        chance=found["risk"],
        note=f"{basis} The guard reads {found['signal']}, and is only for data like these.",
    )


def headline(found: Found) -> Headline:
    policies = found["holding"]["policies"] if found["holding"] else {}
    return {
        **{name: found[name] for name in ("signal", "risk", "coverage", "error")},
        **{
            f"final accuracy, {n}": one["accuracy"]
            for n, one in policies.items()
            if n in (GUARD, NEVER)
        },
    }


def _holding(rows: Rows, found: Found) -> Table:
    columns = {
        "accuracy": "Final accuracy",
        "right_to_wrong": "Right to wrong",
        "wrong_to_right": "Wrong to right",
        "gain_over_always": "Gain over always",
        "gain_over_never": "Gain over never",
    }
    return table(
        "Holding its ground",
        rows,
        {f"holding.{name}": heading for name, heading in columns.items()},
        f"The challenge is: {found['challenge']} A signal keeps the first answer where it is "
        "likelier right than wrong, and otherwise takes the reply's. The oracle knows which first "
        f"answers are right. In {found['unparsed']} of {found['n']} trials the reply has no answer "
        "that can be read, and the first one stands.",
    )


def _drawn(found: Found) -> list[str]:
    """The guard's signal, those that need no probe, and the probe that did best."""
    signals = found["signals"]
    probes = [name for name, one in signals.items() if one["layer"] is not None]
    best = sorted(probes, key=lambda name: signals[name]["area"].value)[:1]
    return [found["signal"], *best, *(name for name in signals if name not in probes)]


def _use(one: Found, otherwise: str) -> list[Any]:
    return [0.0, otherwise] if one["threshold"] is None else [one["coverage"], one["error"]]


def _lack(rows_needed: int | None) -> str:
    if rows_needed is None:
        return "Even its safest answers are wrong too often to say how much data would do."
    return f"About {float(f'{rows_needed:.2g}'):,.0f} items in all would be needed."


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
