"""Jobs spread over Ray actors, each with its own model.

Workers send their shards back, and the process that holds the folder's lock writes them. So the
machines need no shared disk, and a worker that dies cannot leave anything half written.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import ray
import torch
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from interp.background import in_background
from interp.config.run import RunConfig
from interp.errors import InputError
from interp.model.subject import Subject
from interp.progress import notice
from interp.store.cluster import ray_session
from interp.store.jobs import Job
from interp.store.shards import Packed

DEATHS_IN_A_ROW_A_WORKER = 3


class Worker:
    def load(self, loader: Callable[[], Subject], threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.subject = loader()

    def do(self, job: Job) -> Iterator[Packed]:
        shards = job.shards(self.subject.computer, Path(gettempdir()), lambda packed: packed)
        yield from in_background(shards)


@contextmanager
def open_pool(config: RunConfig, loader: Callable[[], Subject]) -> Iterator["Pool"]:
    if config.device not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"--device is {config.device}, but Ray gives each worker its own GPU. "
            "Use auto, cpu or cuda, and choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    with ray_session(config.ray_address, config.workers):
        gpus = gpus_a_worker(config, ray.cluster_resources())
        # Local workers share this machine's cores.
        threads = None if config.ray_address else max(1, torch.get_num_threads() // config.workers)
        pool = Pool(config.workers, gpus, loader, threads)
        try:
            yield pool
        finally:
            pool.dismiss()


def gpus_a_worker(config: RunConfig, resources: dict[str, float]) -> int:
    """One or none. Ray would wait for ever for what it lacks, so that is refused here."""
    on_gpu = config.device == "cuda" or (config.device == "auto" and "GPU" in resources)
    for resource in ("GPU", "CPU") if on_gpu else ("CPU",):
        count = int(resources.get(resource, 0))
        if count < config.workers:
            raise InputError(
                f"--workers is {config.workers} and each needs a {resource}, but Ray has {count}. "
                "Ask for fewer workers, or add machines to the cluster."
            )
    return int(on_gpu)


class Pool:
    def __init__(
        self, size: int, gpus: int, loader: Callable[[], Subject], threads: int | None
    ) -> None:
        self.on_gpus = gpus > 0
        self._actor_class: Any = ray.remote(num_cpus=1, num_gpus=gpus)(Worker)
        self._load_arguments = (loader, threads)
        self._most_deaths = DEATHS_IN_A_ROW_A_WORKER * size
        self._deaths = 0
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Job | None]] = {}
        """By what is awaited: the worker, and what remains of its job or None while it loads."""
        for _ in range(size):
            self._hire()

    def run(self, jobs: Sequence[Job]) -> Iterator[Packed]:
        """The jobs' shards, in the order in which they finish."""
        waiting = deque(jobs)
        while waiting or any(job for _, job in self._busy.values()):
            self._hand_out(waiting)
            awaited: Any = ray.wait(list(self._busy))[0][0]
            worker, job = self._busy.pop(awaited)
            try:
                packed = _fetch(next(awaited) if job else awaited)
            except (RayActorError, OutOfMemoryError, ObjectLostError) as death:
                self._replace(worker, death)
                if job:
                    notice("Its unfinished work will be done again.")
                    waiting.appendleft(job)
                continue
            if job and (rest := job.without(set(packed.keys))).keys:
                self._busy[awaited] = (worker, rest)
            else:
                self._idle.append(worker)
                self._hand_out(waiting)  # so that the worker is busy while its shard is written
            if job:
                self._deaths = 0
                yield packed

    def dismiss(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            ray.kill(worker)

    def _hire(self) -> None:
        worker = self._actor_class.remote()
        self._busy[worker.load.remote(*self._load_arguments)] = (worker, None)

    def _hand_out(self, waiting: deque[Job]) -> None:
        while waiting and self._idle:
            worker, job = self._idle.pop(), waiting.popleft()
            self._busy[worker.do.remote(job)] = (worker, job)

    def _replace(self, worker: Any, death: Exception) -> None:
        ray.kill(worker)
        self._deaths += 1
        if self._deaths >= self._most_deaths:
            raise InputError(
                f"Workers died {self._deaths} times in a row, which often means too little memory. "
                f"Use fewer --workers or --layers and run the same command again. Ray says: {death}"
            ) from death
        notice("A worker died. Another takes its place.")
        self._hire()


def _fetch(result: Any) -> Any:
    """The result, or the user's mistake without Ray's traceback around it."""
    try:
        return ray.get(result)
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
