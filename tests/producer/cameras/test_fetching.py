import html
import io
import json
import logging
import threading
import time
from itertools import chain, repeat
from urllib.parse import quote, quote_plus

import pytest
from PIL import Image

import support
import videos
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_producer.cameras import decoding
from onstream_producer.cameras.errors import LoginError, VideoError
from onstream_producer.cameras.fetching import HttpCamera
from onstream_producer.cameras.photos import split_jpegs
from onstream_producer.cameras.sources import parse_sources
from videos import colour_at, frames_at

RED, BLUE = (support.encode(videos.plain(colour), "JPEG") for colour in ("red", "blue"))
MULTIPART = "multipart/x-mixed-replace; boundary=frame"
PARTS = {
    "usual": b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nFILE\r\n",
    "ESP32": b"Content-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nFILE\r\n--frame\r\n",
    "no length": b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\nFILE",
    "wrong length": b"--frame\r\nContent-Length: 7\r\n\r\nFILE\r\n",
    "other boundary": b"==a (b)==\n\nFILE\n",
    "bare": b"FILE",
}


def served(camera, pieces, kind="image/jpeg", path="/it", status=200, **headers):
    camera.replies[path] = status, {"Content-Type": kind} | headers, pieces
    return camera.url + path


def colours_at(url, **limits):
    with frames_at(url, **limits) as frames:
        return [videos.colour_of(videos.pixels_in(frame)) for frame in frames]


