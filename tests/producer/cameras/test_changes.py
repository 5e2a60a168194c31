import av
import numpy as np
import pytest

import videos
from onstream_producer.cameras.changes import FrameSelector
from onstream_producer.cameras.display import DisplayedFrame
from onstream_producer.cameras.pictures import TimedFrame, region_of
from onstream_producer.settings import Crop, FrameSettings

RNG = np.random.default_rng(0)
SCENE = RNG.integers(40, 200, (9, 16, 3)).repeat(16, 0).repeat(16, 1).astype(float)  # 256×144


def with_box(left, side=32, colour=255):
    picture = SCENE.copy()
    picture[48 : 48 + side, left : left + side] = colour
    return picture


def selected(pictures, crop=None, **settings):
    """The numbers of the pictures that are selected, at ten pictures a second."""
    selector = FrameSelector(FrameSettings(**settings))
    frames = (av.VideoFrame.from_ndarray(p.clip(0, 255).astype(np.uint8)) for p in pictures)
    return [
        n
        for n, frame in enumerate(map(DisplayedFrame, frames))
        if selector.select(TimedFrame(frame, n / 10), {"it": region_of(crop, frame)})
    ]


def test_a_sensor_s_noise_is_no_change():
    assert selected(SCENE + RNG.normal(0, 15, SCENE.shape) for _ in range(20)) == [0]


@pytest.mark.parametrize("end", [0.6, 1.6, (1.3, 1.0, 0.7)])
def test_light_that_changes_slowly_is_no_change_but_an_object_in_it_is(end):
    gains = np.geomspace(1, end, 60)
    assert selected([*(SCENE * gain for gain in gains), with_box(0) * gains[-1]]) == [0, 60]


def test_a_sudden_change_is_selected_at_once_and_only_once():
    for changed in with_box(64), SCENE * 0.5:
        assert selected([SCENE] * 10 + [changed] * 20) == [0, 10]


def test_a_scene_that_has_long_been_still_is_looked_at_half_as_often():
    pictures = [SCENE] * 71 + [with_box(64)] * 5
    assert (selected(pictures), selected(pictures, max_fps=10)) == ([0, 72], [0, 71])


def test_another_colour_of_the_same_brightness_is_a_change():
    red, green = (with_box(64, colour=colour) for colour in [(200, 50, 50), (50, 126, 50)])
    assert selected([red] * 10 + [green] * 10) == [0, 10]


def test_something_small_or_outside_the_crop_is_no_change():
    assert selected([SCENE] * 10 + [with_box(64, side=8)] * 10) == [0]
    assert selected([SCENE] * 10 + [with_box(64)] * 10, Crop(128, 0, 128, 144)) == [0]
    assert selected([SCENE] * 10 + [with_box(64, side=8)] * 10, Crop(48, 32, 48, 48)) == [0, 10]


def test_a_movement_too_slow_to_see_between_two_frames_adds_up():
    fading_in = (SCENE + (with_box(64) - SCENE) * share for share in np.linspace(0, 1, 100))
    assert len(selected(fading_in)) > 1


def test_a_movement_is_held_to_the_top_rate_and_its_last_picture_is_selected():
    moving = [with_box(16 * n) for n in range(13)]
    assert selected(moving + moving[-1:] * 20) == [0, 5, 10, 15]
    assert selected(moving + moving[-1:] * 20, max_fps=1) == [0, 10, 20]


def test_a_scene_that_settles_just_after_a_selected_frame_is_selected_again():
    arriving, at_rest = with_box(64), with_box(68)
    assert selected([arriving] * 10 + [at_rest] * 20) == [0]  # By itself, it is too slight.
    assert selected([SCENE] * 10 + [arriving] + [at_rest] * 20) == [0, 10, 15]


def test_with_no_least_change_only_the_rate_counts():
    assert selected([SCENE] * 12, min_change=0) == [0, 5, 10]
    assert selected([SCENE] * 4, min_change=0, max_fps=10) == [0, 1, 2, 3]


def test_a_camera_may_change_its_picture_s_shape():
    assert selected([SCENE] * 10 + [videos.plain("red")] * 10) == [0, 10]
