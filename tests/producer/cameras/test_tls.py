import re
import socket
import ssl
import subprocess
from datetime import datetime
from types import SimpleNamespace

import pytest
import trustme

import videos
from onstream_producer.cameras.errors import LoginError, VideoError
from videos import colour_at

LOGIN = "admin:[hunter2"
PLAYLIST = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\npart.ts\n#EXT-X-ENDLIST\n"


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """One that this machine trusts."""
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "authorities.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authorities.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return authority


def pem(certificate):
    return certificate.private_key_and_cert_chain_pem.bytes()


def self_signed():
    """As cameras make them: the only name is the factory's address, and is in the subject."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -"
    return subprocess.check_output(
        [*command.split(), "-subj", "/CN=192.168.1.64"], stderr=subprocess.DEVNULL
    )


UNTRUSTED = {
    "self-signed": lambda _: self_signed(),
    "unknown authority": lambda _: pem(trustme.CA().issue_cert("127.0.0.1")),
    "other name": lambda authority: pem(authority.issue_cert("other.test")),
    "other address": lambda authority: pem(authority.issue_cert("192.0.2.1")),
    "expired": lambda ca: pem(ca.issue_cert("127.0.0.1", not_after=datetime(2001, 1, 1))),
}


@pytest.fixture
def camera(authority, tmp_path):
    def show(certificate):
        (tmp_path / "camera.pem").write_bytes(certificate)
        camera.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        camera.tls.load_cert_chain(tmp_path / "camera.pem")

    with videos.HttpCamera(LOGIN) as camera:
        camera.show, camera.url = show, f"https://{LOGIN}@127.0.0.1:{camera.server_port}"
        yield camera


def advice_for(url, cause="not trusted"):
    """What the error says to add to the URL."""
    with pytest.raises(VideoError, match=cause) as refusal:
        colour_at(url)
    assert "hunter2" not in str(refusal.value)
    return re.search(r"end the URL with (\S+)$", str(refusal.value))[1]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_certificate_from_a_trusted_authority_needs_no_step(camera, authority, host):
    camera.show(pem(authority.issue_cert(host)))
    assert colour_at(camera.url.replace("127.0.0.1", host) + "/stream") == "red"


@pytest.mark.parametrize("kind", UNTRUSTED)
def test_an_untrusted_camera_is_sent_nothing_until_the_advice_is_followed(camera, authority, kind):
    camera.show(UNTRUSTED[kind](authority))
    pin = advice_for(f"{camera.url}/stream")
    assert camera.requests == 0
    assert colour_at(f"{camera.url}/stream{pin}") == "red"
    assert colour_at(f"{camera.url}/photo?size=1{pin}") == "red"
    with pytest.raises(LoginError):
        colour_at(f"{camera.url}/stream{pin}".replace("hunter2", "hunter3"))


def test_a_fingerprint_admits_no_other_certificate_even_a_valid_one(camera, authority):
    camera.show(self_signed())
    pin = advice_for(f"{camera.url}/stream")
    camera.show(pem(authority.issue_cert("127.0.0.1")))
    renewed = advice_for(f"{camera.url}/stream{pin}", "not the one that its URL names")
    assert camera.requests == 0
    assert colour_at(f"{camera.url}/stream{renewed}") == "red"


@pytest.mark.parametrize("is_pinned", [False, True])
def test_the_connection_that_carries_the_password_is_checked_too(camera, authority, is_pinned):
    """The reader connects again after the camera has asked for a login."""
    camera.show(self_signed() if is_pinned else pem(authority.issue_cert("127.0.0.1")))
    pin, genuine = advice_for(f"{camera.url}/stream") if is_pinned else "", camera.tls
    camera.show(self_signed())
    impostor = camera.tls
    camera.tls = SimpleNamespace(
        wrap_socket=lambda *a, **k: (impostor if camera.requests else genuine).wrap_socket(*a, **k)
    )
    advice_for(f"{camera.url}/stream{pin}", "its certificate is not")
    assert camera.requests == 1


@pytest.mark.parametrize("pin", ["", "#sha256=" + "0" * 64], ids=len)
def test_a_camera_that_is_off_is_not_blamed_on_its_certificate(authority, pin):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(VideoError, match="Connection refused"):
            colour_at(f"https://127.0.0.1:{closed.getsockname()[1]}/{pin}")


def test_a_proxy_is_not_sent_the_password(camera, monkeypatch):
    camera.show(self_signed())
    pin = advice_for(f"{camera.url}/stream")
    with videos.HttpCamera(LOGIN) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.delenv("no_proxy")
        assert colour_at(f"{camera.url}/stream{pin}") == "red"
    assert proxy.requests == 0


def test_a_redirect_to_an_untrusted_camera_is_explained(camera):
    camera.show(self_signed())
    with videos.HttpCamera(LOGIN) as plain:
        plain.replies["/"] = 302, {"Location": camera.url.replace(f"{LOGIN}@", "")}, []
        url = f"http://{LOGIN}@127.0.0.1:{plain.server_port}"
        pin = advice_for(url, f"redirects to https://127.0.0.1:{camera.server_port}, so put that")
    assert camera.requests == 0
    assert colour_at(f"{camera.url}/photo{pin}") == "red"


def test_a_redirect_cannot_end_tls(camera, authority):
    camera.show(pem(authority.issue_cert("127.0.0.1")))
    with videos.HttpCamera(LOGIN) as plain:
        camera.replies["/"] = 302, {"Location": f"http://127.0.0.1:{plain.server_port}"}, []
        with pytest.raises(VideoError, match="without TLS"):
            colour_at(camera.url)
    assert plain.requests == 0


def test_a_port_that_does_not_speak_tls_is_named(camera):
    with pytest.raises(VideoError, match="does not speak TLS"):
        colour_at(f"{camera.url}/stream")


def test_the_login_is_not_sent_unchecked_to_the_parts_of_a_playlist(camera, authority, tmp_path):
    camera.show(pem(authority.issue_cert("127.0.0.1")))
    camera.files["/live.m3u8"] = PLAYLIST
    camera.recording = videos.write_colours(tmp_path / "part.ts", "blue").read_bytes()
    pin = advice_for(f"{camera.url}/live.m3u8", "a playlist with a login")
    assert camera.requests == 4  # the challenge and the playlist, and both again for FFmpeg
    assert colour_at(f"{camera.url}/live.m3u8{pin}") == "blue"


@pytest.mark.stack
@pytest.mark.parametrize("kind", ["valid", "self-signed", "other name"])
def test_an_rtsps_camera_is_checked_in_the_same_way(authority, tmp_path, kind):
    make = UNTRUSTED.get(kind, lambda authority: pem(authority.issue_cert("127.0.0.1")))
    (tmp_path / "camera.pem").write_bytes(make(authority))
    video = videos.write_colours(tmp_path / "a.mp4", "red", frames=30)
    server = videos.rtsp_camera(video, 0, LOGIN, "--certificate=camera.pem")
    try:
        url = server.printed(r"rtsps://\S+").replace("//", f"//{LOGIN}@")
        assert colour_at(url if kind == "valid" else url + advice_for(url)) == "red"
    finally:
        server.end()
