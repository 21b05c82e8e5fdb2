"""LDM's feedtypes, which are 32-bit masks, and the attributes in which a product carries its LDM header."""

import re
from difflib import get_close_matches
from functools import lru_cache

from relay import limits
from relay.errors import RelayError
from relay.product import Product

FEEDTYPE_KEY = "ldm.feedtype"  # A mask, or an expression.
SEQUENCE_KEY = "ldm.sequence"  # An unsigned 32-bit integer.
SIGNATURE_KEY = "ldm.signature"  # 32 hexadecimal digits.
ORIGIN_KEY = "ldm.origin"

NONE = 0
EXP = 1 << 30
ANY = 0xFFFFFFFF

# From bit 0 up. The first name is the one that is printed.
_BITS = (
    "PPS, DDS DOMESTIC, HDS HRS, IDS INTNL, SPARE NPS, UNIWISC MCIDAS, PCWS ACARS, FSL2 PROFILER, FSL3, "
    "FSL4, FSL5, GPSSRC AFOS NMC1, CONDUIT NMC2 NCEPH, FNEXRAD NMC3, LIGHTNING NLDN, WSI, SATELLITE DIFAX, "
    "FAA604 FAA 604, GPS, FNMOC NOGAPS SEISMIC, GEM CMC, NIMAGE IMAGE, NTEXT TEXT, NGRID GRID, "
    "NPOINT POINT NBUFR BUFR, NGRAPH GRAPH, NOTHER OTHER, NEXRAD3 NNEXRAD NEXRAD, NEXRAD2 NEXRD2 CRAFT, "
    "NXRDSRC, EXP"
)
_SPELLINGS = {1 << bit: f"{names} FT{bit}" for bit, names in enumerate(_BITS.split(","))} | {
    NONE: "NONE",
    0x3: "DDPLUS",
    0xF: "WMO",
    0x2F: "UNIDATA",
    0x7C0: "FSL PROFS",
    0x3800: "NMC",
    0x7C00000: "NPORT",
    ANY: "ANY",
}
_MASKS = {name: mask for mask, names in _SPELLINGS.items() for name in names.split()}
_PRINTED = [(mask, names.split()[0]) for mask, names in sorted(_SPELLINGS.items(), reverse=True) if mask]


def parse_feedtype(text: str) -> int:
    """The mask of an expression such as `WMO-HDS|EXP`."""
    if len(text) > limits.FEEDTYPE_LENGTH:
        raise RelayError(f"A feedtype has at most {limits.FEEDTYPE_LENGTH} characters. Use names like WMO.")
    tokens = re.findall(r"[A-Z0-9]+|\S", text.upper())[::-1]
    malformed = RelayError(
        f"{text[:80]!r} is not a feedtype. Join names with | (or), - (without), ~ (not) and parentheses, "
        "like IDS|DDPLUS."
    )

    def take(*wanted: str) -> bool:
        return bool(tokens and tokens[-1] in wanted and tokens.pop())

    def union() -> int:
        mask = NONE
        while True:
            term = primary()
            while take("-"):
                term &= ~primary()
            mask |= term
            if not take("|", "+"):
                return mask

    def primary() -> int:
        if take("~"):
            return ANY & ~primary()
        if take("("):
            mask = union()
            if take(")"):
                return mask
        elif tokens and tokens[-1].isalnum():
            return _named(tokens.pop())
        raise malformed

    if text.count("(") > limits.FEEDTYPE_LENGTH // 2:
        raise malformed
    mask = union()
    if tokens:
        raise malformed
    return mask


def _named(name: str) -> int:
    if name not in _MASKS:
        guesses = get_close_matches(name, _MASKS, 1)
        fix = f"Did you mean {guesses[0]}?" if guesses else "Use a name such as NEXRAD3, EXP or ANY."
        raise RelayError(f"There is no feedtype {name}. {fix}")
    return _MASKS[name]


def format_feedtype(mask: int) -> str:
    """As LDM prints it: from the highest bit down, with a composite name wherever one fits."""
    names = []
    for bits, name in _PRINTED:
        if mask & bits == bits:
            names.append(name)
            mask &= ~bits
    if mask:
        names.append(f"{mask:#010x}")
    return "|".join(names) or "NONE"


def feed_group(mask: int) -> str:
    """The group that stands for a feedtype, such as `idd.ids+ddplus`."""
    return "idd." + format_feedtype(mask if mask == ANY else mask & ANY >> 1).lower().replace("|", "+")


def feedtype_of(product: Product) -> int:
    return feedtype_in(product.group, product.attributes.get(FEEDTYPE_KEY))


@lru_cache(limits.CACHED_GROUPS)
def feedtype_in(group: str, carried: str | int | None = None) -> int:
    """A product's own feedtype counts, unless it contradicts an `idd.<feed>` group."""
    own = _lenient(carried) if isinstance(carried, str) else (carried or NONE) & ANY
    feed = _lenient(group.split(".")[1]) if group.startswith("idd.") else NONE
    return own if own & (feed or ANY) else feed or EXP


@lru_cache(limits.CACHED_GROUPS)
def _lenient(text: str) -> int:
    try:
        return parse_feedtype(text)
    except RelayError:
        return NONE


def sequence_of(product: Product) -> int:
    sequence = product.attributes.get(SEQUENCE_KEY)
    return sequence & 0xFFFFFFFF if isinstance(sequence, int) else 0


def signature_of(product: Product) -> bytes:
    """The 16 bytes that LDM knew the product by, or else its id."""
    signature = str(product.attributes.get(SIGNATURE_KEY))
    return bytes.fromhex(signature if re.fullmatch("[0-9a-fA-F]{32}", signature) else product.id)


def origin_of(product: Product) -> str:
    return str(product.attributes.get(ORIGIN_KEY, product.origin))
