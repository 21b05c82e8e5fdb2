"""The addresses that the server answers, and the gate before them."""

import json
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

import msgspec
import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from relay import limits
from relay.errors import Reason, RelayError
from relay.local.directory import Site
from relay.product import parse_id
from relay.queue.entries import Query
from relay.reports import Report
from relay.web import access, catalogue, metrics
from relay.web.access import Caller
from relay.web.downloads import download
from relay.web.holdings import Holdings
from relay.web.setup import Setup
from relay.web.tokens import Keyring
from relay.web.views import Views

_SAFEGUARDS = {
    b"content-security-policy": (
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    b"cross-origin-resource-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
}
_DISABLING = {"pass", "disk"}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class App:
    def __init__(self, site: Site, setup: Setup, may_export: Callable[[bytes], bool], report: Report) -> None:
        self.setup = setup
        self.views = Views(site)
        self._may_export = may_export
        self._report = report
        self._keyring = Keyring(site)
        self.holdings = Holdings(site.directory)
        self._searches = trio.Semaphore(limits.WEB_SEARCHES)
        self._page = {each.name: each.read_bytes() for each in files("relay.web").joinpath("page").iterdir()}
        routes = {
            "/": self._asset,
            "/page/{name}": self._asset,
            "/sign-in": self._sign_in,
            "/healthz": self._health,
            "/metrics": self._metrics,
            "/products": self._catalogue,
            "/products/{id}": self._product,
            "/api/caller": self._caller,
            "/api/status": self._status,
            "/api/groups": self._groups,
            "/api/sites": self._sites,
            "/api/series": self._series,
        }
        self._router = Router([Route(*each) for each in routes.items()], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, message["headers"] = True, (_SAFEGUARDS | dict(message["headers"])).items()
            await send(message)

        try:
            return await self._admit(scope, receive, send_guarded)
        except HTTPException as error:
            refusal = error
        except (RelayError, OSError) as error:
            self._report(Reason.DAMAGED, f"a web request failed: {error}", 1)
            refusal = HTTPException(503, "The site cannot answer this now. Its log says why.")
        if not started:  # Otherwise the connection closes short of Content-Length, which tells the caller.
            answer = PlainTextResponse(f"{refusal.detail}\n", refusal.status_code, refusal.headers)
            await answer(scope, receive, send_guarded)
        return None

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/healthz":
            request = Request(scope)
            scope["user"] = access.identify(request, self.setup, self._keyring, self._may_export, time.time())
        await self._router(scope, receive, send)

    async def _asset(self, request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in self._page:
            raise HTTPException(404)
        return Response(self._page[name], media_type=_MEDIA_TYPES[PurePath(name).suffix])

    async def _sign_in(self, request: Request) -> Response:
        if not (request.user.name or request.user is access.LOCAL):
            raise access.challenge("Signing in needs a token.")
        return RedirectResponse("./", 303)

    async def _health(self, request: Request) -> Response:
        """A site that has lost its upstreams still serves what it holds, so that is not a failure here."""
        snapshot = await self.views.whole.get()
        critical = {problem.kind for problem in snapshot.verdict.problems if problem.level == "critical"}
        if not snapshot.running or critical & _DISABLING:
            raise HTTPException(503, "The site cannot serve. `relay status` says why.")
        if snapshot.drain:
            raise HTTPException(503, "The site is being drained.")
        return PlainTextResponse("ok\n")

    async def _metrics(self, request: Request) -> Response:
        text = metrics.render(await self.views.snapshot(request.user), await self.views.groups(request.user))
        return Response(text, media_type=metrics.CONTENT_TYPE)

    async def _caller(self, request: Request) -> Response:
        caller: Caller = request.user
        site = (await self.views.whole.get()).name
        local = caller is access.LOCAL
        return _json({"site": site, "token": caller.name, "local": local, "status": caller.sees_status})

    async def _status(self, request: Request) -> Response:
        return _json(await self.views.snapshot(request.user))

    async def _groups(self, request: Request) -> Response:
        return _json(await self.views.groups(request.user))

    async def _sites(self, request: Request) -> Response:
        return _json(await self.views.members(request.user))

    async def _series(self, request: Request) -> Response:
        return _json(await self.views.series(request.user, request.query_params.get("span") == "day"))

    async def _catalogue(self, request: Request) -> Response:
        try:
            search = catalogue.parse_search(request.query_params)
        except RelayError as error:
            raise HTTPException(400, str(error)) from None
        if not self._searches.value:
            raise HTTPException(429, "The site is busy with other searches. Try again.", {"Retry-After": "1"})
        async with self._searches:
            page = await catalogue.find_page(self.holdings, search, request.user)
        following = "products?" + urlencode({**request.query_params, "cursor": page.cursor})
        return _json({"products": page.products, "more": page.more, "next": following})

    async def _product(self, request: Request) -> Response:
        try:
            product_id = parse_id(request.path_params["id"])
        except RelayError:
            raise HTTPException(404, "That is not a product id. Copy all 32 digits from /products.") from None
        query = Query(product_id, request.query_params.get("group", "").lower())
        log, found = await self.holdings.find(query, request.user)
        if not found:
            raise HTTPException(404, "The site holds no such product, or you may not read its group.")
        if not found.held:
            raise HTTPException(
                404, f"Only its notice is here. Get it with `relay fetch {product_id.hex()}`."
            )
        return download(request, log, found)


def _json(value: Any) -> Response:
    try:
        text = msgspec.json.encode(value)
    except UnicodeEncodeError:  # A name that is not UTF-8 is written with escapes, as `relay ls` does.
        text = json.dumps(msgspec.to_builtins(value)).encode()
    return Response(text, media_type="application/json")
