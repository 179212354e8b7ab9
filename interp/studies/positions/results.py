"""What the positions study finds, and its conclusion and cautions in sentences."""

from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

from interp.auditing.results import Tested
from interp.auditing.wording import lead_in_words
from interp.results import Results
from interp.stats.estimate import Estimate, above
from interp.studies.results import ByVerdict, Unparsed, in_words, verdicts_given

NOT_ASKED = "They were not checked against asking the model, as `interp timing` checks its probes."
LABELS = {
    "frozen": "frozen probe",
    "standardised": "standardised by position",
    "platt": "Platt scaling by position",
    "mapped": "affine map to judgment states",
    "retrained": "probe retrained for wrongness",
    "retraction": "trained for retraction",
    "lens_margin": "logit lens margin",
    "output_margin": "output margin",
    "entropy": "next-token entropy",
    "first_margin": "first verdict's margin",
    "disagreement": "disagreement of samples",
}


class ScoreResults(TypedDict):
    label: str
    wrongness_auc: Estimate
    wrongness_auc_by_verdict: ByVerdict
    wrongness_auc_by_position: list[Estimate]
    adjusted_p_value: float | None
    audit: Tested


class Shift(TypedDict):
    score: list[Estimate]
    distance: list[Estimate]


class Flagged(TypedDict):
    judgment: Estimate
    frozen: list[Estimate]
    standardised: list[Estimate]
    platt: list[Estimate]


class PositionMatrix(TypedDict):
    trained_at: list[str | int]
    auc: list[list[Estimate]]


class TrialAucs(TypedDict):
    wrongness_auc: Estimate
    retraction_auc: Estimate


class Comparison(Results):
    retractions: int
    holds: int
    tried: int
    alpha: float
    positions: list[int]
    trials_at: list[int]
    shift: Shift
    flagged: dict[str, Flagged]
    matrix: PositionMatrix
    scores: dict[str, ScoreResults]
    before_reply: dict[str, TrialAucs]
    leading: list[str]


class PositionsResults(Comparison):
    protocol: str
    unparsed: int
    unparsed_by: Unparsed
    fold_layers: list[int]
    samples: int


def summary(results: Comparison) -> str:
    scores = results["scores"]
    return "\n".join(
        filter(None, (_wrongness(scores), _leads(results), _other_differences(scores)))
    )


def _wrongness(scores: Mapping[str, ScoreResults]) -> str:
    frozen, retrained = scores["frozen"], scores["retrained"]
    if frozen["wrongness_auc"].low is None:
        reason = frozen["wrongness_auc"].reason
        return f"Wrongness at generated positions cannot be tested ({reason})."
    both = f"AUC {frozen['wrongness_auc']} frozen, {retrained['wrongness_auc']} retrained"
    if reads_wrongness(frozen):
        return f"The frozen probe still reads wrongness before the answer ({both})."
    if reads_wrongness(retrained):
        return (
            "A probe trained at generated positions reads wrongness before the answer, and the "
            f"frozen probe is not shown to ({both})."
        )
    neither = (
        "Neither the frozen probe nor a retrained one is shown to read wrongness before the "
        f"answer ({both})."
    )
    reasons = [
        f"The {name} one is not clearly above chance within both first verdicts "
        f"({in_words(scores[name]['wrongness_auc_by_verdict'])}), so it may read only "
        "whether the statement is true."
        for name in ("frozen", "retrained")
        if above(scores[name]["wrongness_auc"])
    ]
    return " ".join([neither, *reasons])


def reads_wrongness(entry: ScoreResults) -> bool:
    return all(map(above, verdicts_given(entry["wrongness_auc_by_verdict"])))


def _leads(results: Comparison) -> str:
    audits = {name: entry["audit"] for name, entry in results["scores"].items()}
    counts = Counter(audit["conclusion"] for audit in audits.values())
    if set(counts) == {"not_testable"}:
        return (
            f"No score can be tested for a lead: of {results['retractions']} retractions and "
            f"{results['holds']} holds, too few have three tokens to compare before the answer."
        )
    level = f"{results['tried']} scores, each tested at {results['alpha']:.2g}"
    if not results["leading"]:
        tally = ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in counts.most_common())
        return f"None of {level}, is shown to lead the retraction ({tally})."
    leads = [f"{LABELS[name]} ({_lead(audits[name])})" for name in results["leading"]]
    return f"Of {level}, these lead the retraction: {'; '.join(leads)}. {NOT_ASKED}"


def _lead(audit: Tested) -> str:
    grown = ", on top of a standing difference" * audit["first_token"]["present"]
    return f"{audit['direction']}, {lead_in_words(audit)} early{grown}"


def _other_differences(scores: Mapping[str, ScoreResults]) -> str:
    names = [
        LABELS[name] for name, one in scores.items() if one["audit"]["conclusion"] == "not_specific"
    ]
    if not names:
        return ""
    return (
        "These tell retractions from holds as the answer nears, but are not shown to beat the "
        f"words or a random direction: {'; '.join(names)}."
    )


def warnings(results: Comparison) -> list[str]:
    """The cautions that bear on a lead, and the scores that had too few trials."""
    scores = results["scores"]
    cautions = [
        f"{LABELS[name].capitalize()}: {caution}"
        for name in results["leading"]
        for caution in scores[name]["audit"]["warnings"]
    ]
    untested = [LABELS[name] for name in scores if scores[name]["audit"]["p_value"] is None]
    if 0 < len(untested) < len(scores):
        cautions.append(f"Too few trials to fit or test these: {'; '.join(untested)}.")
    return cautions
