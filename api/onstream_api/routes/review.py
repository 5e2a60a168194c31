"""Routes of the review queue, and the report on the model in service."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from onstream_api.context import Context
from onstream_api.review.pool import Photo
from onstream_api.review.ranking import Item
from onstream_api.routes.schemas import JPEG_ROUTE, Accepted, Guess, ReviewItem, data_url
from onstream_core import images
from onstream_core.doubt.report import ModelReport
from onstream_core.errors import ChoiceError, SampleError
from onstream_core.wire.feedback import Notice
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import clean_name

PAGE_SIZE, LARGEST_PAGE = 20, 100
PREVIEW_SIDE = 320

Limit = Annotated[int, Query(ge=1, description=f"{LARGEST_PAGE} at most.")]
Reviewer = Annotated[str | None, Query(description="Reserve the photos for this name.")]
OnlyAudits = Annotated[Literal["audit"] | None, Query(description="List nothing but audits.")]


def create_router(context: Context) -> APIRouter:
    router, guarded = APIRouter(tags=["review"]), [Depends(context.access)]
    queue, limits = context.review, context.limits

    def preview_of(photo: Photo) -> bytes | None:
        if context.settings.shown_samples and (image := queue.image(photo)):
            with suppress(SampleError):
                return images.shrink(image, PREVIEW_SIDE, limits)
        return None

    def shown(items: list[Item]) -> Iterator[ReviewItem]:
        for photo, reason, similar in items:
            preview = preview_of(photo)
            yield ReviewItem(
                id=photo.id,
                image=data_url(preview) if preview else None,
                top=[Guess(label=label, probability=chance) for label, chance in photo.top],
                reason=reason,
                similar=[copy.id for copy in similar],
                verdict=photo.judgement.verdict,
                time=photo.time,
            )

    def notify(notice: Notice, name: str) -> Accepted:
        with context.write_gate.open() as bus:
            if not queue.knows(name := clean_name(name, "id", limits)):
                raise ChoiceError(f"the review queue has no prediction {name!r}: check its id")
            bus.publish(Topic.LABELS, [notice.record(name, time.time())])
        return Accepted(id=name)

    @router.get("/review", dependencies=guarded)
    def review(
        limit: Limit = PAGE_SIZE, reviewer: Reviewer = None, reason: OnlyAudits = None
    ) -> list[ReviewItem]:
        """Unlabelled predictions, with the most useful to label first. Label one at /feedback."""
        name = clean_name(reviewer, "reviewer", limits) if reviewer else ""
        with context.write_gate.open():
            return [*shown(queue.offer(min(limit, LARGEST_PAGE), name, audits_only=bool(reason)))]

    @router.get("/review/{id:path}", dependencies=guarded, **JPEG_ROUTE)
    def waiting_photo(id: str) -> Response:
        """The image of a waiting prediction, such as an item's near-copy."""
        photo = queue.find(name := clean_name(id, "id", limits))
        if not (preview := photo and preview_of(photo)):
            raise ChoiceError(f"the review queue has no image to show for {name!r}")
        return Response(preview, media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    @router.delete("/review/{id:path}", status_code=202, dependencies=guarded)
    def skip(id: str) -> Accepted:
        """Take a prediction off the queue, without a label."""
        return notify(Notice.SKIP, id)

    @router.delete("/feedback/{id:path}", status_code=202, dependencies=guarded)
    def undo(id: str) -> Accepted:
        """Take back a late label or a skip. The photo is unlearned, and returns to the queue."""
        return notify(Notice.UNDO, id)

    @router.get("/report")
    def report() -> ModelReport:
        """How good the model in service is, and what would make it better."""
        snapshot = context.require_snapshot()
        return ModelReport.on(context.judge(snapshot), snapshot.version, context.monitor.feedback)

    return router
