"""The transfer study's section."""

from typing import Any

import numpy as np

from interp.report.parts import Headline, Plot, Table, Takeaway
from interp.report.rows import METRIC, SIGNAL, SUBSET, TRAINED_ON, Key, Layout, Row, Rows
from interp.report.views import COLOURS, LAYER, dots, legend_below, lines, panels_of, table
from interp.results import TOO_LITTLE, Found
from interp.stats.baseline import strongest_first

TITLE = "Does a probe for truth carry over to other kinds of statement?"
ABOUT = (
    "A probe learns to tell true statements from false ones in one format, and is then tried on "
    'another. This follows the paper "Error Awareness Is Format-Specific", in which a token probe '
    "on Qwen2.5-7B fell from an AUC of 0.97 on sums to 0.65 on capital cities."
)
BASELINES = {
    "period": "P(period)",
    "any_period": "P(any period token)",
    "p_true": "the model's P(True)",
    "text": "the text alone",
}
FINDINGS = {
    "not_testable": "could not be tested",
    "no_signal": "is not shown to read truth in {source}",
    "one_format": "reads truth in {source}, the only format",
    "transfers": "carries over from {source} to {target}",
    "format_specific": "does not fully carry over from {source} to {target}",
    "inconclusive": "may or may not carry over from {source} to {target}",
    "inverted": "reads {target} backwards after training on {source}",
}
EACH_TO_EACH = Key("{key}", below=(TRAINED_ON, SUBSET))
PUBLISHED = "token probe, as published"
LAYOUT: Layout = {
    **{name: Key(signal=f"{name} probe", below=(EACH_TO_EACH,)) for name in ("token", "residual")},
    "text": Key(signal="the text alone", below=(EACH_TO_EACH,)),
    "advantage_over_text": Key("{key}", below=(Key(signal="{key} probe"), TRAINED_ON, SUBSET)),
    "baselines": Key("baseline", below=(SUBSET, SIGNAL)),
    "left_out": Key("left_out", "residual probe trained on the others", below=(SUBSET, METRIC)),
    **{name: Key(name, PUBLISHED) for name in ("in_format_auc", "cross_format_auc", "gap")},
    "within_format_auc": Key("{key}", PUBLISHED, below=(SUBSET,)),
    "period": Key("period", below=(SUBSET,)),
    "probes": Key("saved", below=(SUBSET,)),
    "roc": Key("roc", below=(Key(signal="{key}"),)),
    "tpr": Key(x="fpr"),
    **dict.fromkeys(["fpr", "pca"]),
}


def report(found: Found) -> list[Any]:
    rows = Rows.of(found, LAYOUT)
    published = {"in_format_auc": f"In {found['source']}", "gap": "Gap"}
    published |= {"cross_format_auc": f"On {found['target']}", "within_format_auc": "Trained there"}
    left_out = {"auc": "AUC", "shortfall": "Shortfall", "text_auc": "Text alone"}
    left_out |= {"advantage_over_text": "Probe's AUC gain", "conclusion": "Conclusion"}
    periods = {"bare_true": "True", "bare_false": "False"}
    periods |= {"any_true": "True, any period token", "any_false": "False, any period token"}
    return [
        dots(
            "transfer_matrix",
            "The AUC on each format, with 95% intervals. No group is both trained and tested on.",
            rows.where("auc", "left_out.auc"),
        ),
        *matrix_parts(rows, "transfer_layers"),
        table(
            "As published",
            rows.where(signal=PUBLISHED),
            published,
            f"The paper's method on this model: one split, with {found['n_train']} statements to "
            f"train on. They were shown to the model with --placement {found['placement']}.",
        ),
        table(
            "Each format left out in turn",
            rows,
            {f"left_out.{name}": one for name, one in left_out.items()},
            "Each fold takes the layer at which the other formats carry over best to one another.",
        ),
        table(
            "Baselines",
            Rows(row._replace(signal=BASELINES.get(row.signal, "")) for row in rows),
            {"baseline.auc": "AUC", "baseline.probe_advantage": "Token probe's AUC gain"},
            "A baseline below chance counts as chance.",
        ),
        table("Mean probability of a period", rows, {f"period.{n}": o for n, o in periods.items()}),
        table("Saved probes for truth", rows, {"saved.name": "Name", "saved.layer": "Layer"}),
        lines(
            "transfer_roc",
            "ROC curves of the token probe, as published. True statements are the positives.",
            rows.where("roc", signal="in_format_auc").named(signal="in its own format")
            + rows.where("roc", signal="cross_format_auc").named(signal="on the target format"),
            "False positive rate",
            "True positive rate",
            chance=None,
        ),
        _components(found["pca"]),
    ]


