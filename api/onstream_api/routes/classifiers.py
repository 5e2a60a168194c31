"""Routes that list, make and delete classifiers."""

from functools import partial

from anyio import to_thread
from fastapi import APIRouter, Depends, Request
from msgspec import UNSET, Struct, UnsetType
from pydantic import BaseModel, Field

from onstream_api.deployment import Deployment
from onstream_api.http import bodies
from onstream_api.routes.schemas import Probe
from onstream_core.actions import arranging
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.errors import ConflictError, SampleError, SettingError, StateError
from onstream_core.wire.layout import DEFAULT, Layout
from onstream_core.wire.records import clean_label, normal_form

METHODS = ["GET", "POST", "PUT", "DELETE"]


class Choices(Struct, kw_only=True):
    """What is left out stays as it is. Null turns it off."""

    normal: str | UnsetType | None = UNSET
    max_miss: float | UnsetType | None = UNSET


class NewClassifier(Choices):
    name: str


class Classifier(BaseModel):
    name: str = Field(description="All other routes work under /classifiers/{name}/.")
    classes: list[str]
    review_waiting: int
    sensors: list[str]
    normal: str | None = Field(description="The class of good parts.")
    max_miss: float | None = Field(description="The share of defects that may pass as normal.")
    topic_prefix: str = Field(description="Of its topics on Kafka.")


def create_router(deployment: Deployment) -> APIRouter:
    router, default = APIRouter(tags=["classifiers"]), deployment.default
    guarded = [Depends(default.access)]

    def describe(name: str, layout: Layout) -> Classifier:
        context = deployment.contexts.get(name)
        judge, its_id = context and context.judge_in_service(), layout.id_of(name)
        normal = layout.normals.get(its_id, judge.normal if judge else None)
        aliases = context.monitor.report.aliases if context else {}
        return Classifier(
            normal=normal and aliases.get(normal, normal),
            max_miss=context.judges.max_miss if context else None,
            name=name,
            classes=[each.name for each in context.monitor.report.classes] if context else [],
            review_waiting=len(context.review) if context else 0,
            sensors=sorted(n for n, sensor in layout.sensors.items() if sensor.classifier == name),
            topic_prefix=deployment.config.of_classifier(its_id).storage.topic_prefix,
        )

    def choosing(name: str, given: Choices) -> arranging.Edit:
        normal, max_miss = given.normal, given.max_miss
        if isinstance(normal, str):
            normal = clean_label(normal, default.limits)
        if isinstance(max_miss, float):
            try:
                VerdictSettings(max_miss=max_miss)
            except SettingError as error:
                raise SampleError(str(error)) from None

        def edit(layout: Layout) -> Layout:
            if normal is not UNSET:
                layout = arranging.choose_normal(name, normal, layout)
            return (
                layout if max_miss is UNSET else arranging.choose_max_miss(name, max_miss, layout)
            )

        return edit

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
        choose, add = choosing(name, given), partial(arranging.add_classifier, name)
        layout = await to_thread.run_sync(deployment.edit, lambda old: choose(add(old)))
        await deployment.context_of(name)
        return await to_thread.run_sync(describe, name, layout)

    @router.get("/classifiers/{name}")
    def classifier(name: str) -> Classifier:
        return describe(normal_form(name), deployment.layout)

    @router.put(
        "/classifiers/{name}", dependencies=guarded, openapi_extra=bodies.json_schema(Choices)
    )
    async def choose(request: Request, name: str) -> Classifier:
        """Set `normal` or `max_miss`. With another normal class, the library is relearned."""
        given, name = await default.bodies.json(request, Choices), normal_form(name)
        context = deployment.contexts.get(name)
        if given.normal and context and (judge := context.judge_in_service()):
            if not context.library:
                raise ConflictError(
                    "relearning needs the library, which is off: use --fresh --normal"
                )
            if not judge.model.frozen:
                raise ConflictError("a normal class needs preset pretrained: --relearn with that")
        layout = await to_thread.run_sync(deployment.edit, choosing(name, given))
        return await to_thread.run_sync(describe, name, layout)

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
