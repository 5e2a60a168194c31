"""Turns errors into one-line JSON replies, which never echo the request's body."""

from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from onstream_core.errors import (
    BusError,
    ChoiceError,
    ConflictError,
    NotFoundError,
    SampleError,
    StateError,
    TooLargeError,
)

RETRY_AFTER = {"Retry-After": "1"}


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(SampleError)
    async def bad_sample(_: Request, error: SampleError) -> JSONResponse:
        return JSONResponse(
            {"detail": str(error)}, 413 if isinstance(error, TooLargeError) else 400
        )

    @app.exception_handler(ConflictError)
    async def conflict(_: Request, error: ConflictError) -> JSONResponse:
        """`Location` is the sample that stands in the way."""
        name = error.sample_id
        headers = {"Location": f"samples/{quote(name, safe='')}"} if name else None
        return JSONResponse({"detail": str(error)}, 409, headers)

    @app.exception_handler(ChoiceError)
    @app.exception_handler(NotFoundError)
    async def not_found(_: Request, error: ChoiceError | NotFoundError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 404)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        name = first["loc"][-1]
        if first["type"] == "missing":
            return JSONResponse(
                {"detail": f"no {name} was given: add ?{name}=NAME to the URL"}, 422
            )
        return JSONResponse({"detail": f"{name}: {first['msg']}"}, 422)

    @app.exception_handler(BusError)
    @app.exception_handler(StateError)
    async def unavailable(_: Request, error: BusError | StateError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 503, RETRY_AFTER)

    @app.exception_handler(ClientDisconnect)
    async def disconnected(_: Request, __: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "the upload was cut short"}, 400)
