"""`GET /cameras`. `GET /predictions` needs sockets, so its tests are in `http/test_server.py`."""

import time

import pytest

import support
from api_client import BLUE, Api
from onstream_api.monitoring import views
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record


def cameras(api):
    api.context.feed.poll()
    return api.get("/cameras").raise_for_status().json()


@support.both_buses
def test_every_replica_shows_each_cameras_newest_frame(api, bus, storage, model):
    api.poll()
    api.answer(Frame("early", BLUE, "door", 5))
    api.announce(1, model)
    red = support.png("red")
    api.answer(Frame("new", BLUE, "belt", 9), Frame("late", red, "belt", 8), Frame("none", red))
    bus.publish(Topic.PREDICTIONS, [Record(b"foreign", headers={"camera": b"x"})])
    belt, door = cameras(Api(bus, storage))
    assert (belt["name"], belt["id"], belt["label"], belt["time"]) == ("belt", "new", "blue", 9)
    assert (belt["verdict"], 1 / 3 < belt["confidence"] <= 1) == ("unsure", True)
    assert door.pop("image").startswith("data:image/jpeg;base64,")
    no_answer = dict.fromkeys(["label", "confidence", "verdict", "online", "error", "size"])
    no_answer |= dict.fromkeys(["abnormal", "abnormality"])
    assert door == {"name": "door", "id": "early", "time": 5} | no_answer


def test_a_camera_whose_clock_is_set_back_is_still_shown(api, monkeypatch):
    monkeypatch.setattr(views, "REORDERED_WITHIN", 0)
    api.poll()
    for name, taken in ("before", time.time()), ("after", 1):
        api.answer(Frame(name, BLUE, "belt", taken))
    assert [camera["id"] for camera in cameras(api)] == ["after"]


def test_only_the_cameras_that_were_heard_last_are_kept(api, monkeypatch):
    monkeypatch.setattr(views, "MAX_VIEWS", 4)
    api.poll()
    api.answer(*(Frame("", BLUE, f"{n:02}") for n in [*range(4), 0, 4]))
    assert [int(camera["name"]) for camera in cameras(api)] == [0, 2, 3, 4]


@pytest.mark.parametrize("hiding", [{"shown_samples": 0}, {"record_predictions": False}])
def test_images_can_be_hidden(bus, storage, model, hiding):
    (api := Api(bus, storage, **hiding)).announce(1, model)
    api.answer(Frame("a", BLUE, "belt"))
    assert [(camera["image"], camera["label"]) for camera in cameras(api)] == [(None, "blue")]


@pytest.mark.parametrize("route", ["/cameras", "/predictions"])
def test_the_token_is_needed(bus, storage, route):
    assert Api(bus, storage, token="secret").get(route).status_code == 401
