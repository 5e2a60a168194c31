"""The route of the metrics."""

from collections.abc import Iterator

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client.registry import Collector

from onstream_api.context import Context
from onstream_api.deployment import Deployment
from onstream_api.monitoring.exporter import Exporter
from onstream_api.sensors.metrics import SensorMetrics, labels_of


def create_router(deployment: Deployment, only: Context | None) -> APIRouter:
    router, exporter = APIRouter(tags=["status"]), Exporter()

    def everything(request: Request) -> Iterator[tuple[Collector, dict[str, str]]]:
        for name, context in deployment.contexts.items():
            yield from ((collector, labels_of(name)) for collector in context.collectors)
        sensors = SensorMetrics(
            deployment.layout,
            deployment.cameras,
            deployment.board.statuses,
            {outlet.name: outlet.is_up for outlet in deployment.outlets},
            shows_states=deployment.default.access.allows(request),
        )
        yield sensors, {}

    @router.get("/metrics", response_class=PlainTextResponse)
    def metrics(request: Request) -> PlainTextResponse:
        """Metrics in Prometheus's text format. Those of the sensors' states need the token."""
        collectors = ((each, {}) for each in only.collectors) if only else everything(request)
        text = exporter.render(collectors)
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")

    return router
