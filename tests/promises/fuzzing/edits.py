"""Ways to damage a valid input, which hypothesis and atheris share."""

LONGEST = 64 * 1024

_TEXT = r""" , . .. * ? ** ! @ # " ' \ ( ) [ ] [^ [[: { } {0} {32767} {,9} | + - ~ ^ $ = > : / % %00 & \1 \9
\< _ 0 -1 99999999999999999999 1e999 nan inf true \u0000 \ud800 {x} <a> ²"""
TOKENS = [
    *(word.encode() for word in _TEXT.split()),
    *(b" ", b"\t", b"\n", b"\r\n", b"\r\n.\r\n", b"\0", b"\x1b", b"\xff", b"\xef\xbb\xbf", b"\xc2\x85"),
    # Lengths and counts at their edges, and then CBOR's nesting, tags, floats and longest of everything.
    *(b"\0" * 4, b"\xff" * 4, b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\0\0\0\1"),
    *(b"\x81", b"\xa1", b"\x9f", b"\xc2", b"\xf6", b"\xf7", b"\xf9\x7e\0", b"\xf9\x7c\0"),
    *(bytes([major << 5 | 27]) + b"\xff" * 8 for major in range(6)),
]
REPEATS = (*[1] * 16, 2, 2, 40, 600, 5000)
"""The high ones bring out recursion, and time that grows faster than the input."""


def edited(data, place, cut, piece, repeats):
    """`piece` takes the place of `cut` bytes. If it is None, those bytes are themselves repeated."""
    start = place % (len(data) + 1)
    piece = data[start : start + cut] if piece is None else piece
    return (data[:start] + piece * repeats + data[start + cut :])[:LONGEST]


def random_edit(random):
    piece = random.choice([None, b"", random.randbytes(1), random.choice(TOKENS), random.choice(TOKENS)])
    return random.randrange(LONGEST), random.choice((0, 0, 1, 1, 2, 4, 9, 40)), piece, random.choice(REPEATS)
