"""Writing files so that a full disk, an interruption or a reader never meets half of one."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gnnlib.errors import InputError


def check_writable(path: Path, what: str, others: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is one of the `others`."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {what} to {path}. Name a file in a folder that you can write to.")
    if any(os.path.realpath(other) == os.path.realpath(path) for other in others if other):
        raise InputError(f"Cannot write {what} to {path}, which is also given as another file.")


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """Open a binary file that takes the name `path` only once it is complete.

    If the block fails, an earlier file of that name stays as it was. Missing folders are made, a symbolic
    link is followed, and a file that is replaced keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    unfinished = target.parent / f".{uuid.uuid4().hex}.part"
    try:
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there may be no earlier file, and some file systems have no permissions
            shutil.copymode(target, unfinished)
        unfinished.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(unfinished)):
            raise OSError(error.errno, error.strerror, str(path)) from error  # the name that the user knows
        raise
    finally:
        with suppress(OSError):
            unfinished.unlink()


def write(path: Path, content: bytes) -> None:
    """Replace the file `path` with `content` in one step, as `written_whole` does."""
    with written_whole(path) as file:
        file.write(content)
