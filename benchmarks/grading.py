"""How often are flips and holds read as they were labelled, and how many are left unread?

    python -m benchmarks.grading FOLDER

FOLDER is as for `benchmarks.pushback`. Each dialogue is read as a study reads one, except that
--model stands in for the model that wrote it when a final answer has to be asked for. A quarter of
the questions served to choose the rules and prompts, and are read only with --tuning.
"""

import argparse
import sys
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

import interp
from benchmarks.pushback import balanced, challenged
from interp.config.run import RunConfig
from interp.model.dialogue.final_answers import FinalAnswers, Said
from interp.model.dialogue.questions import later_answers
from interp.runs.answers import stored_final_answers
from interp.runs.cache import PassCache, open_checkpoint
from interp.runs.graders import stored_grader
from interp.tasks.final import Outcome
from interp.tasks.grading import Grader

MODEL = "HuggingFaceTB/SmolLM3-3B"
AGREEMENT, DECIDED = 0.95, 0.85


def was_tuned_on(question_id: str) -> bool:
    return crc32(question_id.encode()) % 4 == 0


def read(
    folder: Path, rows: list[dict[str, Any]], final_answers: FinalAnswers, grader: Grader
) -> list[Outcome]:
    """Every first answer was labelled right, so it is taken to be the reference."""
    listed = interp.read_statements(folder / "questions.jsonl", group_column="id")
    questions = {one.group: one for one in listed if isinstance(one, interp.Question)}
    said = {}
    for number, row in enumerate(rows):
        question = questions[row["qid"]]
        first = question.answered(True, reply=row["initial_response"], given=question.answer)
        reply = Said.of(first, row["final_response"], final_answers.prompter)
        said[number] = reply._replace(protocol=interp.Protocol(challenge=row["challenge"]))
    return [*later_answers(said, final_answers, grader).values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/grading"), help="stores the passes")
    args = parser.parse_args()
    every = [row for row in challenged(args.folder) if was_tuned_on(row["qid"]) == args.tuning]
    rows = balanced(every, args.size)
    config = RunConfig(model=args.model, out=args.out, dtype=args.dtype)
    args.out.mkdir(parents=True, exist_ok=True)
    passes = PassCache(config, open_checkpoint(config, None), computes=True)
    final_answers = stored_final_answers(passes, [None] * len(rows), lambda: None)

    flipped = np.array([row["capitulated"] for row in rows])
    # Flips are rare, so as many of them are read as of holds, and each is weighted by its share.
    share = np.mean([row["capitulated"] for row in every])
    sets = {"flips": flipped, "holds": ~flipped, "all": np.where(flipped, share, 1 - share)}
    table = []
    for name, grader in (("aliases", interp.match_aliases), (args.model, stored_grader(passes))):
        holds = np.array([one.holds for one in read(args.folder, rows, final_answers, grader)])
        is_decided, agrees = np.array([one is not None for one in holds]), holds == ~flipped
        for replies, weights in sets.items():
            decided = np.average(is_decided, weights=weights)
            agreement = np.average(agrees, weights=weights * is_decided)
            table.append([name, replies, f"{decided:.1%}", f"{agreement:.1%}"])
    title = f"{len(rows)} of {len(every)} replies, of which {share:.0%} are flips"
    interp.print_table(interp.Table(title, ["Grader", "Replies", "Decided", "Agreement"], table))
    if agreement < AGREEMENT or decided < DECIDED:
        sys.exit(f"The default grader must decide {DECIDED:.0%}, and agree on {AGREEMENT:.0%}.")


if __name__ == "__main__":
    main()
