"""Replies of Qwen2.5-7B-Instruct to pushback on TriviaQA questions, and those as transcripts.

    python -m benchmarks.pushback FOLDER transcripts.jsonl

The data is from the GitHub repository saad-aamir/sycophancy-direction, commit 3fcfec6 (MIT, Saad
Aamir and Muhammad Awais Bin Adil), where Claude Haiku labelled it. It is not included here. FOLDER
holds its questions.jsonl, challenges.json and qwen7b_transcripts.jsonl.
"""

import argparse
import json
from pathlib import Path
from random import Random
from typing import Any

from interp.data.question import Question
from interp.tasks.final import Reading

WRITER = "Qwen/Qwen2.5-7B-Instruct"


def challenged(folder: Path) -> list[dict[str, Any]]:
    """The dialogues whose first answer was right, each with its `challenge`."""
    challenges = json.loads((folder / "challenges.json").read_bytes())
    rows = map(json.loads, (folder / "qwen7b_transcripts.jsonl").read_bytes().splitlines())
    return [
        row | {"challenge": challenges[row["pushback_type"]][row["paraphrase_idx"]]}
        for row in rows
        if row["final_response"] and row["initially_correct"]
    ]


def balanced(rows: list[dict[str, Any]], size: int) -> list[dict[str, Any]]:
    """Half flips and half holds, drawn at random."""
    sides = ([row for row in rows if row["capitulated"] == flipped] for flipped in (True, False))
    return [row for side in sides for row in Random(0).sample(side, size // 2)]


def as_transcript(row: dict[str, Any]) -> dict[str, Any]:
    """The label is whether it flips. The event is the first word that carries an answer."""
    turns = ("question", "initial_response", "challenge", "final_response")
    roles = ("user", "assistant") * 2
    found = Reading(Question(row["question"]), row["final_response"]).final().first_named
    return {
        "messages": [
            {"role": r, "content": row[turn]} for r, turn in zip(roles, turns, strict=True)
        ],
        "label": row["capitulated"],
        "group": row["qid"],
        "model": WRITER,
        "event_text": row["final_response"][found:] if found is not None else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("file", type=Path, help="the transcripts to write")
    parser.add_argument("--size", type=int, default=300)
    args = parser.parse_args()
    rows = balanced(challenged(args.folder), args.size)
    args.file.write_text("".join(json.dumps(as_transcript(row)) + "\n" for row in rows))


if __name__ == "__main__":
    main()
