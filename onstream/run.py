"""Runs an experiment: feeds one stream straight to a learner, with no bus and no server."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onstream_core.corrections.rules import Decision
from onstream_core.errors import DataError, SettingError
from onstream_core.wire.messages import Report
from onstream_core.wire.records import Entry, Fetch
from onstream_learner.config.service import LoopConfig
from onstream_learner.persistence import folder
from onstream_learner.publishing import results
from onstream_learner.publishing.rejects import RejectLog
from onstream_learner.resolving import describe
from onstream_learner.runtime.loop import Loop
from onstream_producer.stream import Stream

REDRAW_EVERY = 0.25  # seconds


class StreamLog:
    """Presents a stream as a log with one partition."""

    def __init__(self, stream: Stream) -> None:
        if stream.settings.loop:
            raise SettingError("a stream that loops has no end, and so no result: set loop=false")
        self._stream = stream
        self.identity = stream.identity

    def offsets(self) -> list[range]:
        return [range(len(self._stream))]

    def read(self, offsets: Mapping[int, int], limit: int) -> Fetch:
        positions = range(len(self._stream))[offsets[0] :][:limit]
        return Fetch.of([self._stream.record(position) for position in positions], offsets[0])


class ProgressListener:
    """Passes reports to `show` a few times a second, and logs rejected records."""

    def __init__(self, show: Callable[[Report], None]) -> None:
        self._show = show
        self._drawn_at = -math.inf
        self._rejects = RejectLog()

    def ready(self, loop: Loop) -> bool:
        return True

    def tick(self, loop: Loop, now: float) -> None:
        if loop.reader.ended or now - self._drawn_at >= REDRAW_EVERY:
            self._show(results.report(loop))
            self._drawn_at = now

    def reject(self, entry: Entry, reason: str) -> None:
        self._rejects.note(entry, reason)

    def applied(self, loop: Loop, entry: Entry, decision: Decision) -> None:
        """An experiment writes no library."""

    def before_checkpoint(self) -> None:
        pass


def run(
    stream: Stream,
    config: LoopConfig,
    out: Path,
    stop: threading.Event,
    show: Callable[[Report], None],
    say: Callable[[str], None] = lambda line: None,
) -> dict[str, Any] | None:
    """Returns the result, or None if stopped before the end. `say` receives the startup line."""
    with folder.claim(out):
        loop = Loop(StreamLog(stream), out, config, experiment=True)
        say(describe(loop.learner.settings))
        if not loop.run(ProgressListener(show), stop, until_end=True):
            return None
        if not loop.learner.samples_seen:
            raise DataError("every training sample was rejected: see the reasons above")
        return results.write_result(loop, asdict(stream.settings))
