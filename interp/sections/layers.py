"""The layers study's section."""

from typing import Any

from interp.report.parts import Curve, Headline, Table, Takeaway
from interp.report.rows import METRIC, SIGNAL, SUBSET, Key, Layout, Rows
from interp.report.views import LAYER, grouped, heat, lines, table
from interp.results import TOO_LITTLE, Found
from interp.sections.transfer import EACH_TO_EACH, matrix_parts
from interp.stats.baseline import strongest_first
from interp.stats.estimate import Estimate

TITLE = "Can a probe tell when the model is wrong?"
ABOUT = (
    "Probes read the model's state at each layer and at several places in its first turn, and tell "
    "whether its answer is wrong. To be of use, one must beat the signals that need no probe."
)
SIGNALS = {
    "probe_before": "a probe before the answer",
    "probe_answer": "a probe at the answer's tokens",
    "log_probability": "the answer's log-probability",
    "p_true": "P(True)",
    "agreement": "agreement among samples",
    "question_text": "the question's text alone",
    "answer_text": "the text of question and answer",
}
NEED_NO_PROBE = ("log_probability", "p_true", "agreement")
CONFIDENCE, TEXT, PROBE = "the model's own confidence", "the text alone", "the probe"
MOST_FORMATS = 6
"""That get a column of their own."""
EACH_LAYER = "a probe at each layer"
ANSWERS = {
    "not_testable": TOO_LITTLE,
    "no_signal": "The probe is not shown to tell wrong answers from right ones",
    "confounded": "The probe is above chance, but may read only truth",
    "not_separated": "The probe is above chance, but may read something simpler",
    "wrongness": "The probe tells wrong answers from right ones",
}
BEST = {
    "not_testable": TOO_LITTLE,
    "no_signal": "No signal is shown to tell wrong answers from right ones",
    "probe_ahead": "Yes, and the best probe beats every signal that needs none",
    "probe_behind": "The best probe is beaten by a signal that needs none",
    "inconclusive": "Yes, but no probe is shown to beat the best signal that needs none",
}
LAYOUT: Layout = {
    "map": Key("map", below=(SIGNAL,)),
    "format_auc": Key("auc", below=(SUBSET,)),
    "held_out_auc": Key("auc", PROBE),
    "margin_auc": Key("auc", CONFIDENCE),
    "text_auc": Key("auc", TEXT),
    "ensemble_auc": Key("auc", "all layers together"),
    "within_verdict_auc": Key("auc", PROBE, below=(SUBSET,)),
    "within_format_auc": Key("auc", PROBE, below=(SUBSET,)),
    "by_format": Key(below=(SUBSET, Key("{key}", PROBE, below=(SUBSET,)))),
    "cells": Key("statements", below=(SUBSET, METRIC)),
    "published": Key(subset="as published"),
    "transfer": Key("transfer", "a probe", below=(EACH_TO_EACH,)),
    **dict.fromkeys(["controls", "signals"], Key()),
    **{key: Key(signal=name) for key, name in SIGNALS.items()},
    "examples": None,
}


def rows_of(found: Found) -> Rows:
    rows = Rows.of(found, LAYOUT)
    return Rows(row._replace(signal=EACH_LAYER) if row[:2] == ("auc", "") else row for row in rows)


def report(found: Found) -> list[Any]:
    every = rows_of(found)
    rows = every.where("auc", "text_auc", "advantage_over_text")
    controls = {"auc": "AUC", "text_auc": "Text alone", "advantage_over_text": "Probe's AUC gain"}
    signals = {"auc": "AUC", "recall": "Recall at 5% false alarms"}
    signals |= {"advantage": "AUC gain of the probe at the answer"}
    free = [SIGNALS[name] for name in NEED_NO_PROBE]
    return [
        *_map_parts(every, found["layers"]),
        lines(
            "layers",
            "The wrongness probe's cross-validated AUC for a wrong first answer, with 95% "
            "intervals. Only answers of one format and verdict are compared, except as published. "
            "The dashed line for the probe has its layer chosen on other folds.",
            rows.where("auc", subset=["", "as published"]),
            LAYER,
        ),
        table(
            f"Wrongness probe: {found['n_wrong']} of {found['n']} first answers are wrong",
            Rows(row for row in rows if row.x is None),
            controls,
            "The probe reads wrongness if, in one format, it beats both chance and the text within "
            "each verdict. Those intervals allow for the number of formats. A probe that reads "
            "only falsehood is above chance within one verdict and below it within the other. As "
            "published, any two answers are compared and folds ignore groups.",
        ),
        table(
            "Labels and verdicts",
            every,
            {"statements.true": "True statements", "statements.false": "False statements"},
        ),
        *matrix_parts(every, "layers_formats", "transfer."),
        table(
            "Which written answers are wrong?",
            every,
            {f"answers.{name}": one for name, one in signals.items()},
            "Recall is the share of wrong answers flagged while at most 5% of right ones are. "
            "P(True) is the model's verdict when it is asked afresh whether its answer is right.",
        ),
        lines(
            "layers_answers",
            "How well a wrong answer can be told within a format, by a probe at each layer and by "
            "the signals that need no probe.",
            every.where("answers.layer_auc") + every.where("answers.auc", signal=free),
            LAYER,
        ),
        Table(
            "The first few answers that are wrong, right or unread",
            ["Question", "Reference", "The model's answer", "Grade"],
            found["answers"]["examples"] if found["answers"] else [],
        ),
    ]


