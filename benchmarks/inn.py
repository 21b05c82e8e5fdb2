"""A real INN on loopback, with all of its files in one directory. Tests and benchmarks share it."""

import grp
import os
import pwd
import signal
import socket
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.needs import SERVERS, program
from benchmarks.sites import room_for
from relay.demo.sandbox import wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError
from relay.words import parse_address

PROGRAMS = SERVERS / "usr/lib/news/bin"
LIBRARIES = {"LD_LIBRARY_PATH": str(SERVERS / "usr/lib/news")}
STOCK_ARTICLE_BYTES = 1_000_000

_BLOCK_BYTES = 4096
_FOLDERS = ["archive", "articles", "db", "etc", "filter", "http", "incoming", "log", "outgoing", "overview"]
_FOLDERS += ["run", "spool", "tmp"]
_OWN_GROUPS = ("control", "control.cancel", "junk")
# As it comes, innfeed stalls in a burst.
_INNFEED = """
initial-sleep: 1
host-queue-highwater: 200000
backlog-rotate-period: 1
max-queue-size: 20
max-connections: 2
initial-connections: 2
dynamic-method: 0
initial-reconnect-time: 1
max-reconnect-time: 1
bindaddress: 127.0.0.1
bindaddress6: none
"""


def is_installed() -> bool:
    return (PROGRAMS / "innd").exists()


def buffer_for(arrivals: Sequence[Arrival]) -> int:
    """The bytes of a CNFS buffer that holds them all. It gives each article whole blocks."""
    return room_for(arrivals) + _BLOCK_BYTES * len(arrivals)


