"""Errors are sentences, help has examples, and interruptions are quiet."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import click
import pytest

from relay import Publisher, cli
from relay.cli.common import print_json
from relay.demo.sandbox import RELAY
from tests.cli.harness import Running, insert, relay, rows


def commands(command=cli.relay, words=()):
    yield words, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*words, name))


def test_every_help_has_an_example():
    for words, command in commands():
        assert re.search(r"Examples?:\n.*relay", command.get_help(click.Context(command))), words


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/manual/*.md"))
    for words, command in commands():
        assert " ".join(("relay", *words)) in manual
        for option in (each for each in command.params if isinstance(each, click.Option)):
            assert any(spelling in manual for spelling in option.opts), (words, option.opts)


def test_help_and_version():
    assert b"Example" in relay("-h").stdout
    assert b"Example" in relay("peer", "add", "--help").stdout
    assert (
        "Running a site" in (listing := relay(ok=False).said) and "..." not in listing.partition("Options")[2]
    )
    assert re.search(rb"\d+\.\d+", relay("--version").stdout)


MISTAKES = {
    "lss": "Did you mean ls?",
    "ls --site nowhere": "relay init",
    "ls '!wx.*'": "selects nothing",
    "ls 'wx radar'": "commas",
    "ls missing.sub": "Cannot read the subscription file",
    "ls --since yesterday": "not a time",
    "cat 12ab": "not a product id",
    f"cat {'0' * 32}": "not in the queue",
    "fetch": "Say which product",
    f"fetch {'0' * 32}": "No site within reach",
    "init --name again": "already",
    "init --name '' --site new": "name",
    "init --name new --site new --queue-size 1KB": "queue",
    "init --name new --site new --queue-size lots": "not a size",
    "init --name new --site new --listen a:b": "not an address",
    "init --name new --site file/new": "Not a directory",
    "insert -g 'wx radar' file": "not a group",
    "insert -g wx missing": "no file or directory",
    "insert -g wx --network other file": "networks",
    "invite guest --expires soon": "not a duration",
    "invite guest --read 'wx.* name=x'": "filters",
    "join file --site new": "neither an invitation",
    "join relay1-abc --site new": "cut short",
    "join {invitation}": "made that network",
    "join {invitation} --want '!x' --site new": "selects nothing",
    "revoke nobody": "This site invited",
    "peer add 'a b'": "not an address",
    "peer remove 127.0.0.1:9": "relay peer list",
    "read missing.txt": "neither an invitation",
    "read {invitation} --to file": "is a file",
    "read {invitation} --to file/data": "Not a directory",
    "daemon": "already running",
    "demo empty": "no files",
}


@pytest.mark.parametrize(("line", "words"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_gets_a_sentence(hub, tmp_path, line, words):
    (tmp_path / "file").write_text("text")
    (tmp_path / "empty").mkdir()
    arguments = shlex.split(line.format(invitation=hub.invite("guest")))
    done = relay(*arguments, site=hub, ok=False, cwd=tmp_path)
    sentence = done.said.splitlines()[-1]
    assert words in sentence
    assert sentence.endswith((".", "?"))
    assert not done.stdout
    assert not (tmp_path / "new/relay.toml").exists()


def test_a_port_that_is_taken(hub, sandbox):
    assert "Change `listen`" in relay("daemon", site=sandbox.site("twin", address=hub.address), ok=False).said


def test_a_stopped_site(sandbox):
    site = sandbox.site("stopped")
    assert b"Start it with relayd" in relay("status", site=site, ok=False).stdout
    assert rows("ls", site=site) == []
    assert "Start relayd" in relay("fetch", "0" * 32, site=site, ok=False).said
    assert "connection refused" in relay("read", str(site.invite("reader")), "--once", ok=False).said


def test_status_has_the_same_fields_running_or_not(hub, sandbox):
    assert rows("status", site=hub)[0].keys() == rows("status", site=sandbox.site("off"), ok=False)[0].keys()


@pytest.mark.parametrize("command", ["ls", "cat", "read", "status"])
def test_a_closed_pipe_is_quiet(hub, group, command):
    with Publisher(hub.directory) as publisher:
        receipt = publisher.publish(group, "name", b"data")
    arguments = {"ls": [group], "cat": [receipt.id], "read": [str(hub.invite("r")), group, "--once"]}
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        line = [*RELAY, "--site", hub.directory, command, *arguments.get(command, ())]
        done = subprocess.run(line, stdout=pipe, stderr=subprocess.PIPE)
    assert done.returncode == 128 + signal.SIGPIPE
    assert [line for line in done.stderr.splitlines() if b"listed, not saved" not in line] == []


def test_output_that_is_closed_or_ascii(hub, group):
    insert(hub, group, "café", b"")
    relay("ls", group, site=hub, preexec_fn=lambda: os.close(1))
    assert b"caf\\xe9" in relay("ls", group, site=hub, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize("name", ["plain", "\x7f\x1b\n", "\x9b\u2028é", "\udcff"])
def test_json_is_one_line_of_printable_ascii(capsys, name):
    print_json(value := {"name": name, "time": 1.5, "path": ["a"]})
    assert capsys.readouterr().out == json.dumps(value) + "\n"


def test_a_full_disk_is_a_sentence(hub, group):
    product_id = insert(hub, group, "name", b"data")["id"]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*RELAY, "--site", hub.directory, "cat", product_id], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (1, b"relay: No space left on device.\n")


def test_ls_follows_across_restarts_until_ctrl_c(sandbox):
    site = sandbox.site("site")
    insert(site, "wx", "stopped", b"")
    listing = Running(sandbox, "ls", "ls", "--follow", "--site", site.directory)
    for count, name in enumerate(["running", "restarted"], 2):
        site.stop(signal.SIGKILL)
        site.start()
        insert(site, "wx", name, b"")
        listing.wait_for(count)
    assert listing.stop(signal.SIGINT) == 128 + signal.SIGINT
    assert (listing.names(), listing.log_file.read_text()) == (["stopped", "running", "restarted"], "")
    since = str(listing.rows()[-1]["received"])
    assert [row["name"] for row in rows("ls", "--since", since, site=site)] == ["restarted"]
