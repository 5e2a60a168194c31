"""Prometheus metrics. Counters start at zero, and a gauge with no value yet is absent."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onstream_api.follower import Follower

IMAGE_ROUTES = {"/predict": "200", "/learn": "202"}  # with the status of a success


class LearningMetrics(Collector):
    """Reads the learner's latest report at each scrape."""

    def __init__(self, follower: Follower, max_classes: int) -> None:
        self._follower = follower
        self._max_classes = max_classes

    def collect(self) -> Iterator[Metric]:
        follower = self._follower
        report, snapshot, lag = follower.report, follower.snapshot, follower.lag()
        for name, doc, count in (
            ("samples", "Training samples learned.", report.samples_seen),
            ("samples_rejected", "Records set aside as unusable.", report.samples_rejected),
            ("samples_repeated", "Samples ignored for a repeated id.", report.samples_repeated),
            ("updates", "Gradient steps.", report.updates),
            (
                "updates_dropped",
                "Steps dropped for a loss that is not finite.",
                report.updates_dropped,
            ),
            (
                "checkpoint_failures",
                "Checkpoints that could not be written.",
                report.checkpoint_failures,
            ),
        ):
            yield CounterMetricFamily(f"onstream_{name}", doc, count)
        for name, doc, value in (
            ("accuracy", "Held-out accuracy on the classes seen so far.", report.accuracy),
            ("a_auc", "Mean accuracy over the stream so far.", report.a_auc),
            ("klr", "Knowledge loss ratio over the latest interval.", report.klr),
            ("kgr", "Knowledge gain ratio over the latest interval.", report.kgr),
            ("classes", "Classes learned.", len(report.classes)),
            ("held_out_samples", "Samples kept for evaluation.", report.held_out),
            ("lag_records", "Records yet to be learned.", lag),
            ("model_version", "The model being served.", snapshot.version if snapshot else None),
            ("learner_up", "Whether the learner is reporting.", follower.learner_alive),
            ("bus_up", "Whether the bus can be read.", lag is not None),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"onstream_{name}", doc, value)
        recall = GaugeMetricFamily("onstream_class_recall", "Held-out recall.", labels=["class"])
        for entry in report.classes[: self._max_classes]:
            if entry.recall is not None:
                recall.add_metric([entry.name], entry.recall)
        if recall.samples:
            yield recall


class RequestMetrics:
    """Middleware that counts and times the requests that carry images."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "onstream_http_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "onstream_http_request_duration_seconds",
            "Time to answer.",
            ["route"],
            registry=registry,
        )
        for route, status in IMAGE_ROUTES.items():
            self._requests.labels(route, status)
            self._seconds.labels(route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (route := scope.get("path")) not in IMAGE_ROUTES:
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_and_note)
        finally:
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - started)
