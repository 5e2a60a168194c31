"""Caps the memory that request bodies hold at one time."""

import asyncio

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onstream_api.http.problems import RETRY_AFTER
from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB

CAPACITY = 200 * MB
SMALL_UPLOAD = 256_000  # bytes; a body up to this size never waits, and max_connections caps them
WAIT_SECONDS = 15


class UploadBudget:
    """Bytes that large uploads reserve. When they run out, the smallest waiting upload goes next.

    An upload reserves its whole size at once. If it reserved piece by piece, many half-read
    uploads could fill the budget and none could finish.
    """

    def __init__(self, limits: Limits) -> None:
        self.max_upload = int(limits.max_upload_mb * MB)
        self.free = max(CAPACITY, self.max_upload)
        self._waiting: list[int] = []  # sizes
        self._changed = asyncio.Event()

    @property
    def exhausted(self) -> bool:
        return bool(self._waiting)

    async def reserve(self, size: int) -> None:
        self._waiting.append(size)
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while size > min(self.free, *self._waiting):
                    await self._changed.wait()
        except TimeoutError:
            detail = "too many large uploads are in progress: try again soon"
            raise HTTPException(503, detail, RETRY_AFTER) from None
        finally:
            self._waiting.remove(size)
            self._wake_waiters()
        self.free -= size

    def release(self, size: int) -> None:
        self.free += size
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()


class UploadBudgetMiddleware:
    """Makes a large body wait for its share of the budget.

    Nothing is read from a waiting upload, so TCP holds its sender back.
    """

    def __init__(self, app: ASGIApp, budget: UploadBudget) -> None:
        self._app, self._budget = app, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared = int(Headers(scope=scope).get("content-length", 0))
        received = reserved = 0

        async def receive_within_budget() -> Message:
            nonlocal received, reserved
            message = await receive()
            received += len(message.get("body", b""))
            if received > SMALL_UPLOAD and not reserved:
                size = declared or self._budget.max_upload  # A chunked body declares no size.
                await self._budget.reserve(size)
                reserved = size
            return message

        try:
            return await self._app(scope, receive_within_budget, send)
        finally:
            if reserved:
                self._budget.release(reserved)
