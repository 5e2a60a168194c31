"""Locks the state folder, and moves its contents aside for a fresh start."""

import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from onstream_core.errors import StateError

RESULT = "result.json"
GUARD = "guard.json"
LEARNED = ("checkpoints", "daily", GUARD, RESULT)


def safe_name(text: str) -> str:
    """Returns `text` in a form that is safe as the name of one folder."""
    return re.sub(r"[^\w+=.]+", "-", text).strip("-.")[-100:] or "-"


def has_checkpoint(folder: Path) -> bool:
    return any(folder.glob("checkpoints/*.safetensors"))


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Lock the folder against other learners. The lock is released even if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "learner.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise StateError(
            f"another learner is using {folder}: stop it, or use another folder"
        ) from None
    try:
        yield
    finally:
        lock.release()


def set_aside(folder: Path) -> Path | None:
    """Claim the folder, and move aside what was learned."""
    with claim(folder):
        return move_aside(folder, LEARNED)


def move_aside(folder: Path, names: Iterable[str]) -> Path | None:
    """Move the named entries into a new subfolder, and return it. Nothing is deleted."""
    if not (present := [name for name in names if (folder / name).exists()]):
        return None
    aside = new_aside(folder)
    for name in present:
        (folder / name).rename(aside / name)
    return aside


def new_aside(folder: Path) -> Path:
    """Create and return a subfolder `old-DATE-TIME-…`, for state that is being replaced."""
    return Path(tempfile.mkdtemp(prefix=time.strftime("old-%Y%m%d-%H%M%S-"), dir=folder))
