"""Saving a site's identity and state as one file, and making a site of that. The products are left out."""

import os
import shutil
import sqlite3
import stat
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import asdict

from relay import limits
from relay.errors import DamagedError, RelayError
from relay.files import replacing, sync
from relay.gateways.nntp.numbers import skip_ahead
from relay.local import control
from relay.local.bookmark import saved_position
from relay.local.directory import Site
from relay.local.worker import CURSOR_PREFIX
from relay.queue.log import RING_FILE, STATE_FILE
from relay.queue.recovery import Checkpoint
from relay.queue.ring import Ring
from relay.queue.ringfile import create_ring
from relay.queue.state import State
from relay.site.config import load_config, named_files
from relay.site.credentials import load_credentials
from relay.site.saved import unconfirmed_groups
from relay.words import format_size

VERSION = 1

_MANIFEST = "relay-backup.json"
_FOLDER = "site"
# A cursor is saved after the jobs and rows that it has passed, so it must be copied before them.
_STATE = (STATE_FILE, "cursors/*.v1", "actions*/actions.db", "mqtt/*.db", "nntp/*.db")
_PLAIN = ("web-tokens", "statistics.v1", "ldm-feeds.json")
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    msgspec.MsgspecError,
)
_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)
_LOOK_INTERVAL = 0.05


class _Manifest(msgspec.Struct):
    version: int
    time: float = 0.0


def back_up(site: Site, target: Path) -> list[str]:
    """Returns a sentence for each thing that is left out and that the user might expect."""
    if target.exists() and not _is_backup(target):
        raise RelayError(f"{target} exists, and is not a backup of a site. Give the name of a new file.")
    with (
        TemporaryDirectory(prefix=".relay-", dir=site.directory) as scratch,
        replacing(target, mode=0o600) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
    ):
        archive.writestr(_MANIFEST, msgspec.json.encode(_Manifest(VERSION, time.time())))
        remarks = _add_ledgers(site, archive, Path(scratch))
        _bring_up_to_date(site)
        state = [path for pattern in _STATE for path in sorted(site.directory.glob(pattern))]
        for path in state:
            archive.write(_snapshot(path, Path(scratch, "copy.db")), _name_of(site, path))
        with site.editing():
            load_credentials(site)
            named = dict.fromkeys(Path(os.path.normpath(path)) for path in _configured(site))
            home = Path(os.path.normpath(site.directory))
            inside = [site.directory / path.relative_to(home) for path in named if path.is_relative_to(home)]
            own = (
                site.config_file,
                site.key_file,
                site.passes_file,
                *(site.directory / each for each in _PLAIN),
            )
            for path in dict.fromkeys((*own, *inside)):
                if path.is_file() and path not in (*state, site.directory / RING_FILE):
                    archive.write(path, _name_of(site, path))
    outside = (path for path in named if not path.is_relative_to(home))
    return remarks + [f"{path} lies outside the site, so it is left out. Save it too." for path in outside]


def _add_ledgers(site: Site, archive: zipfile.ZipFile, scratch: Path) -> list[str]:
    """A restored site must not take a watched file for published if only the lost queue had it."""
    copies = {path: _snapshot(path, scratch / path.name) for path in site.directory.glob("watch-*.db")}
    if copies and (owed := unconfirmed_groups(site, limits.BACKUP_CONFIRMATION_WAIT)):
        return [
            f"No peer has confirmed all that was published to {owed[0]}, so after a restore `relay watch` "
            "sends every file in its directory again. To avoid that, back up while a peer is linked."
        ]
    for path, copy in copies.items():
        archive.write(copy, _name_of(site, path))
    return []


def _is_backup(path: Path) -> bool:
    with suppress(OSError, *_UNREADABLE):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                return _MANIFEST in archive.namelist()
    return False


def _bring_up_to_date(site: Site) -> None:
    """What a worker has not reached counts as received, and would be a gap after restoring. So wait a bit."""
    if not (
        (saved := control.ask(site, control.Checkpoint())) and (status := control.ask(site, control.Status()))
    ):
        return
    deadline = time.monotonic() + limits.BACKUP_CURSOR_WAIT
    for worker in status.result["workers"]:
        while time.monotonic() < deadline:
            position = saved_position(site, CURSOR_PREFIX + worker)
            if position is None or position >= saved.result:
                break
            time.sleep(_LOOK_INTERVAL)


def _configured(site: Site) -> Iterator[Path]:
    yield from named_files(site)
    with suppress(RelayError):  # A site with a mistake in its config is still worth saving.
        setups = load_config(site).setups
        yield from [setups["ldm"].conf_file] if "ldm" in setups else ()
        yield from (each.file for each in setups["actions"].listings) if "actions" in setups else ()


