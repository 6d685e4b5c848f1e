"""Replacing a file all at once, so that a failure leaves the earlier one as it was."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path


def check_replaceable(path: Path) -> None:
    """Raise `OSError` if `replacing(path)` is bound to fail, or would replace what it should not."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, f"There is no folder {target.parent} to write in", str(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "Only a regular file can be replaced", str(path))
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise PermissionError(errno.EACCES, "The file or its folder is read-only", str(path))


def flush_to_disk(file: BufferedIOBase) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[BufferedIOBase]:
    """Yield a new file, which takes the place of `path` (or of what it links to) if the block succeeds."""
    target = Path(os.path.realpath(path))
    # Not from `tempfile`, whose files only their owner may read.
    draft = target.with_name(f".einloom-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            flush_to_disk(file)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    check_replaceable(path)
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:  # which names no file, or the draft
        raise OSError(error.errno, error.strerror, str(path)) from error
