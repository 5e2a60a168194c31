"""Runs each camera on a thread of its own, follows the layout, and says how the cameras are."""

import math
import socket
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress

from onstream_core.bus import Bus, BusConfig, open_bus
from onstream_core.bus.tail import Tail
from onstream_core.errors import BusDownError, BusError
from onstream_core.outages import REFUSAL_PAUSE, OutageLog, StoppedError, retry_until_bus_returns
from onstream_core.wire.cameras import CameraStatus, Heartbeat
from onstream_core.wire.frames import Frame
from onstream_core.wire.layout import DEFAULT, Layout
from onstream_core.wire.messages import Topic
from onstream_producer.cameras.files import selected_frames
from onstream_producer.cameras.reading import Reader
from onstream_producer.cameras.sensing import Outlets, Sensors
from onstream_producer.cameras.sources import parse_sources
from onstream_producer.settings import ProducerConfig

POLL_SECONDS = 0.2
HEARTBEAT_SECONDS = 2.0
NEW_FOR = 30.0  # seconds


class Cameras:
    """Checks the sources when it is built. A live one need not be reachable yet.

    Each camera's own sensor is answered by `classifier`.
    """

    def __init__(self, config: ProducerConfig, classifier: str = DEFAULT) -> None:
        self._config, self._classifier = config, classifier
        sources = parse_sources(config.cameras.camera)
        self._cropped = [*zip(sources, config.frames.crops(len(sources)), strict=True)]
        for source, crop in self._cropped:
            if source.kind == "file":
                with closing(selected_frames(source, config.frames, crop, config.limits)) as frames:
                    next(frames)

    def run(self, stop: threading.Event, *, outlasts_recordings: bool = False) -> None:
        """Returns when told to stop or, by default, once all were recordings that have ended."""
        config, ending = self._config, threading.Event()
        with open_bus(config) as bus, Outlets(config) as outlets, suppress(StoppedError):
            link, cameras = Link(bus, outlets), {}
            retry_until_bus_returns(link.read_layout, stop, "camera reader")
            for source, crop in self._cropped:
                sensors = Sensors(source.name, crop, self._classifier, config, outlets)
                reader = Reader(source, sensors, config.limits, ending, loops=config.stream.loop)
                cameras[source.name] = reader, sensors
            with ThreadPoolExecutor(len(cameras)) as pool:
                running = {pool.submit(reader.run) for reader, _ in cameras.values()}
                try:
                    while (running or outlasts_recordings) and not stop.is_set():
                        time.sleep(POLL_SECONDS)
                        ended, running = wait(running, 0, FIRST_EXCEPTION)
                        for future in ended:
                            future.result()
                        link.exchange(cameras)
                finally:
                    ending.set()


class Link:
    """The reader's use of `layout` and `cameras`. If Kafka refuses them, frames are still sent."""

    def __init__(self, bus: Bus, outlets: Outlets) -> None:
        self._bus, self._outlets, self._layouts = bus, outlets, Tail(bus, Layout)
        self._refusal, self._refused_at = OutageLog("No sensor has a state."), -math.inf
        self._told: object = None
        self._started_at = time.monotonic()
        self._told_at, self._pictures = -math.inf, dict[str, Frame | None]()

    def read_layout(self) -> None:
        try:
            self._outlets.follow(self._layouts.latest() or self._outlets.layout)
        except BusDownError:
            raise
        except BusError as error:
            self._note_refusal(error)

    def exchange(self, cameras: dict[str, tuple[Reader, Sensors]]) -> None:
        if time.monotonic() - self._refused_at < REFUSAL_PAUSE:
            return
        try:
            self.read_layout()
            self._send_pictures({name: sensors.picture for name, (_, sensors) in cameras.items()})
            self._send_heartbeat({name: reader.status() for name, (reader, _) in cameras.items()})
        except BusDownError:  # The cameras report it.
            pass
        except BusError as error:
            self._note_refusal(error)

    def _send_pictures(self, pictures: dict[str, Frame | None]) -> None:
        new = (each for name, each in pictures.items() if each is not self._pictures.get(name))
        if records := [picture.record() for picture in new if picture]:
            self._bus.publish(Topic.CAMERAS, records)
        self._pictures = pictures

    def _send_heartbeat(self, cameras: dict[str, CameraStatus]) -> None:
        """At once, unless only the sensors' latest frames have changed."""
        news = [
            (status.size, status.error, {name: sent.first for name, sent in status.sent.items()})
            for status in cameras.values()
        ]
        if news != self._told or time.monotonic() - self._told_at >= HEARTBEAT_SECONDS:
            is_new = time.monotonic() - self._started_at < NEW_FOR
            self._bus.send(Heartbeat(host=socket.gethostname(), is_new=is_new, cameras=cameras))
            self._told, self._told_at = news, time.monotonic()

    def _note_refusal(self, error: BusError) -> None:
        self._refusal.note(error)
        self._refused_at = time.monotonic()


def say_there_are_none(config: BusConfig, stop: threading.Event) -> None:
    """So that the API forgets the cameras that this machine had before."""
    deadline = time.monotonic() + NEW_FOR
    with suppress(BusError), open_bus(config) as bus:
        while not stop.wait(HEARTBEAT_SECONDS) and time.monotonic() < deadline:
            bus.send(Heartbeat(host=socket.gethostname(), is_new=True, cameras={}))
