"""Reads a request's body: JSON, or an image in any of the three forms that the API accepts."""

import base64
import io
import re
import string
from typing import Any, TypeVar

import msgspec
from fastapi import Request
from starlette.datastructures import UploadFile

from onstream_api.http.ignored import IgnoredParameters
from onstream_core.errors import SampleError

S = TypeVar("S", bound=msgspec.Struct)

MAX_CHECKED_FIELDS = 1000  # Listing the fields of a huge JSON object would take too much memory.
JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
TO_STANDARD_BASE64 = str.maketrans("-_", "+/", string.whitespace + '="')

_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "format": "byte"}

IMAGE_SCHEMA: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
            "application/octet-stream": {"schema": _FILE},
            "application/json": {"schema": {"type": "object", "properties": {"image": _BASE64}}},
        },
    }
}


class JsonUpload(msgspec.Struct):
    image: str


def json_schema(kind: type[msgspec.Struct]) -> dict[str, Any]:
    """The OpenAPI description of a body that `BodyReader.json` reads."""
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


class BodyReader:
    def __init__(self, ignored: IgnoredParameters) -> None:
        self._ignored = ignored

    async def json(self, request: Request, kind: type[S]) -> S:
        """The Content-Type is not checked, since `curl -d` labels everything as a form."""
        try:
            return self._decode_json(request, await request.body(), kind)
        except JSON_ERRORS as error:
            if wrong := re.fullmatch(r"(Expected .*) - at `\$\.(\w+).*", str(error)):
                raise SampleError(f"{wrong[2]} has the wrong type: {wrong[1].lower()}") from None
            required = (field.name for field in msgspec.structs.fields(kind) if field.required)
            form = ", ".join(f'"{name}": text' for name in required)
            raise SampleError(
                f"the body is not UTF-8 JSON of the form {{{form}}}: send that"
            ) from None

    async def image(self, request: Request) -> bytes:
        content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if content_type == "multipart/form-data":
            return await self._image_from_form(request)
        # `request.body` would hold the chunks and their join at once, and keep JSON too long.
        with io.BytesIO() as buffer:
            async for chunk in request.stream():
                buffer.write(chunk)
            body = buffer.getvalue()
        return self._image_from_json(request, body) if content_type == "application/json" else body

    async def _image_from_form(self, request: Request) -> bytes:
        async with request.form() as form:
            fields = form.multi_items()
            files = [value for _, value in fields if isinstance(value, UploadFile)]
            if len(files) != 1:
                raise SampleError(
                    f"the form holds {len(files)} files: send one, as in -F file=@a.jpg"
                )
            texts = (name for name, value in fields if isinstance(value, str))
            self._ignored.warn(request, "form field", texts)
            return await files[0].read()

    def _image_from_json(self, request: Request, body: bytes) -> bytes:
        try:
            # The `base64` command wraps its output, and a shell pastes the line breaks unescaped.
            upload = self._decode_json(request, body.translate(None, b"\r\n"), JsonUpload)
        except JSON_ERRORS:
            raise SampleError(
                'the body is not JSON of the form {"image": base64}: '
                "send that, or send the file itself with another Content-Type"
            ) from None
        return _decode_base64(upload.image)

    def _decode_json(self, request: Request, body: bytes, kind: type[S]) -> S:
        text = body.decode("utf-8-sig")
        value = msgspec.json.decode(text, type=kind)
        if text.count(",") < MAX_CHECKED_FIELDS:
            names = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            unknown = (name for name in names if name not in kind.__struct_fields__)
            self._ignored.warn(request, "JSON field", unknown)
        return value


def _decode_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64, with or without padding, or a data URL that holds it."""
    digits = text.rpartition(",")[2].translate(TO_STANDARD_BASE64)
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise SampleError(
            '"image" is not valid base64: send the bytes of the whole file, encoded as base64'
        ) from None
