"""Runs the real commands as separate processes."""

import os
import re
import signal
import sys
import time
from contextlib import suppress

import httpx2
import psutil

TIMEOUT = 120


def options(values):
    return [f"--set={name}={value}" for name, value in values.items()]


def status(client):
    return client.get("/status").json()


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


class Command(psutil.Popen):
    def __init__(self, folder, name, *args, program=(sys.executable, "-m", "onstream"), env=None):
        self._log, self._descendants = folder / f"{name}.log", []
        with self._log.open("w") as log:
            super().__init__(
                [*program, *map(str, args)],
                env=env,
                cwd=folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def printed(self, pattern):
        """Wait until the output matches `pattern`, and return the match."""
        wait_for(lambda: self.poll() is not None or re.search(pattern, self.output))
        match = re.search(pattern, self.output)
        assert match, self.output
        return match[0]

    def client(self):
        """An HTTP client for the address that the command prints."""
        url = self.printed(r"http://[\d.:]+\d")
        self._descendants = self.children()
        return httpx2.Client(base_url=url, timeout=TIMEOUT, trust_env=False)

    def services(self):
        """The live processes that `up` has started, oldest first."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in self.children():
                with suppress(psutil.NoSuchProcess):
                    found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        self._descendants += found
        return sorted(found, key=lambda child: (child.create_time(), child.pid))

    def ctrl_c(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGINT)

    def finish(self):
        """Wait until the command and its children have ended, and return its exit status."""
        status = self.wait(TIMEOUT)
        wait_for(lambda: not any(map(alive, self._descendants)))
        assert "Traceback" not in self.output
        return status

    def end(self):
        """Kill the command and its children."""
        with suppress(psutil.NoSuchProcess):
            self._descendants += self.children()
        for process in [self, *self._descendants]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
