"""Routes that show, draw, delete and teach sensors."""

from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Self

import anyio
from fastapi import APIRouter, Depends, Request, Response
from msgspec import Struct
from pydantic import BaseModel, Field

from onstream_api.deployment import Deployment
from onstream_api.http import bodies
from onstream_api.routes.schemas import JPEG_ROUTE, Done, Label, Probe, jpeg_reply, write_route
from onstream_api.sensors.timeline import MAX_FRAMES
from onstream_api.sensors.tracker import SensorStatus, Tracker
from onstream_api.waiting import ActionId, Wait, refusing_as_the_learner
from onstream_core.actions import arranging
from onstream_core.actions.teaching import teach_or_relabel
from onstream_core.actions.writer import Writer, Written
from onstream_core.errors import ChoiceError, ConflictError, SampleError, StateError
from onstream_core.library.reading import require
from onstream_core.wire.layout import DEFAULT, WHOLE, Region, Sensor
from onstream_core.wire.records import Sample, Split, clean_label, normal_form

SMALLEST_SHARE = 0.005
LONGEST_HOLD = 86_400  # seconds
ROUNDING = 1e-6


class Drawing(Struct):
    camera: str
    classifier: str = DEFAULT
    region: list[float] | dict[str, float] | None = None
    hold_seconds: float | None = None

    def sensor(self) -> Sensor:
        if not 0 <= (self.hold_seconds or 0) <= LONGEST_HOLD:
            raise SampleError(f"hold_seconds must be from 0 to {LONGEST_HOLD}")
        names = normal_form(self.camera), normal_form(self.classifier)
        return Sensor(*names, self._region(), self.hold_seconds)

    def _region(self) -> Region:
        given = WHOLE if self.region is None else self.region
        with suppress(TypeError):
            x, y, width, height = Region(**given) if isinstance(given, dict) else Region(*given)
            fits = min(x, y) >= 0 and max(x + width, y + height) <= 1 + ROUNDING
            if fits and min(width, height) >= SMALLEST_SHARE:
                return Region(x, y, width, height)
        raise SampleError(
            "region must be [x, y, width, height] inside the picture, as shares of it from 0 to 1, "
            f"and at least {SMALLEST_SHARE} each way"
        )


class Lesson(Label):
    frames: list[str] | None = None


class SensorInfo(BaseModel):
    name: str
    camera: str
    classifier: str
    region: tuple[float, float, float, float] = Field(description="x, y, width and height.")
    hold_seconds: float
    state: str = Field(description="A class, `unknown` or `unavailable`.")
    since: float = Field(description="When the state began, in Unix seconds.")
    verdict: str | None
    error: str | None = Field(description="Why it is `unavailable`.")
    frame: str | None = Field(description="The id of its newest frame.")
    label: str | None = Field(description="The answer to that frame, which may not have held yet.")

    @classmethod
    def of(cls, name: str, status: SensorStatus) -> Self:
        sensor, answer = status.sensor, status.answer
        return cls(
            name=name,
            camera=sensor.camera,
            classifier=sensor.classifier,
            region=sensor.region,
            hold_seconds=status.hold,
            state=status.state,
            since=status.since,
            verdict=status.verdict,
            error="nothing has been heard of it yet" if status.is_starting else status.error,
            frame=answer.id if answer else None,
            label=answer.label if answer else None,
        )


class EpisodeInfo(BaseModel):
    state: str
    since: float
    until: float | None = Field(description="Null while it lasts.")
    frames: list[str] = Field(description="The ids of a few frames that differ.")
    taught: str | None = Field(description="The label that a person has given its first frame.")


