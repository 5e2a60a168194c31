"""Routes that correct samples and classes.

Each replies once its correction is durable or, with `?wait=true`, once the learner has acted.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request, Response

from onstream_api.context import Context
from onstream_api.http import bodies
from onstream_api.routes.actions import run_undo
from onstream_api.routes.schemas import Done, Label, Merge, Merged, Unmerged, Written, write_route
from onstream_api.waiting import ActionId, Wait, refusing_as_the_learner
from onstream_core.actions import correcting, writer
from onstream_core.library.rows import Kind
from onstream_core.wire.records import Rename, Retire

Undo = Annotated[bool, Query(description="Let this id be taught again, instead of ignoring it.")]
Edit = Callable[[writer.Writer], writer.Written]


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["corrections"], dependencies=[Depends(context.access)])
    waiter, takes_label = context.waiter, bodies.json_schema(Label)

    async def correct(
        edit: Edit, action: str | None, wait: bool, response: Response
    ) -> dict[str, Any]:
        with refusing_as_the_learner(wait):
            written = await context.write(action, edit)
        return await waiter.reply(written, wait, response)

    @router.put("/samples/{id:path}", **write_route(Written, takes_label))
    async def relabel(
        request: Request, response: Response, id: str, action: ActionId = None, wait: Wait = False
    ) -> Written:
        """Change a sample's label. One that has left the memory is learned again."""
        given = await context.bodies.json(request, Label)
        edit = partial(correcting.relabel, sample_id=id, label=str(given.label))
        return Written(id=id, **await correct(edit, action, wait, response))

    @router.post("/samples/{id:path}/confirm", **write_route(Written))
    async def confirm(
        response: Response, id: str, action: ActionId = None, wait: Wait = False
    ) -> Written:
        """Say that a sample's label is right, so that it is no longer listed as a suspect."""
        edit = partial(correcting.confirm, sample_id=id)
        return Written(id=id, **await correct(edit, action, wait, response))

    @router.delete("/samples/{id:path}", **write_route(Written))
    async def remove(
        response: Response, id: str, undo: Undo = False, action: ActionId = None, wait: Wait = False
    ) -> Written:
        """Remove a sample from the learner, and erase its image."""
        edit = partial(correcting.remove, sample_id=id, undo=undo)
        reply = await correct(edit, action, wait, response)
        notes = reply["detail"], await to_thread.run_sync(context.erasure_note)
        reply["detail"] = "; ".join(filter(None, notes)) or None
        return Written(id=id, **reply)

    @router.post("/classes/merge", **write_route(Merged, bodies.json_schema(Merge)))
    async def merge(
        request: Request, response: Response, action: ActionId = None, wait: Wait = False
    ) -> Merged:
        """Merge one class into another, or rename it. Later samples with its label follow it."""
        given = await context.bodies.json(request, Merge)
        edit = partial(correcting.end_class, label=str(given.label), into=str(given.into))
        with refusing_as_the_learner(wait):
            written = await context.write(action, edit)
        kinds: dict[type, Kind] = {Rename: Kind.RENAME, Retire: Kind.MERGE}
        kind = kinds.get(type(written.decision.change)) if written.decision else None
        return Merged(kind=kind, **await waiter.reply(written, wait, response))

    @router.post("/classes/unmerge", **write_route(Unmerged, takes_label))
    async def unmerge(
        request: Request, response: Response, action: ActionId = None, wait: Wait = False
    ) -> Unmerged:
        """Undo the merge of a class: it gets back its name and its samples."""
        label = str((await context.bodies.json(request, Label)).label)
        with refusing_as_the_learner(wait):
            undo, written = await run_undo(context, action, lambda undo: undo.of_merge(label))
        return Unmerged(samples=undo.restored, **await waiter.reply(written, wait, response))

    @router.post("/classes/retire", **write_route(Done, takes_label))
    async def retire(
        request: Request, response: Response, action: ActionId = None, wait: Wait = False
    ) -> Done:
        """Stop predicting a class, and drop its samples. The library keeps them, as retired."""
        given = await context.bodies.json(request, Label)
        edit = partial(correcting.end_class, label=str(given.label))
        return Done(**await correct(edit, action, wait, response))

    return router
