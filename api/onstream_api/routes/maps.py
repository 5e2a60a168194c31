"""The route that shows where in a photo its answer comes from."""

from contextlib import suppress

from fastapi import APIRouter, Depends, HTTPException

from onstream_api.context import Context
from onstream_api.routes.schemas import HeatMap, as_rows
from onstream_core import images
from onstream_core.errors import ChoiceError, LibraryError
from onstream_core.library.reading import require
from onstream_core.wire.records import normal_form


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["images"], dependencies=[Depends(context.access)])

    def image_of(name: str) -> bytes:
        if image := context.review.recent_image(name):
            return image
        if shown := [s.image for s in context.views.current().values() if s.answer.id == name]:
            return shown[0]
        with suppress(ChoiceError, LibraryError):
            library = require(context.library)
            return library.image(library.find(name))
        raise ChoiceError(f"no frame, waiting photo or sample has the id {name!r}")

    @router.get("/maps/{id:path}")
    def heat_map(id: str) -> HeatMap:
        """The heat map of a recent frame, a photo that waits for review, or a sample."""
        if not context.settings.shown_samples:
            raise HTTPException(404, "this API shows no images, because shown_samples is 0")
        image, judge = image_of(normal_form(id)), context.judge(context.require_snapshot())
        heat = judge.heat(images.decode(image, judge.model.size, context.limits))
        return HeatMap(map=as_rows(heat), shows="abnormality" if judge.detector else "evidence")

    return router
