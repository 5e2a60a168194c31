import pytest

from onstream_core.errors import OnstreamError, SettingError
from onstream_producer.cameras.sources import parse_sources
from onstream_producer.settings import FrameSettings


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("rtsp://admin:hunter2@cam.test:554/live", ["cam.test"]),
        ("RTSP://admin:hunter2@hunter2, hunter2@cam.test", ["cam.test"]),
        ("rtsp://cam.test/user=admin&password=hunter2&channel=1", ["cam.test"]),
        ("https://[::1]/video?token=hunter2", ["::1"]),
        ("belt=rtsp://a:hunter2@a.test/1 door=/dev/video0", ["belt", "door"]),
        (" rtsp://a.test/1, rtsp://a.test/2;http://b.test\n", ["a.test", "a.test-2", "b.test"]),
        ("/dev/video1\r\ndemo", ["video1", "demo"]),
        (["a=rtsp://a.test", "a=rtsp://b.test"], ["a", "a-2"]),
    ],
)
def test_each_source_has_its_own_name_which_holds_no_password(given, names):
    sources = parse_sources(given)
    assert [source.name for source in sources] == names
    assert "hunter2" not in repr(sources)


@pytest.mark.parametrize("name", ["my belt, day 1.mp4", "take=2.mp4", "12:30.mp4"])
def test_a_file_may_have_any_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).touch()
    (source,) = parse_sources(name)
    assert (source.name, source.kind, source.address) == (name, "file", str(tmp_path / name))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("rtsp://admin:hunter2/x@cam.test/live", "%2F"),
        ("rtsp://admin:x@hunter2#y@cam.test/live", "%23"),
        ("rtsp://admin:hunter2", "HOST"),
        ("rtsp://admin:hunter2@[cam/live", "HOST"),
        ("rtps://admin:hunter2@cam.test", "must start with one of rtsp"),
        ("rtsp:/admin:hunter2@cam.test", "camera 1 is not a file"),
        ("cam.test/live?password=hunter2" + "0" * 300, "camera 1 is not a file"),
        ("https://admin:hunter2@cam.test#sha256=abc", "64 hexadecimal digits"),
        ("https://admin:hunter2@cam.test#sha256=", "64 hexadecimal digits"),
        ("http://admin:hunter2@cam.test#sha256=" + "0" * 64, "must end an https://"),
        ("absent.mp4", "absent.mp4 is not a file"),
        ([""], "camera 1 is not a file"),
    ],
)
def test_a_mistake_is_explained_without_the_password(given, message):
    with pytest.raises(OnstreamError, match=message) as refusal:
        parse_sources(given)
    assert "hunter2" not in str(refusal.value)


def test_a_fingerprint_may_be_written_as_a_browser_shows_it():
    (source,) = parse_sources("https://cam.test/video#sha256=" + ":".join(["AB"] * 32))
    assert (source.address, source.fingerprint) == ("https://cam.test/video", "ab" * 32)


def test_one_crop_serves_every_source_or_each_has_its_own():
    assert FrameSettings().crops(2) == [None, None]
    assert FrameSettings(frame_crop="1, 2, 3, 4").crops(2) == [(1, 2, 3, 4)] * 2
    for crop in ["1,2,3,4", "5,6,7,8"], "1,2,3,4 5,6,7,8":
        assert FrameSettings(frame_crop=crop).crops(2) == [(1, 2, 3, 4), (5, 6, 7, 8)]
        with pytest.raises(SettingError, match="one for each"):
            FrameSettings(frame_crop=crop).crops(3)


@pytest.mark.parametrize("crop", ["1,2,3", "-1,2,3,4", "0,0,0.5,0.5", "0,0,0,9", "640x480+0+0"])
def test_a_crop_in_another_form_is_refused(crop):
    with pytest.raises(SettingError, match="X,Y,WIDTH,HEIGHT"):
        FrameSettings(frame_crop=crop)
