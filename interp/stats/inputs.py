"""Turn what callers pass into checked arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from interp.errors import InputError


def as_numbers(values: ArrayLike, name: str, n: int | None = None) -> Float[np.ndarray, "row"]:
    try:
        numbers = np.asarray(_listed(values), dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} cannot be read as numbers ({error}). Give a flat array."
        ) from None
    if numbers.ndim != 1:
        raise InputError(f"{name} has shape {numbers.shape}. Give a flat array.")
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise InputError(f"{name}[{row}] is {numbers[row]}. Give finite numbers.")
    require_length(len(numbers), len(numbers) if n is None else n, name)
    return numbers


def as_labels(values: ArrayLike, name: str, n: int | None = None) -> Bool[np.ndarray, "row"]:
    numbers = as_numbers(values, name, n)
    other = np.flatnonzero((numbers != 0) & (numbers != 1))
    if len(other):
        raise InputError(f"{name}[{other[0]}] is {numbers[other[0]]:g}. Give 1 or 0.")
    return np.asarray(numbers == 1)


def as_codes(names: ArrayLike | None, n: int, name: str = "groups") -> Int[np.ndarray, "row"]:
    """Number the distinct names from 0, as they first appear. None puts each row on its own."""
    if names is None:
        return np.arange(n)
    names = _listed(names)
    column = pd.Series(names if isinstance(names, list | tuple) else np.asarray(names).tolist())
    require_length(len(column), n, name)
    codes = np.asarray(pd.factorize(column)[0])
    if (codes < 0).any():
        raise InputError(f"{name}[{int(np.argmin(codes))}] is missing. Give every row one.")
    return codes


def _listed(values: Any) -> Any:
    if hasattr(values, "detach"):  # NumPy cannot read a tensor on a GPU, or one in bfloat16
        return values.tolist()
    if isinstance(values, Iterator | list | tuple):
        return [value.tolist() if hasattr(value, "detach") else value for value in values]
    return values


def require_length(length: int, n: int, name: str) -> None:
    if length != n:
        raise InputError(f"{name} has {length} entries where {n} are needed. Give one for each.")