def matrix_parts(rows: Rows, plot: str, prefix: str = "") -> list[Table | Plot | None]:
    """The table and the plot of AUCs from each format to each. Their metrics have a `prefix`."""
    columns = {"auc": "AUC", "gap": "Gap", "shortfall": "Shortfall"}
    columns |= {"advantage_over_text": "AUC gain over the text"}
    return [
        table(
            "From each format to each",
            Rows(row for row in rows if row.subset),
            {prefix + name: heading for name, heading in columns.items()},
            "The gap is the drop from the probe's AUC in its own format, and the shortfall that "
            "from a probe trained on the tested format. Tokens and layers are chosen inside the "
            "folds. An interval on another format allows for which statements trained the probe.",
        ),
        lines(
            plot,
            "Probes of the hidden state at each layer, with 95% intervals.",
            rows.where(f"{prefix}by_layer").named(signal="tested on {subset}", subset="{signal}"),
            LAYER,
        ),
    ]


def takeaway(found: Found) -> Takeaway:
    """The answer for the first paper's probe, or for the residual probe if statements were bare."""
    probe, source = "residual" if found["placement"] == "bare" else "token", found["source"]
    note = f"A probe of hidden states {finding(found, 'residual')}." if probe == "token" else ""
    conclusion, aucs = found[_key(probe, "conclusion")], found[probe]["auc"]
    if conclusion == "not_testable":
        return Takeaway(TOO_LITTLE, note=note)
    tested = source if conclusion == "no_signal" else found["target"] or source
    values = {f"the {probe} probe": aucs[source][tested]}
    if tested != source:
        values[f"a probe trained on {tested}"] = aucs[tested][tested]
    baselines = {BASELINES[key]: one["auc"] for key, one in found["baselines"][tested].items()}
    baselines[BASELINES["text"]] = found["text"]["auc"][source][tested]
    values |= list(strongest_first(baselines).items())[:1]
    answer = f"The {probe} probe {finding(found, probe)}"
    sizes = " and ".join(f"{aucs[n][n].n:,} of {n}" for n in dict.fromkeys([source, tested]))
    note = f"From the statements, {sizes}, each scored while held out. {note}".strip()
    return Takeaway(answer, f"AUC within {tested}", values, note=note)


def headline(found: Found) -> Headline:
    source, target = found["source"], found["target"]
    corrected = found["token"]["auc"][source]
    return {
        "formats": f"{source} to {target}" if target else source,
        "the token probe": finding(found, "token"),
        "in-format AUC, corrected": corrected[source],
        "cross-format AUC, corrected": target and corrected[target],
        "in-format AUC, as published": found["in_format_auc"],
        "cross-format AUC, as published": found["cross_format_auc"],
        "the residual probe": finding(found, "residual"),
    }


def finding(found: Found, probe: str) -> str:
    """The conclusion on the token or the residual probe, in words that follow its name."""
    conclusion = "inverted" if found[_key(probe, "inverted")] else found[_key(probe, "conclusion")]
    return FINDINGS[conclusion].format_map(found)


def _key(probe: str, name: str) -> str:
    return name if probe == "token" else f"residual_{name}"


def _components(by_format: Found) -> Plot | None:
    if not by_format:
        return None
    figure, panels = panels_of(Rows(Row(subset=name, value=one) for name, one in by_format.items()))
    for axes, ((*_, one),) in panels:
        points, labels = np.array(one["points"]), np.array(one["labels"])
        axes.plot(*points[labels].T, "o", markersize=3, color=COLOURS[0], alpha=0.6, label="true")
        axes.plot(*points[~labels].T, "x", markersize=4, color=COLOURS[1], label="false")
        first, second = (f"Component {n} ({one['explained'][n - 1]:.0%})" for n in (1, 2))
        axes.set(xlabel=first, ylabel=second)
    legend_below(figure)
    caption = (
        f"Each format's states at layer {one['layer']}, on its own first two principal components, "
        "with their shares of the variance. The labels only colour the points, so truth can be "
        "readable and still not show here."
    )
    return Plot("transfer_pca", caption, figure)
