"""Fetches snapshots and Motion JPEG over HTTP.

httpx2's errors and its log may quote the URL or a reply, so neither leaves this module.
"""

import logging
import os
import re
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from urllib.request import proxy_bypass

import httpx2

from onstream_core.config.limits import Limits
from onstream_core.images.formats import suffix_of
from onstream_producer.cameras import logins, photos, replies, tls
from onstream_producer.cameras.errors import LoginError, VideoError
from onstream_producer.cameras.photos import Photo, Size
from onstream_producer.cameras.sources import Source

MAX_REDIRECTS = 8
FRAME_TIMEOUTS = 6  # A whole frame may take this many times as long as the camera may be silent.
SIGNATURE_BYTES, TEXT_BYTES = 16, 8192
BINARY = re.compile(b"[\0-\x08\x0e-\x1f]")
PLAYLIST = re.compile(rb"#EXTM3U|<MPD\b|\Av=0\r?\n")  # HLS, DASH and SDP
PHOTO_SUFFIXES = (".png", ".webp", ".bmp")  # known even when the reply states another type


class Photos:
    """The photos in one reply, for `live_frames`."""

    def __init__(self, photos: Iterator[Photo]) -> None:
        self._photos = photos

    def packets(self) -> Iterator[Photo]:
        return self._photos

    def decode(self, packet: Photo) -> list[Photo]:
        return [packet]


