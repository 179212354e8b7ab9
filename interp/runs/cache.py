"""Finding a pass's prompts on the disk, and having the model compute those that are not there."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

from rich.filesize import decimal

from interp.config.model import ModelId
from interp.config.run import RunConfig
from interp.disk import absolute_if_local
from interp.errors import InputError
from interp.model.hardware import describe_devices
from interp.model.loading.checkpoint import Checkpoint, recorded_commit
from interp.model.loading.loader import load
from interp.model.subject import Subject
from interp.progress import notice, progress
from interp.runs.passes import BYTES_A_TOKEN, Item, Job, Layers, Pass
from interp.runs.store import Packed, Place, Store, storage_dtype

MOST_PROMPTS = 64
FEWEST_PROMPTS = 8  # decoding waits on memory, so a smaller batch would take no less time
SECONDS_A_SHARD = 60
USUAL_REPLY = 32
CPU_FLOPS = 1e11
GPU_FLOPS = 2e13
TABLE_BYTES_A_STATE = 64
WORTH_A_NOTICE_BYTES = 10**6


class PassCache:
    def __init__(self, config: RunConfig, checkpoint: Checkpoint, computes: bool) -> None:
        self.model = checkpoint.id
        self.prompter = checkpoint.prompter
        self._config, self._computes = config, computes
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
            what = f"{len(missing)} {work.kind}"
            if not self._computes:
                raise InputError(
                    f"{self._folder} lacks {what} of the {len(items)} asked for, with states at "
                    f"layers {list(layers)}. To run the model for them, open it with compute=True."
                )
            needed = most_bytes(len(missing), work.max_new_tokens, layers, self.model)
            free = check_room(self._folder, what, needed)
            if needed >= WORTH_A_NOTICE_BYTES:
                notice(f"{what} need up to {decimal(needed)} of disk; {decimal(free)} is free.")
            size = shard_size(work, items, self.model, self._on_cpu)
            finished = self._start(plan_jobs(work, missing, layers, size))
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
            self._stores[work.kind] = Store(self._folder / "passes" / work.kind, self._computes)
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


def shard_size(work: Pass, items: Sequence[Item], model: ModelId, on_cpu: bool) -> int:
    """Prompts to a shard: about a minute's work, judged from the model's size.

    No clock is read. A resumed run then batches the same prompts together as an unbroken one,
    and so rounds the same way.
    """
    flops_a_token = 24 * model.d_model**2 * (model.n_layers - 1)
    tokens_a_prompt = _distinct_tokens(items) / len(items) + min(work.max_new_tokens, USUAL_REPLY)
    budget = SECONDS_A_SHARD * (CPU_FLOPS if on_cpu else GPU_FLOPS)
    return max(FEWEST_PROMPTS, min(MOST_PROMPTS, int(budget / flops_a_token / tokens_a_prompt)))


def _distinct_tokens(items: Sequence[Item]) -> int:
    """The engine computes the start that a prompt shares with its neighbour only once."""
    prompts = sorted(item.prompt for item in items)
    shared = [commonprefix(pair) for pair in pairwise(prompts)]  # noqa: RUF071 - not paths
    return sum(item.n_tokens for item in items) - sum(len(s) // BYTES_A_TOKEN for s in shared)


def plan_jobs(work: Pass, missing: Sequence[Item], layers: Layers, size: int) -> list[Job]:
    """Similar prompts go together, because the engine computes a shared start once."""
    ordered = sorted(missing)
    chunks = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return [
        Job(work.select([item.row for item in chunk]), [item.key for item in chunk], layers)
        for chunk in chunks
    ]


def most_bytes(n_prompts: int, max_new_tokens: int, layers: Layers, model: ModelId) -> int:
    """The disk that a pass needs if every reply runs to the token limit."""
    state = len(layers) * model.d_model * storage_dtype(model).itemsize + TABLE_BYTES_A_STATE
    return n_prompts * (1 + max_new_tokens) * state


def check_room(folder: Path, what: str, needed: int) -> int:
    """Return the free bytes on the folder's disk, if they are enough."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{what} need up to {decimal(needed)} of disk, and {folder} has {decimal(free)} free. "
            "Keep fewer layers with --layers, lower --max-new-tokens or --limit, "
            "or give --out a larger disk."
        )
    return free