class Inn:
    """It takes articles from 127.0.0.1. A connection from there that says MODE READER gets nnrpd."""

    def __init__(
        self,
        directory: Path,
        name: str,
        address: str,
        groups: Iterable[str],
        feeds: Mapping[str, str],
        *,
        article_bytes: int = STOCK_ARTICLE_BYTES,
        buffer_bytes: int = 200_000_000,
        password: str = "",
        streaming: bool = True,
        tuning: Mapping[str, object] = {},
        more_newsfeeds: str = "",
    ) -> None:
        """`feeds` has the address of each site that innfeed sends everything to, by its name in Path."""
        program("innd")
        self.directory, self.name, self.address = directory, name, address
        self.process: subprocess.Popen[bytes] | None = None
        self._user = pwd.getpwnam("news") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        for folder in _FOLDERS:
            (directory / folder).mkdir()
        (directory / "spool/innfeed").mkdir()
        with (directory / "spool/buffer").open("wb") as buffer:
            buffer.truncate(buffer_bytes // 1024 * 1024)
        secret = f"password: {password}\n" * bool(password)
        files = {
            "etc/inn.conf": self._settings(article_bytes, tuning),
            "etc/storage.conf": "method cnfs {\n newsgroups: *\n class: 0\n options: ALL\n}\n",
            "etc/cycbuff.conf": f"cycbuff:A:{directory}/spool/buffer:{buffer_bytes // 1024}\n"
            "metacycbuff:ALL:A\n",
            "etc/incoming.conf": f"peer local {{\n hostname: 127.0.0.1\n max-connections: 20\n {secret}}}\n",
            "etc/readers.conf": "auth all {\n hosts: *\n default: all\n}\n"
            "access all {\n users: *\n read: *\n}\n",
            "etc/newsfeeds": _newsfeeds(feeds) + more_newsfeeds,
            "etc/innfeed.conf": _innfeed(feeds, password, streaming),
            "db/active": "".join(f"{group} 0000000000 0000000001 y\n" for group in (*_OWN_GROUPS, *groups)),
            "db/newsgroups": "",
            "db/history": "",
        }
        for path, text in files.items():
            (directory / path).write_text(text)
        for each in (directory, *directory.rglob("*")):
            os.chown(each, self._user.pw_uid, self._user.pw_gid)
        subprocess.run([PROGRAMS / "makedbz", "-i", "-o", "-s", "500000"], check=True, **self._options())

    def _settings(self, article_bytes: int, tuning: Mapping[str, object]) -> str:
        host, port = parse_address(self.address)
        settings = {f"path{folder}": self.directory / folder for folder in _FOLDERS} | {
            "pathnews": self.directory,
            "pathbin": PROGRAMS,
            "pathhost": self.name,
            "domain": "example.invalid",
            "server": host,
            "bindaddress": host,
            "sourceaddress": host,
            "port": port,
            "mta": '"/bin/false %s"',
            "mailcmd": "/bin/false",
            "hismethod": "hisv6",
            "ovmethod": "tradindexed",
            "maxartsize": article_bytes,
            "runasuser": self._user.pw_name,
            "runasgroup": grp.getgrgid(self._user.pw_gid).gr_name,
            "nnrpdloadlimit": 0,
            "nicekids": 0,
            "htmlstatus": "false",
            **tuning,
        }
        return "".join(f"{key}: {value}\n" for key, value in settings.items())

    def _options(self) -> dict[str, Any]:
        variables = {"INNCONF": self.directory / "etc/inn.conf", **LIBRARIES}
        identity = {"user": self._user.pw_uid, "group": self._user.pw_gid, "extra_groups": []}
        options = {
            "cwd": self.directory,
            "env": variables | {"PATH": os.defpath},
            "stdin": subprocess.DEVNULL,
        }
        return options | (identity if os.geteuid() == 0 else {})

    def start(self) -> None:
        self.process = subprocess.Popen([PROGRAMS / "innd", "-f", "-N"], process_group=0, **self._options())
        wait_until(self._answers, f"{self.name} to start")

    def _answers(self) -> bool:
        if not self.process or self.process.poll() is not None:
            errors = (
                (self.directory / "log/errlog").read_text()
                if (self.directory / "log/errlog").exists()
                else ""
            )
            raise RelayError(f"innd ended. It reports to syslog. {errors}")
        with suppress(ConnectionError), socket.create_connection(parse_address(self.address)) as connection:
            return connection.recv(3) == b"200"
        return False

    def stored(self, tokens: Iterable[bytes]) -> list[bytes]:
        """The articles that have these storage tokens, as they were on the wire."""
        options: dict[str, Any] = self._options() | {"stdin": None, "input": b"\n".join([*tokens, b""])}
        output: bytes = subprocess.check_output([PROGRAMS / "sm", "-R"], **options)
        return output.split(b"\r\n.\r\n")[:-1]

    def log(self) -> list[str]:
        """A line for each article, with + if it was taken, and - and the reason if not."""
        return (self.directory / "log/news").read_text(errors="replace").splitlines()

    def stop(self) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None


def _newsfeeds(feeds: Mapping[str, str]) -> str:
    lines = ["ME:::", *(f"{name}:*:Tm:innfeed!" for name in feeds)]
    lines.append(f"innfeed!:!*:Tc,Wnm*:{PROGRAMS}/innfeed" if feeds else "nowhere:!*:Tl:")
    return "\n".join([*lines, ""])


def _innfeed(feeds: Mapping[str, str], password: str, streaming: bool) -> str:
    text = _INNFEED + f"streaming: {str(streaming).lower()}\n"
    login = f" username: relay\n password: {password}\n" * bool(password)
    for name, address in feeds.items():
        host, port = parse_address(address)
        text += f"peer {name} {{\n ip-name: {host}\n port-number: {port}\n{login}}}\n"
    return text


@contextmanager
def running(
    name: str, address: str, groups: Iterable[str], feeds: Mapping[str, str], **options: Any
) -> Iterator[Inn]:
    """Its directory is in the system's temporary one, which the user `news` can reach."""
    with TemporaryDirectory(prefix="inn-") as directory:
        inn = Inn(Path(directory), name, address, groups, feeds, **options)
        try:
            inn.start()
            yield inn
        finally:
            inn.stop()
