"""Routes that list, make and delete classifiers."""

from functools import partial

from anyio import to_thread
from fastapi import APIRouter, Depends, Request
from msgspec import Struct
from pydantic import BaseModel, Field

from onstream_api.deployment import Deployment
from onstream_api.http import bodies
from onstream_api.routes.schemas import Probe
from onstream_core.actions import arranging
from onstream_core.errors import StateError
from onstream_core.wire.layout import DEFAULT, Layout
from onstream_core.wire.records import normal_form

METHODS = ["GET", "POST", "PUT", "DELETE"]


class NewClassifier(Struct):
    name: str


class Classifier(BaseModel):
    name: str = Field(description="All other routes work under /classifiers/{name}/.")
    classes: list[str]
    review_waiting: int
    sensors: list[str]
    topic_prefix: str = Field(description="Of its topics on Kafka.")


def create_router(deployment: Deployment) -> APIRouter:
    router, default = APIRouter(tags=["classifiers"]), deployment.default
    guarded = [Depends(default.access)]

    def describe(name: str, layout: Layout) -> Classifier:
        context = deployment.contexts.get(name)
        return Classifier(
            name=name,
            classes=[each.name for each in context.monitor.report.classes] if context else [],
            review_waiting=len(context.review) if context else 0,
            sensors=sorted(n for n, sensor in layout.sensors.items() if sensor.classifier == name),
            topic_prefix=deployment.config.of_classifier(layout.id_of(name)).storage.topic_prefix,
        )

    @router.get("/classifiers")
    def classifiers() -> list[Classifier]:
        """`default`, and then the others by name."""
        layout = deployment.layout
        return [describe(name, layout) for name in (DEFAULT, *sorted(layout.classifiers))]

    @router.post(
        "/classifiers",
        status_code=201,
        dependencies=guarded,
        openapi_extra=bodies.json_schema(NewClassifier),
    )
    async def create(request: Request) -> Classifier:
        """Make a classifier, with its own classes, library, review queue and models."""
        given = await default.bodies.json(request, NewClassifier)
        name = arranging.checked_name(given.name, "classifier")
        layout = await to_thread.run_sync(deployment.edit, partial(arranging.add_classifier, name))
        await deployment.context_of(name)
        return await to_thread.run_sync(describe, name, layout)

    @router.get("/classifiers/{name}")
    def classifier(name: str) -> Classifier:
        return describe(normal_form(name), deployment.layout)

    @router.delete("/classifiers/{name}", dependencies=guarded)
    def delete(name: str) -> Probe:
        """Delete a classifier for good, with all that it was taught. No sensor may use it."""
        deployment.edit(partial(arranging.delete_classifier, normal_form(name)))
        return Probe()

    @router.api_route("/classifiers/{name}/{_:path}", methods=METHODS, include_in_schema=False)
    def not_served(name: str) -> None:
        deployment.layout.id_of(normal_form(name))
        raise StateError(f"the classifier {name!r} has not started: try again, or see the log")

    return router
