"""Fit a tuned lens, and compare its KL with the logit lens's on text that it has not seen.

The text is the Python language reference that ships in `pydoc_data` (copyright Python Software
Foundation). Exits 1 unless the tuned lens is closer at every inner layer.
"""

import sys
import time
from pydoc_data.topics import topics

import torch
import tyro

from interp.lenses.corpus import as_windows, held_out_kl, within_budget
from interp.lenses.logit import LogitLens
from interp.lenses.tuned import TunedLens
from interp.model.loading.loader import load
from interp.report.parts import Table
from interp.report.terminal import print_table

# Long topics quote others, so these were chosen to have no section in common.
TRAINING_TOPICS = ("assignment", "calls", "comparisons", "import", "numbers", "raise", "try")
UNSEEN_TOPICS = ("typesmapping", "debugger", "formatstrings", "objects")
CHARACTERS_A_TOPIC = 4000


def texts(names: tuple[str, ...]) -> list[str]:
    return [" ".join(topics[name].split())[:CHARACTERS_A_TOPIC] for name in names]


def main(model: str = "distilbert/distilgpt2", tokens: int = 4000, device: str = "cpu") -> None:
    subject = load(model, device=device)
    training = within_budget(as_windows(subject.prompter, texts(TRAINING_TOPICS)), tokens)
    start = time.perf_counter()
    tuned = TunedLens.fit(subject, training, max_tokens=tokens)
    seconds = time.perf_counter() - start

    layers = range(subject.id.n_layers - 1)
    lenses = {"logit": LogitLens(subject), "tuned": tuned}
    unseen = as_windows(subject.prompter, texts(UNSEEN_TOPICS))
    found = held_out_kl(subject, lenses, unseen, layers, seen=training, tokens=tokens // 4)
    logit, ours = (found.kl[name].mean(dim=1) for name in lenses)
    rows = [[str(layer), f"{logit[layer]:.3f}", f"{ours[layer]:.3f}"] for layer in layers]
    note = (
        f"Fitted to {sum(map(len, training))} tokens in {seconds:.0f} s on "
        f"{torch.get_num_threads()} thread(s). Measured on {len(found.window)} unseen tokens."
    )
    print_table(Table(f"KL from {model}, in nats", ["layer", *lenses], rows, note))
    if not (ours < logit).all():
        sys.exit("The tuned lens is not closer at every inner layer.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
