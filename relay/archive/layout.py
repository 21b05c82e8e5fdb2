"""What the archive's writer and its readers agree on."""

from xxhash import xxh3_64_intdigest

DIRECTORY = "archive"
INDEX_FILE = "index.db"
DAMAGE_NOTICE = "index.damaged"  # A reader leaves this, and the archiver then checks the index.
INDEX_VERSION = 1
RECORD_TABLES = ("entries", "chunks")
PLACE_QUERY = "select file, position, at from {} join partitions on id = part where position = ?"


def id_key(product_id: bytes) -> int:
    return _key(product_id)


def name_key(group: str, name: bytes) -> int:
    return _key(b"%b %b" % (group.encode(), name))


def _key(text: bytes) -> int:
    """Short, to keep the index small. Keys can collide, so what one leads to is always checked."""
    return xxh3_64_intdigest(text) - 2**63
