"""Verdicts, the review queue and the report over HTTP, with a real bus and a real join."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest

import support
from api_client import BLUE, Api, report
from libraries import away, both_databases, feed, image_files, labels
from onstream_api.review import intake, pool, queue
from onstream_api.routes.schemas import data_url
from onstream_core.config.limits import Limits
from onstream_core.library import scoring
from onstream_core.library import waiting as waiting_rows
from onstream_core.wire import feedback
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic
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
def join(api, bus, library):
    """Lets the join catch up, and returns `GET /feedback`."""
    joiner = worker.Worker(bus, JoinSettings(), Limits(), 0, {})

    def join():
        for topic in SOURCES:
            joiner.fetch(topic)
        joiner.flush()
        feed(library, bus)
        api.poll()
        return api.get("/feedback").json()

    return join


def ids(api, **query):
    reply = api.get("/review", params={"limit": 100} | query).raise_for_status()
    return [item["id"] for item in reply.json()]


def label(api, name, text, status=202, **more):
    reply = api.post("/feedback", json={"id": name, "label": text} | more)
    assert reply.status_code == status, reply.text
    return reply.json()


def served(api, *fields):
    counts = api.get("/feedback").json()
    return tuple(counts[name] for name in fields)


def audits(api):
    return [audit.right for audit in api.context.late_labels.counts().audits]


def stop(api):
    """Ends the threads of a service, as Ctrl-C does."""
    (stopped := threading.Event()).set()
    api.context.review.run(stopped), api.context.feed.run(stopped)


def test_a_waiting_photo_s_image_is_served_unless_images_are_hidden(waiting, bus, storage):
    item = waiting.get("/review").json()[0]
    assert data_url(waiting.get(f"/review/{item['id']}").content) == item["image"]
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
    api.hear(report("red", "blue", accuracy=1.0, scored=10))
    found, status = api.get("/report").json(), api.get("/status").json()
    assert status["estimate"] == found["accuracy"]
    assert (found["accuracy"]["source"], found["accuracy"]["count"]) == ("cross-validation", 240)
    assert [entry["recall"]["count"] for entry in found["classes"]] == [80] * 3
    assert found["progress"] == {"gain": 0, "more_labels_help": False}
    low = pytest.approx(0.7225, abs=1e-4)
    assert status["held_out"] == {
        "value": 1,
        "count": 10,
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


def test_a_reservation_is_released_or_lapses_and_looking_reserves_nothing(waiting, monkeypatch):
    assert len(ids(waiting)) == len(ids(waiting, reviewer="ann")) == 40
    assert ids(waiting, reviewer="bob") == []
    waiting.delete("/reviewers/ann").raise_for_status()
    assert (len(ids(waiting, reviewer="bob")), ids(waiting, reviewer="ann")) == (40, [])
    monkeypatch.setattr(waiting_rows, "RESERVED_FOR", 0)
    assert len(ids(waiting, reviewer="ann")) == 40


def test_only_a_label_given_through_the_queue_is_left_out_of_the_served_accuracy(waiting):
    audit = ids(waiting, reason="audit", reviewer="ann")[0]
    merely_offered, *doubted = ids(waiting, limit=4, reviewer="ann")
    label(waiting, merely_offered, "red")
    for name in audit, *doubted:
        label(waiting, name, "blue", reviewer="ann")
    assert (served(waiting, "right", "wrong", "reviewed"), audits(waiting)) == ((1, 1, 3), [False])
    splits = [parse(record, Limits()).split for record in support.read_all(waiting.bus)]
    assert splits == [None, None, *[Split.TRAIN] * 3]


def test_opening_review_does_not_change_the_served_accuracy(waiting):
    ids(waiting, reviewer="page")
    for n in range(10):
        label(waiting, f"p/{n}", "red" if n < 8 else "blue")
    assert served(waiting, "accuracy", "reviewed") == (0.8, 0)


@both_databases
def test_served_accuracy_follows_every_correction(library, bus, storage, place):
    (api := Api(bus, storage, **place)).poll()
    bus.publish(Topic.PREDICTIONS, [prediction(f"p/{n}", n) for n in range(40)])
    label(api, "p/0", "red"), label(api, audit := ids(api, reason="audit")[0], "rde")
    merge = api.post("/classes/merge", json={"label": "rde", "into": "red"}).json()["action"]
    steps = [
        (lambda: None, [True]),
        (lambda: api.post(f"/actions/{merge}/undo"), [False]),
        (lambda: label(api, audit, "red"), [True]),
        (lambda: api.post("/classes/merge", json={"label": "red", "into": "crimson"}), [True]),
        (lambda: api.put(f"/samples/{audit}", json={"label": "blue"}), [False]),
        (lambda: api.delete(f"/samples/{audit}"), []),
    ]
    for step, expected in steps:
        step()
        assert audits(api) == expected
        assert served(api, "right", "wrong") == (1 + sum(expected), expected.count(False))
    assert served(api, "changed") == (1,)


def test_old_answers_are_forgotten_but_stay_counted(waiting, monkeypatch):
    monkeypatch.setattr(scoring, "KEPT", 2), monkeypatch.setattr(scoring, "TRIM_EVERY", 1)
    label(waiting, audit := ids(waiting, reason="audit")[0], "red")
    first, *others = [name for name in ids(waiting, limit=5) if name != audit]
    label(waiting, first, "blue"), label(waiting, first, "red")
    for name in others:
        label(waiting, name, "blue")
    assert (served(waiting, "right", "wrong"), audits(waiting)) == ((2, 4), [True])
    assert waiting.get("/feedback").json()["estimate"]["count"] == 3


@pytest.mark.parametrize("route", ["/feedback/p/1", "action"])
def test_an_undone_label_is_unlearned_and_the_photo_can_be_labelled_again(waiting, bus, route):
    action = label(waiting, "p/1", "blue")["action"]
    assert ("p/1" in ids(waiting), waiting.get("/actions").json()[0]["kind"]) == (False, "label")
    undo = waiting.post(f"/actions/{action}/undo") if route == "action" else waiting.delete(route)
    assert (undo.status_code, "p/1" in ids(waiting)) == (202, True)
    label(waiting, "p/1", "red")
    assert served(waiting, "right", "wrong") == (1, 0)
    image = support.png("red", 1)
    assert [parse(record, Limits()) for record in support.read_all(bus)] == [
        Sample("p/1", image, "blue"),
        Remove("p/1", undo=True, was="blue"),
        Sample("p/1", image, "red"),
    ]
    unknown = {waiting.delete(f"/{route}/nope").status_code for route in ("review", "feedback")}
    assert unknown == {404}


def test_skips_are_one_action_that_another_replica_can_undo(waiting, bus, storage):
    for n in range(3):
        waiting.delete(f"/review/p/{n}?action=mine").raise_for_status()
    assert waiting.delete("/review/p/0").json()["outcome"] == "repeated"
    (other := Api(bus, storage)).poll()
    assert (len(ids(other)), other.get("/actions/mine").json()["photos"]) == (37, 3)
    assert other.delete("/feedback/p/0").status_code == 202
    assert other.post("/actions/mine/undo").json()["restored"] == 2
    assert len(ids(waiting)) == other.get("/status").json()["review_waiting"] == 40


def test_a_second_reviewer_is_told_and_changes_nothing(waiting, library):
    label(waiting, "p/1", "red", reviewer="ann")
    assert (
        "already labelled this 'red'"
        in label(waiting, "p/1", "blue", 409, reviewer="bob")["detail"]
    )
    again = label(waiting, "p/1", "red", reviewer="bob")
    waiting.post(f"/actions/{again['action']}/undo")
    assert (again["outcome"], labels(library)) == ("repeated", {"p/1": "red"})


def test_a_label_for_another_image_under_a_taught_id_is_refused(waiting, bus, library):
    label(waiting, "p/1", "blue")
    bus.publish(Topic.PREDICTIONS, [prediction("p/1", 99, verdict="unknown")])
    for text in "blue", "red":
        assert "another image" in label(waiting, "p/1", text, 409)["detail"]
    assert ("p/1" in ids(waiting), labels(library)) == (False, {"p/1": "blue"})
    waiting.delete("/feedback/p/1").raise_for_status()
    listed = {item["id"]: item for item in waiting.get("/review?limit=100").json()}
    assert listed["p/1"]["verdict"] == "unknown"


@pytest.mark.parametrize("side", [8, 250], ids=["recorded whole", "shrunk"])
def test_a_photo_that_is_already_taught_is_not_taught_twice(api, model, library, side):
    api.announce(1, model)
    photo = support.encode(support.pixels("blue", side=side))
    taught = api.post("/learn?label=blue", content=photo).json()["id"]
    name = api.post("/predict", content=photo).json()["id"]
    assert "already taught as 'blue'" in label(api, name, "red", 409)["detail"]
    for _ in range(2):
        assert "already taught" in label(api, name, "blue")["detail"]
    assert (labels(library), ids(api)) == ({taught: "blue"}, [])
    assert served(api, "right", "repeated") == (1, 1)


def test_a_removed_sample_is_not_asked_for_again(waiting, bus, place):
    label(waiting, "p/1", "blue")
    waiting.delete("/samples/p/1").raise_for_status()
    waiting.delete("/feedback/p/1")
    bus.publish(Topic.PREDICTIONS, [prediction("p/1", 1)])
    assert ("p/1" in ids(waiting), len(image_files(place))) == (False, 39)


def test_a_waiting_photo_outlasts_its_topic_and_a_jump_of_the_clock(
    waiting, place, storage, library, monkeypatch
):
    ids(waiting, limit=1)
    with support.bus_at(place | {"max_predictions_mb": 0}) as small:
        small.publish(Topic.PREDICTIONS, [prediction("newest", 99)])
    now = time.time
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: now() + 4 * 86400)
        assert len(ids(waiting, reviewer="from the future")) == 41
    (restarted := Api(waiting.bus, storage)).poll()
    assert len(ids(restarted, reviewer="ann")) == 41
    label(restarted, "p/3", "red")
    assert library.image(library.get("p/3")) == support.png("red", 3)


def test_a_flood_is_capped_and_leaves_a_photo_on_screen_labelable(
    api, bus, place, library, monkeypatch
):
    monkeypatch.setattr(pool, "MAX_COPIES", 5), monkeypatch.setattr(pool, "AUDIT_ONE_IN", 2**63)
    api.poll()
    bus.publish(Topic.PREDICTIONS, [prediction("shown", 1)])
    assert ids(api) == ["shown"]
    flood = [prediction(str(n), 1) for n in range(80)]
    bus.publish(
        Topic.PREDICTIONS,
        [Record(support.png("blue", n), r.key, r.headers) for n, r in enumerate(flood)],
    )
    assert "shown" not in ids(api)
    assert (api.get("/status").json()["review_waiting"], len(image_files(place))) == (5, 6)
    label(api, "shown", "red")
    assert labels(library) == {"shown": "red"}


def test_a_label_with_no_prediction_says_so_and_its_action_shows_the_outcome(
    api, bus, join, library, monkeypatch
):
    api.poll()
    early, lost = label(api, "early", "red"), label(api, "lost", "red")
    assert (early["outcome"], "no prediction" in early["detail"]) == ("queued", True)
    bus.publish(Topic.PREDICTIONS, [prediction("early", 1)])
    assert (join()["right"], labels(library), ids(api)) == (1, {"early": "red"}, [])
    found = api.get(f"/actions/{early['action']}").json()
    assert (found["kind"], found["photos"], found["undoable"]) == ("label", 1, True)
    assert api.get(f"/actions/{lost['action']}").json()["state"] == "queued"
    later = time.time() + 73 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert api.get(f"/actions/{lost['action']}").json()["state"] == "refused"


def test_labels_are_taught_while_the_library_is_away(waiting, place, request, join, library):
    ids(waiting)
    waiting.answer(Frame("frame", BLUE))
    with away(place, request):
        Path(place["state"], "library").touch()  # so that no new one takes its place
        for name in "p/1", "frame":
            assert label(waiting, name, "red")["outcome"] == "queued"
        assert waiting.get("/review").status_code == 503
        Path(place["state"], "library").unlink()
    assert (join()["right"], labels(library)) == (1, {"frame": "red", "p/1": "red"})
    assert "p/1" not in ids(waiting)


def test_odd_records_do_not_stop_the_queue(api, bus):
    damaged = prediction("damaged", 1)
    damaged.headers["details"] = b"{"
    released = feedback.prediction("released", b"no image", "blue", 1, time.time())
    bus.publish(Topic.PREDICTIONS, [Record(b"junk"), damaged, released])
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


def test_frames_from_before_any_model_are_grouped_and_taught_but_never_scored(api, bus, assessed):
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
    assert served(api, "accuracy", "reviewed") == (None, 30)
    assert support.read_all(bus)[0].value == belt("red", 0).image

    for name in left:  # An undo brings a photo back with its guess, which nobody was served.
        api.delete(f"/feedback/{name}")
    assert ids(api) != ids(api, reason="audit") == []


def test_small_items_seen_in_turn_before_any_model_are_not_near_copies(api):
    def fruit(colour, seed):
        scene = np.random.default_rng(seed).normal(120, 6, (360, 640, 3))
        scene[170:194, 300:324] = colour
        return Frame(f"{colour}-{seed}", support.encode(scene.astype(np.uint8), "JPEG"))

    colours = (150, 190, 60), (210, 200, 60), (220, 140, 40), (170, 50, 50)
    api.poll()
    api.answer(*(fruit(colour, seed) for colour in colours for seed in range(2)))
    assert groups(api.get("/review").json()) == [[f"{c}-0", f"{c}-1"] for c in sorted(colours)]


def test_frames_reach_the_disk_only_a_few_at_a_time_or_when_they_are_needed(
    api, model, place, storage, monkeypatch
):
    def count_waiting(api):
        return api.get("/status").json()["review_waiting"]

    api.announce(1, model)
    api.answer(*(Frame(str(n), support.png("red", n), "door", n) for n in range(30)))
    label(api, "7", "red")
    assert (len(image_files(place)), count_waiting(api)) == (1, 29)
    monkeypatch.setattr(intake, "SAVE_EVERY", 0)
    api.context.review._intake.save_frames_if_due()
    assert (len(image_files(place)), count_waiting(api)) == (1 + intake.SAVED_AT_ONCE, 29)
    api.context.feed.poll()
    stop(api)
    api.bus.close()
    with support.bus_at(place) as bus:
        (restarted := Api(bus, storage)).poll()
        stop(restarted)
        assert (bus.offsets(Topic.PREDICTIONS)[1], count_waiting(restarted)) == (range(0), 29)
        assert [(c["name"], c["id"]) for c in restarted.get("/cameras").json()] == [("door", "29")]


def test_a_label_for_a_frame_whose_image_was_not_recorded_says_so(bus, storage, model):
    (api := Api(bus, storage, record_predictions=False)).announce(1, model)
    api.answer(Frame("a", BLUE))
    assert "record_predictions" in label(api, "a", "blue", 409)["detail"]
