"""Follows one sensor: decides whether its newest answer is of what its camera shows now."""

import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from onstream_api.context import Context
from onstream_api.monitoring.views import Seen
from onstream_api.sensors.state import UNAVAILABLE, UNKNOWN, HeldState, Reading
from onstream_api.sensors.timeline import Allowance, Timeline
from onstream_core.errors import LibraryError
from onstream_core.wire.cameras import CameraStatus
from onstream_core.wire.feedback import Answer
from onstream_core.wire.frames import stamp_of
from onstream_core.wire.layout import Sensor

RECENT_FRAMES = 4  # The page may still show one of these.
# Seconds for which a frame has had no answer:
LOST_AFTER, OVERDUE_AFTER = 3, 30


class SensorStatus(NamedTuple):
    sensor: Sensor
    hold: float
    state: str
    since: float
    is_starting: bool = False  # It is `unavailable` only because nothing has been heard yet.
    verdict: str | None = None
    error: str | None = None  # why it is `unavailable`
    answer: Answer | None = None  # to its newest frame, which may not have held yet
    picture: bytes | None = None  # from when the state began
    classes: tuple[str, ...] = ()


class Tracker:
    def __init__(
        self, name: str, context: Context, allowance: Allowance, camera: CameraStatus, now: float
    ) -> None:
        self.name, self.context, self.recent = name, context, deque[Seen](maxlen=RECENT_FRAMES)
        self.timeline, last = Timeline(name, context.library, allowance), None
        with suppress(LibraryError):
            last = self.timeline.resume()
        state, since = (last.state, last.since) if last else (UNKNOWN, round(now, 3))
        self._held = HeldState(state, since, is_confirmed=camera.online and not last)
        self._started_at = round(now, 3)
        self._error: str | None = None
        self._awaited, self._awaited_from = 0, time.monotonic()  # a sent frame's stamp
        self.needs_frame = False

    def update(
        self, sensor: Sensor, hold: float, camera: CameraStatus, seen: Seen | None, now: float
    ) -> SensorStatus:
        held, snapshot = self._held, self.context.models.snapshot
        seen = self._if_current(sensor, camera, seen, now)
        waited = time.monotonic() - self._awaited_from
        error = self._cause_of_outage(sensor, camera, waited)
        # A frame whose image was not recorded cannot be answered again.
        version = snapshot.version if snapshot else None
        is_stale = seen and not seen.image and seen.answer.model_version != version
        is_lost = camera.online and waited > LOST_AFTER
        self.needs_frame = bool(is_stale or is_lost) and not self.context.frames.lag
        judge, reading = self.context.judge(snapshot) if snapshot else None, None
        if error:
            reading = Reading(UNAVAILABLE, None, now)
        elif seen:
            reading = Reading.of(seen.answer, seen.distance, judge.taught if judge else 0)
        if reading:
            held.update(reading, hold, now)
        if seen and not (self.recent and self.recent[-1].answer.id == seen.answer.id):
            self.recent.append(seen)
        self._error, answer = error or self._error, None if error or not seen else seen.answer
        if not held.is_confirmed:
            return SensorStatus(sensor, hold, UNAVAILABLE, self._started_at, True, answer=answer)
        agrees = reading and not error and reading.state == held.state
        copy_distance = judge.copy_distance if judge else 0
        self.timeline.note(held.state, held.since, seen if agrees else None, copy_distance)
        return SensorStatus(
            sensor,
            hold,
            held.state,
            held.since,
            verdict=held.verdict,
            error=self._error if held.state == UNAVAILABLE else None,
            answer=answer,
            picture=self.timeline.picture,
            classes=snapshot.model.classes if snapshot else (),
        )

    def _if_current(
        self, sensor: Sensor, camera: CameraStatus, seen: Seen | None, now: float
    ) -> Seen | None:
        """A frame counts if it is of this region, and has come since the camera connected."""
        sent = camera.sent.get(self.name)
        if camera.error:
            self._awaited, self._awaited_from = 0, time.monotonic()
        if not (camera.online and sent and sent.sensor == sensor and seen and seen.answer.sensor):
            return None
        stamp, is_new = stamp_of(seen.answer.id), 0 <= now - seen.answer.time < LOST_AFTER
        # Only a new frame can be ahead of the heartbeat, unless a clock has been set back.
        is_possible = stamp <= sent.last or is_new
        if is_possible and stamp >= max(sent.first, min(self._awaited, sent.last)):
            self._awaited, self._awaited_from = sent.last, time.monotonic()
        return seen if stamp >= sent.first else None

    def _cause_of_outage(self, sensor: Sensor, camera: CameraStatus, waited: float) -> str | None:
        if camera.error:
            return f"camera {sensor.camera} is offline: {camera.error}"
        if waited > OVERDUE_AFTER:
            return self.context.models.problem or "its frames get no answer: see the logs"
        return None
