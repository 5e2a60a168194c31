"""Starlette's limit on a request's body, with a refusal that names the size and the setting."""

from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB
from onstream_core.wire.records import upload_too_large

STARLETTE_SAYS = b"Content Too Large"  # and it replaces the reply of any exception handler


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app = RequestBodyLimitMiddleware(app, int(limits.max_upload_mb * MB))
        self._refusal = JSONResponse({"detail": str(upload_too_large(limits))}, 413)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: list[Message] = []  # the start of a 413, until its body shows whose it is

        async def send_reworded(message: Message) -> None:
            if message.get("status") == 413:
                return held.append(message)
            if held and STARLETTE_SAYS in message["body"]:
                return await self._refusal(scope, receive, send)
            if held:
                await send(held.pop())
            return await send(message)

        await self._app(scope, receive, send_reworded)
