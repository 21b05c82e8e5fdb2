from pathlib import Path

import pytest

from relay.codec.bundle import Columns
from relay.errors import RelayError
from relay.subscriptions.parsing import load_subscription, parse_subscription
from relay.subscriptions.subscription import Terms

EXAMPLES = sorted((Path(__file__).parents[2] / "etc").glob("*.sub"))
EVERY_OPTION = """\
# Météo
wx.*, !wx.radar.*       # all but radar
wx.radar.k???  name="^A #1" name='"B"' not-name=\\.tmp$  newest-first

wx.warn.*      max-age=1h urgent# no space before this
wx.model.*     on-demand>10MB
wx.sat.*       On_Demand
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "my.sub").write_bytes(text.encode(encoding))
        return load_subscription("my.sub", tmp_path)

    return load


def columns(names, sizes=None, created=None):
    zeros = [0] * len(names)
    return Columns("wx", names, sizes or zeros, created or zeros, bytes(16 * len(names)))


def test_every_option(load):
    subscription = load(EVERY_OPTION)
    terms = subscription.terms
    assert terms("wx.text") == Terms()
    assert terms("wx.radar.tjua") is terms("other") is None
    assert terms("wx.warn.tor") == Terms(urgent=True, max_age=3600)
    assert terms("wx.warn.tor").unwanted_bodies(columns([b""] * 2, created=[399, 400]), 4000) == {0}
    assert terms("wx.model.gfs") == Terms(on_demand_above=10**7)
    assert terms("wx.sat.g19").on_demand(columns([b""])) == {0}
    assert terms("wx.radar.ktlx").newest_first
    names = [b"A #1", b'x"B"\xff', b"xA #1", b"A #1.tmp", b"a #1"]
    assert terms("wx.radar.ktlx").filtered(columns(names)) == {2, 3, 4}
    assert "wx.text" in subscription.unfiltered_groups and "wx.warn.tor" not in subscription.unfiltered_groups


def test_a_peer_reads_the_same_from_the_text_without_comments(load):
    text = load(EVERY_OPTION).text
    assert "all but" not in text and parse_subscription(text).text == text


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EVERY_OPTION,
        EVERY_OPTION.replace("\n", "\r\n"),
        EVERY_OPTION.replace("\n", "\r"),
        EVERY_OPTION.replace("\n", " \t\n\xa0 "),
        EVERY_OPTION.rstrip(),
    ],
    ids=["bom", "crlf", "cr", "padded", "unended"],
)
def test_as_editors_save_it(load, saved):
    assert load(saved).text == load(EVERY_OPTION).text


def test_a_filter_takes_accented_names(load):
    assert load("* name=^é").terms("wx").filtered(columns(["été".encode(), b"ete"])) == {1}


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("wx.* sat.*", "Put commas between patterns"),
        ("wx.* urgnt", "The options are"),
        ("wx.* urgent=yes", "The options are"),
        ("wx.* name=a b", "quotes around a filter"),
        ('wx.* name="open', "Close any quotes"),
        ("wx.* name=\u201ca\u201d", "straight ones"),
        ("wx.* name=*.grib2", "write .* for any text"),
        ('wx.* name="(?=a)"', "not an RE2 expression"),
        ('wx.* not-name=""', "Fill it in"),
        ("wx.* max-age=soon", "like 90s"),
        ("wx.* on-demand>big", "like 500M"),
        ("!wx.* name=a", "drop the !"),
        ("wx.*, urgent", "no comma"),
        ("  newest-first", "same line"),
        ('  name="a"', "same line"),
        ("wx.* name=a, urgent", "only spaces"),
        ("wx.", "on each side of a dot"),
        ("wx/radar", "Use letters"),
        ("wx.a name=1\nwx.a name=2", "on one line"),
        ("wx.warn.* urgent\nwx.*", "Move this line down"),
    ],
)
def test_errors_give_file_line_and_fix(load, tmp_path, line, fix):
    with pytest.raises(RelayError) as error:
        load(f"# first\n\nother.*\n{line}\n")
    assert str(error.value).startswith(f"{tmp_path / 'my.sub'}:4: ") and fix in str(error.value)


@pytest.mark.parametrize("text", ["", "# nothing", "!wx.*", "wx.radar\n!wx.*"])
def test_selecting_nothing_is_an_error(load, text):
    with pytest.raises(RelayError, match=r"my\.sub selects nothing"):
        load(text)


def test_files_that_cannot_be_used(load, tmp_path):
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(RelayError, match="Save it as UTF-8"):
            load(EVERY_OPTION, encoding)
    for name in ("missing.sub", "missing/list", str(tmp_path)):
        with pytest.raises(RelayError, match="Cannot read the subscription file"):
            load_subscription(name, tmp_path)
    with pytest.raises(RelayError, match="Use wildcards"):
        load(f"{'x' * 99}\n" * 700)


def test_a_file_in_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "wanted").write_text("wx.*")
    assert load_subscription("~/wanted").text == "wx.*"


def test_a_list_may_have_options_with_slashes():
    assert load_subscription("wx.*,!wx.a name=/pN0B").terms("wx.b").takes_name(b"SDUS54 /pN0BTLX")


def test_naming_only_a_parent_is_pointed_out():
    [note] = parse_subscription("idd.text").near_misses(["idd.text.us", "other"])
    assert "Write 'idd.text.*'" in note
    assert not list(parse_subscription("idd.text").near_misses(["idd.text", "idd.text.us"]))
    assert not list(parse_subscription("idd.text,idd.text.*").near_misses(["idd.text.us"]))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_load(path):
    assert load_subscription(str(path)).groups.patterns
