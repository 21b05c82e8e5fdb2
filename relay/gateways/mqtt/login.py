"""How a broker is reached: its address, and what the bridge proves itself with."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from relay import limits
from relay.errors import RelayError
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.wis2 import setup as wis2
from relay.settings import Fields, Mistake, parsed, path_from
from relay.typed import read_typed
from relay.words import format_address, parse_address

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    tls: bool
    username: str | None
    password: str | None = field(repr=False)
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    client_id: str | None

    @property
    def address(self) -> str:
        return format_address(self.host, self.port)


class LoginFields(Fields):
    url: str
    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    client_id: str | None = None


def read_login(fields: LoginFields, directory: Path) -> Login:
    host, port, tls, username, password = parsed("url", _url, fields.url)
    files = {
        key: parsed(key, partial(wis2.readable, directory), typed)
        if (typed := getattr(fields, key))
        else None
        for key in ("ca_file", "cert_file", "key_file")
    }
    if not tls and (key := next((key for key, path in files.items() if path), None)):
        raise Mistake(key, f"{key} is for TLS, which this url does not use. Start the url with mqtts://.")
    if files["key_file"] and not files["cert_file"]:
        raise Mistake("key_file", "key_file has no certificate. Add cert_file.")
    if sum(each is not None for each in (password, fields.password, fields.password_file)) > 1:
        raise Mistake(
            "url", "The password is given twice. Keep one of password_file, password and the url's."
        )
    if fields.password_file:
        password = parsed("password_file", partial(_password, directory), fields.password_file)
    username, password = fields.username or username, fields.password or password
    if password and not username:
        raise Mistake("url", "The password has no user. Add username.")
    client_id = parsed("client_id", topics.checked_level, fields.client_id) if fields.client_id else None
    return Login(host, port, tls, username, password, client_id=client_id, **files)


def _url(text: str) -> tuple[str, int, bool, str | None, str | None]:
    """No message repeats the text, which may hold a password."""
    try:
        url = urlsplit(text.strip())
        if url.scheme not in _PORTS or url.path.strip("/") or url.query or url.fragment:
            raise ValueError
        host, port = parse_address(format_address(url.hostname or "", url.port or _PORTS[url.scheme]))
    except ValueError, RelayError:
        raise RelayError(
            "This is not a broker's address. Write it like mqtts://broker.example.edu:8883, "
            "or with mqtt:// for a broker without TLS."
        ) from None
    username, password = (unquote(each) if each else None for each in (url.username, url.password))
    return host, port, url.scheme == "mqtts", username, password


def _password(directory: Path, typed: str) -> str:
    # Its name is left out, in case the password itself was typed here.
    text = read_typed(path := path_from(directory, typed), limits.CONFIG_BYTES, called="the password's file")
    if len(lines := [line for line in text.split("\n") if line.strip()]) != 1:
        raise RelayError(f"{path} must hold the password alone, on one line. Save it so.")
    return lines[0].strip()
