import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from relay.cli.pqact import pqact
from relay.errors import RelayError

EXAMPLE = Path(__file__).parents[2] / "etc/pqact.conf"
BROKEN_FOR_LDM_TOO = "ldm-mcidas-pqact.conf.obsolete"


def run(*arguments, input=None):
    return CliRunner().invoke(pqact, list(map(str, arguments)), input=input, catch_exceptions=False)


def real_files(shared, kind):
    rows = [line.split("\t") for line in (shared / "ldm/sites/SOURCES.tsv").read_text().splitlines()]
    return [shared / "ldm/sites" / row[0] for row in rows if row[1] == kind]


def test_real_rules_fire_as_in_ldm(shared):
    headers = (shared / "ldm/identifiers.jsonl").read_bytes()
    records = sorted((shared / "ldm/sites").rglob("*.expected.jsonl"))
    assert records
    for record in records:
        result = run("try", str(record).removesuffix(".expected.jsonl"), "--json", input=headers)
        assert result.stdout.splitlines() == record.read_text().splitlines(), record


@pytest.mark.parametrize("kind", ["pqact", "scour"])
def test_real_files_are_accepted(shared, kind):
    files = real_files(shared, kind)
    assert files
    for file in files:
        assert run("check", file).exit_code == (file.name == BROKEN_FOR_LDM_TOO), file


def test_the_example_is_clean():
    result = run("check", EXAMPLE)
    assert (result.exit_code, result.stdout) == (0, "")


def test_only_errors_fail_a_check(tmp_path):
    file = tmp_path / "rules"
    file.write_text("ANY\ta\tFILE\t-overite x\n")
    assert run("check", file).exit_code == 0
    file.write_text("ANY\ta\tFILE\t-overite x\nANY\t(\tNOOP\n")
    result = run("check", file)
    assert result.exit_code == 1
    places = [line.split(": ")[:2] for line in result.stdout.splitlines()]
    assert places == [[f"{file}:1", "warning"], [f"{file}:2", "error"]]


def test_trying_a_name_runs_nothing(tmp_path):
    file = tmp_path / "rules"
    file.write_text(f"HDS\t(.*)\tFILE\t-close {tmp_path}/%Y/\\1\n")
    result = run("try", file, "a b", "--created", "2024-03-01")
    assert result.stdout == f"{file}:1: FILE -close '{tmp_path}/2024/a b'\n"
    assert "No rule" in run("try", file, "a", "--feedtype", "IDS").stderr
    assert "No rule" in run("try", file, "a", "--group", "wx.text").stderr
    assert list(tmp_path.iterdir()) == [file]


def test_trying_a_listing():
    header = json.dumps({"group": "idd.ddplus", "name": "SAUS70 KWBC 021200", "attributes": {}})
    assert "PIPE" in run("try", EXAMPLE, input=header).stdout


@pytest.mark.parametrize("line", ["SAUS70", "[]", "{}", '{"name": 1}', '{"name": "a", "feedtype": "X"}'])
def test_bad_headers(line):
    with pytest.raises(RelayError, match="Line 2 of the input"):
        run("try", EXAMPLE, input=f"\n{line}\n")


def test_unreadable_files(tmp_path):
    with pytest.raises(RelayError, match="Cannot read"):
        run("check", tmp_path / "rules")
    (tmp_path / "rules").write_text("ANY\ta\tNOOP\n", encoding="utf-16")
    with pytest.raises(RelayError, match="Save it as UTF-8"):
        run("check", tmp_path / "rules")
