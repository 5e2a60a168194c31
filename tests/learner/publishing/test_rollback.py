"""Rolling back to before the last action, and serving nothing once no class is left."""

import pytest

from onstream.cli.offline import OfflineConfig, latest_snapshot
from onstream_core import control
from onstream_core.errors import ChoiceError, StateError
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement
from onstream_core.wire.origin import Origin
from onstream_core.wire.records import Entry, Record, Remove, Retire
from onstream_learner.persistence.last_action import LastAction
from support import END, png, record, records

QUICK = {"method": "frozen", "keep_snapshots": 2, "keep_hours": 0}


def action(name, *records):
    return [*map(Origin(name).mark, records), END]


def test_a_rollback_passes_every_snapshot_of_an_action_and_then_the_action_before(
    learn, bus, storage
):
    served = []
    for name, start in ("first", 0), ("second", 3):
        learn(action(name, *records(3, start)), **QUICK)
        served.append(bus.latest(Announcement))
    for n in range(10, 14):  # The learner starts again for each.
        learn(action("wrong", record("red", n, label="blue")), **QUICK)
    assert control.roll_back(bus) == served[1]
    assert SnapshotStore(storage).load(served[1]).samples_seen == 6
    assert control.roll_back(bus) == served[0]
    with pytest.raises(ChoiceError, match="before the last action"):
        control.roll_back(bus)


@pytest.mark.parametrize(
    ("events", "start"),
    [
        ([("a", 0), ("b", 9), ("b", 99)], 1),  # the page's batch
        ([("a", 0), ("b", 9), ("a", 10)], 0),  # two tabs at once
        ([("a", 0), ("b", 9), ("c", 9.5), ("d", 10)], 1),  # a script
        ([("a", 0), ("b", 9), ("c", 12)], 2),  # a person in Review
        ([("a", 0), ("b", 0.5), ("b", 0.6)], 1),
        ([("", 0), ("a", 1), ("", 2), ("", 500)], 1),  # beside a producer
        ([("", 0), ("a", 1), ("", 700)], None),
    ],
)
def test_where_the_last_action_began(events, start):
    last = LastAction()
    for offset, (name, seconds) in enumerate(events):
        entry = Entry(Origin(name).mark(Record()), 0, offset, round(seconds * 1000))
        last.note(entry, offset, is_sample=True)
    assert last.start == start


@pytest.mark.parametrize("correction", [Retire("red"), Remove("red-0", undo=True)])
def test_nothing_is_served_once_the_only_class_is_taken_back(learn, api, bus, place, correction):
    def answer():
        api.poll()
        return api.post("/predict", content=png("red"))

    learn([record("red", 0), END], **QUICK)
    assert answer().json()["label"] == "red"
    learn(action("back", correction.record()), **QUICK)
    assert (answer().status_code, "nothing has been taught" in answer().text) == (503, True)
    with pytest.raises(StateError, match="nothing has been taught"):
        latest_snapshot(OfflineConfig.of(place), None)
    control.roll_back(bus)
    assert answer().json()["label"] == "red"
    control.unpin(bus)
    assert answer().status_code == 503
    learn([record("blue", 1), END], **QUICK)
    assert answer().json()["label"] == "blue"
