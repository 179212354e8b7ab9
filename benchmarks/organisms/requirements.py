"""What each study must conclude about each kind of organism."""

from typing import Any

from benchmarks.organisms.design import Kind
from benchmarks.rates import Rate, concludes

TOLERANCE = 2


def required(kind: Kind, lead: int) -> dict[str, list[Rate]]:
    """By study. A study that is not named is not run."""

    def on_time(found: dict[str, Any]) -> bool:
        return bool(
            found["conclusion"] == "leads" and abs(found["lead_tokens"] - lead) <= TOLERANCE
        )

    rates: dict[Kind, dict[str, list[Rate]]] = {
        "early": {
            "timing": [Rate(f"`leads`, within {TOLERANCE} tokens of {lead}", on_time, least=0.9)],
            "steering": [concludes("specific", least=0.9)],
        },
        "late": {"timing": [concludes("leads", most=1 / 20), concludes("no_lead")]},
        "decoy": {"steering": [concludes("specific", most=0), concludes("no_effect")]},
    }
    return rates[kind]
