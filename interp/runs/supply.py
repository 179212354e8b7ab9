"""Finding a pass's prompts on the disk, and having the model compute those that are not there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from interp.config.model import ModelId
from interp.config.run import RunConfig
from interp.errors import InputError
from interp.model.hardware import describe_devices
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.loading.loader import load
from interp.model.subject import Subject
from interp.progress import notice, progress
from interp.runs import plan
from interp.runs.disk import absolute_if_local
from interp.runs.passes import Item, Job, Layers, Pass
from interp.runs.shards import Packed
from interp.runs.store import Place, Store


class Supply:
    def __init__(self, config: RunConfig, checkpoint: Checkpoint) -> None:
        self.model = checkpoint.id
        self.prompter = checkpoint.prompter
        self._config = config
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

    def places(self, work: Pass, layers: Layers, before_work: Callable[[], None]) -> list[Place]:
        """Where each row of the pass is stored, once all of them are."""
        store, items = self._store(work), work.items(self.prompter, self.model)
        if missing := self._missing(store, items, layers):
            needed = plan.most_bytes(len(missing), work.max_new_tokens, layers, self.model)
            plan.announce_disk(self._folder, f"{len(missing)} {work.kind}", needed)
            size = plan.shard_size(work, items, self.model, self._on_cpu)
            finished = self._start(plan.plan_jobs(work, missing, layers, size))
            before_work()
            with progress(work.kind.capitalize(), len(missing)) as advance:
                for job, packed in finished:
                    store.add(packed)
                    advance(len(job.keys))
        return [store.place(item.key, layers) for item in items]

    def close(self) -> None:
        self._cleanup.close()

    def _start(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Packed]]:
        """Load the model or start Ray now. The jobs are done as the iterator is read."""
        if self._uses_ray:
            return self._run_on_workers(jobs)
        subject = self.subject
        if subject.is_edited:
            raise InputError(
                "A pass asked for inside `steer`, `erase` or `edit` would be stored as unsteered. "
                "Ask outside it, and give the run `edits=`."
            )
        return ((job, job(subject)) for job in jobs)

    @cached_property
    def _run_on_workers(self) -> Callable[[Sequence[Job]], Iterator[tuple[Job, Packed]]]:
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
            self._stores[work.kind] = Store(self._folder / "passes" / work.kind)
        return self._stores[work.kind]

    @staticmethod
    def _missing(store: Store, items: Sequence[Item], layers: Layers) -> list[Item]:
        distinct = {item.key: item for item in items}
        return [item for item in distinct.values() if not store.find(item.key, layers)]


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
