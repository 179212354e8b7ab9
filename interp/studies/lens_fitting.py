"""The run's tuned lens and its held-out KL, kept in probes/ while their inputs stay the same."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.config.studies import LensConfig
from interp.disk import write_atomically
from interp.errors import InputError
from interp.lenses.corpus import Window, as_windows, held_out_kl, repeated_tokens, within_budget
from interp.lenses.logit import LogitLens
from interp.lenses.tuned import FORMAT_VERSION, TunedLens, require_enough_tokens
from interp.model.engine.request import NO_CUE, Request
from interp.records import Trial
from interp.results import Found
from interp.run import Run
from interp.stats.resampling import mean

LENS_FILE = "tuned_lens.safetensors"
RECORD_FILE = "tuned_lens.json"


def user_windows(run: Run, config: LensConfig) -> list[Window]:
    """The texts of `--lens-texts`, in windows of tokens."""
    texts = []
    for name in config.lens_texts:
        try:
            texts.append(Path(name).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"Cannot read {name}: {error}. Give --lens-texts files of UTF-8 text."
            ) from error
    windows = as_windows(run.prompter, texts)
    require_enough_tokens(windows)
    return windows


def transcript(run: Run, trial: Trial) -> Window:
    """A trial's tokens, with the cue if that gave its answer."""
    prompt = run.prompter.before_reply(trial)
    reply = trial.reply.token_ids
    cue = run.prompter.cue_after(prompt, reply, trial.statement, trial.protocol)
    return Request(prompt).continued(reply, {}, cue if trial.cued else NO_CUE).ids


def fitted_lens(
    run: Run, config: LensConfig, training: list[Window], held_out: list[Window]
) -> tuple[TunedLens, Found]:
    """The lens, and by inner layer its KL and the logit lens's on the held-out windows."""
    inner = [layer for layer in run.layers if layer != run.model.n_layers - 1]
    training = within_budget(training, config.lens_tokens)
    settings = [FORMAT_VERSION, run.model.revision, inner, config.lens_steps, config.seed]
    fit_key, kl_key = _digest(settings, training), _digest(settings, training, held_out)
    subject, lens, record = run.subject, None, {}
    with suppress(OSError, ValueError, InputError):  # what is missing or damaged is fitted again
        record = dict(json.loads((run.probes / RECORD_FILE).read_text()))
        if record.get("fit") == fit_key:
            lens = TunedLens.load(run.probes / LENS_FILE, subject)
    if lens is None:
        lens, record = _fit(run, config, training, inner), {}
    if record.get("measured") != kl_key:
        lenses = {"logit": LogitLens(subject), "tuned": lens}
        found = held_out_kl(subject, lenses, held_out, inner, seen=training, seed=config.seed)
        kl = {name: values.tolist() for name, values in found.kl.items()}
        record = {"fit": fit_key, "measured": kl_key, "kl": kl, "window": found.window.tolist()}
        write_atomically(run.probes / RECORD_FILE, json.dumps(record).encode())

    sampling = record["window"], config.resamples, config.seed
    means = {
        name: [mean(one, *sampling) for one in layers] for name, layers in record["kl"].items()
    }
    seen = sum(map(len, training)) - sum(repeated_tokens(training))
    return lens, {"layers": inner, "training_tokens": seen, **means}


def _fit(run: Run, config: LensConfig, training: list[Window], layers: list[int]) -> TunedLens:
    lens = TunedLens.fit(
        run.subject,
        training,
        layers=layers,
        steps=config.lens_steps,
        max_tokens=config.lens_tokens,
        seed=config.seed,
    )
    # Removed first, so that no crash leaves the old record beside the new lens.
    (run.probes / RECORD_FILE).unlink(missing_ok=True)
    lens.save(run.probes / LENS_FILE)
    return lens


def _digest(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
