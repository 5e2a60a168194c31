"""Labels that reach one prediction through the API and through the join, and their undoing."""

import time

import pytest

import support
from libraries import feed, image_files, labels
from onstream_core.config.limits import Limits
from onstream_core.library.files import sha256_of
from onstream_core.wire import feedback
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import content_id
from onstream_join.matcher import SOURCES
from onstream_join.settings import JoinSettings
from onstream_join.worker import Worker
from review import prediction
from support import png


@pytest.fixture
def join(api, bus, library):
    worker = Worker(bus, JoinSettings(), Limits(), 0, {})

    def join():
        for topic in SOURCES:
            worker.fetch(topic)
        worker.flush()
        feed(library, bus)
        return labels(library)

    return join


def ask(api, bus, record):
    bus.publish(Topic.PREDICTIONS, [record])
    api.get("/review?limit=1").raise_for_status()


def label(api, name, text):
    return api.post("/feedback", json={"id": name, "label": text}).raise_for_status().json()


def send(bus, name, text, *more):
    bus.publish(Topic.LABELS, [feedback.label(name, text, time.time(), *more)])


def undo(api, reply):
    api.post(f"/actions/{reply['action']}/undo").raise_for_status()


def test_a_kafka_client_changes_a_label_that_the_api_taught(api, bus, join):
    ask(api, bus, prediction("a", 0))
    label(api, "a", "ant")
    assert join() == {"a": "ant"}
    assert len(support.read_all(bus)) == 1
    send(bus, "a", "bee")
    assert join() == {"a": "bee"}
    label(api, "a", "cat")
    send(bus, "a", "bee")
    assert join() == {"a": "bee"}


def test_a_kafka_client_gives_a_label_again_that_was_undone(api, bus, join):
    ask(api, bus, prediction("a", 0))
    undo(api, label(api, "a", "ant"))
    assert join() == {}
    send(bus, "a", "ant")
    assert join() == {"a": "ant"}


def test_a_second_reviewer_does_not_replace_the_first_in_the_join(api, bus, join):
    bus.publish(Topic.PREDICTIONS, [prediction("a", 0)])
    send(bus, "a", "ant", "ann", "first")
    send(bus, "a", "bee", "bob", "second")
    assert join() == {"a": "ant"}
    assert "already taught as 'ant'" in api.get("/actions/second").json()["refused"][0]["detail"]


def test_a_label_that_the_join_refuses_says_so_at_once(api, bus, join, learn):
    action = label(api, "a", "ant")["action"]
    bus.publish(Topic.PREDICTIONS, [feedback.prediction("a", b"", "red", 1, time.time() - 1)])
    assert join() == {}
    learn([support.END])
    api.poll()
    found = api.get(f"/actions/{action}").json()
    assert found["state"] == "refused"
    assert found["refused"] == [{"id": "a", "detail": feedback.IMAGE_NOT_RECORDED}]
    (reject,) = support.read_all(bus, Topic.REJECTS)
    assert feedback.IMAGE_NOT_RECORDED in reject.headers["reason"].decode()


def test_after_an_undo_an_old_image_does_not_take_the_label_of_a_new_one(api, bus):
    ask(api, bus, prediction("a", 0))
    first = label(api, "a", "ant")
    ask(api, bus, prediction("a", 1))
    undo(api, first)
    label(api, "a", "bee")
    assert api.get("/images/a").content == png("red", 1)


def test_undoing_the_label_of_a_photo_that_was_taught_before_takes_its_score_back(api, bus):
    api.post("/learn?label=red&id=taught", content=png("red", 0)).raise_for_status()
    ask(api, bus, prediction("a", 0))
    reply = label(api, "a", "red")
    assert api.get("/feedback").json()["right"] == 1
    undo(api, reply)
    assert api.get("/feedback").json()["right"] == 0


@pytest.mark.parametrize("by", ["hash", "id"])
def test_removing_a_photo_erases_the_smaller_copy_that_was_asked_about(api, bus, place, by):
    """A very large file is taught as another, and only its id says which one that was."""
    file, asked = png("red", 1), prediction("a", 0)
    asked.headers["original"] = f"{sha256_of(file)} {content_id(file)}".encode()
    ask(api, bus, asked)
    name, taught = ("own", file) if by == "hash" else (content_id(file), png("red", 2))
    api.post(f"/learn?label=red&id={name}", content=taught).raise_for_status()
    assert len(image_files(place)) == 2
    api.delete(f"/samples/{name}").raise_for_status()
    assert not image_files(place)
