"""Routes that list what people have done, and undo it."""

import time
from collections.abc import Callable
from typing import Annotated, Any

from anyio import from_thread
from fastapi import APIRouter, Depends, Query, Response

from onstream_api.context import Context
from onstream_api.routes.schemas import (
    ActionDetails,
    ActionInfo,
    ActionSample,
    ChangedSince,
    Refused,
    Undone,
    write_route,
)
from onstream_api.waiting import QUEUED, ActionId, Wait
from onstream_core.actions.undoing import Undo
from onstream_core.actions.writer import Writer, Written, action_id
from onstream_core.library.history import no_such_action, read_action, read_actions, read_changes
from onstream_core.library.reading import class_names, require
from onstream_core.library.rows import Action, Kind
from onstream_core.wire.receipts import Outcome

PAGE_SIZE, LARGEST_PAGE = 50, 500
NEVER_MATCHED = "no prediction with an image was found for this label: see the topic `rejects`"


async def run_undo(
    context: Context, action: str | None, run: Callable[[Undo], Written]
) -> tuple[Undo, Written]:
    def edit(writer: Writer) -> tuple[Undo, Written]:
        undo = Undo(writer, lambda written: from_thread.run(context.waiter.receipt, written))
        return undo, run(undo)

    return await context.write(action, edit)


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["actions"], dependencies=[Depends(context.access)])

    def summary(action: Action) -> dict[str, Any]:
        has_effect = bool(action.photos or action.class_changes)
        now, awaited = time.time(), action.awaited.items()
        lost = [Refused(id=name, detail=NEVER_MATCHED) for name, until in awaited if until <= now]
        refused = [Refused(id=entry.id, detail=entry.detail) for entry in action.refused] + lost
        state = "done" if has_effect or not refused else "refused"
        if len(lost) < len(awaited) or not context.monitor.has_learned(action.log, action.offsets):
            state = QUEUED
        fields = "id", "kind", "time", "photos", "label", "into", "undoes", "undone_by"
        return {name: getattr(action, name) for name in fields} | {
            "state": state,
            "undoable": has_effect and action.kind is not Kind.REMOVE and not action.undone_by,
            "refused": refused,
        }

    @router.get("/actions")
    def actions(
        limit: Annotated[int, Query(ge=1, description=f"{LARGEST_PAGE} at most.")] = PAGE_SIZE,
        after: Annotated[str | None, Query(description="The last id of the page before.")] = None,
    ) -> list[ActionInfo]:
        """What people have done, newest first."""
        last = after and action_id(after, context.limits)
        with require(context.library).database.reading() as (connection, _):
            found = read_actions(connection, min(limit, LARGEST_PAGE), last)
        return [ActionInfo(**summary(action)) for action in found]

    @router.get("/actions/{id:path}")
    def action(id: str) -> ActionDetails:
        """One action, with its samples as it left them."""
        library = require(context.library)
        with library.database.reading() as (connection, info):
            if not (found := read_action(connection, action_id(id, context.limits))):
                raise no_such_action(id)
            rows = [change.after for _, change in read_changes(connection, found) if change.after]
        names, now = class_names(info).names, library.get_many([row.id for row in rows])
        samples = [
            ActionSample(id=row.id, label=names[row.label], split=now.get(row.id, row).split)
            for row in sorted(rows, key=lambda row: row.number)
        ]
        return ActionDetails(samples=samples, **summary(found))

    @router.post("/actions/{id:path}/undo", **write_route(Undone))
    async def undo(
        response: Response, id: str, action: ActionId = None, wait: Wait = False
    ) -> Undone:
        """Put back what an action changed, except for what has been changed again since."""
        name = action_id(id, context.limits)
        undone, written = await run_undo(context, action, lambda undo: undo.of_action(name))
        reply = await context.waiter.reply(written, wait, response)
        if reply["outcome"] in (Outcome.LEARNED, Outcome.HELD_OUT):
            reply["outcome"] = Outcome.CORRECTED
        reply.update(label=None, detail=undone.note() or reply["detail"])
        return Undone(
            restored=undone.restored,
            changed=[ChangedSince(**entry._asdict()) for entry in undone.changed],
            **reply,
        )

    return router
