"""Runs the API as a service: the HTTP server, the threads that work beside it, and bus polling."""

import socket
import threading
from contextlib import suppress
from dataclasses import replace

from threadpoolctl import threadpool_limits

from onstream_api.app import create_app
from onstream_api.context import open_context
from onstream_api.deployment import Deployment
from onstream_api.http.server import Server
from onstream_api.monitoring.shifts import OnReport
from onstream_api.settings import ApiConfig
from onstream_api.tokens import token_for
from onstream_core.bus import open_bus
from onstream_core.errors import BusDownError, OnstreamError
from onstream_core.images.budget import return_large_blocks_when_freed
from onstream_core.wire.messages import Topic


def serve(
    config: ApiConfig,
    stop: threading.Event,
    listener: socket.socket,
    on_report: OnReport = lambda _: None,
) -> None:
    """Serve on `listener` until `stop` is set. `on_report` hears of the classifier `default`."""
    return_large_blocks_when_freed()
    config = replace(config, server=replace(config.server, token=token_for(config, listener)))
    threadpool_limits(1, "blas")  # After each product, more threads would spin on every core.
    with open_context(config) as context, open_bus(config) as shared_bus:
        deployment = Deployment(config, context, shared_bus)
        # The API starts while a broker is down, but not if the broker refuses its login.
        with suppress(BusDownError):
            context.bus.offsets(Topic.SAMPLES)
        context.monitor.poll()
        app, most = create_app(deployment), config.server.max_connections
        server = Server(app, most, context.uploads, deployment.end_waits)
        http = threading.Thread(target=server.run, args=([listener],), name="http")
        with context.working(on_report), deployment.working():
            http.start()
            try:
                context.poll_until(lambda: stop.is_set() or not http.is_alive())
                if not stop.is_set():
                    raise OnstreamError("the HTTP server failed: see the log above")
            finally:
                server.should_exit = True
                http.join()
