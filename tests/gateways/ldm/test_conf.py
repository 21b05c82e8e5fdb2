"""Reading ldmd.conf, and saying what is wrong with it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.ldm import installation
from relay.cli.check import check
from relay.errors import RelayError
from relay.gateways.ldm.conf.reading import load_conf
from relay.gateways.ldm.setup import parse
from relay.site.config import parse_config
from relay.subscriptions.feedtypes import ANY, EXP, parse_feedtype

LDM = installation()

CLEAN = """\
# A comment with "one quote
REQUEST IDS|DDPLUS "^SA\\\\.S a\\.b" up.example  # and another
poll NGRID a#b\\.c Up.example:0x185 PRIMARY
ALLOW ANY-EXP
    ^down\\.example$
    "^a" b$
ACCEPT EXP .* ^push\\.example$
EXEC "sh -c \\"echo  two\\"words ''"
"""


@pytest.fixture(autouse=True)
def no_ldm_home(monkeypatch):
    monkeypatch.setenv("LDMHOME", "")


def written(home, text, **table):
    (home / "etc").mkdir(exist_ok=True)
    (home / "etc/ldmd.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return parse({"conf": "etc/ldmd.conf"} | table, home)


def test_entries_are_read_as_ldm_reads_them(tmp_path):
    conf = written(tmp_path, CLEAN).conf
    assert [(each.feedtypes, each.pattern, each.host, each.port) for each in conf.requests] == [
        (0xB, r"^SA\.S a.b", "up.example", 388),
        (1 << 23, r"a#b\.c", "Up.example", 389),
    ]
    (allow,), (accept,), (program,) = conf.allows, conf.accepts, conf.execs
    assert (allow.feedtypes, allow.wanted.pattern, allow.unwanted.pattern) == (ANY & ~EXP, "^a", "b$")
    assert (accept.pattern, accept.hosts.pattern, accept.place.line) == (".*", r"^push\.example$", 7)
    assert program.words == ("sh", "-c", "echo  twowords", "''")
    assert conf.problems == []


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", " \t\n\n").rstrip(),
        CLEAN.replace("ALLOW", "  allow").replace("EXEC ", "\tExec\u00a0"),
        CLEAN.encode() + "# Z\u00fcrich".encode("latin-1"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    clean = written(tmp_path, CLEAN).conf
    assert written(tmp_path, saved).conf == clean


ERRORS = {
    "REQEUST ANY .* up": "Did you mean REQUEST?",
    "ALOW ANY ^x$": "Did you mean ALLOW?",
    "EXP .* ALLOW host": "first word",
    "REQUEST ANY up": "too few words",
    "REQUEST NEXRAD9 .* up": "no feedtype NEXRAD9",
    "REQUEST IDS | DDS .* up": "space",
    "ALLOW IDS | DDS ^x$": "space",
    "REQUEST ANY ( up": "not valid",
    "REQUEST ANY .*?a up": "not valid",
    f"REQUEST ANY {'a' * 256} up": "255 bytes",
    'REQUEST ANY "" up': "empty",
    'REQUEST ANY ".* up': "never closed",
    "REQUEST ANY \u201c.*\u201d up": "curly",
    "REQUEST ANY .* up:70000": "not a host",
    "REQUEST ANY up .*": "not a host",
    "ALLOW ANY *.example.edu": "not valid",
    "EXEC pqact -f EXP": "lacks quotes",
    'EXEC ""': "no command",
    'EXEC "pqact -z"': "-z",
    'EXEC "pqact -f WRONG"': "no feedtype",
    'EXEC "rtstats -h up -P many"': "not a host",
    "INCLUDE missing": "Cannot read",
    "INCLUDE ldmd.conf": "never end",
}


@pytest.mark.parametrize(("line", "words"), ERRORS.items(), ids=[line[:30] for line in ERRORS])
def test_an_error_names_its_line_and_spares_the_others(tmp_path, line, words):
    setup = written(tmp_path, f'ALLOW ANY ^a$\n{line}\nREQUEST EXP "x" other\n', listen="127.0.0.1:388")
    (problem,) = setup.problems()
    assert (problem.line, problem.is_error) == (2, True)
    assert words in problem.message
    assert (len(setup.conf.allows), [each.host for each in setup.conf.requests]) == (1, ["other"])
    with pytest.raises(RelayError, match=r"ldmd\.conf:2: "):
        setup.check()


WARNINGS = {
    'EXEC "/opt/bin/noaaportIngester -m 224.0.1.1"': "own queue file, so it is not started. Keep a small LDM",
    'EXEC "keep_running pqing /dev/ttyS0"': "pqing needs",
    'EXEC "no-such-program"': "no program",
    'EXEC "sh ingest -q ldm.pq"': "queue file",
    'EXEC "sh x > log"': "no shell",
    'EXEC "bin/pqinsert x"': "Write just pqinsert",
    'EXCE "pqact"': "Did you mean EXEC?",
    "ALLOW EXP ^a$": "do not add up",
    "ALLOW EXP 10.0.0.1": r"^10\.0\.0\.1$",
    "ALLOW EXP 10.0.0.0/8": "subnet",
    "REQUEST EXP a^b up": "cannot match",
    "REQUEST EXP .* up up2": "ignored",
    "REQUEST HDS .* up": "publish",
    "MULTICAST EXP 224.0.0.1:1": "not supported",
}


@pytest.mark.parametrize(("line", "words"), WARNINGS.items(), ids=list(WARNINGS))
def test_a_warning(tmp_path, line, words):
    setup = written(tmp_path, f"ALLOW NGRID ^a$\n{line}\n", listen="127.0.0.1", publish="idd.exp")
    (problem,) = setup.problems()
    assert (problem.line, problem.is_error) == (2, False)
    assert words in problem.message
    setup.check()


def test_a_repeated_request_loses_what_was_already_asked_for(tmp_path):
    conf = written(tmp_path, "REQUEST HDS .* up\nREQUEST HDS|EXP .* UP\nREQUEST HDS .* standby").conf
    assert [each.feedtypes for each in conf.requests] == [4, EXP, 4]
    assert [each.line for each in conf.problems] == [2]


def test_includes_start_from_the_including_file_and_keep_their_order(tmp_path):
    (tmp_path / "etc/more").mkdir(parents=True)
    (tmp_path / "etc/more/one").write_text("ALLOW HDS a\nINCLUDE two")
    (tmp_path / "etc/more/two").write_text("\nALLOW IDS a\nINCLUDE ../more/one")
    conf = written(tmp_path, "INCLUDE more/one\nALLOW EXP a").conf
    assert [each.feedtypes for each in conf.allows] == [4, 8, EXP]
    assert [(Path(each.file).name, each.line) for each in conf.problems] == [("two", 3)]


def test_includes_that_multiply_are_refused_quickly(tmp_path):
    for level in range(15):
        (tmp_path / str(level)).write_text(f"INCLUDE {level + 1}\n" * 10)
    (tmp_path / "15").write_text("")
    assert "At most 1,000 files" in load_conf(tmp_path / "0").problems[0].message


def test_it_listens_only_with_cause_and_only_on_loopback(tmp_path):
    assert written(tmp_path, "REQUEST ANY .* up", listen="0.0.0.0:388").listen is None
    assert written(tmp_path, "ALLOW ANY x", listen="0.0.0.0").listen == ("0.0.0.0", 388)
    setup = written(tmp_path, "ACCEPT ANY .* x")
    assert setup.listen == ("127.0.0.1", 388)
    assert "Only this machine" in setup.problems()[0].message


def test_the_registry_gives_names_ports_and_paths(tmp_path):
    setup = written(tmp_path, 'REQUEST ANY .* up\nEXEC "pqact"\nEXEC "rtstats -h stats"')
    (tmp_path / "etc/registry.xml").write_text(
        "<registry><hostname>me.example</hostname><server><port>389</port></server>"
        "<pqact><config-path>etc/rules</config-path><datadir-path>/data</datadir-path></pqact></registry>"
    )
    (pqact,), (rtstats,) = setup.execs.pqacts, setup.execs.rtstats
    assert (setup.hostname, setup.conf.requests[0].port) == ("me.example", 389)
    assert (pqact.file, pqact.directory) == (tmp_path / "etc/rules", Path("/data"))
    assert (rtstats.host, rtstats.port, setup.execs.programs) == ("stats", 388, [])
    (tmp_path / "etc/registry.xml").write_text("<registry>")
    assert "not valid XML" in written(tmp_path, "ALLOW ANY x").problems()[0].message


def test_pqact_entries_join_the_actions_table(tmp_path, monkeypatch):
    monkeypatch.setenv("LDMHOME", "/home/ldm")
    written(tmp_path, 'EXEC "pqact -v -fHDS|EXP -p ^a -d out etc/one"\nEXEC "bin/pqact"')
    text = '[ldm]\nconf = "etc/ldmd.conf"\n[actions]\npqact = "own"\nenvironment = ["LDMHOME=mine"]'
    actions = parse_config(text, tmp_path / "relay.toml").setups["actions"]
    assert [(str(each.file), str(each.directory), each.feedtypes) for each in actions.listings] == [
        (f"{tmp_path}/own", f"{tmp_path}/data", ANY),
        ("/home/ldm/etc/one", "/home/ldm/out", parse_feedtype("HDS|EXP")),
        ("/home/ldm/etc/pqact.conf", "/home/ldm/var/data", ANY),
    ]
    assert actions.listings[1].pattern.pattern == "^a"
    assert actions.environment["LDMHOME"] == "mine"
    assert actions.environment["PATH"].startswith(f"{tmp_path}/ldm-tools:")
    written(tmp_path, "ALLOW ANY x")
    assert list(parse_config("[ldm]", tmp_path / "etc/relay.toml").tables) == ["ldm"]


def test_the_example_is_valid_with_or_without_its_comment_marks(tmp_path):
    text = (Path(__file__).parents[3] / "etc/ldmd.conf").read_text()
    assert written(tmp_path, text, listen="127.0.0.1").problems() == []
    (tmp_path / "etc/downstreams.conf").touch()
    conf = written(tmp_path, re.sub(r"(?m)^#(?=[A-Z])", "", text)).conf
    assert (len(conf.requests), len(conf.execs), conf.problems) == (3, 3, [])


def real_files(shared):
    return sorted((shared / "ldm/sites").rglob("ldmd.conf*"))


REAL_MISTAKES = {
    "USACE-ldm-config": (48, "ldmd.include"),
    "oxelson-LDM-MCIDAS": (5, "ALLOW must be the first"),
}


def errors_from_relay_check(conf):
    done = CliRunner().invoke(check, ["--json", "--ldm-conf", str(conf)], catch_exceptions=False)
    errors = [each for each in map(json.loads, done.stdout.splitlines()) if each["is_error"]]
    assert done.exit_code == bool(errors)
    return errors


def test_a_missing_file_of_rules_is_one_error(tmp_path):
    (error,) = errors_from_relay_check(written(tmp_path, '\nEXEC "pqact etc/absent"').conf_file)
    assert (error["file"], "ldmd.conf:2" in error["message"]) == (f"{tmp_path}/etc/absent", True)


def test_real_sites_pass_relay_check_or_hear_their_real_mistake(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("LDMHOME", str(tmp_path))
    mistakes = {}
    for path in real_files(shared):
        for pqact in parse({"conf": str(path)}, tmp_path).execs.pqacts:
            if pqact.file.is_relative_to(tmp_path):
                pqact.file.parent.mkdir(parents=True, exist_ok=True)
                pqact.file.touch()
        if errors := errors_from_relay_check(path):
            mistakes[path.relative_to(shared).parts[2]] = errors
    assert mistakes.keys() == REAL_MISTAKES.keys()
    for site, (line, words) in REAL_MISTAKES.items():
        assert any(each["line"] == line and words in each["message"] for each in mistakes[site])


def test_ldm_itself_gives_the_same_verdicts(shared, tmp_path):
    if not LDM:
        pytest.skip("LDMHOME does not lead to an LDM")
    written(tmp_path, CLEAN)
    (tmp_path / "etc/registry.xml").write_text("<registry><hostname>ldm.invalid</hostname></registry>")
    for path in [tmp_path / "etc/ldmd.conf", *real_files(shared)]:
        # With -n it only parses. The namespace makes sure that it reaches none of the hosts.
        command = ["unshare", "--net", "--ipc", "--map-root-user", LDM / "bin/ldmd", "-n", "-l-", path]
        environment = os.environ | {"LDMHOME": str(tmp_path)}
        done = subprocess.run(command, env=environment, capture_output=True, process_group=0)
        assert (done.returncode != 0) == any(each.is_error for each in load_conf(path).problems), done.stderr