class HttpCamera(ExitStack):
    def __init__(
        self, source: Source, limits: Limits, timeout: float, stop: threading.Event
    ) -> None:
        super().__init__()
        self.challenges: list[logins.Challenge] = []  # the last that it made
        self._source, self._limits, self._timeout, self._stop = source, limits, timeout, stop
        self._upright: dict[Size, Size] = {}
        self._deadline = 0.0
        self._client: httpx2.Client | None = None
        for name in "httpx2", "httpcore2":
            logging.getLogger(name).setLevel(logging.WARNING)

    @contextmanager
    def fetch(self) -> Iterator[Photos | None]:
        """Gives None if the reply is for FFmpeg to read."""
        self._expect_frame()
        try:
            if response := self._get():
                with closing(response):
                    if files := self._files_in(response):
                        yield Photos(self._photos(files))
                        return
        except httpx2.TimeoutException:
            raise VideoError(f"it sent nothing for {self._timeout:g} s") from None
        except httpx2.ConnectError as error:
            raise VideoError(self._connection_fault(error)) from None
        except httpx2.ProxyError:
            raise VideoError("the proxy refused it: add its host to no_proxy") from None
        except httpx2.HTTPError:
            raise VideoError("its reply broke off, or is damaged") from None
        except (httpx2.InvalidURL, UnicodeError):
            raise VideoError("its URL, or that of http_proxy, is not valid") from None
        yield None  # Many cameras take one client at a time, so the reply has been closed.

    def _new_client(self) -> httpx2.Client:
        """It takes the proxy that FFmpeg would. Small cameras cannot spare an idle connection."""
        source, proxy = self._source, os.environ.get("http_proxy", "")
        is_direct = source.fingerprint or proxy_bypass(source.url.hostname or "")
        return httpx2.Client(
            headers={"Connection": "close", "Accept-Encoding": "identity"},
            verify=tls.context_for(source),
            proxy=proxy if proxy.startswith("http://") and not is_direct else None,
            trust_env=False,
            timeout=self._timeout,
        )

    def _get(self) -> httpx2.Response | None:
        """Follows redirects and logs in. httpx2 would read each body on the way, however long."""
        client = self._client = self._client or self.enter_context(self._new_client())
        request = client.build_request("GET", self._source.url.geturl())
        host = request.url.host
        for _ in range(2 * MAX_REDIRECTS):
            try:
                response = client.send(request, stream=True)
            except httpx2.RemoteProtocolError:  # FFmpeg takes headers that break HTTP's rules.
                return None
            if response.is_success:
                return response
            response.close()
            url, status = request.url, response.status_code
            if moved := response.next_request:
                if url.scheme == "https" and moved.url.scheme != "https":
                    raise VideoError("it redirects to a URL without TLS: give that URL instead")
                request = client.build_request("GET", moved.url)
            elif status == 401 and url.host != host:
                raise LoginError(f"it redirects to {url.host}, which asks for a login: use its URL")
            elif status == 401 and "Authorization" not in request.headers:
                request = self._login(client, response)
            elif status in (401, 403):
                raise LoginError(logins.REFUSED)
            else:
                answer = f"it answered {status} {httpx2.codes.get_reason_phrase(status)}".strip()
                raise VideoError(answer + (": check the URL" if status in (400, 404) else ""))
        raise VideoError("it redirects without end: check the URL")

    def _login(self, client: httpx2.Client, refusal: httpx2.Response) -> httpx2.Request:
        """Each fetch asks for a new challenge, since a camera may count a stale one as wrong."""
        refusal.headers.encoding, url = "latin-1", refusal.request.url
        self.challenges = logins.parse_challenges(refusal.headers.get_list("WWW-Authenticate"))
        login = logins.authorization(self._source, self.challenges, url.raw_path.decode())
        return client.build_request("GET", url, headers={b"Authorization": login.encode("latin-1")})

    def _files_in(self, response: httpx2.Response) -> Iterator[bytes] | None:
        """Goes by the first bytes where it can, since cameras often state the wrong type."""
        chunks, head, has_ended = self._chunks(response), b"", False
        while not has_ended and (
            len(head) < SIGNATURE_BYTES or (len(head) < TEXT_BYTES and not BINARY.search(head))
        ):
            chunk = next(chunks, b"")
            head, has_ended = head + chunk, not chunk
        body, stated = chain([head], chunks), response.headers.get("Content-Type", "").lower()
        before, has_jpeg, _ = head.partition(photos.START)
        if not head.strip():
            raise VideoError("its reply is empty")
        if not has_jpeg and not BINARY.search(head):
            if PLAYLIST.search(head):
                return None
            text = head[:TEXT_BYTES].decode(response.encoding or "utf-8", "replace")
            whole_words = text if has_ended else text.rpartition(" ")[0]
            quoted = replies.quote(whole_words, self._source)
            raise LoginError(
                f'it answered with text, not a picture: "{quoted}". Check the URL and the login'
            )
        if has_jpeg and not before.strip() and stated.startswith("image/"):
            return islice(photos.split_jpegs(body, self._limits), 1)  # It may never hang up.
        if stated.startswith("multipart/") or (has_jpeg and not BINARY.search(before)):
            return photos.split_jpegs(body, self._limits)
        if stated.startswith("image/") or suffix_of(head) in PHOTO_SUFFIXES:
            return photos.whole_file(body, self._limits)
        return None

    def _chunks(self, response: httpx2.Response) -> Iterator[bytes]:
        for chunk in response.iter_bytes():
            if self._stop.is_set() or time.monotonic() > self._deadline:
                seconds = FRAME_TIMEOUTS * self._timeout
                raise VideoError(f"it sent no whole JPEG or photo in {seconds:g} s")
            yield chunk

    def _photos(self, files: Iterator[bytes]) -> Iterator[Photo]:
        for file in files:
            self._expect_frame()
            yield Photo(file, self._limits, self._upright)

    def _expect_frame(self) -> None:
        self._deadline = time.monotonic() + FRAME_TIMEOUTS * self._timeout

    def _connection_fault(self, error: httpx2.ConnectError) -> str:
        cause: BaseException | None = error
        while cause and not isinstance(cause, OSError):
            cause = cause.__cause__ or cause.__context__
        if not isinstance(cause, ssl.SSLError):
            return getattr(cause, "strerror", None) or "no connection can be made"
        url = error.request.url
        origin = f"{url.scheme}://{url.netloc.decode()}"
        fault = tls.connection_fault(replace(self._source, address=origin), self._timeout)
        fault = fault or "its certificate is not the same on each connection"
        if url.origin == httpx2.URL(self._source.url.geturl()).origin:
            return fault
        return f"it redirects to {origin}, so put that in its URL. There, {fault}"
