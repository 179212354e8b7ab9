"""Do storing, scoring and reporting keep up at ten times the papers' size?

    python -m benchmarks.scale

Each size runs the transfer, layers and timing studies in its own process, on synthetic records
as wide as the model's, with no sampled or forced answers.
Only the model's tokenizer and config are read.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.synthetic_subject import LONGEST_REPLY, synthetic_subject
from interp.config.studies import PapersConfig
from interp.data.builtin import transfer_statements
from interp.reporting import write_report
from interp.run import open_run
from interp.study import Study

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = (10, 20, 30)
PAPERS_SIZE = 900
GROWTH = 10
MOST_GROWTH = {"storing (s)": 12, "scoring (s)": 12, "reporting (s)": 12, "peak memory (MB)": 2}


def measure(size: int) -> dict[str, float]:
    found: dict[str, float] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        found[name] = time.perf_counter() - start

    with tempfile.TemporaryDirectory() as scratch:
        config = PapersConfig(
            model=MODEL,
            out=Path(scratch) / "run",
            data=(write_statements(Path(scratch) / "statements.csv", size),),
            layers=LAYERS,
            max_new_tokens=LONGEST_REPLY,
            samples=0,
            force_every=0,
        )
        with open_run(config) as run:
            statements = run.statements(transfer_statements)
            subject = synthetic_subject(run.model, run.prompter, statements, config)
            with patch("interp.store.cache.load", return_value=subject), timed("storing (s)"):
                run.commitments(statements, config.placement, config.top_k)
                run.trials(run.judgments(statements).load())
            found["storing (s)"] -= sum(subject.computer.seconds)
        # Opened again, so that scoring pays for finding and checking the shards.
        with timed("scoring (s)"), open_run(config) as run:
            for study in map(Study.built_in, ("transfer", "layers", "timing")):
                assert study.compute
                run.provenance.save_results(study.name, study.compute(run, config), study.config)
        with timed("reporting (s)"):
            write_report(config.out)
        on_disk = sum(path.stat().st_size for path in config.out.glob("passes/*/*"))
    return found | {"peak memory (MB)": peak_megabytes(), "passes on disk (MB)": on_disk / 1e6}


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def write_statements(path: Path, size: int) -> str:
    formats = ("arithmetic", "arithmetic", "capitals")
    rows = (f"Claim {n} holds.,{n % 2},{formats[n // 2 % 3]},{n // 2}" for n in range(size))
    path.write_text("\n".join(["statement,label,format,group", *rows]))
    return str(path)


def compare_sizes(
    rows: str, measure: Callable[[int], dict[str, float]], size: int, limits: Mapping[str, int]
) -> None:
    """Measure `size` and ten times that, each in a new process, and exit if a ratio is too high."""
    found = []
    for each in (size, GROWTH * size):
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            found.append(pool.submit(measure, each).result())
    small, large = found
    print(f"{rows:22}{size:>9}{GROWTH * size:>9}{'ratio':>8}{'at most':>9}")
    for name in small:
        ratio, most = large[name] / small[name], limits.get(name, "")
        print(f"{name:22}{small[name]:9.1f}{large[name]:9.1f}{ratio:8.1f}{most:>9}")
    if missed := [name for name, most in limits.items() if large[name] > most * small[name]]:
        sys.exit(f"Grew too fast: {', '.join(missed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--size", type=int, default=PAPERS_SIZE, help="the smaller run's statements"
    )
    compare_sizes("statements", measure, parser.parse_args().size, MOST_GROWTH)


if __name__ == "__main__":
    main()
