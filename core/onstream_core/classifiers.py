"""Runs a service's work for each classifier besides `default`, as they are made and deleted."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from onstream_core.background import in_background
from onstream_core.bus import BusConfig, open_bus
from onstream_core.bus.tail import Tail
from onstream_core.errors import BusDownError, BusError, OnstreamError
from onstream_core.installed import naming_missing_extras
from onstream_core.outages import REFUSAL_PAUSE, OutageLog
from onstream_core.wire.layout import Layout

POLL_SECONDS = 0.25
RESTART_SECONDS = 10

Work = Callable[[str, threading.Event], object]  # from a classifier's id, and when to stop


class Crew:
    """A thread for each classifier. One that fails starts again, and the others go on."""

    def __init__(self, service: str, work: Work) -> None:
        self._service, self._work = service, work
        self._members: dict[str, tuple[threading.Thread, threading.Event]] = {}  # by id

    def follow(self, layout: Layout) -> None:
        """It never waits for a thread to start or stop."""
        for its_id, (thread, stop) in [*self._members.items()]:
            if its_id not in layout.classifiers.values():
                stop.set()
            if not thread.is_alive():
                del self._members[its_id]
        for name, its_id in layout.classifiers.items():
            if its_id not in self._members:
                stop = threading.Event()
                thread = threading.Thread(target=self._run, args=(name, its_id, stop), name=its_id)
                self._members[its_id] = thread, stop
                thread.start()

    def __contains__(self, its_id: str) -> bool:
        return its_id in self._members

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.follow(Layout())
        for thread, _stop in self._members.values():
            thread.join()

    def _run(self, name: str, its_id: str, stop: threading.Event) -> None:
        failures = OutageLog(f"Trying again every {RESTART_SECONDS} s.")
        while not stop.is_set():
            try:
                with naming_missing_extras():
                    self._work(its_id, stop)
            except Exception as error:  # Even an unforeseen failure must not end the others.
                cause = error if isinstance(error, OnstreamError) else repr(error)
                failures.note(Exception(f"the {self._service} of {name!r} stopped: {cause}"))
            stop.wait(RESTART_SECONDS)


@contextmanager
def following_layout(
    config: BusConfig, crew: Crew, *listeners: Callable[[Layout], None]
) -> Iterator[None]:
    """For a service that only reads the layout. The API reports a topic that is refused."""

    def follow(stop: threading.Event) -> None:
        with open_bus(config) as bus, crew:
            layouts, pause = Tail(bus, Layout), 0.0
            while not stop.wait(pause):
                try:
                    layout, pause = layouts.latest(), POLL_SECONDS
                except BusError as error:
                    pause = POLL_SECONDS if isinstance(error, BusDownError) else REFUSAL_PAUSE
                    continue
                if layout:
                    for listener in *listeners, crew.follow:
                        listener(layout)

    with in_background(layout=follow):
        yield
