"""A real folder that is watched. Only the waiting times are shortened."""

import hashlib
import os
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import support
from commands import wait_for
from onstream_core.config.limits import Limits
from onstream_producer.settings import StreamSettings
from onstream_producer.watching import Watcher, events, finder, following, polling, watcher


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(events, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(polling, "MIN_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(finder, "SCAN_CPU_SHARE", 0.2)
    monkeypatch.setattr(watcher, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(following, "DELETED_AFTER_SECONDS", 0.1)


class Folder:
    def __init__(self, tmp_path, bus):
        self.root, self.state, self.bus = tmp_path / "photos", tmp_path / "state", bus
        self.root.mkdir()

    def put(self, name, image=None):
        """Returns the file's path. It appears whole, so that no test depends on timing."""
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        own = support.png("red", zlib.crc32(os.fsencode(name)))
        (draft := self.root.parent / "draft").write_bytes(own if image is None else image)
        return draft.replace(path)

    def put_photos(self, *names):
        return [self.put(name, support.png("red", n)) for n, name in enumerate(names, 1)]

    @contextmanager
    def watched(self, **settings):
        settings, stop = StreamSettings(**{"data": str(self.root)} | settings), threading.Event()
        with ThreadPoolExecutor() as pool:
            self.running = pool.submit(Watcher(settings, self.bus, self.state, Limits()).run, stop)
            try:
                yield
            finally:
                stop.set()
                self.running.result()

    def published(self):
        return [record.key.decode().split(":")[1] for record in support.read_all(self.bus)]

    def wait_for(self, name, times=1):
        wait_for(lambda: self.running.done() or self.published().count(name) == times)
        assert self.published().count(name) == times

    def put_and_wait(self, name):
        """Once this photo is on the bus, so is every earlier one that is going to be."""
        for path in f"{name} first.png", f"{name}.png":  # A scan's photos go out in any order.
            self.put(path)
            self.wait_for(path)
        return sorted(found for found in self.published() if not found.startswith(name))

    def recorded(self):
        return len(self.record_file.read_text().strip().splitlines())

    @property
    def record_file(self):
        name = hashlib.sha256(bytes(self.root.resolve()) + self.bus.identity.encode()).hexdigest()
        (self.state / "watched").mkdir(parents=True, exist_ok=True)
        return self.state / "watched" / name[:16]


@pytest.fixture
def folder(tmp_path, bus):
    return Folder(tmp_path, bus)
