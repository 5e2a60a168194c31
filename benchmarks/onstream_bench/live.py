"""A real `onstream up`, and what a person does with it over HTTP."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from onstream_bench.commands import started
from onstream_core.errors import OnstreamError

CLIENTS = 8
TIMEOUT = 1800  # seconds
SETTLED_AFTER = 2.0  # seconds without a new model

Json = dict[str, Any]


class Photo(NamedTuple):
    id: str
    file: bytes
    label: str


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise OnstreamError("the service under test has stopped making progress")
        time.sleep(0.2)


class Service:
    def __init__(self, client: httpx2.Client, pid: int) -> None:
        self.client, self.pid = client, pid

    def get(self, route: str, **query: Any) -> Any:
        return self.client.get(route, params=query).raise_for_status().json()

    def send(self, verb: str, route: str, **body: Any) -> None:
        self.client.request(verb, route, json=body).raise_for_status()

    def learn(self, photo: Photo, **query: str) -> None:
        given = query | {"id": photo.id, "label": photo.label}
        self.client.post("/learn", content=photo.file, params=given).raise_for_status()

    def teach(self, photos: Iterable[Photo], **query: str) -> None:
        for photo in photos:
            self.learn(photo, **query)
        self.settle()

    def predict(self, photos: Sequence[Photo], *, record: bool = False) -> list[Json]:
        def ask(photo: Photo) -> Any:
            query = {"id": photo.id, "record": str(record)}
            reply = self.client.post("/predict", content=photo.file, params=query)
            return reply.raise_for_status().json()

        with ThreadPoolExecutor(CLIENTS) as pool:
            return [*pool.map(ask, photos)]

    def label(self, photos: Sequence[Photo]) -> None:
        """Labels photos from the queue, and waits until a model that has learned them is served."""
        for photo in photos:
            self.send("POST", "/feedback", id=photo.id, label=photo.label, reviewer="benchmark")
        for photo in photos:
            wait_until(lambda: self.client.get(f"/samples/{photo.id}").is_success)  # noqa: B023
        self.settle()

    def settle(self) -> None:
        """Waits until the learner has read its log, and its last model is in service."""

        def is_settled() -> bool:
            before = self.get("/status")
            time.sleep(SETTLED_AFTER)
            now, models = self.get("/status"), self.get("/models")
            is_newest = models and models[0]["serving"]
            is_whole = is_newest and models[0]["samples_seen"] == now["samples_seen"]
            return bool(is_whole and now["lag"] == 0 and now == before)

        wait_until(is_settled)


@contextmanager
def running(state: Path, command: str = "up", **values: Any) -> Iterator[Service]:
    with (
        started(state.parent, "onstream", command, state=state, port=0, **values) as process,
        httpx2.Client(base_url=process.url(), timeout=TIMEOUT, trust_env=False) as client,
    ):
        yield Service(client, process.process.pid)
