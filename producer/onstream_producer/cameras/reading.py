"""Reads one camera, and reconnects it when it is lost."""

import logging
import threading
import time
from contextlib import closing
from typing import Any

from onstream_core.config.limits import Limits
from onstream_core.outages import RETRY_SECONDS
from onstream_core.wire.cameras import CameraStatus
from onstream_producer.cameras.decoding import Video
from onstream_producer.cameras.errors import DamagedFrameError, LoginError, VideoError
from onstream_producer.cameras.live import Stream, live_frames
from onstream_producer.cameras.opening import Opener
from onstream_producer.cameras.pictures import TimedFrame
from onstream_producer.cameras.sensing import Sensors
from onstream_producer.cameras.sources import Source

# In seconds:
RECONNECT_SECONDS = 1.0
REFUSED_SECONDS = 60.0  # Many cameras lock an account after a few wrong logins in a row.
MAX_GAP = 10.0  # to wait where a recording was paused
DAMAGED_FOR = 5.0  # of nothing but damaged photos, after which the camera is offline
STALLED_AFTER = 15.0  # without a frame, though packets may still come

log = logging.getLogger(__name__)


class Reader:
    def __init__(
        self,
        source: Source,
        sensors: Sensors,
        limits: Limits,
        stop: threading.Event,
        *,
        loops: bool,
    ) -> None:
        self._source, self._sensors, self._stop, self._loops = source, sensors, stop, loops
        self._limits = limits
        self._size: tuple[int, int] | None = None
        self._error: str | None = None
        self._seen_at, self._logged = time.monotonic(), ""
        self._damaged_at: float | None = None  # the first since the last whole frame

    def status(self) -> CameraStatus:
        """Any thread may call this."""
        size, error = self._size, self._error
        if not error and time.monotonic() - self._seen_at > STALLED_AFTER:
            error = f"it has sent no usable frame for {STALLED_AFTER:g} s"
        own, sent = self._sensors.own, self._sensors.sent
        return CameraStatus(own=own, size=None if error else size, error=error, sent=sent)

    def run(self) -> None:
        with Opener(self._source, self._limits, self._stop) as opener:
            self._read(opener)

    def _read(self, opener: Opener) -> None:
        while not self._stop.is_set():
            pause = RECONNECT_SECONDS
            try:
                with opener.open() as video:
                    is_file = self._source.kind == "file"
                    if not (isinstance(video, Video) and (is_file or video.is_recording)):
                        self._follow(video)
                    elif self._play(video) and not self._loops:
                        self._go_offline("its recording has ended", "has ended")
                        return
            except VideoError as error:
                if self._stop.is_set():
                    return
                if self._source.kind == "file":  # Another try would only repeat its first frames.
                    self._go_offline(str(error), f"cannot be read: {error}")
                    return
                pause = REFUSED_SECONDS if isinstance(error, LoginError) else pause
                again = f"Trying again every {pause:g} s"
                self._go_offline(str(error), f"cannot be read: {error}. {again}")
            self._stop.wait(pause)

    def _play(self, video: Video) -> bool:
        """Plays a recording at its own speed, and waits for the bus. False if it was stopped."""
        seconds, previous = time.monotonic(), 0.0
        for frame, position in video.recorded_frames():
            seconds, previous = seconds + min(position - previous, MAX_GAP), position
            if self._stop.wait(seconds - time.monotonic()):
                return False
            while not self._take(TimedFrame(frame, seconds)):
                if self._stop.wait(RETRY_SECONDS):
                    return False
        return True

    def _follow(self, video: Stream[Any]) -> None:
        """Returns when the stream ends. A frame that the bus does not take is dropped."""
        with closing(live_frames(video, self._stop)) as frames:
            for timed in frames:
                try:
                    if not self._take(timed):
                        self._stop.wait(RETRY_SECONDS)
                    self._damaged_at = None
                except DamagedFrameError:
                    self._damaged_at = self._damaged_at or timed.seconds
                    if timed.seconds - self._damaged_at >= DAMAGED_FOR:
                        raise

    def _take(self, timed: TimedFrame) -> bool:
        is_sent = self._sensors.send(timed)
        self._size, self._error, self._seen_at = timed.frame.size, None, time.monotonic()
        self._tell("shows {}×{} pixels".format(*self._size))
        return is_sent

    def _go_offline(self, error: str, line: str) -> None:
        self._error = error
        self._sensors.start_anew()
        self._tell(line)

    def _tell(self, line: str) -> None:
        """Logs a state once, however long it lasts."""
        if line != self._logged:
            self._logged = line
            log.warning("camera %s %s", self._source.name, line)
