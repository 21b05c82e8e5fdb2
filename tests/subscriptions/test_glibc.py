import ctypes
import locale
import platform
from random import Random

import pytest

from relay.errors import RelayError
from relay.subscriptions.glibc import Regex, RegexSet, ldm_pattern


@pytest.fixture
def glibc():
    """For a pattern, None if regcomp refuses it, or else the spans that regexec finds in each text."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("the C library is not glibc")
    libc = ctypes.CDLL(None)

    def run(pattern, texts=(), groups=0):
        compiled, found = ctypes.create_string_buffer(256), []
        if libc.regcomp(compiled, pattern.encode(), 1):
            return None
        for text in texts:
            offsets = (ctypes.c_int * (2 * groups + 2))()
            missed = libc.regexec(compiled, text, groups + 1, offsets, 0)
            found.append(None if missed else list(zip(offsets[::2], offsets[1::2], strict=True)))
        libc.regfree(compiled)
        return found

    before = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, "C")
    yield run
    locale.setlocale(locale.LC_CTYPE, before)


def spans(regex, texts):
    return [found and list(found) for found in map(regex.search, texts)]


def random_pattern(random, depth=2):
    """No repeated group can be empty. What glibc captures there follows no rule."""

    def piece():
        if depth and random.random() < 0.3:
            return f"({random_pattern(random, depth - 1)})" + random.choice(["", "", "?", "*", "+"])
        return random.choice(["a", "b", "c", ".", "[ab]", "[^a]"]) + random.choice(
            [*"*+?", "{1,2}", *[""] * 6]
        )

    def branch():
        pieces = [piece() for _ in range(random.randrange(3))]
        pieces.insert(random.randint(0, len(pieces)), random.choice("abc."))
        return "".join(pieces)

    return "|".join(branch() for _ in range(random.choice([1, 1, 2, 3])))


def random_texts(random, alphabet):
    return ["".join(random.choices(alphabet, k=random.randrange(9))).encode() for _ in range(12)]


def test_accepts_and_matches_what_glibc_does(glibc):
    random = Random(1)
    tokens = [*"ab1-^$.*+?|()[]{},:= é", "[:digit:]", "[.-.]", "[=a=]", "[^", "{1}", "{,2}", "{2,1}"]
    tokens += ["\\" + each for each in r"dwWsS.()[]{\/"]
    for _ in range(6000):
        pattern = "".join(random.choices(tokens, k=random.randint(1, 7)))
        texts = random_texts(random, "aab1-d.\\]) é")
        expected = glibc(pattern, texts)
        if expected is None:
            with pytest.raises(RelayError):
                Regex(pattern)
        else:
            regex = Regex(pattern)
            assert [found and found[:1] for found in spans(regex, texts)] == expected, pattern
            assert regex.can_match or not any(expected), pattern


def test_captures_are_glibcs(glibc):
    random = Random(2)
    for _ in range(1200):
        regex = Regex(random.choice(["", "^"]) + random_pattern(random) + random.choice(["", "$"]))
        texts = random_texts(random, "abc")
        assert spans(regex, texts) == glibc(regex.pattern, texts, regex.groups), regex


@pytest.mark.parametrize(
    "pattern",
    [
        r"(a+)b\1",
        r"^(.)(.)\2\1",
        r"(a|ab)(.*)\1$",
        r"\<(a|ab)",
        r"(b+)\>",
        r"\ba\B",
        r"\`a|b\'",
        "(a{1,1001})b",
    ],
)
def test_what_re2_lacks(glibc, pattern):
    random, regex = Random(3), Regex(pattern)
    texts = [text for _ in range(30) for text in random_texts(random, "aab ")]
    assert spans(regex, texts) == glibc(pattern, texts, regex.groups)


@pytest.mark.parametrize("pattern", [r"\1(a)", r"(a\1)", r"(a)|\1", "a{32768}", "a\\", "(?i)a", "(" * 900])
def test_refusals_name_the_pattern(pattern):
    with pytest.raises(RelayError, match="is not valid"):
        Regex(pattern)


def test_a_slow_search_ends_and_says_so(caplog):
    assert Regex(r"(.*)(.*)(.*)\1\2\3x\>").search(b"ab" * 2000 + b"cx") is None
    assert "took over 50,000 steps on b'abab" in caplog.text


def test_a_set_agrees_with_a_loop():
    random = Random(4)
    regexes = [Regex(random_pattern(random)) for _ in range(150)] + [Regex(r"(a)\1"), Regex("a.*$")]
    together = RegexSet(regexes)
    for text in (text for _ in range(20) for text in random_texts(random, "abc")):
        candidates = together.candidates(text)
        for index, regex in enumerate(regexes):
            if regex.search(text):
                assert index in candidates
            else:
                assert not (index in candidates and together.certain[index])


def test_case_can_be_ignored():
    assert Regex(r"^[a-c]x\.EDU$", ignore_case=True).search(b"BX.edu")
    assert not Regex("[^a]", ignore_case=True).search(b"A")


def test_ldm_cuts_leading_wildcards():
    assert [ldm_pattern(each) for each in (".*", ".*.*a", "^.*a")] == [".*", "a", "^.*a"]
