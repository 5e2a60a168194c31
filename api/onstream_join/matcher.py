"""The rule that matches labels with predictions in one partition. It has no clock and no I/O."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, field, json

from onstream_core.wire.feedback import Scores, Served
from onstream_core.wire.messages import Topic
from onstream_core.wire.tally import Counts

SOURCES = (Topic.PREDICTIONS, Topic.LABELS)
STATE_KEY = ""  # of the row that holds the `PartitionState`; no id is empty
MAX_OTHER_PREDICTIONS = 8  # for one id
ID_IS_TAKEN = "this id was already taught with another image: give each prediction an id of its own"

Rows = Mapping[str, bytes]
Changes = dict[str, bytes | None]  # None deletes a row


class Event(Struct, array_like=True):
    """A record of `predictions` or of `labels`."""

    offset: int
    time: float
    class_name: str  # the model's answer, which is empty if it had none, or the label
    scores: Scores | None = None
    image: str = ""  # a short hash of a prediction's
    action: str = ""  # the id of the action that a label is a part of
    has_reviewer: bool = False  # whether a label was given through the review queue
    is_taught: bool = False  # whether the API has already carried a label out


class PublishSample(NamedTuple):
    id: str
    label: Event
    offset: int  # of the image, in `predictions`
    served: Served


class PublishRelabel(NamedTuple):
    id: str
    label: Event
    was: str
    offset: int  # of the image, in `predictions`


class RejectLabel(NamedTuple):
    id: str
    label: Event
    reason: str


Action = PublishSample | PublishRelabel | RejectLabel


class JoinRow(Struct, array_like=True):
    """What is known about one id. A matched row is kept, so that a changed label is recognised."""

    prediction: Event | None = None
    label: Event | None = None
    # A label that is not yet read may be for one of these: earlier ones or, once matched, later.
    other_predictions: list[Event] = []

    @property
    def time(self) -> float:
        events = self.prediction, self.label, *self.other_predictions
        return max((event.time for event in events if event), default=0)


class PartitionState(Struct):
    """For each source topic, the table holds the effect of every record before its next offset."""

    next_offsets: dict[Topic, int] = field(
        name="read", default_factory=lambda: dict.fromkeys(SOURCES, 0)
    )
    counts: Counts = field(default_factory=Counts)
    newest_timestamps: dict[Topic, int] = {}  # of those records, in Kafka's milliseconds


class Matcher:
    """Keeps at most `capacity` ids, each for `window` seconds after its latest event."""

    def __init__(self, rows: Rows, window: float, capacity: int) -> None:
        self._window, self._capacity = window, capacity
        self.state = json.decode(rows.get(STATE_KEY, b"{}"), type=PartitionState)
        decoded = ((key, json.decode(row, type=JoinRow)) for key, row in rows.items() if key)
        self._rows = OrderedDict(sorted(decoded, key=lambda item: item[1].time))
        self._changed: set[str] = set()
        self._actions: list[Action] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add_prediction(self, key: str, prediction: Event) -> None:
        """If an id has several predictions, its label applies to the last one made before it."""
        row = self._row(key, prediction.time)
        if row.prediction:
            other = prediction if row.label else row.prediction
            row.other_predictions = [*row.other_predictions, other][-MAX_OTHER_PREDICTIONS:]
        if not (row.prediction and row.label):
            row.prediction = prediction
            self._match(key, row)
        self._store(key, row)

    def add_label(self, key: str, label: Event) -> None:
        row, outcomes = self._row(key, label.time), self.state.counts.outcomes
        if not (previous := row.label):
            row.label = label
            self._match(key, row)
        elif label.is_taught:
            row.label = label
        elif row.prediction and _is_for_another_image(label, row.prediction, row.other_predictions):
            self._actions.append(RejectLabel(key, label, ID_IS_TAKEN))
        elif previous.class_name == label.class_name:
            outcomes["repeated"] += 1
            if row.prediction and (label.action or previous.action):  # It may have been undone.
                self._publish(key, row.prediction, label)
        elif label.has_reviewer and row.prediction:  # The library keeps the first, if it stands.
            self._publish(key, row.prediction, label)
        else:
            row.label = label
            outcomes["changed"] += 1
            if row.prediction:
                was, offset = previous.class_name, row.prediction.offset
                self._actions.append(PublishRelabel(key, label, was, offset))
        self._store(key, row)

    def expire(self, now: float) -> None:
        """Drop the rows that are too old. The caller has added every event from before `now`."""
        while self._rows and next(iter(self._rows.values())).time < now - self._window:
            self._drop(next(iter(self._rows)), "within join_window_hours")

    def awaits_label_before(self, offset: int) -> bool:
        """Whether a prediction from before this offset is still waiting for its label."""
        oldest = next((row.prediction for row in self._rows.values() if not row.label), None)
        return oldest is not None and oldest.offset < offset

    def take_actions(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions

    def take_changes(self) -> Changes:
        """The caller stores these in order, and only after it has carried out the actions."""
        keys, self._changed, rows = self._changed, set(), self._rows
        changes = {key: json.encode(rows[key]) if key in rows else None for key in keys}
        return changes | {STATE_KEY: json.encode(self.state)}

    def _row(self, key: str, time: float) -> JoinRow:
        if key in self._rows and abs(time - self._rows[key].time) > self._window:
            self._drop(key, "within join_window_hours")
        return self._rows.get(key) or JoinRow()

    def _match(self, key: str, row: JoinRow) -> None:
        if (prediction := row.prediction) and (label := row.label):
            while prediction.time > label.time and row.other_predictions:
                prediction = row.prediction = row.other_predictions.pop()
            row.other_predictions = []
            if not label.is_taught:
                self._publish(key, prediction, label)

    def _publish(self, key: str, prediction: Event, label: Event) -> None:
        delay = max(label.time - prediction.time, 0)
        served = Served(prediction.class_name, delay, prediction.scores, label.has_reviewer)
        self._actions.append(PublishSample(key, label, prediction.offset, served))

    def _store(self, key: str, row: JoinRow) -> None:
        self._rows[key] = row
        self._rows.move_to_end(key)
        self._changed.add(key)
        while len(self._rows) > self._capacity:
            self._drop(next(iter(self._rows)), "before the table reached max_pending")

    def _drop(self, key: str, when: str) -> None:
        row = self._rows.pop(key)
        self._changed.add(key)
        if row.label and not (row.prediction or row.label.is_taught):
            reason = f"no prediction had this id {when}: check the id, or raise that setting"
            self._actions.append(RejectLabel(key, row.label, reason))


def _is_for_another_image(label: Event, taught: Event, later: list[Event]) -> bool:
    asked = [taught, *(prediction for prediction in later if prediction.time <= label.time)]
    return asked[-1].image != taught.image
