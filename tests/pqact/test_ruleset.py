import pytest

from relay.pqact.ruleset import RuleSet
from relay.subscriptions.glibc import RegexSet
from tests.pqact.language import fired

RULES = """
groups=wx.*,!wx.test\t^TOR\texcept=TEST\texcept=DRILL\tstop\tFILE\turgent
EXP\t^T.*R\tFILE\ttext
NEXRAD2\t^(.)\\1\tFILE\tradar
EXP|NEXRAD2\t^_ELSE_$\tFILE\telse
EXP\t^_ELSE_$\tFILE\tnever
ANY\tZ$\tFILE\tlate
"""


@pytest.mark.parametrize("out_of_memory", [False, True])
@pytest.mark.parametrize(
    ("group", "name", "expected"),
    [
        ("wx.text", "TOR Z", "urgent"),
        ("wx.text", "TOR DRILL Z", "text late"),
        ("wx.test", "TOR", "text"),
        ("wx.text", "T Z", "else late"),
        ("wx.text", "", "else"),
        ("wx.text", "_hidden", ""),
        ("idd.nexrad2.ktlx", "TTR", "radar"),
        ("idd.nexrad2.ktlx", "TOR", "else"),
        ("idd.ngrid", "TOR", ""),
    ],
)
def test_which_rules_fire(monkeypatch, out_of_memory, group, name, expected):
    if out_of_memory:
        monkeypatch.setattr(RegexSet, "candidates", lambda self, text: None)
    assert [path for (path,) in fired(RULES, name, group=group)] == expected.split()


def test_no_rules():
    assert RuleSet.parse("# Nothing yet.\n").rules == ()
    assert fired("", "a") == []