def saved(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_motion_jpeg_is_read_whatever_lies_between_its_frames(camera, part, is_chunked):
    parts = [
        PARTS[part].replace(b"LENGTH", b"%d" % len(f)).replace(b"FILE", f) for f in (RED, BLUE)
    ]
    chunks = [b"%x\r\n%b\r\n" % (len(each), each) for each in [*parts, b""]]
    if is_chunked:
        url = served(camera, chunks, MULTIPART, **{"Transfer-Encoding": "chunked"})
    else:
        url = served(camera, parts, "application/octet-stream")
    assert colours_at(url) == ["red", "blue"]


@pytest.mark.parametrize("step", [1, 2, 3, 7, 10_000])
def test_files_are_split_by_their_own_markers_wherever_the_chunks_end(step):
    files = [
        saved(videos.plain("red"), exif=b"Exif\0\0" + BLUE),
        RED[:-20],
        saved(videos.plain("blue"), progressive=True),
        RED[:2] + b"\xff\xff" + RED[2:],
        BLUE,
    ]
    stream = BLUE[-30:] + b"".join(files)
    chunks = (stream[start : start + step] for start in range(0, len(stream), step))
    assert [*split_jpegs(chunks, Limits())] == files


@pytest.mark.parametrize(
    ("format", "kind"),
    [("JPEG", "image/jpg"), ("JPEG", "text/html"), ("PNG", "text/plain"), ("GIF", "image/gif")],
)
def test_a_snapshot_needs_no_length_and_no_right_type(camera, format, kind, caplog):
    photo = support.encode(videos.plain("red"), format)
    assert (colours_at(served(camera, [photo], kind)), caplog.messages) == (["red"], [])


def test_a_snapshot_is_taken_though_the_camera_does_not_hang_up(camera):
    taken = threading.Event()
    assert colours_at(served(camera, chain([RED], iter(taken.wait, True)))) == ["red"]
    taken.set()


def test_a_snapshot_is_turned_upright(camera):
    (exif := Image.Exif())[274] = 6
    with frames_at(served(camera, [saved(videos.side_by_side("red blue"), exif=exif)])) as frames:
        frame = next(frames)
    assert frame.size == (48, 128)
    assert videos.colour_of(videos.pixels_in(frame)[:64]) == "red"


def test_a_frame_that_is_not_looked_at_is_not_decoded(camera, monkeypatch):
    load, loaded = images.load, []
    monkeypatch.setattr(images, "load", lambda *args: loaded.append(1) or load(*args))
    with frames_at(served(camera, [RED] * 20, MULTIPART)) as frames:
        assert [frame.size for frame in frames] == [(64, 48)] * 20
    assert len(loaded) == 1


def test_a_frame_with_too_many_pixels_is_refused_by_its_header(camera):
    huge = RED.replace(b"\x08\0\x30\0\x40", b"\x08" + (15_000).to_bytes(2) * 2)
    with frames_at(served(camera, [RED, huge], MULTIPART)) as frames:
        assert next(frames).size == (64, 48)
        with pytest.raises(VideoError, match="more than 100 megapixels"):
            videos.pixels_in(next(frames))


@pytest.mark.parametrize(
    ("start", "filler", "kind", "status", "cause"),
    [
        (RED[:-2], b"\0", "image/jpeg", 200, "0.1 MB without a whole frame"),
        (b"\x89PNG", b"\0", "image/png", 200, "0.1 MB without a whole frame"),
        (b"--frame", b"\0", MULTIPART, 200, "0.1 MB without a whole frame"),
        (b"busy", b" ", "text/plain", 200, '"busy"'),
        (b"", b"x", "text/html", 401, "login was refused"),
        (b"", b"x", "text/html", 302, "redirects without end"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_an_endless_reply_is_given_up(camera, start, filler, kind, status, cause):
    class Endless:
        def __iter__(self):
            return chain([start], repeat(filler * 4096))

    with pytest.raises(VideoError, match=cause):
        colour_at(served(camera, Endless(), kind, status=status, Location="/it"), max_upload_mb=0.1)


def test_a_frame_that_trickles_for_ever_is_given_up(camera, monkeypatch):
    monkeypatch.setattr(decoding, "TIMEOUT", 2)
    monkeypatch.setattr("onstream_producer.cameras.fetching.FRAME_TIMEOUTS", 0.05)
    trickle = (time.sleep(0.01) or b"\0" for _ in repeat(0))
    with pytest.raises(VideoError, match="no whole JPEG"):
        colour_at(served(camera, chain([RED[:-2]], trickle)))


@pytest.mark.parametrize(
    ("kind", "text", "shown"),
    [
        ("application/json", '{"error":\n "login failed"}', '{"error": "login failed"}'),
        ("image/jpeg", "login failed\r\n", "login failed"),
        ("text/html", "<style>p {}</style><title>Sign in</title><p>now", "Sign in now"),
        ("text/xml", "<?xml version='1.0'?><a><b>Locked</b></a>", "Locked"),
        ("text/xml", "<error why='locked'/>", "<error why='locked'/>"),
    ],
)
def test_text_in_place_of_a_picture_is_quoted_and_not_tried_again_soon(camera, kind, text, shown):
    with pytest.raises(LoginError) as refusal:
        colour_at(served(camera, [text.encode()], kind, "/login"))
    assert f'"{shown}"' in str(refusal.value)


@pytest.mark.parametrize("escape", [str, quote, quote_plus, html.escape, json.dumps])
def test_a_password_that_the_reply_repeats_is_hidden(camera, escape, caplog):
    caplog.set_level(logging.DEBUG)
    secret = 'hunter3 <é"&/'
    text = f"denied: {escape(secret)} {escape('hunter2/@')} hunter4 {camera.authorization}"
    path = f"/user=a_password=hunter4_x=1?pwd={quote(secret, '')}"
    with pytest.raises(LoginError, match=r"denied: .*Basic …") as refusal:
        colour_at(served(camera, [text.encode()], "text/plain", path))
    assert "hunter" not in str(refusal.value) + caplog.text


def test_a_redirect_is_followed_but_the_login_stays_on_its_host(camera):
    assert colour_at(served(camera, [], status=302, Location="/photo")) == "red"
    with videos.HttpCamera("other:login") as other:
        url = served(camera, [], status=302, Location=f"http://localhost:{other.server_port}")
        with pytest.raises(LoginError, match="redirects to localhost, which asks for a login"):
            colour_at(url)
    assert (other.requests, other.logins) == (1, [])


def test_a_reply_whose_headers_break_the_rules_is_still_read(camera):
    headers = {"Content-Length": len(RED), "Frame Number": 1}
    assert colour_at(served(camera, [RED], path="/a%40d.jpg", **headers)) == "red"


@pytest.mark.parametrize("text", [b"#EXTM3U\n", b"<MPD>", b"v=0\r\ns=door\r\n"])
def test_text_that_describes_a_video_is_left_to_ffmpeg(camera, text):
    (source,) = parse_sources(served(camera, [text], "text/plain"))
    with HttpCamera(source, Limits(), 5, threading.Event()) as http, http.fetch() as photos:
        assert photos is None


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.flv"])
def test_real_video_is_left_to_ffmpeg(camera, name, tmp_path):
    video = videos.write_colours(tmp_path / name, "blue").read_bytes()
    assert colour_at(served(camera, [video], "text/plain")) == "blue"
