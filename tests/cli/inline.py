"""Running commands in the test's own process, which spares an interpreter's start for each."""

import json
from subprocess import CompletedProcess

from click.testing import CliRunner

from relay import cli
from relay.errors import RelayError


def relay(*arguments, site=None, ok=True):
    """Like the harness's. Not for commands that start a log or handle signals."""
    words = list(map(str, [*(["--site", site.directory] if site else []), *arguments]))
    result = CliRunner().invoke(cli.relay, words, env={"RELAY_SITE": "no-such-site"})
    failed = isinstance(result.exception, RelayError)
    if result.exception and not failed and not isinstance(result.exception, SystemExit):
        raise result.exception
    done = CompletedProcess(words, result.exit_code, result.stdout_bytes)
    done.said = result.stderr + str(result.exception) * failed
    assert ok in (None, done.returncode == 0), done.said
    return done


def rows(*arguments, **options):
    return [json.loads(line) for line in relay(*arguments, "--json", **options).stdout.splitlines()]
