"""Replies to a write: with what the library did or, with `?wait=true`, once the learner has too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import anyio
from fastapi import HTTPException, Query, Response

from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_core.actions.writer import Written
from onstream_core.corrections.rules import Decision
from onstream_core.errors import SampleError
from onstream_core.wire.receipts import KEPT_SECONDS, Outcome, Receipt

POLL_SECONDS = 0.03
QUEUED = "queued"  # the outcome of a write that is on the log, and is yet to be acted on
STATUS_CODES = {Outcome.UNKNOWN: 404, Outcome.CONFLICT: 409, Outcome.REFUSED: 422}

Wait = Annotated[bool, Query(description="Reply once the learner has acted, with the outcome.")]
ActionId = Annotated[str | None, Query(description="Writes that share this id are one action.")]


class Waiter:
    def __init__(self, monitor: BusMonitor) -> None:
        self._monitor = monitor
        self.is_closed = False  # The server is stopping, so no request may wait.

    async def receipt(self, written: Written) -> Receipt | None:
        """None if no learner is running, or if it does not get there in time."""
        deadline = time.monotonic() + KEPT_SECONDS
        while written.ticket:
            may_wait = self._monitor.learner_alive and time.monotonic() < deadline
            if receipt := self._monitor.receipts.get(written.ticket):
                return receipt
            if self.is_closed or not may_wait:
                break
            await anyio.sleep(POLL_SECONDS)
        return None

    async def reply(self, written: Written, wait: bool, response: Response) -> dict[str, Any]:
        """Set the status code, and return the fields that say what became of the write."""
        decided: Decision | Receipt | None = written.decision
        outcome: str | None = None if decided else QUEUED
        if wait and (receipt := await self.receipt(written)):
            decided, outcome = receipt, receipt.outcome
        elif not written.ticket and decided:  # The learner has nothing to do.
            outcome = decided.outcome
        elif wait:
            outcome = QUEUED
        label, detail = (decided.label, decided.detail) if decided else (None, None)
        if wait and outcome == QUEUED:
            detail = f"it is on the log, but {self._cause_of_delay()}"
        elif wait and decided:
            # A sample whose id has been removed is ignored, and only its detail says so.
            is_ignored = outcome == Outcome.REPEATED and written.ticket and detail
            if status_code := 409 if is_ignored else STATUS_CODES.get(Outcome(str(outcome))):
                raise HTTPException(status_code, detail)
            response.status_code = 200
        return {"action": written.action, "outcome": outcome, "label": label, "detail": detail}

    def _cause_of_delay(self) -> str:
        if self.is_closed:
            return "the server is stopping"
        alive = self._monitor.learner_alive
        return "the learner has not reached it yet" if alive else "no learner is running"


@contextmanager
def refusing_as_the_learner(wait: bool) -> Iterator[None]:
    """With `wait`, a refusal is a 422, whether the API or the learner makes it."""
    try:
        yield
    except SampleError as error:
        if wait and type(error) is SampleError:
            raise HTTPException(STATUS_CODES[Outcome.REFUSED], str(error)) from None
        raise
