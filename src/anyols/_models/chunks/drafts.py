"""Replace a file whole: write a draft beside it, and rename the draft.

A writer holds a lock on its draft, which the system releases when the process dies. So a draft that is not
locked has been abandoned.
"""

import contextlib
import hashlib
import os
import pathlib
import sys
import uuid
from collections.abc import Callable
from typing import BinaryIO

if sys.platform != "win32":  # Windows needs no lock, since it does not remove a file that is open
    import fcntl


def replace_whole(target: pathlib.Path, write: Callable[[BinaryIO], None]) -> None:
    """Leave `target` as it was, or with all that `write` writes. Remove its abandoned drafts."""
    # The name itself might be too long to extend, or hold the characters of a pattern.
    prefix = f".anyols-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}"
    for draft in target.parent.glob(f"{prefix}-*.tmp"):
        _remove_if_abandoned(draft)
    while not _published(target.with_name(f"{prefix}-{uuid.uuid4().hex}.tmp"), target, write):
        pass


def _published(draft: pathlib.Path, target: pathlib.Path, write: Callable[[BinaryIO], None]) -> bool:
    """False if another save has removed the draft, having found it in a moment without its lock."""
    try:
        with open(draft, "xb") as file:
            _lock(file)
            try:
                if target.exists():
                    os.chmod(draft, target.stat().st_mode)
                write(file)
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "win32":  # nor does it rename one
                    file.close()
                os.replace(draft, target)
            except FileNotFoundError:
                if draft.exists():
                    raise
                return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def _remove_if_abandoned(draft: pathlib.Path) -> None:
    with contextlib.suppress(OSError):  # it may be gone already, or be another user's
        with open(draft, "rb") as file:
            abandoned = _lock(file)
        if abandoned:
            draft.unlink()


def _lock(file: BinaryIO) -> bool:
    """Lock `file` until it is closed. False if another process has it locked."""
    if sys.platform != "win32":
        try:
            fcntl.lockf(file, fcntl.LOCK_NB | (fcntl.LOCK_EX if file.writable() else fcntl.LOCK_SH))
        except OSError as error:  # any other error comes from a file system without locks
            return not isinstance(error, BlockingIOError | PermissionError)
    return True
