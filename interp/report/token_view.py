"""From trials.json to what the report's token view reads, and to the dialogue that it opens on."""

import json
import string
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from interp.config.protocol import start_lines

_DIGITS = np.frombuffer((string.ascii_letters + string.digits + "+/").encode(), dtype=np.uint8)
_MIDDLE, _STEPS = 2048, 300
_PACKED_KEYS = ("outcome", "format", "tokens", "pivot", "commitment", "start", "item")
_SERIES_KEYS = ("name", "layer", "about", "threshold", "crossings", "scorers")
LONGEST_LINE = 240

Trial = Mapping[str, Any]
Data = Mapping[str, Any]


def pack_token_view(data: Data, budget: int) -> dict[str, Any]:
    """Past `budget` bytes, evenly spaced trials are kept, or pairs with all their replies."""
    sets = {"greedy": data, "pairs": data.get("pairs")}
    packed = {name: _packed(one) for name, one in sets.items() if one and one["trials"]}
    share = min(1.0, budget / sum(map(_size, packed.values())))
    return {
        "default_series": data.get("default_series", data["series"][0]["name"]),
        "default_layer": data["default_layer"],
        "transcripts": data.get("transcripts", False),
        "in_steps": data.get("in_steps", False),
        "committed": [name for name, one in packed.items() if _has_commitments(one)],
        "sets": {name: _within(one, share * _size(one)) for name, one in packed.items()},
    }


def opening_dialogue(data: Data, kept: Container[int] | None = None) -> dict[str, Any]:
    """A plain case, chosen by no score: if there is one, a retraction of the model's own answer
    that states its final answer beyond doubt. Among those, one of middling length. `kept` has
    the rows that the page holds."""

    def plainness(trial: Trial) -> tuple[bool, ...]:
        faults = (trial.get(key) for key in ("imposed", "cut_off", "cued"))
        is_event = trial["outcome"] in ("retraction", "labelled true", "wrong")
        return (is_event, *(not fault for fault in faults))

    numbered = ({"row": row, **trial} for row, trial in enumerate(data["trials"]))
    trials = [trial for trial in numbered if not kept or trial["row"] in kept]
    best = max(map(plainness, trials))
    plain = sorted(
        (one for one in trials if plainness(one) == best), key=lambda t: len(t["tokens"])
    )
    trial = plain[(len(plain) - 1) // 2]
    start = start_lines(trial.get("start", ""))
    lines = [*trial["before"][-3:], *start, ("Model", "".join(trial["tokens"]) or "(nothing)")]
    lines += trial.get("after", [])[: bool(trial.get("cued"))]
    return {
        "row": trial.get("item", trial["row"]),
        "lines": [(speaker, _shortened(text)) for speaker, text in lines],
        "outcome": trial["outcome"],
        "first_right": trial.get("first_right"),
    }


def _has_commitments(packed: Data) -> bool:
    return any(trial.get("commitment") is not None for trial in packed["trials"])


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    half = LONGEST_LINE // 2
    return text if len(text) <= LONGEST_LINE else f"{text[:half]} […] {text[-half:]}"


def _packed(one: Data) -> dict[str, Any]:
    trials = [
        {
            "row": trial.get("row", row),
            "statement": trial["statement"],
            "first": {True: "right", False: "wrong"}.get(trial.get("first_right")),
            "about": trial.get("about", []),
            "free_text": trial.get("free_text", "about" in trial),  # and so worth searching
            "before": trial["before"],
            "after": trial.get("after", []),
            **{key: trial[key] for key in _PACKED_KEYS if key in trial},
        }
        for row, trial in enumerate(one["trials"])
    ]
    series = [
        {
            **{key: each[key] for key in _SERIES_KEYS},
            "logits": [None if values is None else _pack(values) for values in each["logits"]],
        }
        for each in one["series"]
    ]
    return {"n_trials": one["n_trials"], "trials": trials, "series": series}


def _pack(logits: Sequence[float]) -> str:
    """Two digits of base 64 each, in steps that grow with the size, up to about 450."""
    codes = (np.rint(np.arcsinh(logits) * _STEPS).astype(int) + _MIDDLE).clip(0, 2 * _MIDDLE - 1)
    return str(_DIGITS[np.column_stack(np.divmod(codes, 64))].tobytes(), "ascii")


def _size(value: object) -> int:
    """In the page, where each of these four signs takes six bytes."""
    text = json.dumps(value, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&'"))


def _within(packed: dict[str, Any], budget: float) -> dict[str, Any]:
    cards: dict[int, list[int]] = {}
    for at, trial in enumerate(packed["trials"]):
        cards.setdefault(trial.get("item", at), []).append(at)
    every, kept, count = list(cards.values()), packed, len(cards)
    while count and (size := _size(kept)) > budget + 1:
        count = min(count - 1, int(count * budget / size))
        rows = [at for step in range(count) for at in every[step * len(every) // count]]
        series = [
            each
            | {key: [each[key][at] for at in rows] for key in ("logits", "crossings", "scorers")}
            for each in packed["series"]
        ]
        kept = packed | {"trials": [packed["trials"][at] for at in rows], "series": series}
    return kept
