"""Follows the topic `cameras`: whether each camera is online, and its whole picture."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from onstream_api.review.follower import Follower
from onstream_core.actions.arranging import forget_cameras
from onstream_core.bus import Bus
from onstream_core.wire.cameras import CameraStatus, Heartbeat
from onstream_core.wire.layout import MAX_SENSORS, Camera, Layout, Sensor
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record

BATCH = 64
MAX_CAMERAS = MAX_SENSORS
# In seconds:
SILENT_AFTER = 8  # four heartbeats
STARTING_FOR = 30  # A reader may start after the API.
SILENT = "its reader is not running, or cannot reach the bus"


class Heard(NamedTuple):
    status: CameraStatus
    host: str
    time: float  # by this process's monotonic clock, since the reader's may be wrong


class CameraWatch:
    """One thread polls it, and any may read it. Only what comes after its start counts."""

    def __init__(self, bus: Bus) -> None:
        self.pictures: dict[str, bytes] = {}
        self._follower, self._heard = Follower(bus, BATCH, topic=Topic.CAMERAS), dict[str, Heard]()
        self._new_readers: dict[str, float] = {}  # when one was last heard, by host
        self._started_at = time.monotonic()

    @property
    def is_new(self) -> bool:
        """Whether there may be readers that it has yet to hear."""
        return time.monotonic() - self._started_at < SILENT_AFTER

    def poll(self) -> None:
        if not self._follower.offsets:
            self._follower.unread(max_behind=0)
        while entries := self._follower.read(max_behind=4 * BATCH):
            for entry in entries:
                self._hear(entry.record)

    def forget_pictures(self) -> None:
        """An offline camera's last one is the best that there is."""
        old = self.pictures.copy()
        self.pictures = {name: image for name, image in old.items() if not self.status(name).online}

    def status(self, name: str) -> CameraStatus:
        heard, now = self._heard.get(name), time.monotonic()
        if heard and now - heard.time < SILENT_AFTER:
            return heard.status
        is_starting = not heard and now - self._started_at < STARTING_FOR
        return CameraStatus(own=Sensor(name), error=None if is_starting else SILENT)

    def is_silent(self, name: str) -> bool:
        heard = self._heard.get(name)
        return time.monotonic() - heard.time >= SILENT_AFTER if heard else not self.is_new

    def updated(self, layout: Layout) -> Layout:
        """With the cameras that readers have now, and without those that they have dropped."""
        heard = {
            name: Camera(host, status.own)
            for name, (status, host, _) in self._heard.copy().items()
            # A crop's region is known only once the picture's size is.
            if not self.is_silent(name) and (status.online or name not in layout.cameras)
        }
        recently = time.monotonic() - SILENT_AFTER
        restarted = {host for host, at in self._new_readers.copy().items() if at > recently}
        gone = {name for name, camera in layout.cameras.items() if camera.host in restarted}
        layout = forget_cameras({*filter(self.is_silent, gone)}, layout)
        return replace(layout, cameras=dict([*(layout.cameras | heard).items()][:MAX_CAMERAS]))

    def _hear(self, record: Record) -> None:
        now, name = time.monotonic(), record.headers.get("camera", b"").decode(errors="replace")
        if name and (name in self._heard or len(self.pictures) < MAX_CAMERAS):
            self.pictures[name] = record.value
        elif heartbeat := Heartbeat.parse(record):
            host, cameras = heartbeat.host, heartbeat.cameras
            heard = {name: Heard(status, host, now) for name, status in cameras.items()}
            self._heard = dict([*(self._heard | heard).items()][-2 * MAX_CAMERAS :])
            if heartbeat.is_new:
                self._new_readers[host] = now
