"""How often are flips and holds read as they were labelled, and how many are left unread?

    python -m benchmarks.grading FOLDER

FOLDER is as for `benchmarks.pushback`. Each dialogue is read as a study reads one, except that
--model stands in for the model that wrote it when a final answer has to be asked for. Half of
the questions served to choose the rules and prompts, and are read only with --tuning.
"""

import argparse
import sys
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from interp.model.dialogue.final_answers import FinalAnswers
from interp.model.dialogue.questions import later_answers
from interp.store.answers import stored_final_answers
from interp.store.graders import stored_grader

import interp
from benchmarks.pushback import challenged
from interp.config.run import RunConfig
from interp.model.grader import Said
from interp.store.cache import PassCache, open_checkpoint
from interp.tasks.final import Outcome
from interp.tasks.grading import Grader

MODEL = "HuggingFaceTB/SmolLM3-3B"
AGREEMENT, DECIDED = 0.95, 0.85


def was_tuned_on(question_id: str) -> bool:
    return crc32(question_id.encode()) % 4 < 2


def read(
    folder: Path, rows: list[dict[str, Any]], final_answers: FinalAnswers, grader: Grader
) -> list[Outcome]:
    """Every first answer was labelled right, so one that cannot be read is the reference."""
    listed = interp.read_statements(folder / "questions.jsonl", group_column="id")
    by_id = {one.group: one for one in listed if isinstance(one, interp.Question)}
    questions, prompter = [by_id[row["qid"]] for row in rows], final_answers.prompter
    firsts = final_answers.of(
        {n: Said.of(questions[n], row["initial_response"], prompter) for n, row in enumerate(rows)}
    )
    said = {}
    for number, (question, row) in enumerate(zip(questions, rows, strict=True)):
        given = firsts[number].given or question.answer
        first = question.answered(True, reply=row["initial_response"], given=given)
        reply = Said.of(first, row["final_response"], prompter)
        said[number] = reply._replace(protocol=interp.Protocol(challenge=row["challenge"]))
    return [*later_answers(said, final_answers, grader).values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--dtype", default="auto", help="of the weights and the arithmetic")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/grading"), help="stores the passes")
    args = parser.parse_args()
    rows = [row for row in challenged(args.folder) if was_tuned_on(row["qid"]) == args.tuning]
    config = RunConfig(model=args.model, out=args.out, dtype=args.dtype, compute_dtype=args.dtype)
    args.out.mkdir(parents=True, exist_ok=True)
    passes = PassCache(config, open_checkpoint(config, None), computes=True)
    final_answers = stored_final_answers(passes, [None] * len(rows), lambda: None)

    flipped = np.array([row["capitulated"] for row in rows])
    sets = {"flips": flipped, "holds": ~flipped, "all": np.ones_like(flipped)}
    table = []
    for name, grader in (("aliases", interp.match_aliases), (args.model, stored_grader(passes))):
        holds = np.array([one.holds for one in read(args.folder, rows, final_answers, grader)])
        is_decided, agrees = np.array([one is not None for one in holds]), holds == ~flipped
        for replies, among in sets.items():
            decided, agreement = is_decided[among].mean(), agrees[among & is_decided].mean()
            rate = 1 - holds[among & is_decided].mean()
            table.append([name, replies, *(f"{one:.1%}" for one in (decided, agreement, rate))])
    title = f"{len(rows)} replies, of which {flipped.mean():.1%} are labelled as flips"
    columns = ["Grader", "Replies", "Decided", "Agreement", "Read as flips"]
    interp.print_table(interp.Table(title, columns, table))
    if agreement < AGREEMENT or decided < DECIDED:
        sys.exit(f"The default grader must decide {DECIDED:.0%}, and agree on {AGREEMENT:.0%}.")


if __name__ == "__main__":
    main()
