"""Sensors from end to end: a camera over HTTP, its reader, the API and the learner."""

import time

import pytest

import support
import videos
from commands import wait_for
from home import LEFT, RIGHT, Home, route
from onstream_api.sensors import cameras, state, tracker
from onstream_core.errors import BusError
from onstream_core.library.episodes import read_episodes
from onstream_core.wire.messages import Topic
from onstream_producer.cameras import publishing, reading, sensing

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("long_deadlines")]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(state, "OUTAGE_HOLD", 0.2)
    monkeypatch.setattr(publishing, "HEARTBEAT_SECONDS", 0.2)
    monkeypatch.setattr(reading, "RECONNECT_SECONDS", 0.1)


@pytest.fixture
def yard(camera, place):
    camera.colour = "red red"
    return place | {"camera": f"yard={camera.url}/stream"}


def door_and_bin(home, camera):
    """The door is on the left and the bin on the right. The same colour means different things."""
    for name, region in ("door", LEFT), ("bin", RIGHT):
        home.add_classifier(name)
        home.draw(name, region, classifier=name)
    home.tap("door", "closed"), home.tap("bin", "out")
    home.show(camera, "blue blue", "door", "bin")
    home.tap("door", "open"), home.tap("bin", "in")


def test_two_questions_on_one_camera_have_their_own_answers(yard, camera):
    with Home(yard) as home:
        door_and_bin(home, camera)
        camera.colour = "red blue"
        home.wait_for_state("door", "closed")
        assert {s["name"]: s["state"] for s in home.read("/sensors")} == {
            "door": "closed",
            "bin": "in",
        }
        classes = {"default": [], "bin": ["out", "in"], "door": ["closed", "open"]}
        wait_for(lambda: {c["name"]: c["classes"] for c in home.read("/classifiers")} == classes)
        assert camera.requests == 2  # The first only learns that it needs a login.
        frame = home.get(f"/sensors/bin/frames/{home.sensor('bin')['frame']}").content
        assert videos.pixels_of(frame).shape == (48, 64, 3)
        assert 'onstream_sensor_state{sensor="bin",state="in"} 1.0' in home.get("/metrics").text


@pytest.mark.kafka
def test_the_same_on_kafka(yard, camera):
    test_two_questions_on_one_camera_have_their_own_answers(yard, camera)


def test_a_camera_alone_is_a_sensor_on_its_crop_and_a_still_scene_is_answered_again(yard, bus):
    with Home(yard | {"frame_crop": "32,0,64,24"}) as home:
        assert home.wait_for_state("yard", "unknown")["classifier"] == "default"
        home.tap("yard", "empty")
        assert home.sensor("yard")["region"] == [0.25, 0, 0.5, 0.5]
        (listed,) = home.read("/cameras")
        assert (listed["label"], listed["online"], listed["size"]) == ("empty", True, [128, 48])
        home.write("POST", "/classes/merge", label="empty", into="bare")
        home.wait_for_state("yard", "bare")
        assert len(support.read_all(bus, Topic.PREDICTIONS)) == 1
        home.draw("gate", LEFT)
        assert [each["name"] for each in home.read("/sensors")] == ["gate", "yard"]
        home.write("DELETE", "/sensors/yard")
        assert [(c["name"], c["label"]) for c in home.read("/cameras")] == [("yard", None)]


def test_a_dead_camera_or_reader_makes_its_sensors_unavailable(yard, camera, monkeypatch):
    with Home(yard) as home:
        closed_and_then_open(home, camera)
        camera.colour = None
        assert "it answered 503" in home.wait_for_state("yard", "unavailable")["error"]
        (listed,) = home.read("/cameras")
        assert (listed["online"], "503" in listed["error"]) == (False, True)
        assert 'onstream_camera_online{camera="yard"} 0.0' in home.get("/metrics").text
        assert home.post("/sensors/yard/label", json={"label": "open"}).status_code == 409
        camera.colour = "red red"
        home.wait_for_state("yard", "closed")
        assert home.delete("/cameras/yard").status_code == 409
        home.stop("cameras")
        monkeypatch.setattr(cameras, "SILENT_AFTER", 1)
        assert "its reader is not running" in home.wait_for_state("yard", "unavailable")["error"]
        episodes = [each["state"] for each in home.read("/sensors/yard/episodes")]
        assert episodes[:4] == ["unavailable", "closed", "unavailable", "open"]
        home.write("DELETE", "/cameras/yard")
        assert home.read("/sensors") == []


@pytest.mark.parametrize(
    "place", ["sqlite", pytest.param("pg", marks=pytest.mark.postgres)], indirect=True
)
def test_a_state_survives_a_restart_but_is_not_shown_before_the_camera_confirms_it(yard, camera):
    with Home(yard) as home:
        door_and_bin(home, camera)
        before = home.read("/sensors")
    with Home(yard, services=["serve"]) as home:
        assert wait_for(lambda: home.read("/sensors"))[0]["state"] == "unavailable"
        camera.colour = "blue red"
        home.start("cameras")
        assert home.wait_for_state("door", "open")["since"] == before[1]["since"]
        assert home.wait_for_state("bin", "out")["since"] > before[0]["since"]


def test_an_api_that_has_missed_a_still_scene_asks_for_it_again(yard, bus, monkeypatch):
    monkeypatch.setattr(tracker, "LOST_AFTER", 0.2)
    with Home(yard, services=["cameras"]) as home:
        wait_for(bus.frames_lag)
        with bus.take_frames(9):
            pass
        home.start("serve")
        wait_for(lambda: home.sensor("yard").get("frame"))


