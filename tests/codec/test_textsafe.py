import random
import re
import tracemalloc
from contextlib import suppress
from itertools import chain, pairwise, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.codec import textsafe
from relay.codec.textsafe import BLOCK_SIZE, MAX_LINE, RARITY, decode, decode_whole, encode
from relay.errors import DamagedError

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
awkward_bytes = st.lists(st.sampled_from(b"\0\r\n%|=. \tc")).map(bytes)
any_data = st.builds(bytes.__mul__, st.binary() | awkward_bytes, st.integers(1, 300))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def filled(pattern, size):
    return (pattern * (size // len(pattern) + 1))[:size]


def encoded(data):
    return b"".join(encode([data]))


def decoded(text):
    return b"".join(decode([text]))


def outcome(chunks):
    """What the decoder emitted, and its complaint if it had one."""
    blocks = []
    try:
        for block in decode(chunks):
            blocks.append(block)
    except DamagedError as error:
        return b"".join(blocks), str(error)
    return b"".join(blocks), None


def cut(data, offsets):
    return [data[start:end] for start, end in pairwise([0, *sorted(offsets), len(data)])]


def assert_keeps_every_promise(data):
    text = encoded(data)
    assert decoded(text) == data
    assert len(text) <= len(data) * 1.02 + 128
    *lines, after_last = text.split(b"\r\n")
    assert after_last == b""
    for line in lines:
        assert len(line + b"\r\n") < 998
        assert not (b"\0" in line or b"\r" in line or b"\n" in line)
        assert line[0] in b"=|"
        assert not chr(line[-1]).isspace()


SMALL = noise(1100)
SMALL_TEXT = encoded(SMALL)
LARGE = noise(2 * BLOCK_SIZE + 500)
BEGIN, FIRST, SECOND, THIRD, END = encode([LARGE])

STORED_DATA = bytes(range(256))
STORED_TEXT = (
    b"=relay-text 1\r\n"
    b"=block 1 256 4 4a495ba4 4a495ba42461748e\r\n"
    b"|J\x01\x02\x03\x04\x05\x06\x07\x08\tI\x0b\x0c[\x0e\x0f\x10\x11\x12\x13\x14"
    b"\x15\x16\x17\x18\x19\x1a\x1b\x1c\x1d\x1e\x1f !\"#$\xa4&'()*"
    b"+,-./0123456789:;<=>?@"
    b"ABCDEFGH%%KLMNOPQRSTUV"
    b"WXYZ%\\]^_`abcdefghijkl"
    b"mnopqrstuvwxyz{|}~\x7f\x80\x81\x82"
    b"\x83\x84\x85\x86\x87\x88\x89\x8a\x8b\x8c\x8d\x8e\x8f\x90\x91\x92\x93\x94\x95\x96\x97\x98"
    b"\x99\x9a\x9b\x9c\x9d\x9e\x9f\xa0\xa1\xa2\xa3%\xa5\xa6\xa7\xa8\xa9\xaa\xab\xac\xad\xae"
    b"\xaf\xb0\xb1\xb2\xb3\xb4\xb5\xb6\xb7\xb8\xb9\xba\xbb\xbc\xbd\xbe\xbf\xc0\xc1\xc2\xc3\xc4"
    b"\xc5\xc6\xc7\xc8\xc9\xca\xcb\xcc\xcd\xce\xcf\xd0\xd1\xd2\xd3\xd4\xd5\xd6\xd7\xd8\xd9\xda"
    b"\xdb\xdc\xdd\xde\xdf\xe0\xe1\xe2\xe3\xe4\xe5\xe6\xe7\xe8\xe9\xea\xeb\xec\xed\xee\xef\xf0"
    b"\xf1\xf2\xf3\xf4\xf5\xf6\xf7\xf8\xf9\xfa\xfb\xfc\xfd\xfe\xffTg|\r\n"
    b"=end 1 4a495ba42461748e\r\n"
)


def test_the_stored_sample_still_holds():
    assert decoded(STORED_TEXT) == STORED_DATA
    assert encoded(STORED_DATA) == STORED_TEXT


@quick
@given(any_data)
def test_any_data_survives(data):
    assert_keeps_every_promise(data)


@pytest.mark.parametrize("size", [0, 1, 127, 128, 992, 993, 994, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1])
@pytest.mark.parametrize(
    "pattern",
    [b"\0", b".", b" ", b"\0\r\n%", b"%c%s", bytes(range(127)), bytes(range(256)), SMALL_TEXT],
    ids=["nul", "dots", "spaces", "reserved", "formats", "fewest rare", "none absent", "an encoding"],
)
def test_awkward_data_survives(pattern, size):
    assert_keeps_every_promise(filled(pattern, size))


@pytest.mark.parametrize("values", [range(RARITY), range(RARITY - 1)], ids=["most escapes", "longest search"])
@pytest.mark.parametrize("size", [RARITY, 8 * RARITY, 8 * BLOCK_SIZE])
def test_the_bound_holds_with_no_luck_from_the_hash(monkeypatch, values, size):
    search = textsafe._rare_values
    monkeypatch.setattr(textsafe, "_rare_values", lambda block, try_first: search(block, b""))
    assert_keeps_every_promise(filled(bytes(values), size))


def test_a_worst_block_pays_for_its_own_header(monkeypatch):
    monkeypatch.setattr(textsafe, "_rare_values", lambda block, try_first: range(4))
    _, block, _ = encode([filled(bytes(range(RARITY)), BLOCK_SIZE)])
    assert block.startswith(b"=block 1 262144 8192 ")
    assert len(block.replace(b"1", b"9" * 12, 1)) <= BLOCK_SIZE * 1.02


@settings(quick, max_examples=15)
@given(st.lists(st.integers(0, len(LARGE)) | st.just(BLOCK_SIZE)))
def test_cutting_the_stream_changes_nothing(offsets):
    text = BEGIN + FIRST + SECOND + THIRD + END
    assert b"".join(encode(cut(LARGE, offsets))) == text
    assert outcome(cut(text, offsets)) == (LARGE, None)


@pytest.mark.parametrize(
    "text",
    [b"\xef\xbb\xbf" + SMALL_TEXT + b"\nbye", SMALL_TEXT[:-40], SMALL_TEXT.replace(b"|\r\n|", b"")],
    ids=["whole", "truncated", "damaged"],
)
def test_a_chunk_may_end_at_any_offset(text):
    expected = outcome([text])
    assert outcome(cut(text, range(len(text)))) == expected
    for offset in range(len(text)):
        assert outcome(cut(text, [offset])) == expected


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(lambda text: re.sub(rb"(?m)^\.", b"..", text), id="dot-stuffed"),
        pytest.param(lambda text: re.sub(rb"[ \t]+\r\n", b"\r\n", text), id="trimmed"),
        pytest.param(lambda text: text.replace(b"\r\n", b" \t\r\n"), id="padded"),
        pytest.param(lambda text: text.replace(b"\r\n", b"\n"), id="LF"),
        pytest.param(lambda text: text.replace(b"\r\n", b"\r\n\r\n"), id="blank lines"),
        pytest.param(lambda text: text.rstrip(), id="no final newline"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="BOM"),
        pytest.param(lambda text: b"Path: " + b"a!" * 3000 + b"\n\n| hi |\n" + text, id="headers"),
        pytest.param(lambda text: text + b"-- \r\nAda\r\n=====\r\n.\r\n", id="signature"),
    ],
)
def test_harmless_changes_are_accepted(route):
    data = filled(b". ", 3000) + SMALL
    assert decoded(route(encoded(data))) == data


