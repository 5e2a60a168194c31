"""Routes of the review queue and of late labels, and the report on the model in service."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from onstream_api.context import Context
from onstream_api.http import bodies
from onstream_api.review.ranking import Item
from onstream_api.routes.schemas import (
    JPEG_ROUTE,
    Feedback,
    Guess,
    Probe,
    ReviewItem,
    Written,
    data_url,
    jpeg_reply,
    write_route,
)
from onstream_api.waiting import ActionId, Wait, refusing_as_the_learner
from onstream_core import images
from onstream_core.actions import labelling, writer
from onstream_core.doubt.report import ModelReport
from onstream_core.errors import ChoiceError, SampleError
from onstream_core.library.waiting import WaitingPhoto
from onstream_core.wire.records import clean_label, clean_name

PAGE_SIZE, LARGEST_PAGE = 20, 100
PREVIEW_SIDE = 320

Limit = Annotated[int, Query(ge=1, description=f"{LARGEST_PAGE} at most.")]
Reviewer = Annotated[str | None, Query(description="Reserve the photos for this name.")]
OnlyAudits = Annotated[Literal["audit"] | None, Query(description="List nothing but audits.")]

Edit = Callable[[writer.Writer, WaitingPhoto | None], writer.Written]


def create_router(context: Context) -> APIRouter:
    router, guarded = APIRouter(tags=["review"]), [Depends(context.access)]
    queue, limits = context.review, context.limits

    def preview_of(name: str) -> bytes | None:
        if context.settings.shown_samples and (image := queue.image(name)):
            with suppress(SampleError):
                return images.shrink(image, PREVIEW_SIDE, limits)
        return None

    def shown(items: list[Item]) -> Iterator[ReviewItem]:
        for photo, reason, similar in items:
            preview = preview_of(photo.id)
            yield ReviewItem(
                id=photo.id,
                image=data_url(preview) if preview else None,
                top=[Guess(label=label, probability=chance) for label, chance in photo.top],
                reason=reason,
                similar=[copy.id for copy in similar],
                verdict=photo.judgement.verdict,
                abnormal=photo.judgement.abnormal,
                time=photo.time,
            )

    async def decide(
        name: str, edit: Edit, action: str | None, wait: bool, response: Response
    ) -> Written:
        def on_the_photo(each: writer.Writer) -> writer.Written:
            context.recorder.flush()
            return edit(each, queue.secure(name))

        written = await context.write(action, on_the_photo)
        reply = await context.waiter.reply(written, wait, response)
        if not (written.ticket or written.decision):
            reply["detail"] = labelling.UNMATCHED
        return Written(id=name, **reply)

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
        if not (preview := preview_of(name := clean_name(id, "id", limits))):
            raise ChoiceError(f"the review queue has no image to show for {name!r}")
        return jpeg_reply(preview)

    @router.delete("/reviewers/{name:path}", dependencies=guarded)
    def release(name: str) -> Probe:
        """Free the photos that are reserved for a reviewer."""
        queue.release(clean_name(name, "reviewer", limits))
        return Probe()

    @router.post(
        "/feedback", dependencies=guarded, **write_route(Written, bodies.json_schema(Feedback))
    )
    async def feedback(
        request: Request, response: Response, action: ActionId = None, wait: Wait = False
    ) -> Written:
        """Give the true label of a prediction. Without a `reviewer`, another one relabels it."""
        given = await context.bodies.json(request, Feedback)
        with refusing_as_the_learner(wait):
            label = labelling.LateLabel(
                clean_name(str(given.id), "id", limits),
                clean_label(str(given.label), limits),
                clean_name(given.reviewer, "reviewer", limits) if given.reviewer else "",
            )
            edit = partial(label.give, window=context.monitor.join_window)
            return await decide(label.id, edit, action, wait, response)

    @router.delete("/review/{id:path}", dependencies=guarded, **write_route(Written))
    async def skip(
        response: Response, id: str, action: ActionId = None, wait: Wait = False
    ) -> Written:
        """Take a prediction off the queue, without a label."""
        name = clean_name(id, "id", limits)
        return await decide(name, lambda by, _: labelling.skip(by, name), action, wait, response)

    @router.delete("/feedback/{id:path}", dependencies=guarded, **write_route(Written))
    async def take_back(
        response: Response, id: str, action: ActionId = None, wait: Wait = False
    ) -> Written:
        """Take back a late label or a skip. The photo is unlearned, and returns to the queue."""
        name = clean_name(id, "id", limits)
        return await decide(
            name, lambda by, _: labelling.take_back(by, name), action, wait, response
        )

    @router.get("/report")
    def report() -> ModelReport:
        """How good the model in service is, and what would make it better."""
        return context.report(context.require_snapshot())

    return router
