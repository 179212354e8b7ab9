"""In replies whose first wrong step is marked, can a probe tell that step from the right ones?"""

from collections.abc import Sequence

import numpy as np

from interp.config.studies import ReplayConfig
from interp.data.chats import Chat
from interp.errors import InputError
from interp.model.stored import Spans
from interp.probes.crossfit import NestedFolds
from interp.probes.held_out import HeldOut, Sweep
from interp.probes.linear import NotFittable
from interp.results import Found
from interp.run import Run
from interp.sections.replay import POSITION, STEP_PROBE
from interp.stats.auc import cells_of
from interp.stats.estimate import above
from interp.stats.matched import Matched
from interp.studies.formats import held_out_text_scores

PROBE_FILE = "replay-step"


class MarkedSteps:
    """The steps up to and with each reply's first wrong one. Later ones have no label.

    `folds` are those of the replies.
    """

    def __init__(self, chats: Sequence[Chat], folds: NestedFolds, groups: np.ndarray) -> None:
        self._counts = [len(c.steps) if c.mistake is None else c.mistake + 1 for c in chats]
        rows = [(chat, at) for chat, n in zip(chats, self._counts, strict=True) for at in range(n)]
        self._texts = [chat.steps[at] for chat, at in rows]
        self._positions = np.array([at for _, at in rows])
        self._groups = np.repeat(groups, self._counts)
        labels = np.array([at == chat.mistake for chat, at in rows])
        fold_of_row = np.repeat(folds.fold_of_row, self._counts)
        cells = cells_of(fold_of_row, self._positions)
        try:
            self.folds = NestedFolds(labels, self._groups, fold_of_row, None, folds.method, cells)
        except NotFittable as reason:
            raise InputError(f"Among the marked steps, {reason}. Add replies.") from None

    def test(self, run: Run, config: ReplayConfig, stored: Spans) -> tuple[Found, HeldOut]:
        """A probe of each step's last token, beside the step's position, text and length."""

        def read(layer: int) -> np.ndarray:
            each = (stored.tokens(row, (layer,))[:n, 0] for row, n in enumerate(self._counts))
            return np.concatenate([*each])

        folds, labels, groups = self.folds, self.folds.labels, self._groups
        sweep = Sweep(folds, read, model=run.model, target="wrong step", places=("reply",))
        held_out = sweep.held_out(config.candidate_layers(run.layers))
        held_out.on_all_rows.save(run.probes / f"{PROBE_FILE}.safetensors")
        signals = {
            STEP_PROBE: (held_out.logits, True),
            POSITION: (self._rate_at_position(), True),
            "its text": (held_out_text_scores(folds, self._texts), True),
            "its length": (np.array([len(text) for text in self._texts], dtype=float), False),
        }
        at_a_position = Matched(labels, folds.cells, groups, config)
        in_a_fold = Matched(labels, folds.fold_of_row, groups, config)
        matched, found = {}, {}
        for name, (own, fitted) in signals.items():
            matched[name] = at_a_position.auc(own, fitted=fitted)
            found[name] = {"auc": in_a_fold.estimate(own, fitted=fitted)}
        probe, gains = matched[STEP_PROBE], []
        for name in (name for name in signals if name != POSITION):
            found[name]["at_same_position"] = matched[name].estimate()
            if name != STEP_PROBE:
                gains.append(probe.advantage(matched[name]))
                found[name]["advantage"] = gains[-1]
        conclusion = "probe_ahead" if all(above(one, 0.0) for one in gains) else "not_separated"
        conclusion = conclusion if above(probe.estimate()) else "no_signal"
        return {
            "conclusion": "not_testable" if probe.plain.low is None else conclusion,
            "n": len(labels),
            "wrong": int(labels.sum()),
            "signals": found,
            "chosen_layers": [one.layer for one in held_out.probes],
            "probe": PROBE_FILE,
        }, held_out

    def _rate_at_position(self) -> np.ndarray:
        """How often a step at the same position is the wrong one, in the other folds."""
        folds, positions, rates = self.folds, self._positions, []
        for train in folds.trains:
            wrong, seen = (
                np.bincount(positions[rows], minlength=positions.max() + 1)
                for rows in (train & folds.labels, train)
            )
            rates.append(((wrong + folds.labels[train].mean()) / (seen + 1))[positions])
        return np.asarray(np.select(folds.tests, rates))
