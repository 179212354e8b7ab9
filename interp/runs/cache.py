"""Finding a pass's prompts on the disk, and having the model compute those that are not there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from interp.config.model import ModelId
from interp.config.run import RunConfig
from interp.disk import absolute_if_local
from interp.errors import InputError
from interp.model.hardware import describe_devices
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.loading.loader import load
from interp.model.subject import Subject
from interp.progress import notice, progress
from interp.runs.budget import Budget
from interp.runs.jobs import Job, plan_jobs
from interp.runs.passes import Item, Layers, Pass
from interp.runs.store import Packed, Place, Store


class PassCache:
    def __init__(self, config: RunConfig, checkpoint: Checkpoint, computes: bool) -> None:
        self.model = checkpoint.id
        self.prompter = checkpoint.prompter
        self._config, self._checkpoint, self._computes = config, checkpoint, computes
        self._folder = Path(config.out)
        self._stores: dict[str, Store] = {}
        self._cleanup = ExitStack()
        on_cluster_gpus = config.ray_address and config.device == "auto"
        self._on_cpu = checkpoint.devices[0].type != "cuda" and not on_cluster_gpus
        self._uses_ray = config.workers > 1 or bool(config.ray_address)
        self.device = describe_devices(checkpoint.devices)
        """Where passes are computed."""
        if self._uses_ray and not find_spec("ray"):
            raise InputError(
                "--workers and --ray-address need Ray. In the clone: pip install '.[ray]'."
            )

    @cached_property
    def subject(self) -> Subject:
        if self._uses_ray:  # the workers hold the GPUs
            config = replace(self._config, device="cpu")
            return load_subject(config, replace(self.model, compute_dtype="float32"))
        return load_subject(self._config, self.model)

    def missing(self, work: Pass, layers: Layers) -> list[Item]:
        return self._missing(self._store(work), work.items(self.prompter, self.model), layers)

    def budget(self, work: Pass, missing: Sequence[Item], layers: Layers) -> Budget:
        return Budget.of(work, missing, layers, self._checkpoint, self._on_cpu)

    def places(self, work: Pass, layers: Layers, before_work: Callable[[], None]) -> list[Place]:
        """Where each row of the pass is stored, once all of them are."""
        store, items = self._store(work), work.items(self.prompter, self.model)
        if missing := self._missing(store, items, layers):
            what = f"{len(missing)} {work.kind}"
            if not self._computes:
                raise InputError(
                    f"{self._folder} lacks {what} of the {len(items)} asked for, with states at "
                    f"layers {list(layers)}. To run the model for them, open it with compute=True."
                )
            budget = self.budget(work, missing, layers)
            budget.check(self._folder, what)
            budget.announce(self._folder, what)
            shards = self._start(plan_jobs(work, missing, layers, budget, self._config.workers))
            before_work()
            with progress(work.kind.capitalize(), len(missing)) as advance:
                for packed in shards:
                    store.add(packed)
                    advance(len(packed.keys))
                    del packed  # or it would stay in memory while the next one is made
        return [store.place(item.key, layers) for item in items]

    def readings(
        self, work: Pass, layers: Layers, before_work: Callable[[], None]
    ) -> Sequence[Place | None]:
        """As `places`, for a pass that only reads stored replies. A folder that is open for reading
        may have been read by other rules, so there the rows that it lacks are None."""
        if self._computes:
            return self.places(work, layers, before_work)
        store, items = self._store(work), work.items(self.prompter, self.model)
        places = [store.find(item.key, layers) for item in items]
        if lacking := places.count(None):
            notice(
                f"{self._folder} lacks {lacking} {work.kind} that today's rules need to read its "
                "replies, as when an older release wrote it. Open it once with compute=True."
            )
        return places

    def close(self) -> None:
        self._cleanup.close()

    def _start(self, jobs: Sequence[Job]) -> Iterator[Packed]:
        """Load the model or start Ray now. The jobs are done as the iterator is read."""
        if self._uses_ray:
            return self._run_on_workers(jobs)
        subject = self.subject
        if subject.is_edited:
            raise InputError(
                "A pass asked for inside `steer`, `erase` or `edit` would be stored as unsteered. "
                "Ask outside it, and give the run `edits=`."
            )
        return chain.from_iterable(job.in_folder(subject, self._folder) for job in jobs)

    @cached_property
    def _run_on_workers(self) -> Callable[[Sequence[Job]], Iterator[Packed]]:
        from interp.runs.workers import open_pool  # imports Ray, which is an extra

        config = replace(self._config, model=absolute_if_local(self._config.model))
        loader = partial(load_subject, config, self.model)
        pool = self._cleanup.enter_context(open_pool(config, loader))
        self.device = f"{'cuda' if pool.on_gpus else 'cpu'} (Ray workers)"
        notice(
            f"Running on {self.device}, with {self.model.dtype} weights and "
            f"{self.model.compute_dtype} arithmetic."
        )
        return pool.run

    def _store(self, work: Pass) -> Store:
        if work.kind not in self._stores:
            self._stores[work.kind] = Store(self._folder / "passes" / work.kind, self._computes)
        return self._stores[work.kind]

    @staticmethod
    def _missing(store: Store, items: Sequence[Item], layers: Layers) -> list[Item]:
        distinct = {item.key: item for item in items}
        return [item for item in distinct.values() if not store.find(item.key, layers)]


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
