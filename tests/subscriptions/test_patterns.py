import csv
import re
from itertools import product
from random import Random

import pytest

from relay.errors import RelayError
from relay.product import GROUP_SYNTAX, SITES_GROUP
from relay.subscriptions.patterns import Pattern, PatternLists, Patterns, covers, example, parse_patterns

STEPS = {"a": "a", "b": "b", ".": r"\.", "*": ".*", "?": ".", "[a-b]": "[ab]", "[^a]": "[^a]", r"\b": "b"}
GROUPS = [
    group
    for length in range(1, 6)
    for group in map("".join, product("abx.", repeat=length))
    if re.fullmatch(GROUP_SYNTAX, group)
]


def random_list(random):
    """A list, and a plain loop that says the same."""
    lines = [
        (random.choices(list(STEPS), [3, 2, 2, 4, 1, 1, 1, 1], k=random.randint(1, 4)), random.random() < 0.7)
        for _ in range(random.randint(1, 4))
    ]
    loop = [(re.compile("".join(map(STEPS.get, steps))), wanted) for steps, wanted in reversed(lines)]
    return (
        Patterns(Pattern("".join(steps), wanted) for steps, wanted in lines),
        lambda group: next((wanted for regex, wanted in loop if regex.fullmatch(group)), False),
    )


def test_the_cases_checked_against_inn(shared):
    with (shared / "nntp/wildmat-cases.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if "," not in row["groups"]]
    assert len(rows) == 30
    for row in rows:
        assert (row["groups"] in parse_patterns(row["pattern"])) == (row["expected"] == "send"), row


def test_the_automaton_agrees_with_a_plain_loop():
    for random in map(Random, range(150)):
        patterns, wants = random_list(random)
        assert [group for group in GROUPS if group in patterns] == list(filter(wants, GROUPS)), patterns


def test_examples_agree_with_brute_force():
    for random in map(Random, range(150)):
        (a, in_a), (b, in_b), (c, in_c), (d, in_d) = (random_list(random) for _ in range(4))
        for found, fits in (
            (example((a, b)), lambda group: in_a(group) and in_b(group)),  # noqa: B023
            (example((a,), (c, d)), lambda group: in_a(group) and not (in_c(group) and in_d(group))),  # noqa: B023
        ):
            shortest = next(filter(fits, GROUPS), None)
            if found:
                assert re.fullmatch(GROUP_SYNTAX, found) and fits(found)
            assert not shortest or (found and len(found) == len(shortest))
        assert covers((c, d), (a,)) == (found is None)


def test_lists_too_intricate_to_compare_differ_unless_that_is_plain():
    intricate = parse_patterns("*a" + "?" * 14)
    assert not covers((parse_patterns("*?"),), (intricate,))
    assert all(covers(wide, (intricate,)) for wide in [(), (parse_patterns("*"),), (intricate,)])


def test_a_closing_star_covers_a_list_of_any_length():
    random = Random(1)
    stations = parse_patterns(",".join(f"wx.{random.randbytes(3).hex()}" for _ in range(3000)))
    assert covers((parse_patterns("wx.*"),), (stations,))
    assert not covers((parse_patterns(f"wx.*,!{stations.patterns[-1]}"),), (stations,))


def test_many_lists_at_once_agree_with_each_alone():
    lists = [random_list(Random(seed))[0] for seed in range(30)] + [parse_patterns("relay.*")]
    together = PatternLists(lists)
    for group in [*GROUPS, SITES_GROUP]:
        assert sorted(together.taking(group)) == [
            number for number, each in enumerate(lists) if group in each
        ]


def test_parents_agree_with_a_plain_loop():
    for random in map(Random, range(50)):
        patterns, groups, expected = random_list(random)[0], random.sample(GROUPS, 5), {}
        for pattern in patterns.patterns:
            itself, below = (Patterns([Pattern(pattern.glob + end, True)]) for end in ("", ".*"))
            children = [group for group in groups if group in below]
            if children and not any(group in itself for group in groups):
                expected[pattern] = children[0]
        assert patterns.parents(groups) == expected


def test_case_and_spaces_do_not_matter_and_the_text_reads_back():
    patterns = parse_patterns(" WX.* , @ Wx.[A-C,]* ,")
    assert patterns.text == "wx.*,!wx.[a-c,]*" and parse_patterns(patterns.text) == patterns
    assert "wx.radar" in patterns and "wx.bufr" not in patterns


def test_text_that_is_no_group_can_be_asked_about():
    assert "WX é" not in parse_patterns("wx*")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("*,!", "no pattern after it"),
        ("wx.[ab", "Add the ]"),
        ("[" * 60_000, "Add the ]"),
        ("wx.*;sat.*", "has ';' in it"),
        ("wx.(a|b)", "has '(' in it"),
        *((text, "No group can match") for text in ("wx.", ".*", "wx..a", "wx.[z-a]")),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes(text, said):
    with pytest.raises(RelayError, match=re.escape(said)):
        parse_patterns(text)
