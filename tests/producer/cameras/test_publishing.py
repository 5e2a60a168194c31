import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import av
import pytest

import support
import videos
from commands import wait_for
from onstream_core.bus.embedded import EmbeddedBus
from onstream_core.errors import BusDownError
from onstream_core.wire.messages import Topic
from onstream_producer.cameras import decoding, reading
from onstream_producer.cameras.publishing import Cameras
from onstream_producer.settings import ProducerConfig


@pytest.fixture(autouse=True)
def no_long_pauses(monkeypatch):
    monkeypatch.setattr(reading, "RECONNECT_SECONDS", 0.02)
    monkeypatch.setattr(reading, "RETRY_SECONDS", 0.02)


@pytest.fixture
def bus_down(monkeypatch):
    down, publish = threading.Event(), EmbeddedBus.publish

    def publish_unless_down(*args):
        if down.is_set():
            raise BusDownError("the bus is down")
        publish(*args)

    monkeypatch.setattr(EmbeddedBus, "publish", publish_unless_down)
    down.set()
    return down


@contextmanager
def running(place, source, **values):
    cameras = Cameras(ProducerConfig.of(place | {"camera": source, "max_fps": 100} | values))
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(cameras.run, stop)
        try:
            yield future
        finally:
            stop.set()
            future.result()


def shown(bus):
    return [
        videos.colour_of(videos.pixels_of(r.value)) for r in support.read_all(bus, Topic.FRAMES)
    ]


@support.both_buses
def test_videos_are_played_side_by_side_each_with_its_name_crop_and_times(place, bus, tmp_path):
    path, started = videos.write_colours(tmp_path / "a.mp4", "red", "blue", frames=2), time.time()
    with running(place, [f"belt={path}", str(path)], frame_crop="0,0,8,8 0,0,16,8") as future:
        future.result()
    records = support.read_all(bus, Topic.FRAMES)
    assert len({record.key for record in records}) == 4
    for name, width in (b"belt", 8), (b"a.mp4", 16):
        taken = {float(r.headers["time"]): r for r in records if r.headers["camera"] == name}
        first, second = sorted(taken)
        assert started - 0.01 < first < second < time.time() + 0.01
        assert second - first == pytest.approx(0.2, abs=0.1)
        assert videos.pixels_of(taken[second].value).shape == (8, width, 3)


def test_a_long_gap_in_a_recording_is_cut_short(place, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_GAP", 0.1)
    with av.open(tmp_path / "a.mkv", "w") as video:
        stream = video.add_stream("mpeg4", 1, width=64, height=48)
        for seconds, colour in (0, "red"), (3000, "blue"):
            frame = av.VideoFrame.from_ndarray(videos.plain(colour))
            frame.pts = seconds
            video.mux(stream.encode(frame))
    with running(place, str(tmp_path / "a.mkv")):
        wait_for(lambda: shown(bus) == ["red", "blue"])


def test_a_video_can_be_repeated(place, bus, tmp_path):
    path = videos.write_colours(tmp_path / "a.mp4", "red", "blue", frames=1)
    with running(place, str(path), loop=True):
        wait_for(lambda: shown(bus)[:4] == ["red", "blue"] * 2)


def test_a_video_waits_for_the_bus(place, bus, bus_down, tmp_path, caplog):
    path = videos.write_colours(tmp_path / "a.mp4", "red", "blue", frames=1)
    with running(place, str(path)) as future:
        wait_for(lambda: "the bus is down" in caplog.text)
        bus_down.clear()
        future.result()
    assert shown(bus) == ["red", "blue"]


@pytest.mark.slow
def test_a_recording_at_a_url_is_played_once(place, bus, camera, tmp_path):
    path = videos.write_colours(tmp_path / "a.mkv", "red", "green", "blue")
    camera.recording = path.read_bytes()
    with running(place, f"{camera.url}/a.mkv") as future:
        future.result()
    assert shown(bus) == ["red", "green", "blue"]


@pytest.mark.parametrize("path", ["stream", "photo"])
def test_a_live_camera_is_followed_through_an_outage(path, place, bus, camera, caplog):
    with running(place, f"{camera.url}/{path}?password=hunter2"):
        wait_for(lambda: shown(bus) == ["red"])
        camera.colour, requests = None, camera.requests
        wait_for(lambda: camera.requests > requests + 6)
        camera.colour = "blue"
        wait_for(lambda: shown(bus) == ["red", "blue"])
    connected, *_, again = caplog.messages
    assert connected == again == "camera 127.0.0.1 shows 64×48 pixels"
    assert caplog.text.count("cannot be read: it answered 503 Service Unavailable") == 1
    assert "hunter2" not in caplog.text + repr(support.read_all(bus, Topic.FRAMES))


def test_a_damaged_photo_is_passed_over_until_there_are_no_others(
    place, bus, camera, caplog, monkeypatch
):
    monkeypatch.setattr(reading, "DAMAGED_FOR", 0.2)
    red, blue = (support.encode(videos.plain(colour), "JPEG") for colour in ("red", "blue"))
    camera.replies["/"] = 200, {"Content-Type": "multipart/x-mixed-replace"}, [blue[:-20], red]
    with running(place, camera.url):
        wait_for(lambda: camera.requests > 4)
        assert (shown(bus), caplog.messages) == (["red"], ["camera 127.0.0.1 shows 64×48 pixels"])
        camera.replies["/"][2].pop()
        wait_for(lambda: "its frames cannot be decoded" in caplog.text)


def test_a_still_scene_is_sent_once_the_bus_is_back(place, bus, camera, bus_down, caplog):
    with running(place, f"{camera.url}/stream"):
        wait_for(lambda: "the bus is down" in caplog.text)
        bus_down.clear()
        wait_for(lambda: shown(bus) == ["red"])


def test_a_wrong_password_is_reported_and_not_tried_again_soon(place, camera, caplog):
    with running(place, camera.url.replace("hunter2", "hunter3")):
        wait_for(lambda: caplog.messages)
    assert "check the user name and password. Trying again every 60 s" in caplog.text
    assert "hunter" not in caplog.text


@pytest.mark.parametrize(("scheme", "cause"), [("rtsp", "did not answer"), ("http", "nothing for")])
def test_a_camera_that_hangs_is_given_up_and_the_others_go_on(
    scheme, cause, place, bus, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(decoding, "TIMEOUT", 0.2)
    path = videos.write_colours(tmp_path / "a.mp4", "red", frames=1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://admin:hunter2@127.0.0.1:{silent.getsockname()[1]}/live"
        with running(place, [url, str(path)]):
            wait_for(lambda: cause in caplog.text and shown(bus) == ["red"])
    assert "hunter2" not in caplog.text
