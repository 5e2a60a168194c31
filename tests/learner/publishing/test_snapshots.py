"""Which snapshots are served and kept: the guard, pins and pruning."""

import time

import numpy as np
import pytest

import support
from commands import options, status, wait_for
from onstream.cli.offline import OfflineConfig, latest_snapshot
from onstream_core import control
from onstream_core.errors import ChoiceError
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_core.wire.records import Relabel, Split
from support import COLOURS, END, record, records

GUARDED = {"max_accuracy_drop": 0.1, "updates_per_sample": 1}
NEXT = dict(zip(COLOURS, [*COLOURS][1:] + [*COLOURS][:1], strict=True))
GOOD = [*records(30, start=1000, split=Split.TEST), *records(60, split=Split.TRAIN), END]
BURST = [(colour, n) for n in range(100, 130) for colour in COLOURS]
WRONG = [record(colour, n, None, NEXT[colour]) for colour, n in BURST]


def accuracy_in_service(bus, storage):
    model = SnapshotStore(storage).load(control.Catalogue.read(bus).in_service).model
    images = np.stack([support.pixels(c, n) for c in COLOURS for n in range(2000, 2010)])
    answers = np.array(model.classes)[model.predict(images).argmax(1)]
    return np.mean(answers == np.repeat([*COLOURS], 10))


@support.both_buses
@pytest.mark.slow
def test_a_burst_of_wrong_labels_is_withheld_until_it_is_corrected(
    learn, bus, storage, place, caplog
):
    learn(GOOD, **GUARDED)
    assert accuracy_in_service(bus, storage) == 1
    learn([*WRONG, END], **GUARDED)
    newest = bus.latest(Report).models[-1]
    assert (newest.withheld, newest.evaluated, newest.accuracy < 0.5) == (True, True, True)
    assert "is withheld: its accuracy is" in caplog.text
    assert accuracy_in_service(bus, storage) >= 0.9
    offline = latest_snapshot(OfflineConfig.of(place), None).model
    assert offline.classes[offline.predict(support.pixels("red")[None]).argmax()] == "red"

    learn([*(Relabel(f"{c}-{n}", c).record() for c, n in BURST), END], **GUARDED)
    assert bus.latest(Announcement) == bus.latest(Report).models[-1]
    assert min(bus.latest(Report).accuracy, accuracy_in_service(bus, storage)) >= 0.9
    assert all(Announcement.parse(r).evaluated for r in support.read_all(bus, Topic.MODELS))


def test_a_new_class_does_not_trip_the_guard(learn, bus):
    old = [r for r in GOOD[30:-1] if b"blue" not in r.key]
    learn([*GOOD[:30], *old, END], **GUARDED)
    learn([record("blue", 5, Split.TRAIN), END], **GUARDED)
    assert bus.latest(Announcement).samples_seen == 41
    assert bus.latest(Announcement).accuracy < 0.9


def test_with_a_guard_and_nothing_held_out_nothing_is_served(learn, bus, caplog):
    learn([*records(9), END], **GUARDED)
    assert bus.latest(Announcement) is None
    assert "needs held-out samples" in caplog.text


def test_a_pinned_snapshot_and_each_hour_s_last_outlive_pruning(learn, bus, storage, monkeypatch):
    def more():
        learn([record("red", len(support.read_all(bus))), END], keep_snapshots=2, keep_hours=1)
        return bus.latest(Announcement)

    with pytest.raises(ChoiceError, match="none yet"):
        control.pin(bus, 1)
    first, second = more(), more()
    assert control.roll_back(bus) == first
    with pytest.raises(ChoiceError, match="no earlier"):
        control.roll_back(bus)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    *_, last = (more() for _ in range(5))
    kept = [model.version for model in bus.latest(Report).models]
    assert kept == [first.version, second.version, last.version - 1, last.version]
    assert SnapshotStore(storage).versions() == sorted([*kept, last.version - 2])
    assert control.Catalogue.read(bus).in_service == first
    control.unpin(bus)
    assert control.Catalogue.read(bus).in_service == last


@pytest.mark.kafka
@pytest.mark.processes
def test_two_replicas_follow_a_pin_also_after_a_restart(learn, start, place, bus):
    def serve():
        return start("serve", "--port=0", *options(place)).client()

    def all_serve(version):
        wait_for(lambda: all(status(api)["model_version"] == version for api in replicas))

    learn(support.stream())
    earlier = bus.latest(Announcement).version
    learn([*records(3, start=70), END])
    replicas = [serve(), serve()]
    all_serve(newest := bus.latest(Announcement).version)
    assert replicas[0].post(f"/models/{earlier}/pin").json() == {"pinned": earlier}
    replicas.append(serve())
    all_serve(earlier)
    assert "pinned" in start("models", *options(place)).printed(rf"\n +{earlier} .*")
    assert start("unpin", *options(place)).finish() == 0
    all_serve(newest)
