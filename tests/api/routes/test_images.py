import pytest

import support
from api_client import BLUE, Api, report
from onstream_api.monitoring import bus_monitor
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import parse
from support import bus_at


def test_ids_are_generated_when_none_is_given(api, model):
    api.announce(1, model)
    assert len({api.post("/predict", content=BLUE).json()["id"] for _ in range(2)}) == 2
    assert len({api.post("/learn?label=a", content=BLUE).json()["id"] for _ in range(2)}) == 1
    assert api.get("/status").json()["lag"] == 1  # A repeat is not published.
    api.post("/learn?label=a", content=support.png("red"))
    api.hear(report(offsets=(1,)))
    assert api.get("/status").json()["lag"] == api.metrics()["onstream_lag_records",] == 1


def test_a_large_photo_is_shrunk_before_it_is_published(api, bus):
    api.post("/learn?label=a", content=support.encode(support.pixels("red", side=900), "BMP"))
    (record,) = support.read_all(bus)
    assert len(parse(record, Limits()).image) <= images.RECORD_BYTES


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("", "add ?label=NAME"),
        ("label=", "empty"),
        ("label=a%0Ab", "line break"),
        ("label=caf%E9", "UTF-8"),
        ("label=" + "x" * 257, "limit is 256"),
        ("label=a&id=" + "x" * 257, "the id has 257"),
        ("label=third", "no more than 2 classes"),
    ],
)
def test_a_bad_label_is_refused_on_entry(bus, storage, query, reason):
    api = Api(bus, storage, max_classes=2, library="off")
    api.hear(report("a", "b"))
    reply = api.post(f"/learn?{query}", content=BLUE)
    assert reply.is_client_error
    assert reason in reply.json()["detail"]


def test_a_full_bus_refuses_teaching(place, storage):
    with bus_at(place | {"max_unread_mb": 0.001}) as bus:
        bus.publish(Topic.SAMPLES, support.records(9))
        reply = Api(bus, storage).post("/learn?label=a", content=BLUE)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")


@pytest.mark.parametrize(
    "body", [b'{"id": 7, "label": " caf\xc3\xa9"}', b'\xef\xbb\xbf{"id":"7","label":"cafe\\u0301"}']
)
def test_feedback_is_published_to_the_labels_topic(api, bus, body):
    reply = api.post("/feedback", content=body)
    assert (reply.status_code, reply.json()["id"]) == (202, "7")
    (record,) = support.read_all(bus, Topic.LABELS)
    assert (record.key, record.headers["label"].decode()) == (b"7", "café")


def test_a_split_is_published_with_its_sample(api, bus):
    for split in "test", "Train", "val", "":
        api.post(f"/learn?label=a&id=a{split}&split={split}", content=BLUE).raise_for_status()
    refused = api.post("/learn?label=a&split=holdout", content=BLUE)
    assert (refused.status_code, "'test'" in refused.json()["detail"]) == (422, True)
    splits = [parse(record, Limits()).split for record in support.read_all(bus)]
    assert splits == ["test", "train", "val", None]


def test_a_test_sample_is_held_out_and_not_learned(api, learn):
    api.post("/learn?label=red&split=test", content=support.png("red", 1))
    api.post("/learn?label=red", content=support.png("red", 2))
    learn([support.END])
    api.poll()
    metrics = api.metrics()
    assert (metrics["onstream_samples_total",], metrics["onstream_held_out_samples",]) == (1, 1)


@pytest.mark.kafka
def test_learn_refuses_a_sample_that_would_push_out_unread_ones(kafka, bus, storage, monkeypatch):
    monkeypatch.setattr(bus_monitor, "SLOW_CHECK_SECONDS", 0)
    kafka.create(storage.topic(Topic.SAMPLES), **{"retention.bytes": "5000"})
    api, accepted = Api(bus, storage), 0
    api.poll()
    assert api.metrics()["onstream_retention_used",] == 0
    while (reply := api.post("/learn?label=red", content=support.png("red", accepted))).is_success:
        accepted += 1
        assert accepted < 100
        api.poll()
    assert (reply.status_code, len(support.read_all(bus))) == (503, accepted)
    assert "has not read" in reply.json()["detail"]
    assert 0.95 <= api.metrics()["onstream_retention_used",] < 1.1
    api.hear(Report(offsets=(accepted,)))
    assert api.post("/learn?label=red", content=support.png("red", accepted)).is_success
