"""Decides who may read the API, and who may change state or see users' images."""

import secrets
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from onstream_api.settings import ServerSettings

BEARER = HTTPBearer(auto_error=False, description="Needed only if the API was given a token.")
PUBLIC_ROUTES = {"/", "/docs", "/docs/", "/healthz", "/readyz"}  # They hold no user's data.
SEND_TOKEN = "this needs the API's token: send the header `Authorization: Bearer TOKEN`"
CHALLENGE = {"WWW-Authenticate": "Bearer"}
OTHER_SITE = "another site's page sent this: call the API from a server"

Offered = Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER)]


class Access:
    """A FastAPI dependency that checks the token or, if there is none, the request's origin."""

    def __init__(self, settings: ServerSettings) -> None:
        self._token = settings.token
        self._hosts = {name.strip().lower() for name in settings.allowed_hosts or ()}

    async def __call__(self, request: Request) -> None:
        if self._token is None:
            _check_site(request)
        elif not self._is_token(await BEARER(request)):
            raise HTTPException(401, SEND_TOKEN, CHALLENGE)

    async def allows(self, request: Request) -> bool:
        with suppress(HTTPException):
            await self(request)
            return True
        return False

    async def is_anonymous(self, request: Request) -> bool:
        """Whether the API has a token, and the request offers none, not even a wrong one."""
        return self._token is not None and await BEARER(request) is None

    async def check_host(self, request: Request, offered: Offered) -> None:
        """A dependency of every route, against a site that points its name here (DNS rebinding)."""
        # Browsers send an Origin with every request, except a same-origin GET or HEAD.
        maybe_browser = "origin" in request.headers or request.method in ("GET", "HEAD")
        if (
            not maybe_browser
            or request.scope["route"].path in PUBLIC_ROUTES
            or self._is_allowed_host(request.headers.get("host", ""))
            or self._is_token(offered)
        ):
            return
        if self._token is None:
            raise HTTPException(403, "this host name is not allowed: add it to allowed_hosts")
        raise HTTPException(401, f"{SEND_TOKEN}, or add this host name to allowed_hosts", CHALLENGE)

    def _is_token(self, offered: Offered) -> bool:
        if self._token is None or offered is None:
            return False
        return secrets.compare_digest(offered.credentials.encode(), self._token.encode())

    def _is_allowed_host(self, host: str) -> bool:
        """IP addresses and names without a dot are safe, since no other site can register them."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "." not in name or name in self._hosts or bool(ip_address(name))
        except ValueError:
            return False


def _check_site(request: Request) -> None:
    """Refuse a request that another site's page made a browser send (CSRF)."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    if site := request.headers.get("sec-fetch-site"):  # sent only over TLS, or to loopback
        if site not in ("same-origin", "none"):
            raise HTTPException(403, OTHER_SITE)
    elif origin and origin.partition("://")[2] != host:
        raise HTTPException(
            403,
            f"the Host header is {host}, but the page is at {origin}. If a proxy rewrites Host, "
            "have it pass on the browser's: in nginx, `proxy_set_header Host $http_host`. "
            f"Otherwise {OTHER_SITE}",
        )
