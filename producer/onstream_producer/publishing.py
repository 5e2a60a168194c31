"""Puts a stream on the bus, at a rate."""

import logging
import threading
import time
from collections.abc import Callable

from onstream_core.bus import Bus
from onstream_core.errors import BusFullError
from onstream_core.messages import Progress, Topic
from onstream_producer.stream import Stream

BATCH = 256
PAUSE = 0.05  # seconds; a paced stream goes out in bursts this far apart

log = logging.getLogger(__name__)


def publish(
    stream: Stream,
    bus: Bus,
    stop: threading.Event,
    on_progress: Callable[[int], None] = lambda samples: None,
) -> bool:
    """Publish from where this stream last got to on this bus. False if stopped before its end."""
    rate = stream.settings.rate
    progress = bus.latest(Progress)
    sent = progress.sent if progress and progress.stream == stream.identity else 0
    # The test split is not paced, and the first training sample goes out at once.
    first_paced, started = max(sent, stream.test_samples), time.monotonic()
    warned = False
    on_progress(stream.train_samples_before(sent))
    while sent < len(stream) and not stop.is_set():
        due = first_paced + 1 + int((time.monotonic() - started) * rate) if rate else len(stream)
        if records := stream.read(sent, min(due - sent, BATCH)):
            try:
                bus.publish(Topic.SAMPLES, records)
            except BusFullError as error:
                if not warned:
                    log.warning("the producer is waiting, because %s", error)
                warned = True
                time.sleep(10 * PAUSE)
                continue
            sent += len(records)
            bus.send(Progress(stream=stream.identity, sent=sent))
            on_progress(stream.train_samples_before(sent))
        if rate and sent >= due:
            time.sleep(PAUSE)
    return sent == len(stream)
