"""Verdicts, the review queue and the report over HTTP, with a real bus and a real join."""

import time

import numpy as np
import pytest
from onstream_api.monitoring.gallery import data_url

import support
from api_client import BLUE, Api, report
from onstream_api.review import queue
from onstream_core.config.limits import Limits
from onstream_core.wire import feedback
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import Record, Remove, Sample, Split, parse
from onstream_join import worker
from onstream_join.matcher import SOURCES
from onstream_join.settings import JoinSettings
from review import prediction


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(queue, "CATCH_UP_FOR", 60)
    monkeypatch.setattr(worker, "TALLY_SECONDS", 0)


@pytest.fixture
def waiting(api, bus):
    bus.publish(Topic.PREDICTIONS, [prediction(f"p/{n}", n) for n in range(40)])
    api.poll()
    return api


@pytest.fixture
def join(api, bus):
    """Lets the join catch up, and returns `GET /feedback`."""
    joiner = worker.Worker(bus, JoinSettings(), Limits(), 0, {})

    def join():
        for topic in SOURCES:
            joiner.fetch(topic)
        joiner.flush()
        api.poll()
        return api.get("/feedback").json()

    return join


def ids(api, **query):
    reply = api.get("/review", params={"limit": 100} | query).raise_for_status()
    return [item["id"] for item in reply.json()]


def label(api, name, text):
    api.post("/feedback", json={"id": name, "label": text}).raise_for_status()


def test_a_waiting_photo_s_image_is_served_unless_images_are_hidden(waiting, bus, storage):
    item = waiting.get("/review").json()[0]
    assert data_url(waiting.get(f"/review/{item['id']}").content, "image/jpeg") == item["image"]
    assert waiting.get("/review/other").status_code == 404
    hidden = Api(bus, storage, shown_samples=0)
    hidden.poll()
    assert item["id"] in ids(hidden)
    assert hidden.get(f"/review/{item['id']}").status_code == 404


def test_a_verdict_is_in_the_reply_on_the_bus_and_in_the_metrics(api, bus, assessed):
    api.announce(1, *assessed)
    grey = support.encode(support.pixels("red")[..., 1])
    replies = [api.post("/predict", content=image).json() for image in (BLUE, grey)]
    assert [(r["verdict"], r["novelty"] > 0.5) for r in replies] == [
        ("sure", False),
        ("unknown", True),
    ]
    api.record_predictions()
    recorded = support.read_all(bus, Topic.PREDICTIONS)
    assert [record.headers["verdict"] for record in recorded] == [b"sure", b"unknown"]
    assert api.metrics()["onstream_verdicts_total", "unknown"] == 1
    listed = {item["id"]: item for item in api.get("/review").json()}
    assert listed[replies[0]["id"]]["top"][0]["label"] == "blue"
    assert listed[replies[1]["id"]]["image"].startswith("data:image/jpeg")


def test_every_accuracy_has_its_count_interval_and_source(api, assessed):
    api.announce(1, *assessed)
    api.hear(report("red", accuracy=1.0, scored=5))
    found, status = api.get("/report").json(), api.get("/status").json()
    assert status["estimate"] == found["accuracy"]
    assert (found["accuracy"]["source"], found["accuracy"]["count"]) == ("cross-validation", 240)
    assert [entry["recall"]["count"] for entry in found["classes"]] == [80] * 3
    assert found["progress"] == {"gain": 0, "more_labels_help": False}
    low = pytest.approx(0.5655, abs=1e-4)
    assert status["held_out"] == {
        "value": 1,
        "count": 5,
        "low": low,
        "high": 1,
        "source": "held-out",
    }
    metrics = api.metrics()
    assert metrics["onstream_accuracy_low",] == low
    assert metrics["onstream_estimated_accuracy_samples", "cross-validation"] == 240


@support.both_buses
def test_two_reviewers_get_different_photos_from_any_replica_and_after_a_restart(
    waiting, bus, storage
):
    first = ids(waiting, reviewer="ann", limit=15)
    label(waiting, first[0], "red")
    assert waiting.delete(f"/review/{first[1]}").status_code == 202
    (restarted := Api(bus, storage)).poll()
    second = ids(restarted, reviewer="bob")
    assert (len(second), {*first} & {*second}) == (25, set())
    assert sorted(ids(waiting, reviewer="ann")) == sorted(first[2:])


def test_a_reservation_lapses_and_looking_reserves_nothing(waiting, monkeypatch):
    assert len(ids(waiting)) == len(ids(waiting, reviewer="ann")) == 40
    assert ids(waiting, reviewer="bob") == []
    monkeypatch.setattr(queue, "RESERVED_FOR", 0)
    assert len(ids(waiting, reviewer="bob")) == 40


def test_only_audits_and_unasked_labels_score_the_served_model(waiting, join):
    label(waiting, "p/0", "red")
    audit = ids(waiting, reason="audit")[0]
    doubted = ids(waiting, limit=3)
    for name in audit, *doubted:
        label(waiting, name, "blue")
    served = join()
    assert (served["right"], served["wrong"], served["reviewed"]) == (1, 1, 3)
    assert [audit.right for audit in waiting.context.monitor.audits] == [False]
    splits = [parse(record, Limits()).split for record in support.read_all(waiting.bus)]
    assert splits == [None, None, *[Split.TRAIN] * 3]


