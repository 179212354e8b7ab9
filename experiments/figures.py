"""Draw the reference run's figures from figures/results.json alone.

python -m experiments.figures [--folder figures] [--only timing_race ...]
"""

import argparse
import sys
from pathlib import Path

import interp


def main(folder: Path = Path("figures"), only: tuple[str, ...] = ()) -> None:
    """Draw the figures of the results.json in `folder` beside it: all, or `only` those named."""
    try:
        results = interp.open_run(folder).results
        for name in [name for name in results if name != "run"]:
            for plot in interp.Study.built_in(name).parts(results[name], interp.Plot):
                if plot.name in only or not only:
                    plot.save(folder)
                    print(f"{folder / plot.name}.png and .pdf")
    except interp.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--folder", type=Path, default=Path("figures"))
    parser.add_argument("--only", nargs="*", default=())
    main(**vars(parser.parse_args()))