def _name_of(site: Site, path: Path) -> str:
    return f"{_FOLDER}/{path.relative_to(site.directory)}"


def _snapshot(path: Path, copy: Path) -> Path:
    if path.suffix != ".db":
        return path
    copy.unlink(missing_ok=True)
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as destination,
        ):
            source.backup(destination)
    except sqlite3.DatabaseError as error:
        raise RelayError(f"Cannot copy {path}: {error}. Check its disk, and the room there.") from None
    return copy


def restore(site: Site, source: Path) -> tuple[str, float, str | None]:
    """Returns the site's name, when it was saved, and what is wrong with its config on this machine."""
    if site.directory.exists() and any(each.name != "lost+found" for each in site.directory.iterdir()):
        raise RelayError(f"{site.directory} is not empty. Give --site a new directory.")
    site.directory.mkdir(0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".relay-", dir=site.directory) as scratch:
        staged = Site(scratch)
        try:
            saved_at = _unpack(source, staged.directory)
            name = load_credentials(staged).own.name
            problem = _begin_empty_queue(staged)
            skip_ahead(staged, saved_at)
        except (DamagedError, *_CLASHES, *_UNREADABLE) as error:
            cause = "a key, a pass or the state is bad" if isinstance(error, DamagedError) else error
            raise RelayError(
                f"{source} is damaged, or is not a site's backup ({cause}). Use another."
            ) from None
        for path in sorted(staged.directory.iterdir(), key=lambda path: path == staged.config_file):
            path.rename(site.directory / path.name)
    sync(site.directory)
    return name, saved_at, problem and problem.replace(scratch, str(site.directory))


def _unpack(source: Path, directory: Path) -> float:
    with zipfile.ZipFile(source) as archive:
        with archive.open(_MANIFEST) as file:
            manifest = msgspec.json.decode(file.read(64 * limits.KIB), type=_Manifest)
        if manifest.version > VERSION:
            raise RelayError(f"{source} has format {manifest.version}, from a newer relay. Upgrade this one.")
        members = [each for each in archive.infolist() if each.filename != _MANIFEST]
        if len(members) > limits.BACKUP_FILES:
            raise ValueError(f"it has over {limits.BACKUP_FILES:,} files")
        if not 0 <= manifest.time < 2**35:
            raise ValueError("it has no date")
        archive.getinfo(f"{_FOLDER}/relay.toml")
        size, free = sum(each.file_size for each in members), shutil.disk_usage(directory).free
        if size > free - limits.DISK_RESERVE:
            raise RelayError(
                f"{source} unpacks to {format_size(size)}, which does not fit. Use another disk."
            )
        for member in members:
            _unpack_file(archive, member, directory)
    return manifest.time


def _unpack_file(archive: zipfile.ZipFile, member: zipfile.ZipInfo, directory: Path) -> None:
    """Only plain files are made, so no link can lead a later one astray."""
    parts, mode = PurePosixPath(member.filename).parts, member.external_attr >> 16
    is_plain = stat.S_IFMT(mode) in (0, stat.S_IFREG) and member.compress_type <= zipfile.ZIP_DEFLATED
    if len(parts) < 2 or parts[0] != _FOLDER or ".." in parts or not is_plain:
        raise ValueError(f"it holds {member.filename!r}")
    path = directory.joinpath(*parts[1:])
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with archive.open(member) as content, replacing(path, mode=0o600 | mode & stat.S_IXUSR) as file:
        shutil.copyfileobj(content, file)


def _begin_empty_queue(site: Site) -> str | None:
    """It goes on from the saved position, in a new epoch, since the old site may have used later numbers."""
    with closing(State(site.directory / STATE_FILE)) as state:
        saved = msgspec.convert(
            state.recall(b"", "checkpoint").get(b"", {}), Checkpoint, builtin_types=(bytes,)
        )
        saved.clean, saved.ids, saved.names = False, 0, 0
        state.remember(b"", "checkpoint", b"", asdict(saved))
        state.checkpoint(lambda: None).result()
    try:
        size, problem = load_config(site).queue_bytes, None
        create_ring(site.directory / RING_FILE, size, saved.marker)
    except RelayError as error:
        problem = str(error)
        create_ring(site.directory / RING_FILE, limits.SMALLEST_QUEUE, saved.marker)  # relayd resizes it.
    with closing(Ring(site.directory / RING_FILE, writable=True)) as ring:
        ring.restart_at(saved.position, tail=saved.position)
        ring.publish_counts(0, saved.ordinal)
        ring.sync()
    return problem
