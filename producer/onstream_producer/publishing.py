"""Puts a stream on the bus, at a rate."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from onstream_core.bus import Bus
from onstream_core.errors import BusDownError
from onstream_core.messages import Progress, Topic
from onstream_core.outages import Outage
from onstream_core.records import Record
from onstream_producer.stream import Stream

BATCH = 256
BATCH_BYTES = 2_000_000  # so that a slow link can take a batch within the bus's timeout
PAUSE = 0.05  # seconds to wait when no sample is due

log = logging.getLogger(__name__)


def publish(
    stream: Stream,
    bus: Bus,
    stop: threading.Event,
    on_progress: Callable[[int], None] = lambda samples: None,
) -> bool:
    """Publish from where this stream last got to on this bus. False if stopped before its end.

    A batch that may not have arrived is sent again, and the learner ignores the repeated ids.
    """
    outage = Outage("The producer is waiting.")
    sent = 0 if stream.settings.resend else None
    while not stop.is_set():
        try:
            start = _already_sent(stream, bus) if sent is None else sent
            for sent in _publish(stream, bus, start):
                on_progress(stream.train_samples_before(sent))
                if sent == len(stream) or stop.is_set():
                    return sent == len(stream)
        except BusDownError as error:
            outage.note(error)
            time.sleep(10 * PAUSE)
    return False


def _publish(stream: Stream, bus: Bus, sent: int) -> Iterator[int]:
    """Yields how many records have been sent, whenever it is safe to stop."""
    rate = stream.settings.rate
    if sent == len(stream):
        log.warning("this stream was published here before: --resend would send it again")
    # The test split is not paced, and the first training sample goes out at once.
    first_paced, started = max(sent, stream.test_samples), time.monotonic()
    while True:
        yield sent
        due = first_paced + 1 + int((time.monotonic() - started) * rate) if rate else len(stream)
        if records := _batch(stream, sent, min(due, len(stream))):
            bus.publish(Topic.SAMPLES, records)
            sent += len(records)
            bus.send(Progress(stream=stream.identity, sent=sent))
        else:
            time.sleep(PAUSE)


def _batch(stream: Stream, start: int, stop: int) -> list[Record]:
    records, size = [], 0
    for position in range(start, min(stop, start + BATCH)):
        records.append(stream.record(position))
        if (size := size + len(records[-1].value)) >= BATCH_BYTES:
            break
    return records


def _already_sent(stream: Stream, bus: Bus) -> int:
    progress = bus.latest(Progress)
    if not progress or progress.stream != stream.identity:
        return 0
    ever_written = sum(held.stop for held in bus.offsets(Topic.SAMPLES))
    return progress.sent if progress.sent <= ever_written else 0  # or the topic was made anew
