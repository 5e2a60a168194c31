"""The HTTP routes."""

import uuid
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Query, Request
from msgspec.structs import asdict

from onstream_api import uploads
from onstream_api.follower import Follower
from onstream_api.gallery import Gallery
from onstream_api.problems import RETRY
from onstream_api.schemas import (
    Accepted,
    ClassInfo,
    Guess,
    Prediction,
    Probe,
    Status,
    Stretch,
    Thumbnail,
)
from onstream_core import images
from onstream_core.messages import Span
from onstream_core.records import Sample, check_class_count, clean_name, content_id
from onstream_core.settings import Limits
from onstream_core.snapshots import Snapshot

Id = Annotated[str | None, Query(alias="id", description="Your own name for this image.")]


def image_routes(follower: Follower, limits: Limits, decoders: int) -> APIRouter:
    router = APIRouter(tags=["images"])
    decoding = CapacityLimiter(decoders)

    @router.post("/predict", openapi_extra=uploads.OPENAPI)
    async def predict(
        request: Request, given_id: Id = None, top: Annotated[int, Query(ge=1)] = 5
    ) -> Prediction:
        """Classify an image with the newest model."""
        request_id = clean_name(given_id, "id", limits) if given_id else uuid.uuid4().hex
        data = await uploads.read_image(request, limits)
        snapshot = _serving(follower)
        model = snapshot.model

        def guess() -> list[Guess]:
            pixels = images.decode(data, model.preprocessing.size, limits)
            (probabilities,) = model.predict(pixels[None])
            ranked = (-probabilities).argsort(kind="stable")[:top]
            return [Guess(label=model.classes[n], probability=probabilities[n]) for n in ranked]

        guesses = await to_thread.run_sync(guess, limiter=decoding)
        return Prediction(
            id=request_id,
            label=guesses[0].label,
            confidence=guesses[0].probability,
            top=guesses,
            model_version=snapshot.version,
            samples_seen=snapshot.samples_seen,
        )

    @router.post("/learn", status_code=202, openapi_extra=uploads.OPENAPI)
    async def learn(request: Request, label: str, given_id: Id = None) -> Accepted:
        """Teach an image. The reply comes once it is durable. A repeated id teaches nothing."""
        label = clean_name(label, "label", limits)
        check_class_count(len({label, *(c.name for c in follower.report.classes)}), limits)
        data = await uploads.read_image(request, limits)
        sample_id = clean_name(given_id, "id", limits) if given_id else content_id(data)

        def vet() -> Sample:
            images.decode(data, 1, limits)  # Only the caller can mend a bad image, so tell them.
            return Sample(sample_id, images.fit_record(data, limits), label)

        sample = await to_thread.run_sync(vet, limiter=decoding)
        await to_thread.run_sync(follower.teach, sample)
        return Accepted(id=sample_id)

    return router


def status_routes(follower: Follower, gallery: Gallery) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/status")
    async def status() -> Status:
        """Where the learner stands."""
        lag, report, snapshot = follower.lag(), follower.report, follower.snapshot
        return Status(
            samples_seen=report.samples_seen,
            classes=[c.name for c in report.classes],
            model_version=snapshot.version if snapshot else None,
            accuracy=report.accuracy,
            lag=lag,
            learner_alive=follower.learner_alive,
            bus_alive=lag is not None,
        )

    @router.get("/classes")
    def classes() -> list[ClassInfo]:
        """The classes learned so far, in the order that they appeared."""
        return [ClassInfo.model_validate(c, from_attributes=True) for c in follower.report.classes]

    @router.get("/history")
    def history() -> list[Stretch]:
        """Arrivals and scores over the recent stream, oldest first."""
        report = follower.report

        def named(span: Span) -> Stretch:
            arrivals = {report.classes[n].name: count for n, count in span.arrivals.items()}
            return Stretch.model_validate(asdict(span) | {"arrivals": arrivals})

        return list(map(named, report.trend))

    @router.get("/samples")
    def samples() -> list[Thumbnail]:
        """Small copies of the stream's newest samples, newest first."""
        return gallery.newest()

    @router.get("/healthz")
    async def healthz() -> Probe:
        """The process is alive."""
        return Probe()

    @router.get("/readyz")
    async def readyz() -> Probe:
        """There is a model to answer with."""
        _serving(follower)
        return Probe()

    return router


def _serving(follower: Follower) -> Snapshot:
    if follower.snapshot is None:
        raise HTTPException(503, "there is no model yet: teach an image, or try again soon", RETRY)
    return follower.snapshot
