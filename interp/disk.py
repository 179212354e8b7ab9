"""Writing safely: whole files or none, and one writer to a run folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from interp.errors import InputError

PARTIAL = ".partial"
LOCK = ".lock"


def replace_file(path: Path, *content: bytes | memoryview) -> None:
    """After a crash at any moment, `path` holds its old content or all of the new."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, *content: bytes | memoryview) -> None:
    with writing(path):
        replace_file(path, *content)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into an error that says how to go on with the run."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Make room on that disk, or mend the folder's "
            "permissions, and run the same command again. It goes on from what is already saved."
        ) from error


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, which the system frees if the process dies.

    A folder that is made here and then left empty is removed again.
    """
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"Another process is writing to {folder}, and holds its lock. "
            "Wait for it to end, or give another --out."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot use {folder} as a run folder: {error.strerror}. "
            "Give --out a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        with suppress(OSError):
            if is_new and all(path.name == LOCK for path in folder.iterdir()):
                (folder / LOCK).unlink(missing_ok=True)
                folder.rmdir()
        lock.release()


def absolute_if_local(name_or_path: str | Path) -> str:
    """A path that still holds in another working directory. A hub name stays as it is."""
    path = Path(name_or_path)
    return str(path.absolute() if path.exists() else name_or_path)
