"""Reading what people type."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from relay import words
from relay.product import decode_name, parse_group
from relay.subscriptions.feedtypes import feed_group, format_feedtype, parse_feedtype
from relay.subscriptions.glibc import Regex, RegexSet
from relay.subscriptions.patterns import example, parse_patterns
from relay.wmo import parse_heading
from tests.promises.typed_files import meaning

PATTERNS = [b"wx.*,!wx.radar.[^k-p]?x,@a\\.b"]
FEEDTYPES = [b"WMO-HDS|~(ANY-EXP)+ft3"]
REGEXES = [rb"^S[AP](US|[[:alpha:]]{2,3})?.. (K...)+ .*/p(\w*)$", rb"\<(a|b*)+\1[^]a-c[.-.]]\b"]
HEADINGS = [
    b"\x01\r\r\n123 \r\r\nSAUS70 KWBC 021200 RRA\r\r\nMTRDEN\r\r\n",
    b"****0000000057****\nFXUS63 KDMX 091156",
]
SIZES = [b"2GB", b" 1.5 mib"]
DURATIONS = [b"90s", b"1.5 hours"]
TIMES = [b"10m", b"1798761600.5", b"2027-01-02T08:00:00.5+01:00", b"2027-W01-1"]
ADDRESSES = [b"relay.test:7388", b"[fe80::1%eth0]:1", b"127.0.0.1"]


@cache
def _scratch():
    return TemporaryDirectory()


def file_of(form):
    return lambda content: meaning(form, content, Path(_scratch().name))


def patterns(typed):
    read = parse_patterns(decode_name(typed))
    assert parse_patterns(read.text).patterns == read.patterns
    if (group := example((read,))) and not group.endswith("*"):
        assert group in read


def feedtype(typed):
    mask = parse_feedtype(decode_name(typed))
    parse_group(feed_group(mask))
    if "0x" not in (printed := format_feedtype(mask)):
        assert parse_feedtype(printed) == mask


def regex(typed):
    read = Regex(decode_name(typed))
    sieve = RegexSet([read])
    for name in b"SAUS70 KWBC 021200 /pMETAR", b"aabb!", b"", typed[:255]:
        found, sifted = read.search(name), sieve.candidates(name)
        if found:
            assert read.can_match and len(found) == read.groups + 1
        if sifted and (found or sieve.certain[0]):
            assert (0 in sifted) == bool(found)


def heading(data):
    read = parse_heading(data)
    assert read.name.isprintable() and parse_group(read.group("wx"))


def size(typed):
    words.format_size(words.parse_size(decode_name(typed)))


def duration(typed):
    words.format_duration(words.parse_duration(decode_name(typed)))


def time(typed):
    words.format_time(words.parse_time(decode_name(typed)))


def address(typed):
    read = words.parse_address(decode_name(typed))
    assert words.parse_address(words.format_address(*read)) == read
    read[0].encode("idna")  # As the resolver does.
