"""One process at a time in a folder that can be resumed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adaptctl.errors import InputError


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The lock ends with its process, so a kill leaves none behind. Windows has no such lock."""
    if sys.platform == "win32" or not folder.is_dir():
        yield
        return
    import fcntl

    try:
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{folder}: cannot be read: {error.strerror}") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{folder}: another process is writing to it. Let that finish, or stop it first"
            ) from None
        except OSError:
            pass  # some network file systems cannot lock
        yield
    finally:
        os.close(handle)
