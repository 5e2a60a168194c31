"""One stream to its end, straight from the data to the learner, with no bus and no server."""

import logging
import math
import threading
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onstream import terminal
from onstream.config import Values
from onstream_core.records import Entry, Fetch
from onstream_learner import folder, results
from onstream_learner.loop import Loop
from onstream_producer.stream import Stream

REDRAW_EVERY = 0.25  # seconds
REJECTS_SHOWN = 10

log = logging.getLogger(__name__)


class StreamLog:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.identity = stream.identity

    def offsets(self) -> list[range]:
        return [range(len(self._stream))]

    def read(self, offsets: Mapping[int, int], limit: int) -> Fetch:
        positions = range(len(self._stream))[offsets[0] :][:limit]
        return Fetch.of([self._stream.record(position) for position in positions], offsets[0])


class Display:
    def __init__(self, bar: terminal.Bar) -> None:
        self._bar = bar
        self._drawn_at = -math.inf
        self._rejects = 0

    def ready(self, loop: Loop) -> bool:
        return True

    def tick(self, loop: Loop, now: float) -> None:
        if loop.reader.ended or now - self._drawn_at >= REDRAW_EVERY:
            self._bar.show_report(results.report(loop))
            self._drawn_at = now

    def reject(self, entry: Entry, reason: str) -> None:
        self._rejects += 1
        if self._rejects <= REJECTS_SHOWN:
            log.warning("skipped sample %s: %s", (entry.record.key or b"").decode(), reason)


def run(stream: Stream, values: Values, out: Path, stop: threading.Event) -> dict[str, Any] | None:
    """The result, or None if stopped before the end."""
    with folder.claim(out):
        loop = Loop(StreamLog(stream), out, values)
        with terminal.Bar(stream.train_samples) as bar:
            finished = loop.run(Display(bar), stop, until_end=True)
        return results.write_result(loop, asdict(stream.settings)) if finished else None
