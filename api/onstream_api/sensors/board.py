"""Keeps every sensor's state current, and tells its listeners of each change."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onstream_api.context import Context
from onstream_api.sensors.cameras import CameraWatch
from onstream_api.sensors.state import UNAVAILABLE
from onstream_api.sensors.timeline import Allowance
from onstream_api.sensors.tracker import SensorStatus, Tracker
from onstream_core.errors import LibraryError
from onstream_core.wire.cameras import CameraStatus
from onstream_core.wire.layout import Layout, Sensor

NOT_CONFIGURED = "it is not among the cameras that were given with --camera"
SAVE_EVERY = 10  # seconds, at most

# It gets a sensor's name, its status and the state before, and must not wait for anything.
Listener = Callable[[str, SensorStatus, str | None], object]


class Board:
    """Any thread may use it. `context_of` gives that of a classifier that has started."""

    def __init__(
        self, cameras: CameraWatch, context_of: Callable[[str], Context | None], hold: float
    ) -> None:
        self.statuses: dict[str, SensorStatus] = {}
        self.trackers: dict[str, Tracker] = {}
        self.listeners: list[Listener] = []
        self._cameras, self._context_of, self._hold = cameras, context_of, hold
        self._allowance, self._told = Allowance(), dict[str, str]()  # the listeners' last states
        self._updating, self._is_closed = threading.Lock(), False

    def update(self, layout: Callable[[], Layout]) -> None:
        with self._updating:
            try:
                if not self._is_closed:
                    self._show(self._current(layout(), time.time()))
            except Exception:
                self._withdraw("the API has failed: see its log")
                raise

    def close(self) -> None:
        with self._updating:
            self._is_closed = True
            self._withdraw("the API has stopped")

    def keep_saving(self, stop: threading.Event) -> None:
        """A change after a quiet time is saved at once."""
        pause = 0.0
        while not stop.wait(pause):
            pause = SAVE_EVERY if self.save() else 0.25
        self.save()

    def save(self) -> bool:
        """Returns whether there was anything to save."""
        due = [each.timeline for each in self.trackers.values() if each.timeline.has_unsaved]
        for timeline in due:
            with suppress(LibraryError):  # The learner reports it.
                timeline.save()
        return bool(due)

    def _current(self, layout: Layout, now: float) -> dict[str, SensorStatus]:
        sensors, trackers, statuses = layout.sensors, {}, {}
        contexts = {s.classifier: self._context_of(s.classifier) for s in sensors.values()}
        views = {name: context.feed.views() for name, context in contexts.items() if context}
        for name, sensor in sensors.items():
            hold = self._hold if sensor.hold_seconds is None else sensor.hold_seconds
            if not (context := contexts[sensor.classifier]):
                old = self.statuses.get(name)
                since = old.since if old and old.state == UNAVAILABLE else round(now, 3)
                statuses[name] = SensorStatus(sensor, hold, UNAVAILABLE, since, is_starting=True)
                continue
            camera, tracker = self._camera_of(sensor, layout), self.trackers.get(name)
            if not (tracker and tracker.context is context):
                tracker = Tracker(name, context, self._allowance, camera, now)
            seen, trackers[name] = views[sensor.classifier].get(name), tracker
            statuses[name] = tracker.update(sensor, hold, camera, seen, now)
        self.trackers = trackers
        return statuses

    def _withdraw(self, why: str) -> None:
        """No episode is kept of this, so that a restart alone changes nothing."""
        now = round(time.time(), 3)
        out: dict[str, Any] = {
            "state": UNAVAILABLE,
            "since": now,
            "verdict": None,
            "answer": None,
            "error": why,
        }
        self._show({name: status._replace(**out) for name, status in self.statuses.items()})

    def _show(self, statuses: dict[str, SensorStatus]) -> None:
        self.statuses, before = statuses, self._told
        news = {name: s for name, s in statuses.items() if name in before or not s.is_starting}
        self._told = {name: status.state for name, status in news.items()}
        for name, status in news.items():
            for listener in self.listeners if status.state != before.get(name) else ():
                listener(name, status, before.get(name))

    def _camera_of(self, sensor: Sensor, layout: Layout) -> CameraStatus:
        if sensor.camera in layout.cameras:
            return self._cameras.status(sensor.camera)
        return CameraStatus(own=sensor, error=NOT_CONFIGURED)