def test_served_accuracy_follows_a_merge_and_its_undoing(waiting, join, bus, monkeypatch):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0)
    label(waiting, ids(waiting, reason="audit")[0], "rde")
    assert join()["accuracy"] == 0
    bus.send(Report(aliases={"rde": "red"}))
    assert (join()["accuracy"], waiting.context.monitor.audits[0].right) == (1, True)
    label(waiting, ids(waiting, reason="audit")[0], "rde")
    assert (join()["right"], join()["wrong"]) == (2, 0)
    bus.send(Report())
    assert (join()["right"], join()["wrong"]) == (0, 2)


@pytest.mark.parametrize("route", ["feedback", "samples"])
def test_served_accuracy_follows_a_corrected_label(waiting, join, route):
    label(waiting, audit := ids(waiting, reason="audit")[0], "rde")
    assert join()["accuracy"] == 0
    if route == "feedback":
        label(waiting, audit, "red")
    else:
        waiting.put(f"/samples/{audit}", json={"label": "red"}).raise_for_status()
    served = join()
    assert (served["accuracy"], served["right"], served["wrong"]) == (1, 1, 0)
    assert [audit.right for audit in waiting.context.monitor.audits] == [True]
    waiting.delete(f"/samples/{audit}").raise_for_status()
    assert (join()["accuracy"], waiting.context.monitor.audits) == (None, [])


def test_an_undone_label_is_unlearned_and_the_photo_can_be_labelled_again(waiting, join, bus):
    label(waiting, "p/1", "blue")
    assert "p/1" not in ids(waiting)
    assert waiting.delete("/feedback/p/1").status_code == 202
    assert "p/1" in ids(waiting)
    label(waiting, "p/1", "red")
    assert join()["wrong"] == 0
    image = support.png("red", 1)
    assert [parse(record, Limits()) for record in support.read_all(bus)] == [
        Sample("p/1", image, "blue"),
        Remove("p/1", undo=True),
        Sample("p/1", image, "red", Split.TRAIN),  # The queue has asked for this label.
    ]
    assert {waiting.delete(f"/{route}/nope").status_code for route in ("review", "feedback")} == {
        404
    }


def test_an_undo_brings_back_the_photo_that_was_labelled_and_not_a_later_one(waiting, bus):
    label(waiting, "p/1", "blue")
    bus.publish(Topic.PREDICTIONS, [prediction("p/1", 99, verdict="unknown")])
    assert "p/1" not in ids(waiting)
    waiting.delete("/feedback/p/1").raise_for_status()
    listed = {item["id"]: item for item in waiting.get("/review?limit=100").json()}
    assert listed["p/1"]["verdict"] == "unsure"


def test_a_removed_sample_is_not_asked_for_again(waiting):
    label(waiting, "p/1", "blue")
    waiting.delete("/samples/p/1").raise_for_status()
    waiting.delete("/feedback/p/1")
    assert "p/1" not in ids(waiting)


def test_odd_records_do_not_stop_the_queue_and_expired_ones_leave_it(api, bus):
    damaged = prediction("damaged", 1)
    damaged.headers["details"] = b"{"
    old = feedback.prediction("old", BLUE, "blue", 1, time.time() - 73 * 3600)
    released = feedback.prediction("released", b"no image", "blue", 1, time.time())
    bus.publish(Topic.PREDICTIONS, [Record(b"junk"), damaged, old, released])
    bus.publish(Topic.LABELS, [Record(b"junk", headers={"notice": b"\xff"})])
    api.poll()
    assert sorted(ids(api)) == ["damaged", "released"]


def test_images_are_hidden_when_asked(waiting, bus, storage):
    (hiding := Api(bus, storage, shown_samples=0)).poll()
    assert {item["image"] for item in hiding.get("/review").json()} == {None}


def belt(item, seed):
    """A grey scene with sensor noise, and a small item of this colour."""
    scene = np.random.default_rng(seed).normal(120, 6, (90, 120, 3))
    scene[30:50, 40:60] = support.COLOURS[item]
    return Frame(f"{item}-{seed}", support.encode(scene.astype(np.uint8), "JPEG"))


def groups(items):
    return sorted(sorted([item["id"], *item["similar"]]) for item in items)


def test_frames_from_before_any_model_are_grouped_and_taught_but_never_scored(
    api, bus, join, assessed
):
    api.poll()
    api.answer(*(belt(item, seed) for item in support.COLOURS for seed in range(10)))
    items = api.get("/review").json()
    assert groups(items) == [[f"{item}-{n}" for n in range(10)] for item in sorted(support.COLOURS)]
    assert {(item["reason"], *item["top"]) for item in items} == {("new",)}
    assert api.metrics()["onstream_frames_total", "no_model"] == 30

    label(api, "red-0", "red")
    api.announce(1, *assessed)
    guessed = api.get("/review").json()
    assert all(item["top"] and item["image"] for item in guessed)
    left = [name for group in groups(guessed) for name in group]
    assert (len(left), len(guessed) < 10) == (29, True)
    for name in left:
        label(api, name, name.split("-")[0])
    served = join()
    assert (served["accuracy"], served["reviewed"]) == (None, 30)
    taught = Sample("red-0", belt("red", 0).image, "red", Split.TRAIN)
    assert support.read_all(bus)[0] == taught.record()

    for name in left:  # An undo brings a photo back with its guess, which nobody was served.
        api.delete(f"/feedback/{name}")
    assert ids(api) != ids(api, reason="audit") == []


def test_a_label_for_a_frame_whose_image_was_not_recorded_says_so(bus, storage, join, model):
    (api := Api(bus, storage, record_predictions=False)).announce(1, model)
    api.answer(Frame("a", BLUE))
    label(api, "a", "blue")
    assert join()["right"] == 1
    (reject,) = support.read_all(bus, Topic.REJECTS)
    assert b"record_predictions" in reject.headers["reason"]
