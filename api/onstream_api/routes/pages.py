"""The page and /docs. Their URLs are all relative, so they work behind a path prefix."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

PAGE_FOLDER = Path(__file__).parents[1] / "page"
CONTENT_POLICY = "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
NO_CACHE = {"Cache-Control": "no-cache"}
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class PageFiles(StaticFiles):
    """Browsers must ask for each file again, or after an upgrade they would mix old and new."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(NO_CACHE)
        return response


def add_pages(app: FastAPI) -> None:
    # The system's own table may call a script plain text, and browsers then refuse it.
    for suffix, media_type in MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        headers = {"Content-Security-Policy": CONTENT_POLICY} | NO_CACHE
        return FileResponse(PAGE_FOLDER / "index.html", headers=headers)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        # FastAPIOffline's own page has absolute URLs, so only its files are used.
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="onstream API",
            swagger_js_url="swagger/swagger-ui-bundle.js",
            swagger_css_url="swagger/swagger-ui.css",
            swagger_favicon_url="page/icon.svg",
        )

    @app.get("/docs/", include_in_schema=False)
    async def to_docs() -> RedirectResponse:
        return RedirectResponse("../docs")

    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/page", PageFiles(directory=PAGE_FOLDER))
