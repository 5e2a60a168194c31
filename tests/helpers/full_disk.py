"""Two ways to make writes really fail for lack of space."""

import itertools
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest


class SmallDisk:
    """A tmpfs in a mount namespace of its own. Only programs started with `python` see `path`."""

    def __init__(self, path, holder):
        self.path = path
        enter = "nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"
        self.python = (*enter, sys.executable)
        self.outside = Path(f"/proc/{holder.pid}/root{path}")  # `path`, for other programs
        self._filler = self.outside / "filler"

    def fill(self):
        fill(self._filler)

    def free(self):
        self._filler.unlink()


def fill(path):
    """Append to `path` until its disk, which must be a small one, has no byte left."""
    assert shutil.disk_usage(path.parent).total < 200e6
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):
        file.writelines(itertools.repeat(bytes(65536)))


@contextmanager
def small_disk(path, megabytes):
    """Skips the test where a user may not mount a file system."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs Linux's unshare and nsenter")
    path.mkdir()
    script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && echo mounted && exec cat'
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", script, path
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("may not mount a tmpfs")
        yield SmallDisk(path, holder)


@contextmanager
def file_size_limit(size):
    """No file of this process may grow past `size`, much as under a quota. Needs no privilege."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
