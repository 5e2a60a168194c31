"""The JSON messages that services send each other. Readers ignore fields they do not know."""

from enum import StrEnum
from typing import ClassVar, Self

import msgspec

from onstream_core.wire.receipts import Receipt
from onstream_core.wire.records import Record


class Topic(StrEnum):
    SAMPLES = "samples"
    REPORTS = "reports"
    MODELS = "models"
    REJECTS = "rejects"
    PROGRESS = "progress"
    CLAIMS = "claims"
    CONTROL = "control"
    PREDICTIONS = "predictions"
    LABELS = "labels"
    PENDING = "pending"  # the changelog of the join's table
    TALLIES = "tallies"
    FRAMES = "frames"
    LAYOUT = "layout"
    CAMERAS = "cameras"


JOINED = (Topic.PREDICTIONS, Topic.LABELS, Topic.PENDING)  # all partitioned by id
PARTITIONED = (Topic.SAMPLES, Topic.FRAMES, *JOINED)
SHARED = (Topic.LAYOUT, Topic.CAMERAS)  # by all classifiers, under the prefix of `default`
# A cluster that refuses another topic stops only the calls that use it.
REQUIRED = tuple(topic for topic in Topic if topic not in (Topic.FRAMES, *SHARED))
# Each message on these topics supersedes the ones before it.
STATUS_TOPICS = (
    Topic.REPORTS,
    Topic.MODELS,
    Topic.PROGRESS,
    Topic.CLAIMS,
    Topic.CONTROL,
    Topic.TALLIES,
    Topic.LAYOUT,
)


class Message(msgspec.Struct, frozen=True, kw_only=True):
    topic: ClassVar[Topic]

    def record(self) -> Record:
        return Record(msgspec.json.encode(self), key=self.topic.encode())  # Compaction needs a key.

    @classmethod
    def parse(cls, record: Record) -> Self | None:
        """Returns None if the record is not a message of this type."""
        try:
            return msgspec.json.decode(record.value, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None


class ClassReport(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    samples_seen: int
    samples_in_memory: int
    samples_in_fifo: int = 0  # a part of `samples_in_memory`
    recall: float | None


class Span(msgspec.Struct, array_like=True):
    """An interval of the stream: the samples that arrived in it, and the scores at its end."""

    samples_seen: int  # at the span's end
    arrivals: dict[int, int]  # counts of the commonest classes, by index in `Report.classes`
    accuracy: float | None = None
    a_auc: float | None = None
    klr: float | None = None
    kgr: float | None = None


class Announcement(Message, frozen=True, kw_only=True):
    """Describes a stored snapshot. A withheld one is listed in reports, but never announced."""

    topic = Topic.MODELS

    version: int
    sha256: str  # of the file, since another store may have another model of this version
    samples_seen: int
    time: float
    accuracy: float | None = None  # on held-out samples; None unless `evaluated`
    scored: int = 0  # samples behind `accuracy`; an earlier release did not count them
    evaluated: bool = False  # whether these very weights were evaluated
    withheld: bool = False
    empty: bool = False  # It names no snapshot: no class is left, so there is no model to serve.
    offset: int = 0  # the sum of the offsets in `samples` up to which it has learned
    action_start: int | None = None  # the same before its last action, unless that was long ago

    def __post_init__(self) -> None:
        # A log from an earlier release may give the accuracy of an older model here.
        if not self.evaluated:
            msgspec.structs.force_setattr(self, "accuracy", None)


class LibraryStatus(msgspec.Struct, frozen=True, kw_only=True):
    available: bool  # whether the learner can write it
    samples: int
    size: int  # bytes
    max_size: int | None
    waiting: int  # samples whose images are only in the log, because the library is full
    lost: int  # records that left the log before the library could store them
    lag: int  # records that the learner has read, and the library has not


class Report(Message, frozen=True, kw_only=True):
    """The learner's counters and scores.

    The learner is alive if `running` is true, and this report or the latest `Claim` is recent.
    """

    topic = Topic.REPORTS

    time: float = 0.0
    running: bool = False
    offsets: tuple[int, ...] = ()  # of the next record to learn, by partition
    caught_up: bool = False  # whether the learner's latest read found no new record
    samples_seen: int = 0
    samples_rejected: int = 0
    samples_repeated: int = 0
    held_out: int = 0
    updates: int = 0
    updates_dropped: int = 0
    checkpoint_failures: int = 0
    classes: tuple[ClassReport, ...] = ()
    accuracy: float | None = None
    scored: int = 0  # held-out samples behind `accuracy`
    samples_needed: int | None = None  # roughly, until there is an `accuracy`
    a_auc: float | None = None
    klr: float | None = None
    kgr: float | None = None
    calibration_error: float | None = None
    lambda_: float | None = None
    learning_rate: float | None = None
    losses: dict[str, float] = {}
    checkpoint_time: float | None = None
    trend: tuple[Span, ...] = ()
    corrections: int = 0
    other_labels: tuple[str, ...] = ()  # labels that are only held out, or were merged away
    aliases: dict[str, str] = {}  # from each merged label to its class
    models: tuple[Announcement, ...] = ()  # the snapshots in the store, oldest first
    receipts: tuple[Receipt, ...] = ()  # for recent records that had a ticket
    library: LibraryStatus | None = None  # None if it is turned off
    relearning: bool = False  # whether the learner is reading the library, and not yet the log


class Pin(Message, frozen=True, kw_only=True):
    """The operator's choice of the model to serve, or None for the newest."""

    topic = Topic.CONTROL

    model: Announcement | None


class Progress(Message, frozen=True, kw_only=True):
    """How many records of each recent stream are on the bus, so that a producer can resume."""

    topic = Topic.PROGRESS

    sent: dict[str, int]  # by the stream's identity, with the most recent stream last


class Claim(Message, frozen=True, kw_only=True):
    """The learner that made the latest claim is the only one that may publish."""

    topic = Topic.CLAIMS

    learner: str  # its host and state folder, which a restart keeps
    start: str  # differs for each start
    time: float = 0.0  # when it was made or renewed; a renewal is an idle learner's heartbeat