def _map_parts(rows: Rows, layers: list[int]) -> list[Any]:
    """The heat map, and each signal's AUC. A signal that reads no layer is the same at all."""
    probes, aucs = rows.where("map.layer_auc"), rows.where("map.auc")
    others = [row for row in aucs.where(subset="") if not probes.where(signal=row.signal)]
    formats = [*grouped(aucs, "subset")]
    columns = {
        name: name or "AUC" for name in formats[: 1 if len(formats) == 2 else MOST_FORMATS + 1]
    }
    by_format = Rows(row._replace(metric=row.subset, subset="") for row in aucs)
    return [
        heat(
            "layers_map",
            "The map: the held-out AUC for a wrong first answer, within format and verdict. The "
            "signals in the last rows need no probe, and so read no layer.",
            probes + [row._replace(x=layer) for row in others for layer in layers],
            LAYER,
            "",
        ),
        table(
            "Each signal's AUC for a wrong answer",
            by_format,
            columns,
            "Each fold's layer is chosen on the other folds. A truth probe or a log-probability "
            "counts against the model when it disagrees with the verdict. The claim is the "
            "statement, or the model's written answer.",
        ),
    ]


def takeaway(found: Found) -> Takeaway:
    answer = ANSWERS[found["conclusion"]]
    note = f"From {found['n']:,} first answers, of which {found['n_wrong']:,} are wrong."
    if share := found["imposed_share"]:
        note += f" {share:.0%} of all were imposed, and are not the model's own."
    if found["best_layer"] is None:
        return Takeaway(answer, note=note)
    within = "within format" + " and verdict" * (len(found["cells"]) > 1)
    if best := found.get("best"):
        values = {best[kind]["signal"]: best[kind]["auc"] for kind in ("probe", "free")}
        return Takeaway(BEST[best["conclusion"]], f"best probe's AUC {within}", values, note=note)
    values = {PROBE: found["held_out_auc"], **strongest_first(_baselines(found))}
    return Takeaway(answer, f"AUC {within}", values, note=note)


def headline(found: Found) -> Headline:
    baselines = {} if found["best_layer"] is None else _baselines(found)
    signals = found["answers"]["signals"] if found["answers"] else {}
    baselines |= {SIGNALS[name]: signal["auc"] for name, signal in signals.items()}
    best = found.get("best")
    return {
        **({"best signal": best["signal"], "its AUC": best["auc"]} if best else {}),
        "the wrongness probe": ANSWERS[found["conclusion"]],
        "best layer": found["best_layer"],
        "held-out AUC": found["held_out_auc"],
        **{f"AUC of {name}": auc for name, auc in baselines.items()},
        "layers": Curve(
            found["layers"],
            found["auc"],
            "Depth (0 is the embedding, 1 the last layer)",
            "Held-out AUC of wrongness, within format",
            "How well a probe reads that the first verdict is wrong. Bands are 95% intervals.",
            by_layer=True,
        ),
    }


def _baselines(found: Found) -> dict[str, Estimate]:
    """The signals that need no probe, and were scored on the same rows as it."""
    baselines = {TEXT: found["controls"]["text_auc"]}
    if len(found["cells"]) > 1:
        return baselines | {CONFIDENCE: found["margin_auc"]}
    signals = found["answers"]["signals"]
    return baselines | {SIGNALS[k]: signals[k]["auc"] for k in NEED_NO_PROBE if k in signals}
