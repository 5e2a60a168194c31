from fractions import Fraction

import av
import numpy as np
import pytest

import videos
from onstream_core.config.limits import Limits
from onstream_producer.cameras.decoding import open_video
from onstream_producer.cameras.errors import VideoError
from onstream_producer.cameras.sources import Source

COLOURS = np.array([(200, 40, 40), (40, 160, 60), (50, 70, 190), (128, 128, 128), (30, 30, 30)])
SDR, PQ, HLG = 1, 16, 18
GAMUTS = {  # from linear sRGB, by ITU-T H.273's code
    1: np.eye(3),
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]],
}
MATRIX_CODES = {"ITU709": 1, "ITU601": 6, "BT2020": 9}


def shown(path, **limits):
    with open_video(Source.of_file(path), Limits(**limits)) as video:
        return [videos.pixels_in(timed.frame) for timed in video.recorded_frames()]


def signal(light, transfer):
    """BT.2100's encodings, with white at 203 nits."""
    if transfer == PQ:
        power = (light * 0.0203) ** (2610 / 16384)
        return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    if transfer == HLG:
        scene = light * 0.203 * (light * 0.203 @ [0.2627, 0.678, 0.0593])[:, None] ** (-1 / 6)
        bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 0.1)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return 1.055 * light ** (1 / 2.4) - 0.055


def through_video(path, light, primaries, transfer, matrix="BT2020", levels="MPEG"):
    stripes = signal(light @ np.transpose(GAMUTS[primaries]), transfer)[None] * 65_535
    pixels = stripes.repeat(16, 0).repeat(16, 1).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(pixels, "rgb48le").reformat(
        format="yuv420p10le", dst_colorspace=matrix, dst_color_range=levels
    )
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 10, {"qp": "0"}, width=frame.width, height=16)
        stream.pix_fmt, stream.color_range = "yuv420p10le", frame.color_range
        stream.color_primaries, stream.color_trc = primaries, transfer
        stream.colorspace = MATRIX_CODES[matrix]
        video.mux(stream.encode(frame) + stream.encode())
    return shown(path)[0][8, 8::16].astype(int)


@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
@pytest.mark.parametrize(
    "codes",
    [
        *[(9, transfer, "BT2020") for transfer in (HLG, PQ, SDR)],
        *[(12, SDR, "ITU709"), (1, SDR, "ITU709"), (1, SDR, "ITU601")],
    ],
)
def test_colours_come_out_in_srgb(codes, levels, tmp_path):
    light = ((COLOURS / 255 + 0.055) / 1.055) ** 2.4
    assert through_video(tmp_path / "a.mov", light, *codes, levels) == pytest.approx(COLOURS, abs=7)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_highlights_above_white_keep_their_order(transfer, tmp_path):
    greys = np.array([[1.0], [1.5], [4.0]]).repeat(3, 1)
    white, brighter, brightest = through_video(tmp_path / "a.mov", greys, 9, transfer)[:, 1]
    assert 240 < white < brighter < brightest


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_each_display_matrix_is_followed(turns, is_mirrored, tmp_path):
    stored = np.vstack([videos.side_by_side("red green"), videos.side_by_side("blue blue")])

    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)

    (pixels,) = shown(videos.write_video(tmp_path / "a.mov", [stored], prepare=prepare))
    expected = np.rot90(stored, turns)[:, :: -1 if is_mirrored else 1]
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 8


@pytest.mark.parametrize(
    ("name", "ratio", "degrees", "shape"),
    [
        *[(name, 2, 0, (240, 320)) for name in ("a.mp4", "a.mkv", "a.ts", "a.h264")],
        ("a.mp4", "3/4", 0, (240, 120)),
        ("a.mp4", 2, 90, (320, 240)),
    ],
)
def test_pixels_are_made_square(name, ratio, degrees, shape, tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(ratio)
        stream.set_display_rotation(degrees)

    path = videos.write_video(tmp_path / name, [videos.plain("red", 160, 240)], prepare=prepare)
    assert shown(path)[0].shape[:2] == shape


@pytest.mark.parametrize(
    ("name", "codec"), [("a.h264", "libx264"), ("a.ts", "libx264"), ("a.m2v", "mpeg2video")]
)
def test_frames_with_too_many_pixels_are_not_decoded(name, codec, tmp_path, monkeypatch):
    monkeypatch.setattr("onstream_producer.cameras.decoding.SPARE_PIXELS", 0)
    path = tmp_path / name
    small, large = (
        videos.write_video(path, [videos.plain("red", side, side)] * 3, codec).read_bytes()
        for side in (64, 512)
    )
    for data in large, small + large:
        path.write_bytes(data)
        with open_video(Source.of_file(path), Limits(max_megapixels=0.2)) as video:
            sizes = set()
            with pytest.raises(VideoError, match=r"more than 0\.2 megapixels.*max_megapixels"):
                sizes.update(f.width for p in video.packets() for f in video._decoded(p))
            assert sizes <= {64}
    monkeypatch.undo()
    assert shown(path, max_megapixels=0.27)[-1].shape == (512, 512, 3)
