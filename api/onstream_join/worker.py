"""Feeds one partition's records to its matcher, and publishes what the matcher decides."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from onstream_core.bus import Bus
from onstream_core.bus.truncation import resume_offset
from onstream_core.config.limits import Limits
from onstream_core.errors import OffsetError, SampleError
from onstream_core.wire import feedback
from onstream_core.wire.feedback import IMAGE_NOT_RECORDED, Prediction
from onstream_core.wire.messages import Topic
from onstream_core.wire.origin import Origin
from onstream_core.wire.records import (
    Entry,
    Record,
    Relabel,
    clean_label,
    content_id,
    header,
    id_of,
)
from onstream_core.wire.tally import Tally
from onstream_join.matcher import (
    SOURCES,
    Action,
    Changes,
    Event,
    Matcher,
    PublishRelabel,
    PublishSample,
    RejectLabel,
    Rows,
)
from onstream_join.settings import JoinSettings

FETCH_RECORDS = 200
TALLY_SECONDS = 0.5  # between tallies while records arrive
HEARTBEAT_SECONDS = 5.0  # between tallies otherwise
WARNING_SECONDS = 3600.0  # between warnings that the window is cut short
IMAGE_EXPIRED = "its image is no longer in `predictions`: raise that topic's retention"

log = logging.getLogger(__name__)


class Watermark(NamedTuple):
    """Once the source topics are read up to `ends`, every event before `time` has been seen."""

    time: float
    ends: dict[Topic, int]


class Worker:
    """If the constructor or a method raises `BusDownError`, calling it again loses nothing."""

    def __init__(
        self, bus: Bus, settings: JoinSettings, limits: Limits, partition: int, rows: Rows
    ) -> None:
        self._bus, self._partition, self._limits = bus, partition, limits
        self._is_partitioned = len(bus.offsets(Topic.LABELS)) > 1
        self._window = settings.join_window_hours * 3600
        self._matcher = Matcher(rows, self._window, settings.max_pending)
        self._state = self._matcher.state
        self._actions: list[Action] = []
        self._outbox: dict[Topic, list[Record]] = {}
        self.published_up_to: dict[Topic, int] = {}  # the offsets when it last published anything
        self._watermark: Watermark | None = None
        self._short_window: float | None = None
        self._warned_at = -math.inf
        self._known_ends = dict.fromkeys(SOURCES, 0)
        self._table_changed = self._tally_changed = False
        self._tally_sent_at = self._heartbeat_at = -math.inf
        for topic in SOURCES:
            self._rewind_if_truncated(topic)

    def receive(self, topic: Topic, entries: Sequence[Entry]) -> None:
        """Take what a consumer group delivered, and fetch any records that it has passed over.

        The group's offsets can be ahead of the table's after a power cut, and the table is right.
        """
        has_gap = not entries
        for entry in entries:
            self._known_ends[topic] = max(self._known_ends[topic], entry.offset + 1)
            if entry.offset > self._state.next_offsets[topic]:
                has_gap = True
            else:
                self._apply(topic, [entry])
        if has_gap and self._state.next_offsets[topic] < self._known_ends[topic]:
            self.fetch(topic)

    def fetch(self, topic: Topic) -> None:
        """Read the next batch of records from the bus."""
        held = self._bus.offsets(topic)[self._partition]
        start = {self._partition: max(self._state.next_offsets[topic], held.start)}
        with suppress(OffsetError):  # Retention has just removed that record.
            entries, reached = self._bus.read(topic, start, FETCH_RECORDS)
            self._apply(topic, entries)
            self._state.next_offsets[topic] = reached[self._partition]

    def replay(self, offsets: Mapping[Topic, int]) -> None:
        """Rebuild a lost table from the records before `offsets`, which have had their effect."""
        for topic, stop in offsets.items():
            held = self._bus.offsets(topic)[self._partition]
            for start in range(held.start, min(stop, held.stop), FETCH_RECORDS):
                with suppress(OffsetError):
                    limit = min(FETCH_RECORDS, stop - start)
                    self._apply(topic, self._bus.read(topic, {self._partition: start}, limit)[0])
        self._matcher.take_actions()
        self._outbox.clear()

    def flush(self) -> Changes:
        """Publish what is due, and return the changes that the table must then store."""
        now = time.time()
        if heartbeat := now - self._heartbeat_at >= HEARTBEAT_SECONDS:
            self._expire(now)
            self._check_window(now)
            self._heartbeat_at = now
        self._actions += self._matcher.take_actions()
        while self._actions:
            self._carry_out(self._actions[0])
            del self._actions[0]
        for topic in [*self._outbox]:
            self._bus.publish(topic, self._outbox[topic])
            del self._outbox[topic]
            self.published_up_to = dict(self._state.next_offsets)
        self._tally_changed |= heartbeat or self._table_changed
        if self._tally_changed and now - self._tally_sent_at >= TALLY_SECONDS:
            counts, pending = self._state.counts, len(self._matcher)
            self._bus.send(
                Tally(
                    partition=self._partition,
                    time=now,
                    pending=pending,
                    counts=counts,
                    short_window=self._short_window,
                    window=self._window,
                )
            )
            self._tally_changed, self._tally_sent_at = False, now
        changed, self._table_changed = self._table_changed, False
        return self._matcher.take_changes() if changed else {}

    def _rewind_if_truncated(self, topic: Topic) -> None:
        stored, newest = self._state.next_offsets[topic], self._state.newest_timestamps.get(topic)
        if (offset := resume_offset(self._bus, topic, self._partition, stored, newest)) < stored:
            log.warning("the topic %s has lost records, and is read again from %d", topic, offset)
            self._state.next_offsets[topic], self._table_changed = offset, True

    def _apply(self, topic: Topic, entries: Sequence[Entry]) -> None:
        offsets, newest = self._state.next_offsets, self._state.newest_timestamps
        for entry in entries:
            if entry.offset >= offsets[topic]:
                offsets[topic], self._table_changed = entry.offset + 1, True
                if entry.stamp and entry.stamp > newest.get(topic, 0):
                    newest[topic] = entry.stamp
                try:
                    self._match(topic, entry)
                except SampleError as error:
                    self._reject(entry, f"on {topic}: {error}")

    def _match(self, topic: Topic, entry: Entry) -> None:
        record, now = entry.record, time.time()
        if topic is Topic.PREDICTIONS:
            asked, image = Prediction.of(entry, now), content_id(record.value)[:12]
            event = Event(entry.offset, asked.time, asked.answer, asked.scores, image)
            self._matcher.add_prediction(asked.id, event)
        elif "notice" not in record.headers:  # A stored topic may have records that are no labels.
            key, when = id_of(record), feedback.time_of(entry, now)
            label = clean_label(header(record, "label"), self._limits)
            action, reviewer = Origin.of(record).action, record.headers.get("reviewer")
            if self._is_partitioned and feedback.ROUTED not in record.headers:
                # Clients hash keys in different ways, so its prediction may be elsewhere.
                routed = record.headers | feedback.label(key, label, when).headers
                self._queue(Topic.LABELS, Record(b"", key.encode(), routed))
            else:
                event = Event(entry.offset, when, label, action=action, has_reviewer=bool(reviewer))
                event.is_taught = feedback.TAUGHT in record.headers
                self._matcher.add_label(key, event)

    def _expire(self, now: float) -> None:
        """Expires rows only up to a watermark that has been reached, so a backlog loses nothing."""
        held = {topic: self._bus.offsets(topic)[self._partition] for topic in SOURCES}
        self._known_ends = {topic: offsets.stop for topic, offsets in held.items()}
        if watermark := self._watermark:
            if any(self._state.next_offsets[topic] < end for topic, end in watermark.ends.items()):
                return
            size = len(self._matcher)
            self._matcher.expire(watermark.time)
            self._table_changed |= len(self._matcher) < size
        self._watermark = Watermark(now, dict(self._known_ends))

    def _check_window(self, now: float) -> None:
        """Warn if `predictions` has dropped an image whose label may still come."""
        first = self._bus.offsets(Topic.PREDICTIONS)[self._partition].start
        if not self._matcher.awaits_label_before(first):
            self._short_window = None
            return
        with suppress(OffsetError):  # Retention has just removed that record.
            entries = self._bus.read(Topic.PREDICTIONS, {self._partition: first}, 1).entries
            self._short_window = now - feedback.time_of(entries[0], now) if entries else 0.0
            if now - self._warned_at >= WARNING_SECONDS:
                self._warned_at = now
                log.warning(
                    "`predictions` holds only the last %.2f hours, so a later label is refused: "
                    "raise max_predictions_mb or the topic's retention, or lower join_window_hours",
                    self._short_window / 3600,
                )

    def _carry_out(self, action: Action) -> None:
        mark = Origin(action.label.action).mark
        match action:
            case PublishSample(key, label, offset, served):
                if image := self._image(key, offset):
                    self._queue(Topic.SAMPLES, mark(served.sample(key, image, label.class_name)))
                else:
                    reason = IMAGE_EXPIRED if image is None else IMAGE_NOT_RECORDED
                    self._carry_out(RejectLabel(key, label, reason))
            case PublishRelabel(key, label, was, offset):
                # The sample may have left the learner's memory.
                relabel = Relabel(key, label.class_name, self._image(key, offset) or b"", was)
                self._queue(Topic.SAMPLES, mark(relabel.record()))
            case RejectLabel(key, label, reason):
                record = mark(Record(b"", key.encode(), {"label": label.class_name.encode()}))
                if label.action:  # The library tells its sender, and the learner rejects it.
                    record.headers["refused"] = reason.encode()
                    self._state.counts.outcomes["rejected"] += 1
                    self._queue(Topic.SAMPLES, record)
                else:
                    self._reject(Entry(record, self._partition, label.offset), reason)

    def _image(self, key: str, offset: int) -> bytes | None:
        try:
            entries = self._bus.read(Topic.PREDICTIONS, {self._partition: offset}, 1).entries
        except OffsetError:
            return None
        return next((e.record.value for e in entries if e.record.key == key.encode()), None)

    def _reject(self, entry: Entry, reason: str) -> None:
        self._state.counts.outcomes["rejected"] += 1
        self._queue(Topic.REJECTS, entry.rejected(reason))

    def _queue(self, topic: Topic, record: Record) -> None:
        self._outbox.setdefault(topic, []).append(record)


WorkerFactory = Callable[[int, Rows], Worker]  # from a partition, and its rows of the table
