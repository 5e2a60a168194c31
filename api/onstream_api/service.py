"""Runs the API as a service: the HTTP server, the threads that work beside it, and bus polling."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from onstream_api.app import create_app
from onstream_api.context import Context
from onstream_api.http.server import Server
from onstream_api.monitoring.shifts import OnReport
from onstream_api.settings import ApiConfig
from onstream_api.tokens import token_for
from onstream_core.bus import open_bus
from onstream_core.errors import BusDownError, OnstreamError
from onstream_core.images.budget import return_large_blocks_when_freed
from onstream_core.library.reading import open_library
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Topic

POLL_SECONDS = 0.1
OUTAGE_POLL_SECONDS = 0.5


def serve(
    config: ApiConfig,
    stop: threading.Event,
    listener: socket.socket,
    on_report: OnReport = lambda _: None,
) -> None:
    """Serve on `listener` until `stop` is set. This thread polls the bus and loads models."""
    return_large_blocks_when_freed()
    settings = replace(config.server, token=token_for(config, listener))
    threadpool_limits(1, "blas")  # After each product, more threads would spin on every core.
    with open_bus(config) as bus, open_bus(config) as frames_bus:
        store, library = SnapshotStore(config.storage), open_library(config)
        context = Context(bus, frames_bus, store, library, settings, config.verdicts, config.limits)
        # The API starts while a broker is down, but not if the broker refuses its login.
        with suppress(BusDownError):
            bus.offsets(Topic.SAMPLES)
        context.monitor.poll()
        server = Server(
            create_app(context), settings.max_connections, context.uploads, context.end_waits
        )
        server_stopped = threading.Event()
        http = threading.Thread(target=server.run, args=([listener],), name="http")
        jobs: dict[str, Callable[[threading.Event], None]] = {
            "recorder": context.recorder.run,
            "review": context.review.run,
            "shifts": partial(context.shifts.run, on_report=on_report),
            "frames": context.frames.run,
            "feed": context.feed.run,
        }
        helpers = [
            threading.Thread(target=run, args=(server_stopped,), name=name)
            for name, run in jobs.items()
        ]
        for thread in http, *helpers:
            thread.start()
        try:
            while not stop.is_set():
                if not http.is_alive():
                    raise OnstreamError("the HTTP server failed: see the log above")
                context.monitor.poll()
                time.sleep(POLL_SECONDS if context.monitor.health.readable else OUTAGE_POLL_SECONDS)
        finally:
            server.should_exit = True
            http.join()
            server_stopped.set()
            for thread in helpers:
                thread.join()
