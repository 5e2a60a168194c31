"""Routes that classify an image, and learn from one."""

import asyncio
import uuid
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from onstream_api.context import Context
from onstream_api.http import bodies
from onstream_api.routes.schemas import (
    JPEG_ROUTE,
    Guess,
    Prediction,
    SplitName,
    Written,
    as_rows,
    write_route,
)
from onstream_api.waiting import ActionId, Wait, refusing_as_the_learner
from onstream_core import images
from onstream_core.actions.teaching import teach
from onstream_core.doubt.normality import advice_on_size
from onstream_core.wire import feedback as records
from onstream_core.wire.records import (
    Sample,
    Split,
    clean_group,
    clean_label,
    clean_name,
    content_id,
)

Id = Annotated[str | None, Query(alias="id", description="Your own name for this image.")]
Group = Annotated[str, Query(description="A name that photos of the same thing share.")]


PREVIEW_SIDE = 1024


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["images"])
    settings, limits, access = context.settings, context.limits, context.access
    decoders, batcher, guarded = context.decoders, context.batcher, [Depends(access)]

    async def read_sample(
        request: Request, label: str, given_id: str | None, split: Split | None, group: str
    ) -> Sample:
        label, group = clean_label(label, limits), clean_group(group, limits)
        data = await context.bodies.image(request)
        name = clean_name(given_id, "id", limits) if given_id else content_id(data)

        def make_sample() -> Sample:
            images.decode(data, 1, limits)  # The caller, not the learner, should hear of a bad one.
            return Sample(name, images.fit_record(data, limits), label, split, group=group)

        return await asyncio.wrap_future(decoders.submit(make_sample))

    @router.post("/predict", openapi_extra=bodies.IMAGE_SCHEMA, response_model_exclude_unset=True)
    async def predict(
        request: Request,
        given_id: Id = None,
        top: Annotated[int, Query(ge=1)] = 5,
        record: Annotated[bool, Query(description="Record it for a later label.")] = True,
        camera: Annotated[
            str, Query(description="Where it comes from: each is judged apart.")
        ] = "",
        with_map: Annotated[bool, Query(alias="map", description="Add a heat map.")] = False,
    ) -> Prediction:
        """Classify an image with the model being served. Recording it needs the token, if any."""
        camera = camera and clean_name(camera, "camera's name", limits)
        if await access.is_anonymous(request) and not given_id:
            record = False  # A caller who chose an id expects a record, and is refused instead.
        if record := record and settings.record_predictions:
            await access(request)
        name = clean_name(given_id, "id", limits) if given_id else uuid.uuid4().hex
        data = await context.bodies.image(request)
        snapshot = context.require_snapshot()
        judge = context.judge(snapshot)
        source = camera if await access.allows(request) else None
        result = await batcher.predict(judge, data, max(top, records.GUESSES), source)
        likeliest, judgement = result.likeliest[:top], result.judgement
        label, confidence = likeliest[0]
        if record:
            details = result.details(judge.space)
            context.recorder.add(
                name, data, result.pixels, label, snapshot.version, details, camera
            )
        reply = Prediction(
            id=name,
            label=label,
            confidence=confidence,
            verdict=judgement.verdict,
            novelty=judgement.novelty,
            top=[Guess(label=guess, probability=probability) for guess, probability in likeliest],
            model_version=snapshot.version,
            samples_seen=snapshot.samples_seen,
        )
        if judge.normal is not None:
            reply.abnormal, reply.abnormality = judgement.abnormal, judgement.abnormality
            if advice := advice_on_size(max(images.dimensions(data)), judge.model.size):
                reply.advice = advice
        if with_map:
            reply.map = as_rows(
                await asyncio.wrap_future(decoders.submit(judge.heat, result.pixels))
            )
        return reply

    @router.post("/preview", dependencies=guarded, openapi_extra=bodies.IMAGE_SCHEMA, **JPEG_ROUTE)
    async def preview(request: Request) -> Response:
        """Convert an image that a browser cannot show, such as HEIC or TIFF. Nothing is kept."""
        data = await context.bodies.image(request)
        jpeg = await asyncio.wrap_future(decoders.submit(images.shrink, data, PREVIEW_SIDE, limits))
        return Response(jpeg, media_type="image/jpeg")

    @router.post("/learn", dependencies=guarded, **write_route(Written, bodies.IMAGE_SCHEMA))
    async def learn(
        request: Request,
        response: Response,
        label: str,
        given_id: Id = None,
        split: SplitName = None,
        group: Group = "",
        action: ActionId = None,
        wait: Wait = False,
    ) -> Written:
        """Teach an image. Replies once the sample is durable. A repeat is ignored."""
        with refusing_as_the_learner(wait):
            sample = await read_sample(request, label, given_id, split, group)
            written = await context.write(action, partial(teach, sample=sample))
        return Written(id=sample.id, **await context.waiter.reply(written, wait, response))

    return router