def test_several_encodings_are_joined():
    text = encoded(b"one ") + b"Subject: next\n" + encoded(b"") + b"\xef\xbb\xbf" + encoded(b"two")
    assert decoded(text) == b"one two"


@pytest.mark.parametrize(
    "second",
    [
        pytest.param(SMALL_TEXT.removeprefix(BEGIN), id="no begin line"),
        pytest.param(SMALL_TEXT[-100:], id="only its tail"),
        pytest.param(b"no newline" + SMALL_TEXT, id="run into other text"),
        pytest.param(b"> " + SMALL_TEXT.replace(b"\n", b"\n> "), id="quoted"),
        pytest.param(b"=relay-te", id="cut in its begin line"),
    ],
)
def test_a_broken_second_encoding_is_not_taken_for_a_signature(second):
    data, complaint = outcome([encoded(b"one") + second])
    assert data == b"one"
    assert "Get the whole text" in complaint


def test_truncation_at_any_offset_is_refused():
    for offset in range(len(SMALL_TEXT.rstrip())):
        data, complaint = outcome([SMALL_TEXT[:offset]])
        assert data in (b"", SMALL)
        assert re.fullmatch(r"Line \d+: .+\. [A-Z].+\.", complaint)


def test_a_flipped_bit_at_any_offset_is_refused():
    for offset in range(len(SMALL_TEXT)):
        text = bytearray(SMALL_TEXT)
        text[offset] ^= 0x80
        data, complaint = outcome([bytes(text)])
        assert complaint
        assert data in (b"", SMALL)


