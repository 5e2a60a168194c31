"""Assembles the application: one FastAPI app for each classifier, behind a common front."""

import re

from anyio import to_thread
from fastapi import Depends, FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from onstream_api.context import Context
from onstream_api.deployment import Deployment
from onstream_api.http.body_limit import BodyLimitMiddleware
from onstream_api.http.problems import add_error_handlers
from onstream_api.http.upload_budget import UploadBudgetMiddleware
from onstream_api.monitoring.request_metrics import RequestMetricsMiddleware
from onstream_api.routes import DEPLOYMENT_ROUTERS, ROUTERS, cameras, metrics, pages
from onstream_api.routes.schemas import Problem
from onstream_core.installed import own_version

UNDER_CLASSIFIER = re.compile(r"/classifiers/([^/]+)(?=/)")


def create_app(deployment: Deployment) -> ASGIApp:
    default = deployment.default
    limited = BodyLimitMiddleware(Dispatcher(deployment), default.limits)
    return UploadBudgetMiddleware(limited, default.uploads)


class Dispatcher:
    """Gives `/classifiers/NAME/…` to that classifier's app, which is built at its first request."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._apps = deployment, dict[Context, FastAPI]()
        self.root = classifier_app(deployment, deployment.default, is_root=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        deployment, prefix = self._deployment, UNDER_CLASSIFIER.match(scope.get("path", ""))
        if not (prefix and (context := await deployment.context_of(prefix[1]))):
            return await self.root(scope, receive, send)
        if not (app := self._apps.get(context)):
            app = await to_thread.run_sync(classifier_app, deployment, context)
            live = deployment.contexts.values()
            self._apps = {each: old for each, old in self._apps.items() if each in live}
            self._apps[context] = app
        return await app({**scope, "root_path": prefix[0]}, receive, send)


def classifier_app(deployment: Deployment, context: Context, is_root: bool = False) -> FastAPI:
    """The root also has the routes of the whole deployment."""
    app = FastAPI(
        title="onstream",
        summary="An image classifier that answers while it learns.",
        version=own_version(),
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        dependencies=[Depends(context.access.check_host), Depends(context.ignored.check_query)],
        servers=[{"url": "."}],  # relative to openapi.json, so that it holds behind a path prefix
        root_path_in_servers=False,
        redirect_slashes=False,  # Its URLs are absolute, and lead out of a proxy's prefix.
        docs_url=None,  # `pages` serves /docs without a CDN
        redoc_url=None,
    )
    for create_router in ROUTERS:
        app.include_router(create_router(context))
    app.include_router(cameras.create_router(deployment, context))
    app.include_router(metrics.create_router(deployment, None if is_root else context))
    for create_shared_router in DEPLOYMENT_ROUTERS if is_root else ():
        app.include_router(create_shared_router(deployment))
    pages.add_pages(app)
    add_error_handlers(app)
    app.add_middleware(RequestMetricsMiddleware, metrics=context.request_metrics)
    return app