def test_a_camera_that_was_taken_out_is_forgotten_but_what_was_drawn_on_it_stays(
    yard, camera, monkeypatch
):
    monkeypatch.setattr(cameras, "SILENT_AFTER", 3)
    with Home(yard) as home:
        home.draw("door", LEFT)
    with Home(yard | {"camera": f"porch={camera.url}/stream"}) as home:
        wait_for(lambda: [each["name"] for each in home.read("/cameras")] == ["porch"])
        assert "not among the cameras" in wait_for(
            lambda: "among" in (e := home.sensor("door")["error"]) and e
        )


def test_an_episode_is_corrected_with_frames_that_differ_and_that_can_be_undone(yard, camera):
    with Home(yard | {"hold_seconds": 0}) as home:
        home.tap("yard", "closed")
        for colours in "red green", "red red", "red blue":
            home.show(camera, colours, "yard")
            time.sleep(0.3)
        episode = home.read("/sensors/yard/episodes")[0]
        assert (episode["state"], episode["until"], episode["taught"]) == ("closed", None, "closed")
        pictures = {home.get(f"/sensors/yard/frames/{each}").content for each in episode["frames"]}
        assert len(pictures) == len(episode["frames"]) == 3
        reply = home.write("POST", "/sensors/yard/label", label="open", frames=episode["frames"])
        home.wait_for_state("yard", "open")
        assert [sample["label"] for sample in home.read("/samples")] == ["open"] * 3
        assert home.read("/sensors/yard/episodes")[1]["taught"] == "open"
        home.write("POST", f"/actions/{reply['action']}/undo")
        home.wait_for_state("yard", "closed")
        assert [sample["label"] for sample in home.read("/samples")] == ["closed"]


def test_a_removed_sample_leaves_the_episodes_too(yard, camera):
    with Home(yard) as home:
        home.tap("yard", "closed")
        frame = home.sensor("yard")["frame"]
        assert home.read("/sensors/yard/episodes")[0]["frames"] == [frame]
        home.write("DELETE", route("samples", frame))
        assert not any(each["frames"] for each in home.read("/sensors/yard/episodes"))


def test_without_a_library_there_are_still_states(yard):
    with Home(yard | {"library": "off"}) as home:
        home.draw("door", LEFT)
        home.tap("door", "closed")
        assert "turned off" in home.get("/sensors/door/episodes").json()["detail"]


def closed_and_then_open(home, camera):
    home.tap("yard", "closed")
    home.show(camera, "blue blue", "yard")
    home.tap("yard", "open")


def test_frames_that_the_bus_refuses_leave_no_old_state(yard, camera, monkeypatch):
    def refuse(*_):
        raise BusError("refused")

    monkeypatch.setattr(tracker, "OVERDUE_AFTER", 2)
    monkeypatch.setattr(tracker, "LOST_AFTER", 3)
    with Home(yard) as home:
        closed_and_then_open(home, camera)
        with monkeypatch.context() as patch:
            patch.setattr(sensing.Outlets, "publish", refuse)
            camera.colour = "red red"
            assert "no answer" in home.wait_for_state("yard", "unavailable")["error"]
        home.wait_for_state("yard", "closed")


@pytest.mark.parametrize("seconds", [3, 600])
def test_a_clock_that_is_set_back_freezes_no_state(yard, camera, monkeypatch, seconds):
    monkeypatch.setattr(tracker, "LOST_AFTER", 3)
    with Home(yard) as home:
        closed_and_then_open(home, camera)
        monkeypatch.setattr(time, "time", lambda real=time.time: real() - seconds)
        camera.colour = "red red"
        home.wait_for_state("yard", "closed")


def test_an_unforeseen_failure_shows_and_passes(yard, monkeypatch, caplog):
    with Home(yard) as home:
        home.tap("yard", "closed")
        with monkeypatch.context() as patch:
            patch.delattr(tracker.Tracker, "update")
            home.wait_for_state("yard", "unavailable")
        home.wait_for_state("yard", "closed")
    assert "the thread 'sensors' has failed" in caplog.text


def test_the_whole_picture_leaves_the_reader_only_when_it_is_asked_for(yard, bus):
    def pictures():
        return [record for record in support.read_all(bus, Topic.CAMERAS) if record.headers]

    with Home(yard | {"frame_crop": "0,0,8,8"}) as home:
        home.tap("yard", "closed")
        assert pictures() == []
        assert videos.pixels_of(home.get("/cameras/yard/picture").content).shape == (48, 128, 3)
        assert len(pictures()) == 1


def test_only_a_person_s_deletion_takes_a_sensor_s_episodes(yard, camera, library, monkeypatch):
    with Home(yard) as home:
        home.tap("yard", "closed")
        home.draw("door", LEFT)
        wait_for(lambda: home.read("/sensors/door/episodes"))
        home.write("DELETE", "/sensors/door")
        assert read_episodes(library, "door") == []
    monkeypatch.setattr(cameras, "SILENT_AFTER", 3)
    with Home(yard | {"camera": f"porch={camera.url}/stream"}) as home:
        wait_for(lambda: [each["name"] for each in home.read("/sensors")] == ["porch"])
    assert "closed" in [episode.state for episode in read_episodes(library, "yard")]
