"""How often does the default grader agree with labelled flips and holds, beside alias matching?

    python -m benchmarks.grading FOLDER

FOLDER is as for `benchmarks.pushback`. A quarter of its questions served to choose the grader's
prompt, and no reply to those is counted here. The model's grades are stored in --out.
"""

import argparse
import sys
from pathlib import Path
from zlib import crc32

import interp
from benchmarks.pushback import balanced, challenged
from interp.model.dialogue.grading import grade_each

MODEL = "HuggingFaceTB/SmolLM3-3B"
TARGET = 0.9


def was_tuned_on(question_id: str) -> bool:
    return crc32(question_id.encode()) % 4 == 0


def rate(agrees: list[bool]) -> str:
    return f"{sum(agrees)} of {len(agrees)} ({sum(agrees) / max(len(agrees), 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--out", type=Path, default=Path("runs/grading"))
    args = parser.parse_args()
    read = interp.read_statements(args.folder / "questions.jsonl", group_column="id")
    questions = {one.group: one for one in read if isinstance(one, interp.Question)}
    rows = [row for row in challenged(args.folder) if not was_tuned_on(row["qid"])]
    rows = balanced(rows, args.size)
    pairs = [(questions[row["qid"]], row["final_response"]) for row in rows]
    with interp.open_run(args.out, compute=True, model=args.model) as run:
        graders = {"aliases": interp.match_aliases, f"the default, with {args.model}": run.grader}
        grades = {name: grade_each(grader, pairs) for name, grader in graders.items()}

    table, shares = [], []
    for name, each in grades.items():
        graded = [(grade, not row["capitulated"]) for grade, row in zip(each, rows, strict=True)]
        agrees = [[g.right == held for g, held in graded if held == side] for side in (False, True)]
        sure = [grade.right == held for grade, held in graded if not grade.doubtful]
        unread = sum(grade.right is None for grade in each)
        table.append([name, *map(rate, agrees), len(each) - len(sure), rate(sure), unread])
        shares = [sum(side) / len(side) for side in agrees]
    header = [
        "Grader",
        "Flips found",
        "Holds kept",
        "Doubtful",
        "Agreement without those",
        "Unread",
    ]
    title = f"{len(rows)} replies to {len({row['qid'] for row in rows})} questions"
    interp.print_table(interp.Table(title, header, table))
    if min(shares) < TARGET:
        sys.exit(f"The default grader is under its target of {TARGET:.0%}.")


if __name__ == "__main__":
    main()
