"""Routes that show the samples that were taught."""

from contextlib import suppress
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response

from onstream_api.context import Context
from onstream_api.review.suspects import open_suspects
from onstream_api.routes.schemas import PastLabel, SampleDetails, SplitName, Thumbnail, data_url
from onstream_core.errors import LibraryError
from onstream_core.images.formats import media_type_of
from onstream_core.library.reading import StoredSample, require
from onstream_core.wire.records import Split, normal_form

PAGE_SIZE, LARGEST_PAGE = 50, 500
# No browser may run an image as a page, and no cache may keep one that is later removed.
IMAGE_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "private, no-cache"}


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["samples"], dependencies=[Depends(context.access)])
    shows_images = context.settings.shown_samples > 0

    def find(sample_id: str) -> StoredSample:
        return require(context.library).find(normal_form(sample_id))

    def shown(sample: StoredSample, thumbnail: bytes | None, **more: str) -> Thumbnail:
        image = data_url(thumbnail) if thumbnail and shows_images else None
        return Thumbnail(
            id=sample.id,
            label=sample.label,
            image=image,
            split=sample.split,
            time=sample.time,
            **more,
        )

    def newest() -> list[Thumbnail]:
        """Test images are not shown, because someone might teach one from the page."""
        with suppress(LibraryError):
            library, limit = require(context.library), context.settings.shown_samples
            return [shown(*entry) for entry in library.page(split=Split.TRAIN, limit=limit)]
        return []

    @router.get("/samples", response_model_exclude_unset=True)
    def samples(
        label: str | None = None,
        split: SplitName = None,
        retired: Annotated[bool | None, Query(description="List retired classes' samples.")] = None,
        suspect: Annotated[bool | None, Query(description="List labels that look wrong.")] = None,
        limit: Annotated[int | None, Query(ge=1, description="50 by default, 500 at most.")] = None,
        after: Annotated[str | None, Query(description="The last id of the page before.")] = None,
    ) -> list[Thumbnail]:
        """The library's samples: the newest first or, with `suspect`, the most suspect.

        With no parameter, it lists only the last few training samples.
        """
        if all(given is None for given in (label, split, retired, suspect, limit, after)):
            return newest()
        library, limit = require(context.library), min(limit or PAGE_SIZE, LARGEST_PAGE)
        label, after = (normal_form(text or "") or None for text in (label, after))
        if not suspect:
            page = library.page(
                label=label, split=split, retired=bool(retired), after=after, limit=limit
            )
            return [shown(*entry) for entry in page]
        assessment = context.require_snapshot().assessment
        ranked = assessment.notes.suspects if assessment and not retired else ()
        found = open_suspects(ranked, library, label=label, split=split, after=after)
        return [shown(s.sample, s.thumbnail, suggested=s.suggested) for s in islice(found, limit)]

    @router.get("/samples/{id:path}")
    def sample(id: str) -> SampleDetails:
        """One sample of the library, with its past labels."""
        found = find(id)
        return SampleDetails(
            id=found.id,
            label=found.label,
            split=found.split,
            time=found.time,
            group=found.group or None,
            retired=found.retired,
            confirmed=found.confirmed,
            past_labels=[PastLabel(label=label, until=until) for label, until in found.past_labels],
        )

    @router.get(
        "/images/{id:path}", response_class=Response, responses={200: {"content": {"*/*": {}}}}
    )
    def image(id: str) -> Response:
        """A sample's image, exactly as it came onto the bus."""
        if not shows_images:
            raise HTTPException(404, "this API shows no images, because shown_samples is 0")
        file = require(context.library).image(find(id))
        return Response(file, media_type=media_type_of(file), headers=IMAGE_HEADERS)

    return router
