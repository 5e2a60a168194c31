import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

import videos
from onstream_core.config.limits import Limits
from onstream_producer.cameras import live
from onstream_producer.cameras.decoding import open_video
from onstream_producer.cameras.sources import Source


@pytest.fixture
def no_frame_is_too_old():
    """Overrides the folder's fixture: these tests have their own clock, and use the real limit."""


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_old_packets_are_dropped_at_the_next_key_frame_and_no_sooner(clock):
    buffer = live.PacketBuffer()
    for number in range(45):
        clock.now = number / 10
        buffer.put(SimpleNamespace(number=number, is_keyframe=number % 20 == 0))
    assert [a.packet.number for a in iter(lambda: buffer.take(0), None)] == [*range(40, 45)]


def test_a_reader_that_was_held_up_gets_no_old_frame(clock, tmp_path):
    path = videos.write_colours(tmp_path / "a.mp4", "red", "green", "blue", frames=3)
    green_arrived, resumed = threading.Event(), threading.Event()

    def packets(video):
        for number, packet in enumerate(video.packets()):
            if number == 6:
                green_arrived.set()
                resumed.wait(60)
            yield packet

    with open_video(Source.of_file(path), Limits()) as video:
        camera = SimpleNamespace(packets=lambda: packets(video), decode=video.decode)
        with closing(live.live_frames(camera, threading.Event())) as frames:
            first = next(frames)
            green_arrived.wait(60)
            clock.now += 2
            resumed.set()
            seen = [videos.pixels_in(timed.frame) for timed in [first, *frames]]
    assert [*map(videos.colour_of, seen)] == ["red", "blue", "blue", "blue"]
