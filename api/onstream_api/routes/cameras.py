"""Routes that show the cameras."""

from contextlib import suppress
from functools import lru_cache, partial

import anyio
from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, Field

from onstream_api.context import Context
from onstream_api.deployment import Deployment
from onstream_api.monitoring.views import MAX_VIEWS, Seen
from onstream_api.routes.schemas import JPEG_ROUTE, Probe, data_url, jpeg_reply
from onstream_core import images
from onstream_core.actions.arranging import forget_cameras
from onstream_core.errors import ChoiceError, ConflictError, SampleError

PREVIEW_SIDE = 480
PICTURE_TAKES = 5  # seconds, at most


class Camera(BaseModel):
    name: str
    online: bool | None = Field(default=None, description="Null if it is another program's.")
    error: str | None = Field(default=None, description="Why it is not online.")
    size: tuple[int, int] | None = Field(default=None, description="Its width and height.")
    id: str | None = Field(default=None, description="Of its newest frame, to label at /feedback.")
    image: str | None = Field(description="A data URL, or null if the image cannot be shown.")
    label: str | None = Field(default=None, description="Null if there is no model.")
    confidence: float | None = None
    verdict: str | None = None
    abnormal: bool | None = Field(default=None, description="Null without a normal class.")
    abnormality: float | None = None
    time: float | None = Field(default=None, description="When it was taken, in Unix seconds.")


def create_router(deployment: Deployment, context: Context) -> APIRouter:
    router = APIRouter(tags=["cameras"], dependencies=[Depends(context.access)])
    watch, shows_images = deployment.cameras, bool(context.settings.shown_samples)

    @lru_cache(MAX_VIEWS)
    def shown(image: bytes | None) -> str | None:
        if image and shows_images:
            with suppress(SampleError):
                return data_url(images.shrink(image, PREVIEW_SIDE, context.limits))
        return None

    def describe(name: str, seen: Seen | None, is_configured: bool) -> Camera:
        camera = Camera(name=name, image=shown(seen.image if seen else None))
        if is_configured:
            status = watch.status(name)
            camera.online, camera.size = status.online, status.size
            camera.error = None if status.online else status.error or "it is connecting"
        if seen:
            answer = seen.answer
            camera.id, camera.time, camera.label = answer.id, answer.taken, answer.label
            camera.confidence, camera.verdict = answer.confidence, answer.verdict
            camera.abnormal, camera.abnormality = answer.abnormal, answer.abnormality
        return camera

    @router.get("/cameras")
    def cameras() -> list[Camera]:
        """Every configured camera, and any other whose frames were answered, by name."""
        layout, sensors = deployment.layout, deployment.layout.sensors
        views = {
            name: seen
            for name, seen in context.feed.views().items()
            # Not a part of a camera's picture, and not the last frame of a sensor that has gone:
            if name == seen.answer.camera
            and (not seen.answer.sensor or name in sensors or not layout.cameras)
        }
        names = sorted({*layout.cameras, *views})
        return [describe(name, views.get(name), name in layout.cameras) for name in names]

    @router.get("/cameras/{name}/picture", **JPEG_ROUTE)
    async def picture(name: str) -> Response:
        """A configured camera's whole picture, to draw regions on."""
        if shows_images:
            deployment.want_pictures()
            with anyio.move_on_after(PICTURE_TAKES):
                while watch.status(name).online and name not in watch.pictures:
                    await anyio.sleep(0.05)
        if not (shows_images and (image := watch.pictures.get(name))):
            raise ChoiceError(f"there is no picture of a camera {name!r} to show")
        return jpeg_reply(image)

    @router.delete("/cameras/{name}")
    def forget(name: str) -> Probe:
        """Forget a camera whose reader has gone for good."""
        if name not in deployment.layout.cameras:
            raise ChoiceError(f"there is no camera {name!r}: see /cameras")
        if not watch.is_silent(name):
            raise ConflictError(f"a reader is configured with {name!r}: take it out of --camera")
        deployment.edit(partial(forget_cameras, {name}))
        return Probe()

    return router
