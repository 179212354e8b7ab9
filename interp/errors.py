"""The one error that users are meant to see, and how a command ends with it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from interp.progress import notice


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the mend.

    The command line prints it without a traceback and exits with status 2.
    """


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Begin the message of any `InputError` with the file and row that it is about, if known."""
    try:
        yield
    except InputError as error:
        if not place:
            raise
        raise InputError(f"{place}: {error}") from error


def first_line(error: Exception) -> str:
    """Of another library's error, for quoting in ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _ending_plainly() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (InputError, OSError) as error:
        notice(f"Error: {error}")
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        notice("\nInterrupted. The same command goes on from the passes already stored.")
        raise SystemExit(130) from None


friendly = _ending_plainly()
"""A decorator that ends a user's mistake with its message and status 2, and no traceback."""
