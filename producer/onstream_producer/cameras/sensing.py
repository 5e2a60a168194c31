"""Sends each sensor of one camera to its classifier, and the whole picture when asked."""

import math
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import msgspec

from onstream_core import images
from onstream_core.bus import Bus, open_bus
from onstream_core.errors import BusError
from onstream_core.outages import OutageLog
from onstream_core.wire.cameras import PICTURES_FOR, Sent
from onstream_core.wire.frames import Frame
from onstream_core.wire.layout import DEFAULT, WHOLE, Layout, Sensor
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record
from onstream_producer.cameras.changes import FrameSelector
from onstream_producer.cameras.pictures import TimedFrame, region_of
from onstream_producer.settings import Crop, ProducerConfig

PICTURE_EVERY = 1  # seconds, at most


class Outlets(ExitStack):
    """The layout, and each classifier's bus. All the cameras' threads share it."""

    def __init__(self, config: ProducerConfig) -> None:
        super().__init__()
        self.layout = Layout()
        self._config, self._lock, self._buses = config, threading.Lock(), dict[str, Bus]()
        self.callback(self._close_all_but, set())

    def follow(self, layout: Layout) -> None:
        if layout is not self.layout:
            self.layout = layout
            self._close_all_but({"", *layout.classifiers.values()})

    def publish(self, classifier: str, frames: list[Record]) -> None:
        with self._lock:
            its_id = self.layout.classifiers.get(classifier, "")
            if not its_id and classifier != DEFAULT:
                raise BusError(f"the classifier {classifier!r} has been deleted")
            if its_id not in self._buses:
                self._buses[its_id] = open_bus(self._config.of_classifier(its_id))
            bus = self._buses[its_id]
        bus.publish(Topic.FRAMES, frames)

    def _close_all_but(self, kept: set[str]) -> None:
        with self._lock:
            for its_id in self._buses.keys() - kept:
                self._buses.pop(its_id).close()


class Key(NamedTuple):
    """A sensor that has been changed begins anew."""

    name: str
    sensor: Sensor


class Sensors:
    """One thread calls its methods. Any may read `own`, `sent` and `picture`."""

    def __init__(
        self, camera: str, crop: Crop | None, classifier: str, config: ProducerConfig, to: Outlets
    ) -> None:
        self.own, self.sent = Sensor(camera, classifier), dict[str, Sent]()
        self.picture: Frame | None = None  # the latest of the whole
        self._camera, self._crop, self._limits, self._outlets = camera, crop, config.limits, to
        self._selector = FrameSelector[Key](config.frames)
        self._whole = FrameSelector[str](replace(config.frames, max_fps=1 / PICTURE_EVERY))
        self._frames_asked_at, self._pictures_asked_at = 0.0, to.layout.pictures_asked_at
        self._looked_at = self._pictures_until = -math.inf
        self._outage = OutageLog(
            f"No frames are sent from camera {camera}.", f"camera {camera} can use the bus again"
        )

    def start_anew(self) -> None:
        """What was sent before an outage says nothing of what the camera shows after it."""
        self.sent = {}
        self._selector.forget()

    def send(self, timed: TimedFrame) -> bool:
        """Returns False if a bus did not take some frames. The next call selects those again."""
        layout = self._outlets.layout
        self.own = msgspec.structs.replace(self.own, region=region_of(self._crop, timed.frame))
        if layout.frames_asked_at != self._frames_asked_at:
            self._frames_asked_at = layout.frames_asked_at
            self._selector.forget()
        own = {self._camera: self.own} if layout.has_own(self._camera) else {}
        sensors = own | {name: s for name, s in layout.drawn.items() if s.camera == self._camera}
        self.sent = {name: at for name, at in self.sent.items() if at.sensor == sensors.get(name)}
        stamp = round(1000 * (time.time() - time.monotonic() + timed.seconds))
        regions = {Key(name, sensor): sensor.region for name, sensor in sensors.items()}
        by_classifier = defaultdict[str, dict[Key, bytes]](dict)
        for key, image in self._selector.select(timed, regions).items():
            by_classifier[key.sensor.classifier][key] = images.fit_record(image, self._limits)
        taken = [self._publish(name, chosen, stamp) for name, chosen in by_classifier.items()]
        self._take_picture(timed, stamp, layout.pictures_asked_at)
        if taken and all(taken):
            self._outage.end()
        return all(taken)

    def _publish(self, classifier: str, chosen: dict[Key, bytes], stamp: int) -> bool:
        frames = (
            Frame.of_sensor(k.name, image, self._camera, stamp) for k, image in chosen.items()
        )
        # A frame that the bus refuses counts too, so that the API misses its answer.
        firsts = {name: min(sent.first, stamp) for name, sent in self.sent.items()}
        new = {name: Sent(sensor, firsts.get(name, stamp), stamp) for name, sensor in chosen}
        self.sent = self.sent | new
        try:
            self._outlets.publish(classifier, [frame.record() for frame in frames])
        except BusError as error:
            self._outage.note(error)
            self._selector.forget(*chosen)
            return False
        return True

    def _take_picture(self, timed: TimedFrame, stamp: int, asked_at: float) -> None:
        if asked_at != self._pictures_asked_at:
            self._pictures_asked_at, self._pictures_until = asked_at, timed.seconds + PICTURES_FOR
            self._whole.forget()
        elif not self._looked_at + PICTURE_EVERY <= timed.seconds < self._pictures_until:
            return
        self._looked_at = timed.seconds
        for image in self._whole.select(timed, {self._camera: WHOLE}).values():
            self.picture = Frame(self._camera, image, self._camera, stamp / 1000)
