"""Parses what `--camera` names. A URL may hold a password anywhere, so only its host is shown."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import SplitResult, urlsplit

from onstream_core.errors import ESCAPING, DataError, SettingError
from onstream_core.wire.records import normal_form
from onstream_producer.readers.files import printable
from onstream_producer.readers.sources import DEMO

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mjpg", ".mjpeg", ".h264", ".h265", ".hevc"),
}
SCHEMES = ("rtsp", "rtsps", "http", "https")
TLS_PORTS = {"rtsps": 322, "https": 443}
PIN = "#sha256="  # at the end of a URL, before the fingerprint of the one certificate to trust
MAX_NAME_LENGTH = 64
NAME = r"\w[\w-]*="
# A password or a file's name may hold spaces and commas, so text is split only before a source.
BETWEEN_SOURCES = re.compile(rf"[\s,;]+(?=(?:{NAME})?(?:\w+://|/dev/))|\s*\n")


@dataclass(frozen=True)
class Source:
    name: str
    kind: Literal["file", "device", "stream"]
    address: str = field(repr=False)
    fingerprint: str | None = None

    @property
    def uses_tls(self) -> bool:
        return self.address.partition("://")[0] in TLS_PORTS

    @property
    def login(self) -> str:
        """A stream's USER:PASSWORD as it was written, or nothing."""
        return re.split("[/?#]", self.address.partition("://")[2])[0].rpartition("@")[0]

    @property
    def url(self) -> SplitResult:
        """A stream's URL without its login. `urlsplit` would refuse and quote some passwords."""
        return urlsplit(self.address.replace(f"://{self.login}@", "://", 1))

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        # FFmpeg would take the start of a relative path such as 12:30.mp4 for a protocol.
        return cls(printable(path.name), "file", str(path.expanduser().absolute()))


def parse_sources(given: str | list[str] | None) -> list[Source]:
    """Returns the sources, each with a name of its own."""
    texts = BETWEEN_SOURCES.split(given.strip()) if isinstance(given, str) else given or []
    sources: dict[str, Source] = {}
    for number, text in enumerate(map(str.strip, texts), 1):
        source = _parse(text, number)
        name = normal_form(source.name[:MAX_NAME_LENGTH])
        while name in sources:
            name += f"-{number}"
        sources[name] = replace(source, name=name)
    return [*sources.values()]


def _parse(text: str, number: int) -> Source:
    if (named := re.match(NAME, text)) and not _is_file(text):
        return replace(_locate(text[named.end() :], number), name=named[0].removesuffix("="))
    return _locate(text, number)


def _locate(text: str, number: int) -> Source:
    if "://" in text:
        return _stream(text, number)
    if text == "demo":
        return replace(Source.of_file(DEMO / "camera.mkv"), name="demo")
    if _is_file(text):
        return Source.of_file(Path(text))
    if re.fullmatch(r"/dev/(video\d+|v4l/.+)", text):  # It may be plugged in later.
        return Source(Path(text).name, "device", text)
    may_be_mistyped_url = re.search("[@=?]", text)
    shown = printable(text) if text and not may_be_mistyped_url else f"camera {number}"
    raise DataError(
        f"{shown} is not a file: "
        "give --camera a video file, an rtsp:// or http:// URL, or a device such as /dev/video0"
    )


def _is_file(text: str) -> bool:
    """`Path.is_file` would raise an error that quotes a URL which is too long for a file's name."""
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113


def _stream(url: str, number: int) -> Source:
    url, is_pinned, fingerprint = url.partition(PIN)
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in SCHEMES:
        raise SettingError(f"camera {number}'s URL must start with one of {', '.join(SCHEMES)}")
    # If a password has a bare / ? or #, part of it would pass for the host.
    authority, *path = re.split("[/?#]", rest, maxsplit=1)
    try:
        parts = urlsplit("//" + authority.rpartition("@")[2])
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or "@" in "".join(path):
        raise SettingError(
            f"camera {number}'s URL is not SCHEME://USER:PASSWORD@HOST:PORT/PATH. {ESCAPING}"
        )
    fingerprint = fingerprint.replace(":", "").lower()  # Browsers and OpenSSL show it as AB:CD:…
    source = Source(host, "stream", f"{scheme.lower()}://{rest}", fingerprint or None)
    if is_pinned and not (source.uses_tls and re.fullmatch("[0-9a-f]{64}", fingerprint)):
        raise SettingError(
            f"camera {number}'s {PIN} must end an https:// or rtsps:// URL, "
            "with a fingerprint of 64 hexadecimal digits"
        )
    return source
