import io
import os
import random
import subprocess
import sys
from contextlib import suppress

import hypothesis
import pytest
from click.testing import CliRunner
from hypothesis import strategies as st

from relay import limits
from relay.cli.textsafe import decode, encode
from relay.codec import textsafe
from relay.codec.bundle import Bundle, Header
from relay.codec.records import pack
from relay.errors import DamagedError
from relay.gateways.nntp import articles, letters
from relay.local.batches import Batch
from tests.cli.harness import files_in

DATA = random.Random(0).randbytes(textsafe.BLOCK_SIZE + 5000)
TEXT = b"".join(textsafe.encode([DATA]))

both_ways = pytest.mark.parametrize(
    ("command", "given", "expected"), [(encode, DATA, TEXT), (decode, TEXT, DATA)], ids=["encode", "decode"]
)


def run(command, *arguments, stdin=None):
    return CliRunner().invoke(command, [str(argument) for argument in arguments], input=stdin)


@both_ways
@pytest.mark.parametrize("arguments", [[], ["-", "-o", "-"]])
def test_standard_input_to_standard_output(command, given, expected, arguments):
    result = run(command, *arguments, stdin=given)
    assert (result.exit_code, result.stdout_bytes) == (0, expected)


@both_ways
@pytest.mark.parametrize("output", ["out", "in"], ids=["to another file", "in place"])
def test_file_to_file(tmp_path, command, given, expected, output):
    (tmp_path / "in").write_bytes(given)
    result = run(command, tmp_path / "in", "-o", tmp_path / output)
    assert (result.exit_code, result.stdout_bytes) == (0, b"")
    assert (tmp_path / output).read_bytes() == expected


@pytest.mark.parametrize("output", ["new", "old", "in"])
def test_damage_leaves_every_file_as_it_was(tmp_path, output):
    files = {"in": TEXT[:-100], "old": b"precious"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = run(decode, tmp_path / "in", "-o", tmp_path / output)
    assert isinstance(result.exception, DamagedError)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_standard_output_gets_only_checked_blocks():
    result = run(decode, stdin=TEXT[:-100])
    assert isinstance(result.exception, DamagedError)
    assert result.stdout_bytes == DATA[: textsafe.BLOCK_SIZE]


def test_appending_to_the_input_is_refused(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(b"precious")
    command = [sys.executable, "-c", "from relay.cli.textsafe import encode; encode()", path]
    with path.open("ab") as stdout:
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE)
    assert b"Standard output is the input file" in result.stderr
    assert path.read_bytes() == b"precious"


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert run(encode, "-o", pipe, stdin=b"hello").exit_code == 0
        assert list(textsafe.decode([reader.read()])) == [b"hello"]
    assert pipe.is_fifo()


def test_a_missing_input_is_named_and_nothing_is_written(tmp_path):
    result = run(encode, tmp_path / "absent", "-o", tmp_path / "out")
    assert result.exit_code != 0
    assert "absent" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [encode, decode])
def test_help_has_an_example(command):
    assert f"relay {command.name} " in run(command, "--help").output.partition("Example:")[2]


def saved_articles(name, data, room=None):
    """As a newsreader saves them: with headers, and with LF for CRLF."""
    batch = Batch("wx.a", None)
    if len(data) > limits.CHUNK_BYTES:
        batch.add_large(name, io.BytesIO(data), (1.0, None, None))
    else:
        batch.add(name, data, (1.0, None, None))
    columns = next(batch.requests())[0].columns
    bundle = Bundle(b"", header=Header(bytes(16), 0, 0, 0.0, b"", columns))
    for slots in letters.slots_of_letters(bundle, 1):
        label = letters.label_of(bundle, bytes(12), slots)
        letter = letters.Letter(label, pack(label), data[slots.start * limits.CHUNK_BYTES :][: label.length])
        for each in letters.cut(letter, room) if room else [letter]:
            yield b"Subject: x\n\n" + articles.body_of(each).replace(b"\r\n", b"\n")


@pytest.mark.parametrize("room", [None, 50_000], ids=["parts", "pieces"])
def test_saved_articles_in_any_order_become_products(tmp_path, room):
    texts = [*saved_articles(b"../large", DATA, room), *saved_articles(b"small", b"text", room)] * 2
    random.Random(0).shuffle(texts)
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.txt").write_bytes(text)
    result = run(decode, *tmp_path.glob("*.txt"), "--to", tmp_path / "out")
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 2)
    assert files_in(tmp_path / "out") == {"wx.a/_../large": DATA, "wx.a/small": b"text"}


def test_a_missing_part_is_named_and_the_rest_is_kept(tmp_path):
    text = next(saved_articles(b"large", DATA)) + next(saved_articles(b"small", b"text"))
    result = run(decode, "--to", tmp_path, stdin=text)
    assert "parts of 'large' in wx.a are missing" in str(result.exception)
    assert files_in(tmp_path) == {"wx.a/small": b"text"}


def test_articles_that_cannot_be_read(tmp_path):
    text = next(saved_articles(b"small", b"text"))
    for given, words in [
        (text.replace(b"label 1", b"label 2"), "newer relay"),
        (text.replace(b"label 1 ", b"label 1 ?"), "label is damaged"),
        (text + text.partition(b"=relay-text")[0], "cut short"),
        (TEXT, "no name"),
    ]:
        assert words in str(run(decode, "--to", tmp_path, stdin=given).exception)


@hypothesis.given(st.binary(max_size=3000), st.integers(0, 3200), st.binary(max_size=2), st.integers(0, 2))
def test_decoding_in_memory_never_gives_other_data(data, at, inserted, removed):
    text = b"".join(textsafe.encode([data]))
    assert textsafe.decode_whole(text) == data
    with suppress(DamagedError):
        assert textsafe.decode_whole(text[:at] + inserted + text[at + removed :]) == data
