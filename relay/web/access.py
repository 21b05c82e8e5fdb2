"""Who is calling, and what they may see."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request

from relay.queue.entries import Entry
from relay.subscriptions.patterns import Patterns, parse_patterns
from relay.web.setup import Setup
from relay.web.tokens import Keyring
from relay.words import format_time

_LOOPBACK = r"localhost\.?|127(?:\.\d{1,3}){3}|\[::1\]"
_LOCAL_HOST = re.compile(rf"(?:{_LOOPBACK})(?::\d+)?", re.IGNORECASE)
_PROXY_HEADER = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip|.*-(?:client|connecting)-ip")


class Caller(NamedTuple):
    name: str | None
    """That of its token."""
    read: tuple[Patterns, ...]
    """It may read a group that is in any of these."""
    sees_status: bool
    """Whether it may see the figures of the whole site, its peers and the map."""
    may_take: Callable[[bytes], bool]
    """Whether it may have anything of a network."""

    def may_read(self, group: str) -> bool:
        return any(group in patterns for patterns in self.read)

    def admits(self, entry: Entry) -> bool:
        return self.may_read(entry.bundle.group) and self.may_take(entry.network)


LOCAL = Caller(None, (parse_patterns("*"),), True, lambda _: True)


def identify(
    request: Request, setup: Setup, keyring: Keyring, may_export: Callable[[bytes], bool], now: float
) -> Caller:
    _refuse_other_sites(request)
    if setup.trust_local and request.state.is_own_user():
        _refuse_proxies(request)
        return LOCAL
    public = (setup.public,) if setup.public else ()
    if (secret := _secret(request)) is None:
        if not public:
            raise challenge("This needs a token.")
        return Caller(None, public, False, may_export)
    if not (token := keyring.find(secret)):
        raise challenge("This site has no such token, or has revoked it.")
    if token.expires < now:
        raise challenge(f"The token expired at {format_time(token.expires)}.")
    return Caller(token.name, (parse_patterns(token.read), *public), token.status, may_export)


def challenge(cause: str) -> HTTPException:
    return HTTPException(
        401,
        f"{cause} The site's operator makes one with `relay web token`. "
        "Give it as the password, with any user name, or as a Bearer token.",
        {"WWW-Authenticate": 'Basic realm="relay"'},
    )


def _secret(request: Request) -> str | None:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            value = password or user
    return value.strip() if scheme else None


def _refuse_other_sites(request: Request) -> None:
    """A link may lead here, but another site's page may not so much as time an answer."""
    foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    is_socket = request.headers.get("upgrade", "").lower() == "websocket"  # These do not say whose they are.
    if is_socket or (foreign and request.headers.get("sec-fetch-dest") != "document"):
        raise HTTPException(403, "Other web sites may link to this one, and may not load from it.")


def _refuse_proxies(request: Request) -> None:
    """Through the user's own proxy everybody seems to be them, as does any site by a rebound name."""
    headers = request.headers
    # By default nginx rewrites Host and adds no header, and only this gives it away.
    like_nginx = request.scope["http_version"] == "1.0" and headers.get("connection") == "close"
    named = _LOCAL_HOST.fullmatch(headers.get("host", "localhost"))
    if not named or like_nginx or any(map(_PROXY_HEADER.fullmatch, headers.keys())):
        raise HTTPException(
            403,
            "This server shows everything to its own user, so it answers only to localhost and not "
            "through a proxy. To serve others, put trust_local = false in the [web] table of relay.toml.",
        )
