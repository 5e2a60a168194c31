"""Deadlines and the upload budget, on real sockets to a server on 127.0.0.1."""

import json
import select
import socket
import threading
import time
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest

import support
from api_client import BLUE, Api
from commands import TIMEOUT, wait_for
from onstream_api import address
from onstream_api.http import server, upload_budget
from onstream_api.monitoring import answer_feed
from onstream_api.settings import ServerSettings
from onstream_core.wire import feedback
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic

NEVER = 10 * TIMEOUT  # A deadline that cannot pass within a test.
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"
STREAM = b"GET /predictions HTTP/1.1\r\n\r\n"
LARGE = support.encode(support.pixels("red", side=400), "BMP")  # 480 kB


def post(size):
    return b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size


def reply(client):
    """The status and the body of the next reply."""
    with HTTPResponse(client) as response:
        response.begin()
        return response.status, response.read()


def readable(client, seconds=0):
    """Whether the server has replied or closed the connection."""
    return bool(select.select([client], [], [], seconds)[0])


class LiveApi:
    def __init__(self, api, stack):
        self._stack, self.uploads = stack, api.context.uploads
        self.api, self.feed = api, api.context.feed
        self._server = server.Server(
            api.app, api.context.settings.max_connections, self.uploads, self.feed.close
        )
        listener = address.listen(ServerSettings(port=0))
        self._address = listener.getsockname()
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()
        stack.callback(self.stop)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    @property
    def connections(self):
        return len(self._server.server_state.connections)

    def send(self, data=b""):
        """Open a connection, send `data`, and leave it open."""
        client = self._stack.enter_context(socket.create_connection(self._address, TIMEOUT))
        client.sendall(data)
        return client

    def status(self, request):
        with self.send(request) as client:
            return reply(client)[0]

    def stream(self):
        """Open `GET /predictions`, and return once its headers have come."""
        client = self.send(STREAM)
        (response := self._stack.enter_context(HTTPResponse(client))).begin()
        assert response.getheader("content-type").startswith("text/event-stream")
        return client, response

    def predict(self, *names):
        records = [feedback.prediction(name, BLUE, "blue", 1, 5.0) for name in names]
        self.api.bus.publish(Topic.PREDICTIONS, records)
        self.feed.poll()

    def block_a_stream(self):
        """Fill the buffers of a stream that is not read."""
        self.stream()
        wait_for(lambda: self.predict("x" * 2 * 10**6) or self._is_behind())

    def _is_behind(self):
        return any(c.behind_on_stream for c in [*self._server.server_state.connections])

    def hold_budget(self):
        """Stall an upload that has reserved the whole budget."""
        client = self.send(post(len(LARGE)) + LARGE[:-1])
        wait_for(lambda: not self.uploads.free)
        return client


@pytest.fixture
def serve(bus, storage, model, monkeypatch, caplog):
    """Starts a server with only the given deadlines, and room for one `LARGE` upload."""

    def serve(stall=NEVER, slow=NEVER, keep_alive=NEVER, wait=NEVER, **values):
        monkeypatch.setattr(server, "STALL_SECONDS", stall)
        monkeypatch.setattr(server, "SLOW_SECONDS", slow)
        monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", keep_alive)
        monkeypatch.setattr(upload_budget, "WAIT_SECONDS", wait)
        monkeypatch.setattr(upload_budget, "CAPACITY", len(LARGE))
        api = Api(bus, storage, max_upload_mb=len(LARGE) / 1e6, **values)
        api.announce(1, model)
        return LiveApi(api, stack)

    with ExitStack() as stack:
        yield serve
    records = *caplog.get_records("call"), *caplog.get_records("teardown")
    assert not [record for record in records if record.exc_info]


STALLS = {
    "nothing sent": b"",
    "half of the headers": b"POST /predict HTTP/1.1\r\nContent-Le",
    "half of the body": post(len(BLUE)) + BLUE[:99],
    "half of a chunk": b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nff\r\nab",
    "half of a refused body": post(10**9) + BLUE,
    "half of a second request": HEALTH + b"GET /hea",
}


