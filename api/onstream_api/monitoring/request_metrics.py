"""Counts and times the requests that carry images or labels."""

import time
from collections.abc import Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SUCCESS_STATUS = {"/predict": 200, "/learn": 202, "/feedback": 202}  # by measured route
COMMON_FAILURES = (400, 503)
BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class RequestMetrics(Collector):
    def __init__(self) -> None:
        self._requests = Counter(
            "onstream_http_requests", "Requests answered.", ["route", "status"], registry=None
        )
        self._seconds = Histogram(
            "onstream_http_request_duration_seconds",
            "Time to answer a request.",
            ["route"],
            buckets=BUCKET_SECONDS,
            registry=None,
        )
        for route, success in SUCCESS_STATUS.items():
            for status in success, *COMMON_FAILURES:
                self._requests.labels(route, status)
            self._seconds.labels(route)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        yield from self._requests.collect()
        yield from self._seconds.collect()


class RequestMetricsMiddleware:
    def __init__(self, app: ASGIApp, metrics: RequestMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if route not in SUCCESS_STATUS or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_and_keep_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_and_keep_status)
        finally:
            self._metrics.observe(route, status, time.perf_counter() - started)
