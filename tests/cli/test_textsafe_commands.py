import os
import random
import subprocess
import sys

import pytest
from click.testing import CliRunner

from relay.cli.textsafe import decode, encode
from relay.codec import textsafe
from relay.errors import DamagedError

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