def test_stalled_clients_are_disconnected(serve):
    api = serve(stall=1)
    clients = {name: api.send(data) for name, data in STALLS.items()}
    received = {name: client.makefile("rb").read() for name, client in clients.items()}
    assert {name: data[9:12] for name, data in received.items()} == {
        "nothing sent": b"",
        "half of the headers": b"",
        "half of the body": b"408",
        "half of a chunk": b"408",
        "half of a refused body": b"413",
        "half of a second request": b"200",
    }
    assert "stalled" in json.loads(received["half of the body"].split(b"\r\n\r\n")[1])["detail"]


@pytest.mark.parametrize(
    ("start", "piece"),
    [(b"GET /healthz HTTP/1.1\r\nCookie: ", b"a"), (HEALTH, b"\r\n")],
    ids=["headers", "blank lines after a request"],
)
def test_trickling_does_not_extend_the_deadline_for_a_request(serve, start, piece):
    api = serve(stall=0.6, keep_alive=0.6)
    client = api.send(start)
    if start == HEALTH:
        reply(client)

    def trickle():
        with suppress(ConnectionError):
            client.sendall(piece)
        return readable(client)

    wait_for(trickle)


def test_oversized_headers_are_refused(serve):
    api = serve()
    client = api.send(b"GET /healthz HTTP/1.1\r\nCookie: ")
    with suppress(ConnectionError):
        client.sendall(b"a" * 4 * server.MAX_HEADER_BYTES)
    assert reply(client) == (400, b"The request's headers are too large.")


def test_pipelined_requests_are_answered_up_to_a_limit(serve):
    api = serve()
    last = b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    within = api.send(HEALTH * (server.MAX_PIPELINED - 1) + last)
    assert within.makefile("rb").read().count(b"200 OK") == server.MAX_PIPELINED
    assert api.send(HEALTH * server.MAX_PIPELINED + last).recv(1) == b""


def test_a_slow_upload_that_keeps_moving_succeeds(serve):
    client = serve(stall=1.5, slow=0.1).send(post(len(BLUE)))
    for n in range(len(BLUE)):
        client.sendall(BLUE[n : n + 1])
        time.sleep(2 / len(BLUE))
    assert json.loads(reply(client)[1])["label"] == "blue"


def test_an_idle_connection_outlives_the_stall_deadline_while_there_is_room(serve):
    api = serve(stall=1, slow=0.1)
    reply(idle := api.send(HEALTH))
    assert api.send().recv(1) == b""  # This one was opened later, and has timed out.
    idle.sendall(HEALTH)
    assert reply(idle)[0] == 200


@pytest.mark.parametrize("requests", [1, 20], ids=["one request", "pipelined"])
def test_a_client_that_never_reads_its_reply_is_disconnected(serve, requests, monkeypatch):
    listen = address.listen

    def listen_with_small_buffers(settings):
        listener = listen(settings)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        return listener

    monkeypatch.setattr(address, "listen", listen_with_small_buffers)
    api = serve(stall=0.3)
    client = api.send(b"GET /swagger/swagger-ui-bundle.js HTTP/1.1\r\n\r\n" * requests)
    assert readable(client, TIMEOUT)
    wait_for(lambda: api.connections == 0)


@pytest.mark.parametrize("data", [b"", HEALTH, post(99)], ids=["silent", "keep-alive", "upload"])
def test_slow_clients_make_room_when_connections_run_out(serve, data, monkeypatch):
    api = serve(max_connections=8)
    for _ in range(10):
        client = api.send(data)
        if data == HEALTH:
            reply(client)
    wait_for(lambda: api.connections >= 7)
    assert api.status(HEALTH) == 503
    monkeypatch.setattr(server, "SLOW_SECONDS", 0.2)
    wait_for(lambda: api.connections <= 6)
    wait_for(lambda: api.status(post(len(BLUE)) + BLUE) == 200)


def test_a_large_upload_waits_for_the_budget_and_a_small_one_does_not(serve):
    api = serve()
    holder, waiter = api.hold_budget(), api.send(post(len(LARGE)) + LARGE)
    wait_for(lambda: api.uploads.exhausted)
    assert api.status(post(len(BLUE)) + BLUE) == 200
    assert not readable(waiter)
    holder.sendall(LARGE[-1:])
    assert (reply(holder)[0], reply(waiter)[0]) == (200, 200)
    wait_for(lambda: api.uploads.free == len(LARGE))


