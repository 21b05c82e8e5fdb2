"""Where a site's files are, and the locks and socket by which its processes find each other."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from relay.errors import RelayError
from relay.files import lock_file

_LONGEST_SOCKET_PATH = 100


class Site:
    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        if not (directory := directory or os.environ.get("RELAY_SITE")):
            directory = Path(os.environ.get("XDG_DATA_HOME", "").strip() or "~/.local/share", "relay")
        self.directory = Path(directory).expanduser().absolute()
        self.config_file = self.directory / "relay.toml"
        self.key_file = self.directory / "site.key"
        self.passes_file = self.directory / "passes"
        self.socket_file = self.directory / "control"

    @classmethod
    def existing(cls, directory: str | os.PathLike[str] | None = None) -> Site:
        site = cls(directory)
        if not site.config_file.exists():
            raise RelayError(
                f"There is no site in {site.directory}. Make one with `relay init --name NAME`, "
                "or point --site or RELAY_SITE at yours."
            )
        return site

    def lock(self, name: str, *, wait: bool = False) -> BinaryIO | None:
        return lock_file(self.directory / f"{name}.lock", wait=wait)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Keep two commands from changing the config or the passes at once."""
        lock = self.lock("edit", wait=True)
        assert lock
        with lock:
            yield

    @contextmanager
    def socket_address(self) -> Iterator[str]:
        if len(os.fsencode(self.socket_file)) <= _LONGEST_SOCKET_PATH:
            yield str(self.socket_file)
            return
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{descriptor}/{self.socket_file.name}"
        finally:
            os.close(descriptor)

    def connect(self) -> socket.socket | None:
        """A connection to the site's daemon, if it is running."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            with self.socket_address() as address:
                connection.connect(address)
        except FileNotFoundError, ConnectionRefusedError:
            connection.close()
            return None
        return connection
