"""Reads a live source without falling behind it, however slowly its frames are used."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, Protocol, TypeVar

from onstream_producer.cameras.errors import NO_FRAME, VideoError
from onstream_producer.cameras.pictures import Frame, TimedFrame

MAX_AGE = 1.0  # seconds after its arrival at which a frame is dropped
MAX_PACKETS = 1000  # for a stream that has no key frames
POLL_SECONDS = 0.1


class Packet(Protocol):
    @property
    def is_keyframe(self) -> bool: ...


P = TypeVar("P", bound=Packet)


class Stream(Protocol[P]):
    def packets(self) -> Iterable[P]: ...

    def decode(self, packet: P) -> Iterable[Frame]: ...


class Arrival(NamedTuple, Generic[P]):
    packet: P
    seconds: float

    @property
    def is_old(self) -> bool:
        return time.monotonic() - self.seconds > MAX_AGE


class PacketBuffer(Generic[P]):
    """The packets that wait for the decoder.

    A packet needs all those since the last key frame, so old ones are dropped only at the next.
    """

    def __init__(self) -> None:
        self._waiting: deque[Arrival[P]] = deque(maxlen=MAX_PACKETS)
        self._changed = threading.Condition()

    def put(self, packet: P) -> None:
        with self._changed:
            if packet.is_keyframe and self._waiting and self._waiting[0].is_old:
                self._waiting.clear()
            self._waiting.append(Arrival(packet, time.monotonic()))
            self._changed.notify()

    def take(self, timeout: float) -> Arrival[P] | None:
        with self._changed:
            is_ready = self._changed.wait_for(lambda: self._waiting, timeout)
            return self._waiting.popleft() if is_ready else None


def live_frames(video: Stream[P], stop: threading.Event) -> Generator[TimedFrame]:
    """The frames that are still fresh. Close this generator before the video.

    Another thread takes each packet as it arrives, so that none waits in the network's buffers.
    """
    buffer, closed = PacketBuffer[P](), threading.Event()

    def receive() -> None:
        for packet in video.packets():
            if closed.is_set():
                return
            buffer.put(packet)

    with ThreadPoolExecutor(1) as pool:
        receiving, has_decoded = pool.submit(receive), False
        try:
            while not stop.is_set():
                has_ended = receiving.done()
                if arrival := buffer.take(POLL_SECONDS):
                    for frame in video.decode(arrival.packet):
                        has_decoded = True
                        if not arrival.is_old:
                            yield TimedFrame(frame, arrival.seconds)
                elif has_ended:
                    receiving.result()
                    if not has_decoded:
                        raise VideoError(NO_FRAME)
                    return
        finally:
            closed.set()
