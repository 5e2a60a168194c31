"""The route that streams the answers as they are made."""

import asyncio
import time
from collections.abc import AsyncIterator

from anyio import to_thread
from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import StreamingResponse
from msgspec import json
from starlette.types import Receive, Scope, Send

from onstream_api.context import Context
from onstream_api.http.problems import RETRY_AFTER
from onstream_api.monitoring.answer_feed import AnswerFeed, Subscriber
from onstream_core.errors import BusDownError

STREAM_SHARE = 0.25  # of max_connections; a stream keeps its connection, however crowded the server
SEND_EVERY = 0.05  # seconds
KEEP_ALIVE_EVERY = 15  # seconds; proxies close a silent connection


class AnswerStream(StreamingResponse):
    """Server-sent events. It is subscribed before its headers are sent, and until it ends."""

    media_type = "text/event-stream"

    def __init__(self, feed: AnswerFeed, subscriber: Subscriber) -> None:
        self._feed, self._subscriber = feed, subscriber
        super().__init__(
            self._events(), headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        )
        feed.subscribers.add(subscriber)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._feed.subscribers.remove(self._subscriber)

    async def _events(self) -> AsyncIterator[bytes]:
        sent_at = time.monotonic()
        while not self._feed.is_closed:
            missed, answers = self._subscriber.take()
            if missed:
                yield b'event: gap\ndata: {"missed":%d}\n\n' % missed
            if answers or time.monotonic() - sent_at >= KEEP_ALIVE_EVERY:
                yield b"".join(b"data: %s\n\n" % json.encode(a) for a in answers) or b":\n\n"
                sent_at = time.monotonic()
            await asyncio.sleep(0 if answers else SEND_EVERY)


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["answers"], dependencies=[Depends(context.access)])
    feed, settings = context.feed, context.settings
    max_streams = max(int(STREAM_SHARE * settings.max_connections), 1)

    @router.get("/predictions", response_class=AnswerStream, status_code=200)
    async def predictions() -> AnswerStream:
        """Stream the answers of every replica, from now on, as server-sent events."""
        if not context.monitor.health.readable:
            raise BusDownError("the bus is down, so there are no answers to read: try again later")
        ends = await to_thread.run_sync(feed.ends)
        if len(feed.subscribers) >= max_streams:
            detail = f"{max_streams} streams are open: close one, or raise max_connections"
            raise HTTPException(429, detail, RETRY_AFTER)
        return AnswerStream(feed, Subscriber(ends))

    return router
