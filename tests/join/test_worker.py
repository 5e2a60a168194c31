"""One partition's worker, on a real embedded bus."""

import pytest

import support
from commands import wait_for
from late_labels import label, outcomes, predict, samples, taught
from onstream_core.config.limits import Limits
from onstream_core.errors import BusFullError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record, Sample
from onstream_core.wire.tally import Tally
from onstream_join import worker
from onstream_join.matcher import SOURCES
from onstream_join.settings import JoinSettings
from support import bus_at


def entries(bus, topic):
    return bus.read(topic, {0: bus.offsets(topic)[0].start}, 99).entries


def new_worker(bus, rows):
    return worker.Worker(bus, JoinSettings(join_window_hours=1), Limits(), 0, rows)


def test_a_backlog_older_than_the_window_loses_nothing_and_a_replay_repeats_nothing(
    bus, monkeypatch
):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr(worker, "TALLY_SECONDS", 0)
    predict(bus, "a", age=9000), label(bus, "a", age=8000), label(bus, "alone", age=8000)
    first, rows = new_worker(bus, {}), {}
    for topic in SOURCES:
        first.receive(topic, entries(bus, topic))
        for _ in range(3):
            rows |= first.flush()
    assert [name for name, row in rows.items() if row] == [""]
    second = new_worker(bus, {"": rows[""]})
    for topic in SOURCES:
        second.receive(topic, entries(bus, topic))
    assert second.flush() == {}
    assert samples(bus) == [Sample("a", b"a", "cat")]
    assert [record.key for record in support.read_all(bus, Topic.REJECTS)] == [b"alone"]
    assert outcomes(bus.latest(Tally).counts) == {"rejected": 1}


def test_rows_expire_under_steady_traffic_too(bus, monkeypatch):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0.3)
    monkeypatch.setattr(worker, "TALLY_SECONDS", 0)
    label(bus, "alone", age=8000)
    busy = new_worker(bus, {})

    def is_rejected_after_another_prediction():
        predict(bus, "other")
        for topic in SOURCES:
            busy.fetch(topic)
        busy.flush()
        return support.read_all(bus, Topic.REJECTS)

    assert [record.key for record in wait_for(is_rejected_after_another_prediction)] == [b"alone"]


def test_records_that_a_consumer_group_passes_over_are_fetched(bus):
    for name in "abc":
        predict(bus, name), label(bus, name)
    skipping = new_worker(bus, {})
    skipping.receive(Topic.PREDICTIONS, entries(bus, Topic.PREDICTIONS)[2:])
    skipping.flush()
    skipping.receive(Topic.LABELS, [])
    skipping.flush()
    assert taught(bus) == {"a", "b", "c"}


@pytest.mark.parametrize("delivered", [[0, 2, 3], [0, 2, 1, 3]], ids=["a gap", "out of order"])
def test_no_label_is_lost_from_the_middle_of_a_batch(bus, delivered):
    for name in "abcd":
        predict(bus, name), label(bus, name)
    joiner, labels = new_worker(bus, {}), entries(bus, Topic.LABELS)
    joiner.fetch(Topic.PREDICTIONS)
    joiner.receive(Topic.LABELS, [labels[n] for n in delivered])
    joiner.flush()
    assert taught(bus) == {*"abcd"}


def test_a_flush_that_meets_a_full_bus_loses_nothing(place):
    with bus_at(place | {"max_unread_mb": 1e-3}) as bus:
        bus.publish(Topic.SAMPLES, [Record(bytes(2000), b"unread")])
        predict(bus, "a"), label(bus, "a")
        blocked = new_worker(bus, {})
        for topic in SOURCES:
            blocked.fetch(topic)
        with pytest.raises(BusFullError):
            blocked.flush()
        bus.commit(read=[1], saved=[0])
        assert set(blocked.flush()) == {"", "a"}
        assert [record.key for record in support.read_all(bus)] == [b"unread", b"a"]


def test_a_window_that_the_cap_on_predictions_cuts_short_is_reported(
    bus, place, monkeypatch, caplog
):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr(worker, "TALLY_SECONDS", 0)
    joiner = new_worker(bus, {})
    predict(bus, "a", age=1800)
    joiner.receive(Topic.PREDICTIONS, entries(bus, Topic.PREDICTIONS))
    joiner.flush()
    assert bus.latest(Tally).short_window is None
    with support.bus_at(place | {"max_predictions_mb": 0}) as small:
        predict(small, "b", age=900)
    joiner.flush(), joiner.flush()
    assert bus.latest(Tally).short_window == pytest.approx(900, abs=60)
    assert caplog.text.count("holds only the last 0.25 hours") == 1