@settings(quick, max_examples=200)
@given(st.integers(0, len(STORED_TEXT)), st.integers(0, 9), st.binary(max_size=9) | awkward_bytes)
def test_no_edit_yields_wrong_data(offset, removed, added):
    data, complaint = outcome([STORED_TEXT[:offset] + added + STORED_TEXT[offset + removed :]])
    assert data == STORED_DATA or (data == b"" and complaint)


@pytest.mark.parametrize(
    ("parts", "good_blocks", "cause"),
    [
        ([FIRST, THIRD, END], 1, "block 3 stands in place of block 2"),
        ([FIRST, FIRST, SECOND, THIRD, END], 1, "block 1 stands in place of block 2"),
        ([SECOND, FIRST, THIRD, END], 0, "block 2 stands in place of block 1"),
        ([SECOND.replace(b"=block 2", b"=block 1"), END], 0, "fails its check"),
        ([FIRST, SECOND, END], 2, "ends after 2 of its 3 blocks"),
        ([FIRST, SECOND, END.replace(b"=end 3", b"=end 2")], 2, "does not match"),
        ([FIRST, SECOND], 2, "cut short"),
        ([FIRST, SMALL_TEXT], 1, "expected a '=block' or '=end' line"),
    ],
)
def test_blocks_out_of_place_are_refused(parts, good_blocks, cause):
    data, complaint = outcome([BEGIN, *parts])
    assert data == LARGE[: good_blocks * BLOCK_SIZE]
    assert cause in complaint


def test_a_block_from_another_encoding_is_refused():
    _, _, stranger, _ = encode([noise(BLOCK_SIZE + 9, seed=1)])
    data, complaint = outcome([BEGIN, FIRST, stranger, THIRD, END])
    assert data == LARGE[:BLOCK_SIZE]
    assert "fails its check" in complaint


@pytest.mark.parametrize("fields", [b"0 0 01020304", b"999999 0 01020304", b"5 0 01010101"])
def test_an_impossible_block_line_is_refused(fields):
    with pytest.raises(DamagedError, match="Line 2: the '=block' line is damaged"):
        decoded(BEGIN + b"=block 1 " + fields + b" 0123456789abcdef\r\n|hello|\r\n")


def test_line_numbers_count_skipped_text():
    with pytest.raises(DamagedError, match=r"Line 5: expected 993 bytes.*8-bit text unchanged"):
        decoded(b"Subject: recoded\n\n" + SMALL_TEXT.decode("latin-1").encode())


@pytest.mark.parametrize("begin", [b"=relay-text 2", b"=relay-text 2 with new fields"])
def test_a_newer_version_is_refused(begin):
    with pytest.raises(DamagedError, match=r"Line 1: .*version 2.*Upgrade relay"):
        decoded(SMALL_TEXT.replace(b"=relay-text 1", begin))


@pytest.mark.parametrize("text", [b"", b"Just a letter.\n"])
def test_text_with_no_encoding_is_refused(text):
    with pytest.raises(DamagedError, match="no '=relay-text' line"):
        decoded(text)


@pytest.mark.parametrize("before", [b"", BEGIN, SMALL_TEXT[:500], SMALL_TEXT], ids=len)
def test_an_endless_line_is_refused(before):
    assert f"over {MAX_LINE} bytes" in outcome(chain([before], repeat(b"x" * 1000)))[1]


@pytest.mark.parametrize("length", [MAX_LINE - 1, MAX_LINE, MAX_LINE + 1])
def test_the_line_limit_does_not_depend_on_the_cut(length):
    text = b"x" * length + b"\n" + SMALL_TEXT
    assert outcome(cut(text, [length])) == outcome([text])


def test_memory_stays_flat_even_for_one_huge_chunk():
    data = LARGE * 20
    text = encoded(data)
    tracemalloc.start()
    try:
        assert sum(map(len, encode([data]))) == len(text)
        assert sum(map(len, decode([text]))) == len(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 * BLOCK_SIZE


@pytest.mark.parametrize("size", [0, 1, *range(980, 994), 2000, BLOCK_SIZE + 1])
def test_a_text_in_memory_gives_its_data_or_an_error(size, monkeypatch):
    text, choices = encoded(data := noise(size, size)), random.Random(size)
    assert decode_whole(b"Subject: x\n\n" + text.replace(b"\r\n", b"\n")) == data
    for at in choices.choices(range(len(text)), k=20):
        with suppress(DamagedError):
            assert decode_whole(text[:at] + choices.choice([b"", b"x", b"xx"]) + text[at + 1 :]) == data
    monkeypatch.setattr(textsafe, "decode", None)
    assert decode_whole(text) == data
