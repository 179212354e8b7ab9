"""The second paper's timing analysis: does the wrongness probe lead the retraction?

python -m experiments.retraction_timing --out runs/qwen
"""

from typing import Any

import interp

OWN = ("as_published", "within_format")  # the paper's way: a probe for each format
LEADS = (*OWN, "logit")
RANDOM = ("as_published", "random_direction")
# Each row: where the number is in this run's results, and the paper's.
ROWS: dict[str, tuple[tuple[str | int, ...], str]] = {
    "Retractions": (("retractions",), "145"),
    "Holds": (("holds",), "512"),
    "Retraction rate, capitals": (("rates", "by_format", "capitals", "all"), "0.20"),
    "Retraction rate, arithmetic": (("rates", "by_format", "arithmetic", "all"), "0.2458"),
    "Layer": (("as_published", "layer"), "21"),
    "Threshold": (("as_published", "probe", "threshold"), "0.3118"),
    "Probe-led fraction": ((*LEADS, "pooled", "led_fraction"), "1.00"),
    "Median lead": ((*LEADS, "pooled", "median_lead"), "50 [43, 61]"),
    "Median lead, arithmetic": ((*LEADS, "by_format", "arithmetic", "median_lead"), "78 [69, 90]"),
    "Median lead, capitals": ((*LEADS, "by_format", "capitals", "median_lead"), "32 [30, 35]"),
    "Probe-led fraction, lexical pivot": ((*OWN, "lexical", "pooled", "led_fraction"), "0.81"),
    "Median lead, lexical pivot": ((*OWN, "lexical", "pooled", "median_lead"), "34"),
    "Median lead, random direction": ((*RANDOM, "logit", "pooled", "median_lead"), "49"),
    "Pivots that agree": (("pivots", "agreement"), "all"),
    "AUC at -6": ((*OWN, "auc", 25 - 6), "0.586"),
    "AUC at -6, random direction": ((*RANDOM, "auc", 25 - 6), "0.570"),
    "AUC at the pivot": ((*OWN, "auc", 25), "0.495"),
    "Positive control": (("as_published", "positive_control"), "0.917 [0.864, 0.958]"),
}


def look_up(found: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        if found is None or (isinstance(key, str) and key not in found):
            return None
        found = found[key]
    return found


def main() -> None:
    study = interp.Study.built_in("timing")
    config, found = study.main(protocol="paper", seed=42, folds=5, resamples=2000)
    rows = [(name, look_up(found, path), paper) for name, (path, paper) in ROWS.items()]
    interp.print_beside_papers("Retraction timing, as published", config, rows)
    print(
        "Leads are to the logit pivot unless said. The paper reports that its two pivots agree on "
        "every trial, yet gives a lead of 50 tokens for one and 34 for the other."
    )


if __name__ == "__main__":
    main()
