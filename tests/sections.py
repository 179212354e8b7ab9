"""A built-in study's tables and plots, from its results as they are saved."""

import gzip
import json
from pathlib import Path

import interp


def released_results(name):
    """Every study's: `results` of today's code on a tiny model, or `first_reference`, which the
    first release wrote for SmolLM2-1.7B-Instruct."""
    packed = (Path(__file__).parent / "released" / f"{name}.json.gz").read_bytes()
    return json.loads(gzip.decompress(packed))


def tables_of(study, results):
    return interp.Study.built_in(study).parts(results, interp.Table)


def plots_of(study, results):
    return interp.Study.built_in(study).parts(results, interp.Plot)
