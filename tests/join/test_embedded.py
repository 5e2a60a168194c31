"""The join on the embedded bus."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import support
from commands import options, status, wait_for
from late_labels import label, predict, samples
from onstream_core.errors import BusError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record, Sample
from onstream_core.wire.tally import Tally
from onstream_join import service
from onstream_join.settings import JoinConfig
from support import bus_at


@contextmanager
def joining(values):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(service.join, JoinConfig.of(values), stop)
        try:
            yield
        finally:
            stop.set()
            running.result()


def test_the_embedded_table_survives_a_restart_and_bad_labels_are_set_aside(bus, place):
    with bus_at(place | {"max_predictions_mb": 0}) as no_retention, joining(place):
        for count, name in enumerate(["gone", "kept"], 1):
            predict(no_retention, name)
            wait_for(lambda n=count: (tally := bus.latest(Tally)) and tally.pending == n)
        with pytest.raises(BusError, match="another join"):
            service.join(JoinConfig.of(place), threading.Event())
    label(bus, "gone"), label(bus, "kept")
    bus.publish(Topic.LABELS, [Record(b"cat", b"kept"), Record(headers={"label": b"cat"})])
    with joining(place):
        wait_for(lambda: bus.latest(Tally).counts.outcomes["rejected"] == 3)
    assert samples(bus) == [Sample("kept", b"kept", "cat")]
    reasons = " ".join(r.headers["reason"].decode() for r in support.read_all(bus, Topic.REJECTS))
    assert all(part in reasons for part in ("`label` header", "has no id", "no longer in"))


def test_a_lost_table_repeats_no_label_and_loses_none(bus, place, storage):
    predict(bus, "done"), label(bus, "done"), predict(bus, "asked"), label(bus, "early")
    with joining(place):
        wait_for(lambda: support.read_all(bus, Topic.PENDING))
    for file in storage.bus_folder.glob("*.pending.sqlite*"):
        file.unlink()
    label(bus, "asked"), predict(bus, "early")
    with joining(place):
        wait_for(lambda: len(samples(bus)) >= 3)
    assert sorted(sample.id for sample in samples(bus)) == ["asked", "done", "early"]


@pytest.mark.processes
@pytest.mark.slow
def test_up_learns_from_feedback(start, place):
    api = start("up", "--port=0", *options(place | support.TINY)).client()
    api.post("/learn?label=red", content=support.png("red")).raise_for_status()
    wait_for(lambda: api.get("/readyz").is_success)
    name = api.post("/predict", content=support.png("blue")).json()["id"]
    for truth in "bleu", "blue":
        assert api.post("/feedback", json={"id": name, "label": truth}).status_code == 202
        wait_for(lambda truth=truth: status(api)["classes"] == ["red", truth])
    assert (
        wait_for(lambda: (now := api.get("/feedback").json())["changed"] and now)["accuracy"] == 0
    )
    assert status(api)["samples_seen"] == 2
