import wave

import av
import numpy as np
import pytest

import support
import videos
from onstream_core.config.limits import Limits
from onstream_core.errors import DataError
from onstream_producer.cameras.files import selected_frames
from onstream_producer.cameras.sources import Source, parse_sources
from onstream_producer.readers.sources import open_data
from onstream_producer.settings import Crop, FrameSettings, StreamSettings

BT709 = 1


def read(path, crop=None, **limits):
    frames = selected_frames(Source.of_file(path), FrameSettings(), crop, Limits(**limits))
    return [(round(seconds, 3), videos.pixels_of(image)) for seconds, image in frames]


def colours(path, crop=None):
    return [(seconds, videos.colour_of(pixels)) for seconds, pixels in read(path, crop)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[(name, "libx264") for name in ("a.mp4", "a.ts", "a.h264", "a.flv")],
        *[("a.avi", "mpeg4"), ("a.mpg", "mpeg2video"), ("a.wmv", "wmv2")],
    ],
)
def test_each_scene_comes_once_with_its_time(name, codec, tmp_path):
    path = videos.write_colours(tmp_path / name, "red", "red", "blue", "green", codec=codec)
    assert colours(path) == [(0, "red"), (1, "blue"), (1.5, "green")]


def test_time_goes_on_where_two_recordings_were_joined(tmp_path):
    parts = [videos.write_colours(tmp_path / f"{c}.ts", c, c) for c in ("red", "blue")]
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert colours(tmp_path / "both.ts") == [(0, "red"), (1, "blue")]


def test_a_phone_s_video_is_turned_upright_before_the_crop(tmp_path):
    stored = np.hstack([videos.plain("red"), videos.plain("blue")])
    path = videos.write_video(
        tmp_path / "a.mov", [stored], prepare=lambda stream: stream.set_display_rotation(-90)
    )
    assert read(path)[0][1].shape == (128, 48, 3)
    assert colours(path, Crop(0, 0, 48, 64)) == [(0, "red")]
    assert colours(path, Crop(0, 64, 48, 64)) == [(0, "blue")]


def test_a_large_picture_is_shrunk_and_keeps_its_colours(tmp_path):
    green = av.VideoFrame.from_ndarray(videos.plain("green", 2048, 64))
    frame = green.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
    with av.open(tmp_path / "a.mp4", "w") as video:
        stream = video.add_stream("libx264", 10, width=2048, height=64, colorspace=BT709)
        video.mux(stream.encode(frame) + stream.encode())
    ((_, pixels),) = read(tmp_path / "a.mp4")
    assert pixels.shape == (32, 1024, 3)
    assert pixels.mean(axis=(0, 1)) == pytest.approx(support.COLOURS["green"], abs=4)


def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    with wave.open(str(tmp_path / "sound.avi"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(800))
    videos.write_colours(tmp_path / "small.mp4", "red")
    causes = {
        "text.mp4": "it is not a video",
        "sound.avi": "it has no video",
        "absent.mp4": "No such file",
        "small.mp4": "crop 0,0,65,48 reaches outside its 64×48 picture",
    }
    for name, cause in causes.items():
        with pytest.raises(DataError, match=f"cannot use {name}: {cause}"):
            read(tmp_path / name, Crop(0, 0, 65, 48))


@pytest.mark.slow
def test_the_demo_s_video_shows_no_image_that_is_learned_or_evaluated():
    data = open_data(StreamSettings(data="demo"))
    known = {videos.pixels_of(data.image(item)).tobytes() for item in [*data.train, *data.test]}
    with av.open(parse_sources("demo")[0].address) as video:
        shown = {frame.to_ndarray().tobytes() for frame in video.decode()}
    assert {len(image) for image in shown} == {len(image) for image in known}
    assert len(shown - known) == 600
