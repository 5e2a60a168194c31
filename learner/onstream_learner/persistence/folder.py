"""Locks the state folder, and moves its contents aside for a fresh start."""

import logging
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from onstream_core.errors import StateError
from onstream_core.library import settings as library

RESULT = "result.json"
GUARD = "guard.json"
LEARNED = ("checkpoints", "daily", GUARD, RESULT)
ASIDE = re.compile(r"old-\d{8}-\d{6}-\w{8}")
MOST_SET_ASIDE = 5  # folders without a library. One with a library may be the only copy of it.

log = logging.getLogger(__name__)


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


def move_aside(
    folder: Path, names: Iterable[str], *, into: Path | None = None, subfolder: str = ""
) -> Path | None:
    """Move the named entries into a new folder inside `into`, or else `folder`, and return it."""
    if not (present := [name for name in names if (folder / name).exists()]):
        return None
    aside = new_aside(into or folder)
    (aside / subfolder).mkdir(exist_ok=True)
    for name in present:
        shutil.move(folder / name, aside / subfolder / name)
    return aside


def move_library_aside(home: Path, state: Path, names: Iterable[str]) -> Path | None:
    """A library outside the state folder stays on its own disk."""
    if home == state / library.FOLDER:
        return move_aside(home, names, into=state, subfolder=library.FOLDER)
    return move_aside(home, names)


def new_aside(folder: Path) -> Path:
    """Create and return a subfolder `old-DATE-TIME-…`, for state that is being replaced."""
    spared = with_libraries(folder)
    others = [old for old in _asides(folder) if old not in spared]
    for oldest in others[: 1 - MOST_SET_ASIDE]:
        shutil.rmtree(oldest)
        log.warning("deleted %s, since only the last %d are kept", oldest, MOST_SET_ASIDE)
    return Path(tempfile.mkdtemp(prefix=time.strftime("old-%Y%m%d-%H%M%S-"), dir=folder))


def with_libraries(folder: Path) -> list[Path]:
    """The folders that were set aside with a library or its images, oldest first."""
    names = library.FOLDER, library.DATABASE_FILE, library.IMAGES
    return [old for old in _asides(folder) if any((old / name).exists() for name in names)]


def _asides(folder: Path) -> list[Path]:
    return sorted((p for p in folder.glob("old-*") if ASIDE.fullmatch(p.name)), key=_age)


def _age(aside: Path) -> tuple[str, int]:
    return aside.name.rpartition("-")[0], aside.stat().st_mtime_ns
