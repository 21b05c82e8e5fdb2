"""Read-only tokens for callers of the web server. The site keeps only their hashes."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from relay import limits
from relay.errors import DamagedError, RelayError
from relay.files import replacing
from relay.local.directory import Site

VERSION = 1
FILE = "web-tokens"


class Token(msgspec.Struct, frozen=True):
    name: str
    read: str
    expires: float
    status: bool


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    tokens: dict[str, Token]


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def load(site: Site) -> dict[str, Token]:
    """By digest."""
    path = site.directory / FILE
    try:
        text = path.read_bytes()
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise RelayError(f"{path} is from a newer relay. Upgrade this one.")
        return msgspec.json.decode(text, type=_Stored).tokens
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError, UnicodeError:
        raise DamagedError(f"{path} is damaged. Delete it, and make the tokens again.") from None


@contextmanager
def _editing(site: Site) -> Iterator[dict[str, Token]]:
    with site.editing():
        tokens = load(site)
        yield tokens
        with replacing(site.directory / FILE, mode=0o600) as file:
            file.write(msgspec.json.encode(_Stored(VERSION, tokens)))


def issue(site: Site, token: Token) -> str:
    """The secret, which cannot be had again."""
    secret = f"relay-web-{secrets.token_hex(20)}"
    with _editing(site) as tokens:
        if len(tokens) >= limits.WEB_TOKENS:
            raise RelayError(f"A site has at most {limits.WEB_TOKENS:,} tokens. Use `relay web revoke`.")
        tokens[digest(secret)] = token
    return secret


def revoke(site: Site, name: str) -> int:
    """How many tokens had the name."""
    with _editing(site) as tokens:
        doomed = [key for key, token in tokens.items() if token.name.lower() == name.strip().lower()]
        if not doomed:
            raise RelayError(f"No token is named {name!r}. See `relay web list`.")
        for key in doomed:
            del tokens[key]
    return len(doomed)


class Keyring:
    """The tokens as they are now, so that a change needs no reload."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._tokens: dict[str, Token] = {}
        self._edition: tuple[int, int, int] | None = None

    def find(self, secret: str) -> Token | None:
        try:
            file = os.stat(self._site.directory / FILE)
        except FileNotFoundError:
            return None
        if (edition := (file.st_ino, file.st_mtime_ns, file.st_size)) != self._edition:
            self._tokens, self._edition = load(self._site), edition
        return self._tokens.get(digest(secret))
