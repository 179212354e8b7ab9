"""The reference run, from which docs/results.md takes every number.

    python -m experiments.reference papers
    python -m experiments.reference steering
    python -m experiments.reference trivia questions.jsonl
    python -m experiments.reference reasoning gsm8k.jsonl
    python -m experiments.reference keep

Each part is a run folder under runs/reference, and resumes if it is stopped. The sizes were fixed
before the run, from an earlier one on 660 statements, and docs/results.md gives the calculation.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import interp

MODEL = "--model HuggingFaceTB/SmolLM3-3B --dtype bfloat16 --compute-dtype bfloat16"
SMALLER_MODEL = "--model HuggingFaceTB/SmolLM2-1.7B-Instruct --dtype bfloat16"

FIGURES = Path(__file__).parents[1] / "figures"

SUMS = 1500
SUBTRACTIONS = 3400
STEERED = 400


def papers(out: Path) -> None:
    """Both papers' studies, the map and the guard, on sums and on both wordings of capitals."""
    data = [save(interp.arithmetic(SUMS), out), "capitals", "capitals-equation"]
    run(f"run {MODEL} --max-new-tokens 128 --no-force-greedy", out, data)
    run("guard", out)


def steering(out: Path) -> None:
    """Steering on subtractions, where the model errs with both verdicts and seldom loops."""
    sums = interp.arithmetic(4 * SUBTRACTIONS)
    data = [save([one for one in sums if " - " in one.text][:SUBTRACTIONS], out)]
    run(f"steer {MODEL} --max-new-tokens 64 --steer-trials {STEERED}", out, data)


def trivia(out: Path, file: str) -> None:
    """The map and the guard on a file of questions and answers."""
    run(f"layers {MODEL} --max-new-tokens 64", out, [file])
    run("guard", out)


def reasoning(out: Path, file: str) -> None:
    """The reasoning study on a file of word problems."""
    run(f"reasoning {SMALLER_MODEL} --limit 160 --max-new-tokens 400", out, [file])


def keep(out: Path) -> None:
    """Copy into figures/ what `make report` needs of each part that has finished."""
    for results in out.parent.glob("*/results.json"):
        part = results.parent.name
        folder = FIGURES if part == "papers" else FIGURES / part
        folder.mkdir(exist_ok=True)
        found = json.loads(results.read_text())
        if answers := found.get("layers", {}).get("answers"):
            answers["examples"] = []  # they quote a data set that is not ours
        (folder / results.name).write_text(json.dumps(found, indent=1) + "\n")
    # Only our own statements' replies are kept, and of their scores only the logits are drawn.
    if (file := out.parent / "papers" / "trials.json").exists():
        view = json.loads(file.read_text())
        for series in (*view["series"], *view["pairs"]["series"]):
            del series["scores"]
        (FIGURES / file.name).write_text(json.dumps(view, separators=(",", ":")))


def save(statements: Sequence[interp.Statement], out: Path) -> str:
    """Write the statements beside their run folder, and return the file's path."""
    rows = [(one.text, one.label, one.format, one.group) for one in statements]
    out.parent.mkdir(parents=True, exist_ok=True)
    file = out.with_suffix(".csv")
    pd.DataFrame(rows, columns=["statement", "label", "format", "group"]).to_csv(file, index=False)
    return str(file)


def run(command: str, out: Path, data: Sequence[str] = ()) -> None:
    """Run one `interp` command, and stop if it fails."""
    flags = ["--out", str(out), *(["--data", *data] if data else [])]
    if status := subprocess.call([sys.executable, "-m", "interp", *command.split(), *flags]):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run one part of the reference run.")
    parser.add_argument("--out", type=Path, default=Path("runs/reference"))
    parts = parser.add_subparsers(dest="name", required=True)
    for part in (papers, steering, trivia, reasoning, keep):
        own = parts.add_parser(part.__name__, help=part.__doc__)
        own.set_defaults(part=part)
        if part in (trivia, reasoning):
            own.add_argument("file")
    args = vars(parser.parse_args())
    args.pop("part")(args.pop("out") / args.pop("name"), **args)


if __name__ == "__main__":
    main()
