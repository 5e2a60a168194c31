"""The records of the `frames` topic: unlabelled images, plain enough for any client to write."""

import re
from dataclasses import dataclass
from typing import Self

from onstream_core.config.limits import Limits
from onstream_core.wire.feedback import time_of
from onstream_core.wire.records import (
    Entry,
    Record,
    as_text,
    check_upload_size,
    clean_name,
    content_id,
)


@dataclass(frozen=True, slots=True)
class Frame:
    id: str  # If it is empty, the frame is named after its content.
    image: bytes
    camera: str = ""
    time: float | None = None  # when it was taken, in Unix seconds
    sensor: str = ""  # whose region of the camera's picture it shows

    @classmethod
    def of_sensor(cls, sensor: str, image: bytes, camera: str, stamp: int) -> Self:
        """`stamp` is in Unix milliseconds."""
        return cls(f"{sensor}-{stamp}", image, camera, stamp / 1000, sensor)

    @classmethod
    def parse(cls, entry: Entry, limits: Limits, now: float) -> Self:
        """Raises `SampleError`. The image is not decoded."""

        def clean(raw: bytes | None, what: str) -> str:
            return clean_name(as_text(raw, what), what, limits) if raw else ""

        record = entry.record
        check_upload_size(len(record.value), limits)
        name = clean(record.key, "id") or content_id(record.value)
        camera = clean(record.headers.get("camera"), "camera's name")
        sensor = clean(record.headers.get("sensor"), "sensor's name")
        return cls(name, record.value, camera, time_of(entry, now), sensor)

    def record(self) -> Record:
        return Record(self.image, self.id.encode() or None, self._headers("time"))

    def answer_headers(self) -> dict[str, bytes]:
        """What its record on `predictions` adds. There, `time` is when it was answered."""
        return self._headers("taken")

    def _headers(self, time_name: str) -> dict[str, bytes]:
        taken = "" if self.time is None else str(self.time)
        texts = {"camera": self.camera, "sensor": self.sensor, time_name: taken}
        return {name: text.encode() for name, text in texts.items() if text}


def stamp_of(frame_id: str) -> int:
    """By its reader's clock, which a header's time is not held to. 0 if it is no sensor's."""
    return int(found[0]) if (found := re.search(r"(?<=-)[0-9]{1,18}$", frame_id)) else 0
