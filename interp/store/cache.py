"""Finding a pass's prompts on the disk, and having the model compute those that are not there."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import cast

from interp.config.model import ModelId
from interp.config.run import RunConfig
from interp.disk import absolute_if_local
from interp.errors import InputError
from interp.model.hardware import check_card, describe_devices
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.loading.loader import load
from interp.model.loading.needs import check_needs, disk_needs, download, memory_need
from interp.model.passes import NEVER_EDITED, Layers, Pass, Slot
from interp.model.subject import Subject
from interp.progress import notice, progress
from interp.store.budget import Budget, needs_of
from interp.store.jobs import Job
from interp.store.shards import Packed, Store
from interp.tasks.verdict import READER_VERSION


class PassCache:
    """A run folder's passes. Unless it `computes`, it only finds those that are stored.

    `before_work` is given a pass's kind when the model is about to compute some of it.
    """

    def __init__(
        self,
        config: RunConfig,
        checkpoint: Checkpoint,
        computes: bool,
        before_work: Callable[[str], None] = lambda kind: None,
    ) -> None:
        self.model, self.prompter = checkpoint.id, checkpoint.prompter
        self._config, self._checkpoint, self._computes = config, checkpoint, computes
        self._folder, self._before_work = Path(config.out), before_work
        self._store = cache(lambda kind: Store(self._folder / "passes" / kind, computes))
        self._cleanup, self._has_said_needs = ExitStack(), False
        on_cluster_gpus = config.ray_address and config.device == "auto"
        self._on_cpu = checkpoint.devices[0].type != "cuda" and not on_cluster_gpus
        self.device = describe_devices(checkpoint.devices)
        """Where passes are computed."""
        if config.uses_ray and not find_spec("ray"):
            raise InputError(
                "--workers and --ray-address need Ray. In the clone: pip install '.[ray]'."
            )

    @cached_property
    def subject(self) -> Subject:
        if self._config.uses_ray:  # the workers hold the GPUs
            config = replace(self._config, device="cpu")
            return load_subject(config, replace(self.model, compute_dtype="float32"))
        return load_subject(self._config, self.model)

    def stored(self, work: Pass, layers: Layers) -> list[Slot | None]:
        """Where each row of the pass is stored, or None if it is not."""
        return self._store(work.kind).find(self._keys(work), layers)

    def budget(self, work: Pass, layers: Layers) -> Budget:
        return Budget.of(work, layers, self._checkpoint, self._on_cpu)

    def check_room(
        self, passes: Sequence[tuple[Pass, Layers]], graders: Sequence["PassCache"] = ()
    ) -> list[Budget]:
        """The passes' budgets, if the machine can compute them and load the models that it has not
        yet. The first time, also say where the model runs and what all that needs."""
        budgets = [self.budget(*one) for one in passes]
        # A cluster's workers load their own weights, and each worker checks its own memory.
        new = [one for one in (self, *graders) if not (one._is_loaded or one._config.ray_address)]
        for one in new:
            check_card(one._config.device, one._checkpoint.devices)
        states, memory = needs_of(budgets, self._folder)
        here = [one._checkpoint for one in new if not one._config.uses_ray]
        needs = [memory_need(*here)] if here else []
        needs += [memory, *disk_needs([states, *(download(one._checkpoint) for one in new)])]
        if not self._has_said_needs:
            place = "Ray's workers" if self._config.uses_ray else self.device
            notice(f"{self.model.name} will run on {place}, with {self.model.dtypes}.")
            notice("\n".join(f"  {need}" for need in needs))
        for one in (self, *graders):
            one._has_said_needs = True
        check_needs(needs)
        return budgets

    def compute_missing(self, work: Pass, layers: Layers) -> list[Slot]:
        """Where each row of the pass is stored, once all of them are."""
        store, keys = self._store(work.kind), self._keys(work)
        each = zip(keys, work.rows, store.find(keys, layers), strict=True)
        if missing := {key: row for key, row, slot in each if not slot}:
            if not self._computes:
                raise InputError(
                    f"{self._folder} lacks {len(missing)} {work.kind} of the {len(keys)} asked "
                    f"for, with states at layers {list(layers)}. To run the model for them, open "
                    "it with compute=True."
                )
            work = replace(work, rows=[*missing.values()])
            (budget,) = self.check_room([(work, layers)])
            jobs = Job(work, [*missing], layers, budget).split(self._config.workers)
            counts = self._start(jobs, store)
            self._before_work(work.kind)
            with progress(work.kind.replace("_", " ").capitalize(), len(missing)) as advance:
                for count in counts:
                    advance(count)
        return cast(list[Slot], store.find(keys, layers))

    def compute_if_able(self, work: Pass, layers: Layers) -> Sequence[Slot | None]:
        """As `compute_missing`, for a pass that only reads stored replies. A folder that is open
        for reading may have been read by other rules, so there the rows that it lacks are None."""
        if self._computes:
            return self.compute_missing(work, layers)
        slots = self.stored(work, layers)
        if lacking := slots.count(None):
            notice(
                f"{self._folder} lacks {lacking} {work.kind} that today's rules need to read its "
                "replies, as when an older release wrote it. Open it once with compute=True."
            )
        return slots

    def close(self) -> None:
        self._cleanup.close()

    @property
    def _is_loaded(self) -> bool:
        return bool({"subject", "_run_on_workers"} & vars(self).keys())

    def _start(self, jobs: Sequence[Job], store: Store) -> Iterator[int]:
        """Load the model or start Ray now. The jobs are done as the iterator is read, and it gives
        the number of rows in each shard that is stored."""
        if self._config.uses_ray:

            def keep(packed: Packed) -> int:
                store.add(packed)
                return len(packed.keys)

            return map(keep, self._run_on_workers(jobs))
        subject = self.subject
        if subject.is_edited:
            raise InputError(
                "A pass asked for inside `steer`, `erase` or `edit` would be stored as unsteered. "
                "Ask outside it, and give the run `edits=`."
            )
        each = (job.in_folder(subject.computer, self._folder, store) for job in jobs)
        return chain.from_iterable(each)

    @cached_property
    def _run_on_workers(self) -> Callable[[Sequence[Job]], Iterator[Packed]]:
        from interp.store.workers import open_pool  # imports Ray, which is an extra

        config = replace(self._config, model=absolute_if_local(self._config.model))
        loader = partial(load_subject, config, self.model)
        pool = self._cleanup.enter_context(open_pool(config, loader))
        self.device = f"{'cuda' if pool.on_gpus else 'cpu'} (Ray workers)"
        notice(f"Running on {self.device}, with {self.model.dtypes}.")
        return pool.run

    def _keys(self, work: Pass) -> list[str]:
        """A hash for each row of all that determines its result. Stored rows are found by it, so
        how it is made must never change."""
        model, version = self.model, READER_VERSION if work.kind == "endings" else 1
        common = [work.kind, version, model.revision, model.dtype, model.compute_dtype]
        keys = []
        for row in work.rows:
            edit = row.edits[0].key if row.edits else None  # a run gives a row one at most
            inputs = row.inputs if work.kind in NEVER_EDITED else row.inputs | {"edit": edit}
            described = json.dumps([common, row.ids, inputs], sort_keys=True)
            keys.append(hashlib.sha256(described.encode()).hexdigest()[:32])
        return keys


def open_checkpoint(config: RunConfig, before: ModelId | None) -> Checkpoint:
    """For a model that the folder has used, its name means its commit and "auto" its dtypes."""
    dtype, compute_dtype, commit = config.dtype, config.compute_dtype, None
    if before:
        commit = recorded_commit(config.model, before.name, before.revision)
    if before and dtype in ("auto", before.dtype):
        dtype = before.dtype
        compute_dtype = before.compute_dtype if compute_dtype == "auto" else compute_dtype
    return Checkpoint.open(config.model, config.device, dtype, compute_dtype, commit)


def load_subject(config: RunConfig, model: ModelId) -> Subject:
    subject = load(
        config.model,
        device=config.device,
        dtype=model.dtype,
        compute_dtype=model.compute_dtype,
        engine=config.engine,
        revision=recorded_commit(config.model, model.name, model.revision),
    )
    if not subject.id.same_weights(model):
        raise InputError(
            f"The run began with {model}, but {subject.id} was loaded. "
            "Keep the model's files unchanged during a run, and the same on every machine."
        )
    return subject
