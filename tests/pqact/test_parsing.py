import pytest

from relay.errors import RelayError
from relay.pqact.expiry import Expiry, parse_scour
from relay.pqact.parsing import parse_rules
from relay.pqact.rules import Options
from relay.pqact.ruleset import RuleSet
from tests.pqact.language import fired, product


@pytest.mark.parametrize(
    "text",
    [
        "IDS|EXP\t^SA (..)\tFILE\t-close d/\\1",
        "ids | exp\t\t^SA (..)\n# why\n  \n\tfile\t-close\n    d/\\1  \n",
        "\ufeff# title\r\nEXP\t^SA (..)\r\n\tFILE\t-close\td/\\1\r\n\r\n",
        "EXP ^SA (..) FILE -close d/\\1",
        "EXP     ^SA (..)\n        FILE    -close d/\\1",
        "EXP\t^SA (..)\tFILE -close d/\\1",
        "groups=wx.* ^SA (..) except=^X stop expire=1d FILE -close d/\\1",
    ],
)
def test_spellings_of_one_rule(tmp_path, text):
    (tmp_path / "rules").write_bytes(text.encode())
    (firing,) = RuleSet.load(tmp_path / "rules").firings(product("SA 12"))
    assert (firing.action, firing.options, firing.args) == ("FILE", Options(close=True), ("d/12",))


def test_a_space_before_a_tab_is_in_the_pattern():
    for text in ("ANY\tSA \tFILE\tx", "ANY\tSA \tFILE x"):
        assert (fired(text, "SA 1"), fired(text, "SA1")) == ([["x"]], [])


@pytest.mark.parametrize(
    ("action", "options", "args"),
    [
        ("FILE\t-ov -nodata -strip x", Options(overwrite=True, strip=True), ("x",)),
        ("PIPE\t-nodata cat -close", Options(nodata=True, metadata=True), ("cat", "-close")),
        ("XPIPE\t-strip -flush cat", Options(flush=True), ("cat",)),
        ("EXEC\t-wait ls -l", Options(wait=True), ("ls", "-l")),
        ("DBFILE\t-dblocksize 512 -close db /&", Options(close=True), ("db", "/a")),
        ("PYTHON\tsite.radar:plot &", Options(), ("site.radar:plot", "a")),
        ("NOOP", Options(), ()),
    ],
)
def test_options(action, options, args):
    (firing,) = RuleSet.parse(f"ANY\ta\t{action}").firings(product("a"))
    assert (firing.options, firing.args) == (options, args)


ERRORS = {
    "NEXRAD4\ta\tFILE\tx": "Did you mean NEXRAD",
    "wx.*\ta\tFILE\tx": "groups=",
    "groups=wx.a,!wx.*\ta\tFILE\tx": "selects nothing",
    "groups=!wx\ta\tFILE\tx": "selects nothing",
    "ANY\t(a\tFILE\tx": "never closed",
    "ANY\ta\tFIEL\tx": "Did you mean FILE",
    "ANY\ta": "incomplete",
    "ANY\ta\tPIPE": "no command",
    "FILE\tx": "belongs to no rule",
    "ANY a EXEC log file x": "could be 'a' or 'a EXEC log'",
    "ANY\ta\tPYTHON\tplot": "needs a function",
    "ANY\ta\texpire=7\tFILE\td/x": "with a unit",
    "ANY\ta\texpire=7d\tFILE\t/&": "fixed directory",
    "ANY\ta\texpire=7d\tPIPE\tcat": "scour.conf",
}
WARNINGS = {
    "ANY\ta\tFILE\t-overite x": "taken as -overwrite",
    "ANY\ta\tFILE\t-nodata x": "ignores -nodata",
    "ANY\ta\tFILE\t-edex x": "EDEX is not notified",
    "ANY\t(a)\tFILE\t(\\2:yy)": "has 1 group",
    "ANY\t ^a\tFILE\tx": "cannot match",
    "ANY\t\\d\tFILE\tx": "[0-9]",
    "ANY\t_ELSE_\tFILE\tx": "exact pattern",
    "EXP-EXP\ta\tFILE\tx": "never fires",
    "ANY\ta\tFILE\tx y": "only to the last",
    "ANY\ta\tPIPE\tcat\n\t# note": "column 1",
    "ANY\ta\tPIPE\tcat > x": "no shell",
    "ANY\ta\tFILE\t(01:yyy)": "date code",
    "ANY a FILE x": "stands for a tab",
    "ANY\ta\tNOOP\nANY\ta\tNOOP": "repeats",
    "ANY\t.*\tstop\tNOOP\nEXP\ta\tNOOP": "line 2 takes its products first",
}


@pytest.mark.parametrize("text", [*ERRORS, *WARNINGS])
def test_problems(text):
    _, problems = parse_rules(f"# title\n{text}")
    assert any((ERRORS | WARNINGS)[text] in problem.message for problem in problems), problems
    assert {problem.is_error for problem in problems} == {text in ERRORS}


def test_one_error_refuses_the_file():
    with pytest.raises(RelayError, match=r"pqact.conf:3: .* all 2 errors"):
        RuleSet.parse("ANY\ta\tNOOP\n\nANY\t(\tNOOP\nANY\n")


def test_a_rule_expires_only_files_that_it_could_write():
    (rule,) = RuleSet.parse("ANY\t(.*)\texpire=2h\tFILE\tdata/[r]_%Y/\\1.nids").rules
    assert (rule.expiry.directory, rule.expiry.age) == ("data", 7200)
    assert rule.expiry.covers("[r]_2024/a/b.nids")
    assert not rule.expiry.covers("[r]_2024/notes.txt") and not rule.expiry.covers("r_2024/a.nids")


def test_scour(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ldm")
    text = "# title\n~/logs\t1 *.stats\ndata 1-02:30 # why\n~no-such-user/x 1\ndata soon\n/ 1\ndata\n"
    (logs, data), problems = parse_scour(text)
    assert logs == Expiry("/home/ldm/logs", 86400, "*.stats")
    assert data.age == 95400 and data.covers("a/b") and not data.covers("a/.b")
    assert [(each.line, each.is_error) for each in problems] == [(4, False), (5, True), (6, True), (7, True)]