def create_router(deployment: Deployment) -> APIRouter:
    router = APIRouter(tags=["sensors"], dependencies=[Depends(deployment.default.access)])
    board, reader = deployment.board, deployment.default.bodies

    def describe(name: str) -> SensorInfo:
        if not (status := board.statuses.get(name := normal_form(name))):
            raise arranging.no_such_sensor(name)
        return SensorInfo.of(name, status)

    def tracker_of(name: str) -> Tracker:
        if not (tracker := board.trackers.get(describe(name).name)):
            raise StateError(f"the classifier of {name!r} has not started: try again soon")
        return tracker

    def image_of(tracker: Tracker, frame: str) -> bytes:
        recent = {seen.answer.id: seen.image for seen in tracker.recent.copy()}
        review = tracker.context.review
        if not (
            image := recent.get(frame)
            or review.recent_image(frame)
            or tracker.timeline.image(frame)
        ):
            raise ChoiceError(f"the frame {frame!r} is no longer kept: use a newer one")
        return image

    def has_model(classifier: str) -> bool:
        context = deployment.contexts.get(classifier)
        return not context or bool(context.monitor.catalogue.in_service)

    @router.get("/sensors")
    def sensors() -> list[SensorInfo]:
        """Every sensor and its state, by name."""
        return [SensorInfo.of(*each) for each in sorted(board.statuses.items())]

    @router.get("/sensors/{name}")
    def sensor(name: str) -> SensorInfo:
        return describe(name)

    @router.put("/sensors/{name:path}", openapi_extra=bodies.json_schema(Drawing))
    async def draw(request: Request, name: str) -> SensorInfo:
        """Make or replace a sensor. Without a `region`, it has the whole picture."""
        name, new = arranging.checked_name(name, "sensor"), await reader.json(request, Drawing)
        edit = partial(arranging.put_sensor, name, new.sensor(), has_model)
        while new.camera not in deployment.layout.cameras and deployment.cameras.is_new:
            await anyio.sleep(0.1)
        await anyio.to_thread.run_sync(deployment.edit, edit)
        return describe(name)

    @router.delete("/sensors/{name}")
    def delete(name: str) -> Probe:
        """Delete a sensor and its episodes. What it has taught stays."""
        deployment.edit(partial(arranging.delete_sensor, normal_form(name)))
        return Probe()

    @router.get("/sensors/{name}/episodes")
    def episodes(name: str) -> list[EpisodeInfo]:
        """Its latest states, newest first."""
        found = (tracker := tracker_of(name)).timeline.read()
        firsts = [episode.frames[0] for episode in found if episode.frames]
        samples = require(tracker.context.library).get_many(firsts)
        labels = {sample.id: sample.label for sample in samples.values() if not sample.retired}
        return [
            EpisodeInfo(
                state=episode.state,
                since=episode.since,
                until=later and later.since,
                frames=[*episode.frames],
                taught=labels.get(episode.frames[0]) if episode.frames else None,
            )
            for episode, later in zip_longest(found, found[1:])
        ][::-1]

    @router.get("/sensors/{name}/frames/{id}", **JPEG_ROUTE)
    def frame(name: str, id: str) -> Response:
        """The picture of its newest frame, or of an episode's."""
        if not deployment.config.server.shown_samples:
            raise ChoiceError("images are hidden, since shown_samples is 0")
        return jpeg_reply(image_of(tracker_of(name), id))

    @router.post("/sensors/{name}/label", **write_route(Done, bodies.json_schema(Lesson)))
    async def label(
        request: Request, response: Response, name: str, action: ActionId = None, wait: Wait = False
    ) -> Done:
        """Teach its classifier what the sensor shows now, or else what these `frames` show."""
        lesson, tracker = await reader.json(request, Lesson), tracker_of(name)
        context, frames = tracker.context, lesson.frames or [describe(name).frame or ""]
        if not frames[0]:
            raise ConflictError(
                f"{name!r} shows nothing now: wait for its camera, or name `frames`"
            )
        if len(frames) > MAX_FRAMES:
            raise SampleError(f"give at most {MAX_FRAMES} frames at a time")

        def teach(writer: Writer) -> Written:
            given = clean_label(str(lesson.label), context.limits)
            group = frames[0] if len(frames) > 1 else ""
            samples = [
                Sample(frame, image_of(tracker, frame), given, Split.TRAIN, group=group)
                for frame in frames
            ]
            results = [teach_or_relabel(writer, sample) for sample in samples]
            return next((each for each in reversed(results) if each.ticket), results[0])

        with refusing_as_the_learner(wait):
            written = await context.write(action, teach)
        return Done(**await context.waiter.reply(written, wait, response))

    return router
