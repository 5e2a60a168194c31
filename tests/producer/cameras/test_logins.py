import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.request import parse_http_list, parse_keqv_list

import pytest

import videos
from onstream_producer.cameras import logins
from onstream_producer.cameras.errors import LoginError
from onstream_producer.cameras.sources import parse_sources
from videos import colour_at

HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}


def digest(algorithm, qop="auth"):
    challenge = f'Digest realm="a, Basic b", nonce="{algorithm}=", algorithm={algorithm}'
    return challenge + (f', qop="{qop}"' if qop else "")


def require_digest(camera, *challenges):
    def accepts(authorization, path):
        if not (authorization or "").startswith("Digest "):
            return False
        sent = parse_keqv_list(parse_http_list(authorization.removeprefix("Digest ")))
        algorithm, qop = sent["algorithm"], sent.get("qop")

        def h(text):
            return hashlib.new(HASHES[algorithm.removesuffix("-sess")], text.encode()).hexdigest()

        a1 = h("admin:a, Basic b:hunter2/@")
        a1 = h(f"{a1}:{algorithm}=:{sent['cnonce']}") if algorithm.endswith("-sess") else a1
        a2 = h(f"GET:{path}:{h('')}" if qop == "auth-int" else f"GET:{path}")
        middle = f"{sent['nc']}:{sent['cnonce']}:{qop}:" if qop else ""
        return sent["response"] == h(f"{a1}:{algorithm}=:{middle}{a2}")

    camera.challenges, camera.accepts = challenges, accepts


@pytest.mark.parametrize(
    "challenges",
    [
        *[[digest(algorithm)] for algorithm in (*HASHES, "MD5-sess", "SHA-256-sess")],
        *[[digest("MD5", qop)] for qop in ("", "auth-int", "auth-int, auth")],
        [digest("MD5"), digest("SHA-256")],
        [digest("SHA-256"), digest("MD5")],
        [digest("SM3"), digest("SHA-256")],
        [f'Negotiate, Basic realm="b", {digest("SHA-256")}, {digest("MD5")}'],
    ],
)
def test_any_digest_is_answered_with_one_login(camera, challenges):
    require_digest(camera, *challenges)
    assert colour_at(f"{camera.url}/photo{{1}}%d.jpg?a=100%") == "red"
    assert len(camera.logins) == 1
    with pytest.raises(LoginError, match="check the user name and password"):
        colour_at(f"{camera.url}/stream".replace("hunter2", "hunter3"))
    assert len(camera.logins) == 2


def test_the_example_of_rfc_7616(monkeypatch):
    client_nonce = "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ"
    monkeypatch.setattr(logins.secrets, "token_hex", lambda _: client_nonce)
    header = (
        'Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm=SHA-256, '
        'nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"'
    )
    (source,) = parse_sources("http://Mufasa:Circle%20of%20Life@cam.test")
    answer = logins.authorization(source, logins.parse_challenges([header]), "/dir/index.html")
    assert "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1" in answer


@pytest.mark.parametrize(
    ("written", "password"),
    [("My%40dog1", "My@dog1"), ("100%25d", "100%d"), *[(p, p) for p in ("5%", "{a}[:+ @", "pä€")]],
)
def test_a_password_may_hold_any_character(written, password):
    with videos.HttpCamera(f"admin:{password}") as camera:
        url = f"http://admin:{written}@127.0.0.1:{camera.server_port}/photo.jpg"
        assert (colour_at(url), len(camera.logins)) == ("red", 1)


def test_a_login_that_is_missing_or_cannot_be_given_is_named(camera):
    with pytest.raises(LoginError, match="it asks for a login: write"):
        colour_at(f"http://127.0.0.1:{camera.server_port}/photo")
    camera.challenges = ["NTLM", digest("SM3")]
    with pytest.raises(LoginError, match="by ntlm or SM3 digest"):
        colour_at(f"{camera.url}/photo")
    assert not camera.logins


def test_a_digest_that_ffmpeg_lacks_is_named_and_the_advice_works(camera, tmp_path):
    camera.recording = videos.write_colours(tmp_path / "a.ts", "blue").read_bytes()
    require_digest(camera, digest("SHA-256"))
    with pytest.raises(LoginError, match=r"SHA-256 digest.*MD5 alone"):
        colour_at(f"{camera.url}/a.ts")
    require_digest(camera, digest("MD5"))
    assert colour_at(f"{camera.url}/a.ts") == "blue"


@pytest.mark.parametrize(
    ("offered", "cause"),
    [
        (["SHA-256"], "by SHA-256 digest"),
        (["MD5", "SHA-256"], "by SHA-256 digest"),
        (["MD5"], "check the user name"),
    ],
)
def test_the_digest_of_an_rtsp_camera_that_refuses_is_named(offered, cause):
    challenges = "".join(f"WWW-Authenticate: {digest(each)}\r\n" for each in offered)

    def refuse(server):
        for _ in range(2):
            with server.accept()[0] as client, client.makefile() as lines:
                for line in lines:
                    if line.startswith("CSeq"):
                        number = line.strip()
                    elif not line.strip():
                        client.sendall(f"RTSP/1.0 401 No\r\n{number}\r\n{challenges}\r\n".encode())

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(10)
        pool.submit(refuse, server)
        with pytest.raises(LoginError, match=cause):
            colour_at(f"rtsp://admin:hunter2@127.0.0.1:{server.getsockname()[1]}/live")
