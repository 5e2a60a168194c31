"""The route of the metrics."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.responses import PlainTextResponse
from prometheus_client.registry import Collector

from onstream_api.context import Context
from onstream_api.deployment import Deployment
from onstream_api.monitoring.exporter import Exporter
from onstream_api.sensors.metrics import SensorMetrics, labels_of


def create_router(deployment: Deployment, only: Context | None) -> APIRouter:
    router, exporter = APIRouter(tags=["status"]), Exporter()

    def everything(is_allowed: bool) -> Iterator[tuple[Collector, dict[str, str]]]:
        for name, context in deployment.contexts.items():
            yield from ((collector, labels_of(name)) for collector in context.collectors)
        sensors = SensorMetrics(
            deployment.layout,
            deployment.cameras,
            deployment.board.statuses,
            {outlet.name: outlet.is_up for outlet in deployment.outlets},
            shows_states=is_allowed,
        )
        yield sensors, {}

    @router.get("/metrics", response_class=PlainTextResponse)
    def metrics(
        is_allowed: Annotated[bool, Depends(deployment.default.access.allows)],
    ) -> PlainTextResponse:
        """Metrics in Prometheus's text format. Those of the sensors' states need the token."""
        collectors = ((each, {}) for each in only.collectors) if only else everything(is_allowed)
        text = exporter.render(collectors)
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")

    return router
