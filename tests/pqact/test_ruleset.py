from random import Random

import pytest

from relay.codec.bundle import Columns
from relay.pqact.ruleset import RuleSet
from relay.subscriptions.feedtypes import FEEDTYPE_KEY
from relay.subscriptions.glibc import RegexSet
from tests.pqact.acting import finish, made, running, written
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
        monkeypatch.setattr(RegexSet, "candidates", lambda self, text: [])
    assert [path for (path,) in fired(RULES, name, group=group)] == expected.split()


def test_no_rules():
    assert RuleSet.parse("# Nothing yet.\n").rules == ()
    assert fired("", "a") == []


@pytest.mark.parametrize("seed", range(3))
def test_sifting_first_changes_neither_the_files_nor_the_counts(tmp_path, seed):
    random, outcomes = Random(seed), []
    bundles = [
        [
            made("".join(random.choices("TORZ_", k=3)), b"%d," % number, group=group, attributes=attributes)
            for number in range(random.choice([1, 3, 30]))
            for attributes in [random.choice([{}, {FEEDTYPE_KEY: "NEXRAD2"}, {FEEDTYPE_KEY: 1}])]
        ]
        for group in random.choices(["wx.text", "wx.test", "idd.nexrad2.ktlx", "idd.ngrid"], k=30)
    ]
    for sifting in (False, True):
        (directory := tmp_path / str(sifting)).mkdir()
        with running(directory, RULES) as engine:
            for products in bundles:
                indexes = list(range(len(products) > 1, len(products)))
                chosen = engine.sift(columns_of(products), indexes) if sifting else indexes
                engine.take(products[index] for index in chosen)
            finish(engine)
            status = engine.status()
        counts = [rule["count"] for rule in status["rules"]]
        outcomes.append((written(directory / "data"), counts, status["products"], status["unmatched"]))
    assert outcomes[0] == outcomes[1] and outcomes[0][0] and outcomes[0][3]


def columns_of(products):
    names, sizes = [each.name.encode() for each in products], [each.size for each in products]
    feedtypes = {FEEDTYPE_KEY: [each.attributes.get(FEEDTYPE_KEY) for each in products]}
    return Columns(products[0].group, names, sizes, [0] * len(names), bytes(16 * len(names)), b"", feedtypes)
