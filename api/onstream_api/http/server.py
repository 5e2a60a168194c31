"""Uvicorn with deadlines. On its own it waits for ever for a client's headers, body or reads.

It has no public hooks for this, so pyproject.toml allows only the minor version that is tested.
"""

import socket
import time
from asyncio import Transport
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import cast

import msgspec
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from onstream_api.http.upload_budget import SMALL_UPLOAD, UploadBudget

STALL_SECONDS = 20  # for all of a request's headers, and for any pause in a body or a reply
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep a connection, so they close first
MAX_HEADER_BYTES = 256_000
MAX_PIPELINED = 100  # unanswered requests on one connection

# A client is slow once it is SLOW_SECONDS behind a pace of MIN_RATE. It is disconnected only if
# others need its connection or its share of the upload budget.
SLOW_SECONDS = 5
MIN_RATE = 10_000  # bytes a second
CROWDED = 0.75  # of max_connections


class Phase(Enum):
    """What a connection will receive next."""

    NEW_REQUEST = auto()
    HEADERS = auto()
    BODY = auto()


class Connection(HttpToolsProtocol):
    """Measures how long its client has kept the server waiting."""

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._phase = Phase.HEADERS
        self._open_requests: deque[RequestResponseCycle] = deque()  # several if pipelined
        self._header_bytes = self._body_bytes = self._unsent_bytes = 0
        self._restart_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        # Uvicorn tells only the last pipelined request, and the first would go on writing.
        for request in self._open_requests:
            request.disconnected = True
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._phase is Phase.HEADERS:
            self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._phase = Phase.HEADERS
        self._restart_clock()

    def on_headers_complete(self) -> None:
        if len(self._open_requests) >= MAX_PIPELINED:
            self.transport.abort()
            raise ConnectionAbortedError  # This stops the parser, and uvicorn catches it.
        super().on_headers_complete()
        self._open_requests.append(self.cycle)
        self._phase = Phase.BODY
        self._header_bytes = self._body_bytes = 0
        self._restart_clock()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._body_bytes += len(body)
        self._add_progress(len(body))

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._phase = Phase.NEW_REQUEST

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._open_requests.popleft()
        self._restart_clock()

    def update_clock(self) -> None:
        """Count what the client has read of its reply. Time spent on the server is not counted."""
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent_bytes:
            self._add_progress(abs(unsent - self._unsent_bytes))
            self._unsent_bytes = unsent
        expects_body = self._phase is Phase.BODY and not self.flow.read_paused
        if self._open_requests and not (unsent or expects_body):
            self._restart_clock()

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._last_progress

    @property
    def stalled(self) -> bool:
        idle = self._phase is Phase.NEW_REQUEST and not self._unsent_bytes
        return self.silent_seconds > (KEEP_ALIVE_SECONDS if idle else STALL_SECONDS)

    @property
    def slow(self) -> bool:
        return time.monotonic() - self._on_pace_until > SLOW_SECONDS

    @property
    def uploading_large_body(self) -> bool:
        return bool(self._open_requests) and self._body_bytes > SMALL_UPLOAD

    @property
    def behind_on_stream(self) -> bool:
        """Any other reply is written at once, and then no longer counts as an open request."""
        is_replying = self._open_requests and self._open_requests[0].response_started
        return bool(is_replying and self._unsent_bytes)

    def disconnect(self) -> None:
        if self._unsent_bytes or self.transport.is_closing():
            self.transport.abort()  # `close` would wait for the client to read what is unsent.
            return
        if self._open_requests and not self._open_requests[0].response_started:
            self.transport.write(_timeout_reply())
        self.transport.close()

    def _restart_clock(self) -> None:
        self._last_progress = self._on_pace_until = time.monotonic()

    def _add_progress(self, size: int) -> None:
        self._last_progress = now = time.monotonic()
        self._on_pace_until = min(now, self._on_pace_until + size / MIN_RATE)


class Server(uvicorn.Server):
    """Disconnects stalled clients always, and slow or idle ones when others need the room."""

    def __init__(
        self,
        app: ASGIApp,
        max_connections: int,
        uploads: UploadBudget,
        end_streams: Callable[[], None],
    ) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            limit_concurrency=max_connections,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self._uncrowded, self._uploads = int(CROWDED * max_connections), uploads
        self._end_streams = end_streams

    async def on_tick(self, counter: int) -> bool:
        """Uvicorn calls this ten times a second."""
        connections = [*cast("set[Connection]", self.server_state.connections)]
        for connection in connections:
            connection.update_clock()
        excess = len(connections) - self._uncrowded
        for connection in sorted(connections, key=lambda c: c.silent_seconds, reverse=True):
            blocks_uploads = self._uploads.exhausted and connection.uploading_large_body
            if connection.stalled or (connection.slow and (excess > 0 or blocks_uploads)):
                connection.disconnect()
                excess -= 1
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Does not wait for the reader of a stream to catch up."""
        for connection in [*cast("set[Connection]", self.server_state.connections)]:
            if connection.behind_on_stream:
                connection.disconnect()
        self._end_streams()
        await super().shutdown(sockets)


def _timeout_reply() -> bytes:
    body = msgspec.json.encode({"detail": "the upload stalled or was too slow: send it again"})
    return (
        b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n"
        b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    )
