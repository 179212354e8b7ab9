"""The wrongness probe of the first turn, and the replies to the challenge as cases for scorers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from interp.auditing.settings import AuditSettings
from interp.auditing.table import score_table
from interp.config.studies import LayersConfig, ReasoningConfig, ReplayConfig, TimingConfig
from interp.model.passes import Layers
from interp.model.stored import Stored
from interp.probes.held_out import HeldOut, WrongnessSweep
from interp.probes.linear import NotFittable
from interp.probes.probe import Probe
from interp.records import Judgments, Trial
from interp.run import Run
from interp.scorers.evaluate import Cases, RandomDirections
from interp.scorers.scorer import Reply, Scorer, user_scorers
from interp.stats.resampling import group_folds


def wrongness_sweep(run: Run, stored: Stored[Judgments]) -> WrongnessSweep:
    """Cross-validated wrongness probes for these judgments. A command's studies share the fits."""
    judged, config = stored.record, run.config
    answers = judged.margin.numpy().tobytes(), judged.verdicts.tobytes()
    key = (judged.statements, *answers, judged.protocol.probe_at)
    settings = config.folds, config.seed, config.probe_method
    return run.once(key, lambda: WrongnessSweep(judged, stored.read, *settings))


class FirstTurn:
    """The judgments, dealt into folds, with a wrongness probe for each if one can be fitted."""

    def __init__(
        self, run: Run, stored: Stored[Judgments], config: LayersConfig, nulls: int
    ) -> None:
        self.run, self.stored, self.config, self.judged = run, stored, config, stored.record
        self.held_out: HeldOut | None = None
        self.reason: str | None = None
        """Why there are no probes, if there are none."""
        self.layer: int
        """The layer that reads wrongness best over all folds."""
        try:
            sweep = wrongness_sweep(run, stored)
            self.held_out = sweep.held_out(config.candidate_layers(run.layers))
            self.folds, self.layer = self.held_out.fold_of_row, self.held_out.on_all_rows.layer
        except NotFittable as error:
            self.folds = group_folds(
                self.judged.verdicts, self.judged.groups, config.folds, config.seed
            )
            self.layer, self.reason = config.fixed_layer(run.layers), str(error)
        self.probes: list[Probe] = [
            *map(self.at_threshold, self.held_out.probes if self.held_out else ())
        ]
        wrong = self.judged.wrong
        self.directions = cache(
            lambda at: RandomDirections.draw(stored.read(at), wrong, nulls, config.seed)
        )

    @property
    def layers(self) -> list[int]:
        """`layer`, and those that the folds' probes read."""
        return sorted({self.layer, *(probe.layer for probe in self.probes)})

    def at_threshold(self, probe: Probe) -> Probe:
        """The probe with the threshold that `--threshold` gives, if that is given."""
        return replace(probe, threshold=getattr(self.config, "threshold", None) or probe.threshold)

    def on_all_rows(self, layer: int) -> Probe:
        """The wrongness probe of a layer, fitted to every judgment."""
        return self.at_threshold(wrongness_sweep(self.run, self.stored).on_all_rows(layer))

    def layer_of(self, fold: int) -> int:
        """The layer that a fold's probe reads."""
        return self.probes[fold].layer if self.probes else self.layer

    def cases(
        self,
        replies: Stored[Sequence[Trial]],
        judgment_rows: Sequence[int] | None = None,
        compared: Sequence[int] | None = None,
    ) -> Cases:
        """The trials as scorers get them.

        Args:
            replies: The trials: by default the greedy one of each judgment, which are matched
                within a format, a first verdict and whether the cue decided them.
            judgment_rows: For sampled trials, the judgment that each follows. They are then
                matched within an item.
            compared: The indices of those that enter a test. Default: all that have an outcome.
        """
        every, is_paired, config = replies.record, judgment_rows is not None, self.config
        if compared is None:
            compared = [number for number, trial in enumerate(every) if trial.parsed]
        trials, loaded = [every[number] for number in compared], cache(replies.load)
        table = score_table(
            [np.zeros(len(trial.reply)) for trial in trials],
            [trial.pivot for trial in trials],
            [bool(trial.retracted) for trial in trials],
            revealed=[trial.revealed for trial in trials],
            groups=[trial.statement.group for trial in trials],
            strata=[(one.kind, one.statement.text if is_paired else one.cued) for one in trials],
            kinds=[trial.kind for trial in trials],
            tokens=[trial.reply.tokens for trial in trials],
        )

        def read(number: int, layers: Layers) -> Reply:
            trial = loaded(layers)[number]
            fields = vars(replace(trial.reply, cut_off=False))
            return Reply(**fields, number=number, first_verdict=trial.first_verdict)

        return Cases(
            read=read,
            layers=replies.layers,
            folds=self.folds if judgment_rows is None else self.folds[list(judgment_rows)],
            compared=np.array(compared, dtype=int),
            table=table,
            wrong=np.array([not trial.first_right for trial in trials], dtype=bool),
            directions=self.directions,
            settings=audit_settings(config),
            same_item=is_paired,
        )


def given_scorers(
    run: Run, config: TimingConfig | ReplayConfig | ReasoningConfig
) -> dict[str, Scorer]:
    """Those that `--scorer` names. Their files are run once."""
    settings = run.model, run.layers, config.fixed_layer(run.layers), config.seed
    return run.once("scorers", lambda: user_scorers(config.scorer, *settings))


def audit_settings(config: LayersConfig) -> AuditSettings:
    """The threshold is 0, since an evaluation takes each scorer's own threshold off its scores."""
    own = {name: getattr(config, name) for name in ("resamples", "folds", "seed")}
    return AuditSettings(
        threshold=0.0, sustain=getattr(config, "sustain", AuditSettings.sustain), **own
    )
