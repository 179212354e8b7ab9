"""Cross-validation's fits, kept in a run folder. Studies and later commands repeat thousands."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np

from interp.probes import cholesky, linear, logistic
from interp.probes.linear import Linear

_folder: ContextVar[Path | None] = ContextVar("folder_of_fits", default=None)
_CHECKSUM_BYTES = 32


@contextmanager
def remembering_fits(folder: Path) -> Iterator[None]:
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def remembered(
    fit: Callable[[], list[Linear]], x: np.ndarray, others: Sequence[np.ndarray]
) -> list[Linear]:
    """What `fit` returns, which must depend on these arrays alone.

    The key is a hash of them and of the solver's source, so nothing stale can be found.
    """
    if (folder := _folder.get()) is None:
        return fit()
    key = hashlib.sha256(_solver_source())
    for array in map(np.ascontiguousarray, (x, *others)):
        key.update(f"{array.dtype}{array.shape}".encode())
        key.update(array.data)
    path = folder / key.hexdigest()[:32]
    with suppress(OSError):
        content = path.read_bytes()
        checksum, numbers = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(numbers).digest() == checksum:
            rows = np.frombuffer(numbers, "<f8").reshape(-1, x.shape[1] + 1)
            return [Linear(row[:-1].copy(), float(row[-1])) for row in rows]
    fits = fit()
    numbers = np.array([np.append(one.weights, one.bias) for one in fits], "<f8").tobytes()
    with suppress(OSError):  # they can always be fitted again
        folder.mkdir(exist_ok=True)
        path.write_bytes(hashlib.sha256(numbers).digest() + numbers)
    return fits


@cache
def _solver_source() -> bytes:
    modules = (cholesky, linear, logistic)
    return b"".join(Path(str(module.__file__)).read_bytes() for module in modules)
