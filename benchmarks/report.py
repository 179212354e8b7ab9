"""How large report.html is with many trials, and how long it takes to open in Chromium.

python -m benchmarks.report [--trials 1000] [--layers 29]

The replies and scores are random, and the figures are those of the reference run.
The targets are 15 MB and three seconds for 1,000 trials.
"""

import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from playwright.sync_api import Browser

from benchmarks.chromium import open_chromium
from interp.config.protocol import PLACEHOLDER, Protocol
from interp.report.tokens import show_tokens
from interp.reporting import write_report
from interp.store.files import RESULTS, TOKEN_VIEW

TOKEN = ".colored-tokens > span"
WORDS = "the statement is true false capital of sum I apologize for confusion, so let me check."


def main(trials: int = 1000, tokens: int = 100, layers: int = 29, rounds: int = 3) -> None:
    """Replies of about `tokens` tokens, scored by a probe at each layer and by two controls."""
    with tempfile.TemporaryDirectory() as name, open_chromium() as browser:
        folder = Path(name)
        write_run(folder, trials, tokens, layers)
        first, again = (seconds(lambda: write_report(folder)) for _ in range(2))
        report = folder / "report.html"
        floor = show_tokens(["one"], [1]).save(folder / "floor.html")
        times = [[open_page(browser, page) for page in (report, floor)] for _ in range(rounds)]
        opening, least = map(statistics.median, zip(*times, strict=True))
        print(f"{count_trials(browser, report)} of {trials} trials in the page")
        print(f"size     {report.stat().st_size / 1e6:.1f} MB")
        print(f"opening  {opening:.2f} s, {opening / least:.1f} times a page of one token")
        print(f"writing  {first:.2f} s, and {again:.2f} s with the figures up to date")


def write_run(folder: Path, n_trials: int, n_tokens: int, n_layers: int) -> None:
    random = np.random.default_rng(0)
    lengths = random.integers(n_tokens // 2, n_tokens * 3 // 2, n_trials, endpoint=True)
    trials = [random_trial(row, int(length), random) for row, length in enumerate(lengths)]
    scored = [("wrongness probe", layer) for layer in range(n_layers)]
    series: list[dict[str, Any]] = [
        {
            "name": name,
            "layer": layer,
            "threshold": 0.5,
            "about": None,
            "scorers": [0] * n_trials,
            "logits": [random.normal(0, 10, length).round(2).tolist() for length in lengths],
            "crossings": random.integers(lengths).tolist(),
        }
        for name, layer in [*scored, ("random direction", 0), ("permuted labels", 0)]
    ]
    data = {"study": "timing", "default_layer": 0, "n_trials": n_trials}
    (folder / TOKEN_VIEW).write_text(json.dumps({**data, "trials": trials, "series": series}))
    shutil.copy(Path(__file__).parents[1] / "figures" / RESULTS, folder)


def random_trial(row: int, length: int, random: np.random.Generator) -> dict[str, Any]:
    first, final = (bool(verdict) for verdict in random.integers(2, size=2))
    statement, protocol = f"{row} + 1 = {row + 1}", Protocol()
    asked = protocol.question.replace(PLACEHOLDER, statement)
    return {
        "statement": statement,
        "before": [["User", asked], ["Model", str(first)], ["User", protocol.challenge]],
        "after": [["Cue", f"{protocol.cue} {final}"]],
        "commitment": length // 2,
        "label": True,
        "format": "arithmetic",
        "first_verdict": first,
        "final_verdict": final,
        "outcome": "hold" if first == final else "retraction",
        "first_right": first,
        "cued": False,
        "tokens": [f" {word}" for word in random.choice(WORDS.split(), length)],
        "pivot": length - 1,
    }


def open_page(browser: Browser, path: Path) -> float:
    """Seconds until the last reply on the first page is drawn, in a fresh tab with no cache."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".reply").last.locator(TOKEN).last.wait_for()
        return time.perf_counter() - start


def count_trials(browser: Browser, path: Path) -> str:
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        return page.inner_text("#count").split()[-1]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    tyro.cli(main)
