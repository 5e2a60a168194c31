"""Answers a camera's request for a login, by Basic or Digest (RFC 7616).

httpx2's `DigestAuth` looks only at the first digest of a header that holds nothing else, and lacks
SHA-512-256.
"""

import hashlib
import os
import re
import secrets
import socket
from base64 import b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from http.client import HTTPException, parse_headers
from urllib.parse import unquote_to_bytes

from onstream_producer.cameras import tls
from onstream_producer.cameras.errors import LoginError
from onstream_producer.cameras.sources import Source

Challenge = dict[str, str]  # its parameters and its `scheme`, by names in lower case

REFUSED = "the login was refused: check the user name and password"
HASHES = {
    "MD5": "md5",
    "SHA": "sha1",
    "SHA1": "sha1",
    "SHA256": "sha256",
    "SHA512": "sha512",
    "SHA512256": "sha512_256",
}
PARAMETER = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:\\.|[^"\\])*)"|([^\s,]*)))?')
RTSP_PORT = 554


def parse_challenges(headers: Iterable[str]) -> list[Challenge]:
    """Each `WWW-Authenticate` header may hold several."""
    challenges: list[Challenge] = []
    for match in PARAMETER.finditer(", ".join(headers)):
        name, quoted, bare = match.groups()
        if quoted is None and bare is None:
            challenges.append({"scheme": name.lower()})
        elif challenges:
            challenges[-1][name.lower()] = re.sub(r"\\(.)", r"\1", quoted) if quoted else bare or ""
    return challenges


def credentials(source: Source) -> tuple[str, str]:
    """The user and password, with a character for each byte, as HTTP's headers have them."""
    user, _, password = source.login.partition(":")
    return _unquoted(user), _unquoted(password)


def _unquoted(text: str) -> str:
    return unquote_to_bytes(os.fsencode(text)).decode("latin-1")


def basic_token(source: Source) -> str:
    return b64encode(":".join(credentials(source)).encode("latin-1")).decode()


def authorization(source: Source, challenges: Sequence[Challenge], target: str) -> str:
    """Answers the first digest that it can, since Basic would show the password."""
    if not source.login:
        raise LoginError("it asks for a login: write its URL as SCHEME://USER:PASSWORD@HOST/PATH")
    for challenge in challenges:
        if challenge["scheme"] == "digest" and _algorithm(challenge) in HASHES:
            return _digest(*credentials(source), challenge, target)
    if any(challenge["scheme"] == "basic" for challenge in challenges):
        return f"Basic {basic_token(source)}"
    raise LoginError(
        f"it asks for a login by {_names(challenges) or 'no named method'}, which onstream "
        "cannot give: allow Digest with MD5 or SHA-256, or Basic, in the camera's settings"
    )


def _algorithm(challenge: Challenge) -> str:
    return challenge.get("algorithm", "MD5").upper().removesuffix("-SESS").replace("-", "")


def _names(challenges: Sequence[Challenge]) -> str:
    names = (
        f"{each.get('algorithm', 'MD5')} digest" if each["scheme"] == "digest" else each["scheme"]
        for each in challenges
    )
    return re.sub(r"[^\w -]", "", " or ".join(dict.fromkeys(names)))[:100]


def _digest(user: str, password: str, challenge: Challenge, target: str) -> str:
    def hashed(*parts: str) -> str:
        data = ":".join(parts).encode("latin-1")
        return hashlib.new(HASHES[_algorithm(challenge)], data).hexdigest()

    realm, nonce = challenge.get("realm", ""), challenge.get("nonce", "")
    count, client_nonce = "00000001", secrets.token_hex(8)
    quoted = {"username": user, "realm": realm, "nonce": nonce, "uri": target}
    quoted |= {name: challenge[name] for name in challenge.keys() & {"opaque"}}
    bare = {name: challenge[name] for name in challenge.keys() & {"algorithm"}}
    secret, request, protection = hashed(user, realm, password), ["GET", target], []
    if bare.get("algorithm", "").lower().endswith("-sess"):
        secret, quoted["cnonce"] = hashed(secret, nonce, client_nonce), client_nonce
    if offered := re.findall(r"[\w-]+", challenge.get("qop", "").lower()):
        qop = "auth-int" if offered == ["auth-int"] else "auth"
        request += [hashed("")] if qop == "auth-int" else []
        protection, quoted["cnonce"] = [count, client_nonce, qop], client_nonce
        bare |= {"qop": qop, "nc": count}
    quoted["response"] = hashed(secret, nonce, *protection, hashed(*request))
    escaped = {name: re.sub(r'["\\]', r"\\\g<0>", value) for name, value in quoted.items()}
    fields = {name: f'"{value}"' for name, value in escaped.items()} | bare
    return "Digest " + ", ".join(f"{name}={value}" for name, value in fields.items())


def ffmpeg_refusal(source: Source, challenges: Sequence[Challenge]) -> LoginError:
    """FFmpeg knows only MD5, and reads several digests as one."""
    others = [c for c in challenges if c["scheme"] == "digest" and _algorithm(c) != "MD5"]
    if not others:
        return LoginError(REFUSED)
    return LoginError(
        f"it asks for a login by {_names(others)}, which FFmpeg cannot give for video: set the "
        "camera's digest algorithm to MD5 alone, or use its snapshot or Motion JPEG URL"
    )


def rtsp_challenges(source: Source, timeout: float) -> list[Challenge]:
    """What an RTSP camera asks for, which FFmpeg does not tell. No login is sent."""
    if not source.login:  # One in the path would count as another wrong try.
        return []
    url = source.url
    request = f"DESCRIBE {url.geturl()} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n"
    with suppress(OSError, HTTPException, UnicodeError):
        if source.uses_tls:
            camera: socket.socket = tls.connect(source, tls.context_for(source), timeout)
        else:
            camera = socket.create_connection((url.hostname, url.port or RTSP_PORT), timeout)
        with camera, camera.makefile("rb") as reply:
            camera.sendall(request.encode())
            reply.readline(1024)
            return parse_challenges(parse_headers(reply).get_all("WWW-Authenticate", []))
    return []
