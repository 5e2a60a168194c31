"""The learner as a service on a bus."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from onstream_core.bus import Bus, open_bus
from onstream_core.messages import Report, Topic
from onstream_core.records import Record
from onstream_core.settings import Storage
from onstream_core.snapshots import SnapshotStore
from onstream_learner import folder
from onstream_learner.loop import Loop
from onstream_learner.publisher import Publisher
from onstream_learner.results import write_result


class Samples:
    """The bus's `samples` topic, as a log."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.identity = bus.identity

    def read(self, offset: int, limit: int) -> list[Record]:
        return self._bus.read(Topic.SAMPLES, offset, limit)


def learn(
    values: Mapping[str, Any],
    stop: threading.Event,
    on_report: Callable[[Report], None] = lambda report: None,
    *,
    until_end: bool = False,
) -> dict[str, Any] | None:
    """Learn until `stop`. With `until_end`, return the result if the stream's end is reached."""
    storage = Storage.pick(values)
    with open_bus(storage) as bus, folder.claim(storage.state_folder):
        loop = Loop(Samples(bus), storage.state_folder, values)
        publisher = Publisher(bus, SnapshotStore(storage.snapshot_folder), on_report)
        finished = loop.run(publisher, stop, until_end=until_end)
        publisher.sign_off(loop)
        return write_result(loop, {}) if finished else None
