"""Where the web server listens, and what it shows to whom: the `[web]` table."""

from pathlib import Path
from typing import NamedTuple

from relay.errors import RelayError
from relay.settings import Fields, Mistake, Table, parsed, path_from, read_table
from relay.subscriptions.patterns import Patterns, parse_patterns
from relay.words import format_address, is_loopback, parse_address

DEFAULT_LISTEN = "127.0.0.1:7380"

EXAMPLES = {
    "listen": f'"{DEFAULT_LISTEN}"',
    "public": '"wx.*,!wx.lightning.*"',
    "trust_local": "false",
    "certificate": '"fullchain.pem"',
    "key": '"privkey.pem"',
}


class Listener(NamedTuple):
    host: str
    port: int
    certificate: Path | None
    key: Path | None

    @property
    def address(self) -> str:
        return format_address(self.host, self.port)

    @property
    def url(self) -> str:
        return f"{'https' if self.certificate else 'http'}://{self.address}/"


class Setup(NamedTuple):
    listener: Listener
    public: Patterns | None
    trust_local: bool
    """Whether the programs of relayd's own user on this machine see everything without a token."""


class _Fields(Fields):
    listen: str = DEFAULT_LISTEN
    public: str = ""
    trust_local: bool | None = None
    certificate: str | None = None
    key: str | None = None


def parse(table: Table, directory: Path) -> Setup:
    fields = read_table(table, _Fields, EXAMPLES)
    if fields.key and not fields.certificate:
        raise Mistake(
            "key", f"There is a key and no certificate. Add certificate = {EXAMPLES['certificate']}."
        )
    certificate, key = (
        path_from(directory, each) if each else None for each in (fields.certificate, fields.key)
    )
    listener = Listener(*parsed("listen", _address, fields.listen), certificate, key)
    public = parsed("public", parse_patterns, fields.public) if fields.public.strip() else None
    # A server that is meant for others may be behind a proxy, whose callers all seem to be local.
    is_private = is_loopback(listener.address) and not public
    return Setup(listener, public, is_private if fields.trust_local is None else fields.trust_local)


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.strip().rpartition(":")
    if not (host and colon and port.isdigit()):
        raise RelayError(f"{text!r} needs a host and a port. Write it like {DEFAULT_LISTEN}.")
    return parse_address(text)
