"""Assembles the FastAPI application from the routes and the middleware."""

from importlib.metadata import version

from fastapi import Depends, FastAPI

from onstream_api.context import Context
from onstream_api.http.problems import add_error_handlers
from onstream_api.http.upload_budget import UploadLimitMiddleware
from onstream_api.monitoring.request_metrics import RequestMetricsMiddleware
from onstream_api.routes import ROUTERS, pages
from onstream_api.routes.schemas import Problem


def create_app(context: Context) -> FastAPI:
    app = FastAPI(
        title="onstream",
        summary="An image classifier that answers while it learns.",
        version=version("onstream"),
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        dependencies=[Depends(context.access.check_host), Depends(context.ignored.check_query)],
        servers=[{"url": "."}],  # relative to openapi.json, so that it holds behind a path prefix
        docs_url=None,  # `pages` serves /docs without a CDN
        redoc_url=None,
    )
    for create_router in ROUTERS:
        app.include_router(create_router(context))
    pages.add_pages(app)
    add_error_handlers(app)
    app.add_middleware(UploadLimitMiddleware, budget=context.uploads, limits=context.limits)
    app.add_middleware(RequestMetricsMiddleware, metrics=context.request_metrics)
    return app
