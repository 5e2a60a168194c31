"""The route that streams the answers as they are made."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent
from msgspec import json

from onstream_api.context import Context
from onstream_api.http.problems import RETRY_AFTER
from onstream_api.monitoring.answer_feed import Subscriber
from onstream_core.errors import BusDownError

STREAM_SHARE = 0.25  # of max_connections; a stream keeps its connection, however crowded the server
SEND_EVERY = 0.05  # seconds


def create_router(context: Context) -> APIRouter:
    router = APIRouter(tags=["answers"], dependencies=[Depends(context.access)])
    feed, settings = context.feed, context.settings
    max_streams = max(int(STREAM_SHARE * settings.max_connections), 1)

    async def subscribe() -> AsyncIterator[Subscriber]:
        """As a dependency, it lasts from before the reply's headers until the stream ends."""
        if not context.monitor.health.readable:
            raise BusDownError("the bus is down, so there are no answers to read: try again later")
        subscriber = Subscriber(await to_thread.run_sync(feed.ends))
        if len(feed.subscribers) >= max_streams:
            detail = f"{max_streams} streams are open: close one, or raise max_connections"
            raise HTTPException(429, detail, RETRY_AFTER)
        feed.subscribers.add(subscriber)
        try:
            yield subscriber
        finally:
            feed.subscribers.remove(subscriber)

    @router.get("/predictions", response_class=EventSourceResponse)
    async def predictions(
        subscriber: Annotated[Subscriber, Depends(subscribe)],
    ) -> AsyncIterator[ServerSentEvent]:
        """Stream the answers of every replica, from now on, as server-sent events."""
        while not feed.is_closed:
            missed, answers = subscriber.take()
            if missed:
                yield ServerSentEvent(event="gap", raw_data=_json({"missed": missed}))
            for answer in answers:
                yield ServerSentEvent(raw_data=_json(answer))
            if not answers:
                await asyncio.sleep(SEND_EVERY)

    return router


def _json(value: object) -> str:
    return json.encode(value).decode()