def test_a_stalled_upload_gives_its_budget_to_a_waiting_one(serve):
    api = serve(slow=1)
    holder, small = api.hold_budget(), api.send(post(len(BLUE)))
    assert api.status(post(len(LARGE)) + LARGE) == 200
    assert reply(holder)[0] == 408
    small.sendall(BLUE)
    assert reply(small)[0] == 200


def test_an_upload_that_waits_too_long_gets_503(serve):
    api = serve(wait=0.1)
    api.hold_budget()
    chunked = b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n" % len(LARGE)
    for start in post(len(LARGE)), chunked:
        status, body = reply(api.send(start + LARGE))
        assert (status, b"too many large uploads" in body) == (503, True)


def test_time_spent_waiting_for_the_budget_does_not_count_as_a_stall(serve):
    api = serve(stall=1, wait=1.5)
    api.uploads.free = 0
    assert api.status(post(len(LARGE)) + LARGE) == 503


def event(response):
    """The fields of a stream's next event."""
    lines = iter(response.readline, b"\n")
    return dict(line.decode().rstrip("\n").split(":", 1) for line in lines)


def test_a_stream_gives_the_answers_from_its_start_on_and_outlasts_the_deadlines(
    serve, monkeypatch
):
    api = serve()
    api.api.bus.publish(Topic.PREDICTIONS, [feedback.prediction("old", BLUE, "blue", 1, 5.0)])
    _, response = api.stream()
    for name in "STALL_SECONDS", "SLOW_SECONDS", "KEEP_ALIVE_SECONDS":
        monkeypatch.setattr(server, name, 0.3)
    assert api.send().recv(1) == b""  # The deadlines have passed.
    api.api.answer(Frame("a\N{CAT}", BLUE, "belt", 7.5))
    api.feed.poll()
    answer = json.loads(event(response)["data"])
    asked = api.api.post("/predict", content=BLUE).json()
    same = {name: asked[name] for name in ("label", "confidence", "verdict", "novelty")}
    same |= {"abnormal": None, "abnormality": None}
    assert answer.pop("time") > answer.pop("taken") == 7.5
    assert answer == {"id": "a\N{CAT}", "camera": "belt", "sensor": None, "model_version": 1} | same


def test_a_quiet_stream_sends_comments(serve, monkeypatch):
    monkeypatch.setattr("fastapi.routing._PING_INTERVAL", 0.01)
    assert event(serve().stream()[1]) == {"": " ping"}


def test_streams_take_a_quarter_of_the_connections_and_free_them_on_leaving(serve):
    api = serve(max_connections=8)
    first, _ = api.stream(), api.stream()
    assert (api.status(STREAM), api.status(HEALTH)) == (429, 200)
    for part in first:
        part.close()
    wait_for(lambda: len(api.feed.subscribers) == 1)
    api.stream()


def test_a_slow_reader_is_told_how_many_answers_it_missed(serve, monkeypatch):
    monkeypatch.setattr(answer_feed, "MAX_UNSENT", 2)
    api = serve()
    _, response = api.stream()
    with monkeypatch.context() as held_up:
        held_up.setattr(answer_feed.Subscriber, "take", lambda _: (0, []))
        api.predict(*"abcde")
    assert event(response) == {"event": " gap", "data": ' {"missed":3}'}
    assert [json.loads(event(response)["data"])["id"] for _ in range(2)] == ["d", "e"]


def test_a_reader_that_has_stopped_is_disconnected(serve, monkeypatch):
    (api := serve()).block_a_stream()
    monkeypatch.setattr(server, "STALL_SECONDS", 0)
    wait_for(lambda: not api.feed.subscribers)


def test_stopping_ends_every_stream_and_waits_for_no_reader(serve, caplog):
    (api := serve()).block_a_stream()
    _, response = api.stream()
    api.stop()
    assert (response.read(), caplog.messages) == (b"", [])
