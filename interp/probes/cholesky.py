"""LAPACK's solver for positive definite systems, called so that other threads can run meanwhile.

SciPy's own wrappers hold the interpreter's lock. That is nearly half of a logistic fit, so a sweep
over layers would gain little from a second core, and nothing from a third.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float
from scipy import LowLevelCallable
from scipy.linalg import LinAlgError, cython_lapack

ROUTINES = {"f": "sposv", "d": "dposv"}


def solve_shifted(
    matrix: Float[np.ndarray, "row row"],
    diagonal: Float[np.ndarray, "row"],
    sides: Float[np.ndarray, "side row"],
) -> Float[np.ndarray, "side row"]:
    """Solve `(matrix + diag(diagonal)) @ x = side` for each side, in the matrix's dtype."""
    system, solved = matrix.copy(), np.array(sides, matrix.dtype, order="C")
    system[np.diag_indices(solved.shape[1])] += diagonal
    # On a little-endian machine, 64 bits serve a LAPACK whose integers have 32 or 64.
    count, rows, failure = (np.array(number, np.int64) for number in (*solved.shape, 0))
    # LAPACK sees each array transposed, which leaves the system as it is.
    arguments = (rows, count, system, rows, solved, rows, failure)
    _routine(ROUTINES[system.dtype.char])(b"L", *(one.ctypes.data for one in arguments))
    if failure:
        raise LinAlgError("The system is not positive definite.")
    return solved


@cache
def _routine(name: str) -> Callable[..., None]:
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    address = address_of(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 8)(address)
