"""A private folder in memory, which lasts for as long as some process has a bus folder open."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from onstream_core.errors import BusError

SHARED_MEMORY = Path("/dev/shm")
PREFIX = "onstream-memory-"
POINTER = "memory"  # in the bus folder; it holds the path of the folder in memory
USERS = "users"  # in the folder in memory


class MemoryFolder:
    """Each user holds a shared lock on the pointer, and one on the folder that it names.

    A copy of the bus folder has no locks, so it gets a folder of its own. A folder without locks
    was left by processes that were killed. Only one process at a time may construct one for a bus
    folder.
    """

    def __init__(self, bus_folder: Path) -> None:
        self._locks = ExitStack()
        with self._locks:
            self._pointer = self._open(bus_folder / POINTER)
            is_first = _is_alone(self._pointer)
            fcntl.flock(self._pointer, fcntl.LOCK_SH)
            named = b"" if is_first else os.pread(self._pointer, 4096, 0)
            self.is_new = not named
            if named:
                self._join(Path(os.fsdecode(named)), bus_folder)
            else:
                self._create(bus_folder)
            self._locks = self._locks.pop_all()

    def leave(self, rescue: Callable[[], None]) -> None:
        """The last process to leave calls `rescue`, and then deletes the folder."""
        with self._locks:
            if _is_alone(self._pointer):
                os.ftruncate(self._pointer, 0)
                self._locks.callback(shutil.rmtree, self.path, ignore_errors=True)
                rescue()

    def _create(self, bus_folder: Path) -> None:
        parent = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else bus_folder.absolute()
        _delete_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
        # The file gets its name only once it is locked, or the folder would look abandoned.
        fcntl.flock(self._open(unnamed := self.path / "new"), fcntl.LOCK_SH)
        unnamed.rename(self.path / USERS)
        os.ftruncate(self._pointer, 0)
        os.pwrite(self._pointer, os.fsencode(self.path), 0)

    def _join(self, path: Path, bus_folder: Path) -> None:
        self.path = path
        try:
            fcntl.flock(self._open(path / USERS), fcntl.LOCK_SH)
        except (FileNotFoundError, PermissionError):
            raise BusError(
                f"{bus_folder} is in use by processes whose {path} cannot be opened from here: "
                "run as their user and in their container, or stop them"
            ) from None

    def _open(self, path: Path) -> int:
        file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self._locks.callback(os.close, file)
        return file


def _is_alone(file: int) -> bool:
    """Take the exclusive lock if nobody else has any. A shared lock is given up either way."""
    fcntl.flock(file, fcntl.LOCK_UN)
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _delete_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / USERS).open("rb") as users:
                    if _is_alone(users.fileno()):
                        shutil.rmtree(folder)
