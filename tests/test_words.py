import time

import pytest

from relay import words
from relay.errors import RelayError

MORNING = 1_798_876_800  # 2027-01-02T08:00Z


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (words.parse_size, "2GB", 2 * 10**9),
        (words.parse_size, " 1.5 m ", 1_500_000),
        (words.parse_size, "4KiB", 4096),
        (words.parse_size, "0", 0),
        (words.parse_duration, "90", 90),
        (words.parse_duration, "250ms", 0.25),
        (words.parse_duration, "1.5H", 5400),
        (words.parse_duration, "2 days", 172_800),
        (words.parse_time, "all", 0),
        (words.parse_time, "100y", 0),
        (words.parse_time, str(MORNING), MORNING),
        (words.parse_time, "2027-01-02 08:00", MORNING),
        (words.parse_time, "2027-01-02t08:00z", MORNING),
        (words.parse_time, "2027-01-02T02:00-06:00", MORNING),
        (words.parse_address, "Relay.Example.EDU", ("relay.example.edu", 7388)),
        (words.parse_address, " 10.0.0.1:80 ", ("10.0.0.1", 80)),
        (words.parse_address, "[::]:1", ("::", 1)),
        (words.parse_address, "[fe80::1%eth0]", ("fe80::1%eth0", 7388)),
    ],
)
def test_what_people_type(parse, text, value):
    assert parse(text) == value


MISTAKES = {
    words.parse_size: ["", "-1", "1,000", "1e9", "2 GX", "nan", "9" * 400],
    words.parse_duration: ["", "1h30m", "1mo", "-5s", "inf"],
    words.parse_time: ["10", "20270102", "yesterday", "01/02/2027", "2027-13-01"],
    words.parse_address: [
        *("", "7388", "10.1:80", "10.0.0.256", "::1", "[:::]", "a..b", "x" * 64, "a." * 130),
        *("host:0", "host:65536", "host:", "two words", "http://host"),
    ],
}


@pytest.mark.parametrize(("parse", "text"), [(parse, t) for parse, texts in MISTAKES.items() for t in texts])
def test_mistakes_get_an_example(parse, text):
    with pytest.raises(RelayError, match="Write it like"):
        parse(text)


def test_a_duration_as_a_time_means_ago(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: MORNING)
    assert (words.parse_time("10m"), words.parse_time("now")) == (MORNING - 600, MORNING)


def test_what_people_read():
    sizes = [words.format_size(each) for each in (0, 999, 999_600, 1_234_567, 2e15)]
    assert sizes == ["0 B", "999 B", "1 MB", "1.23 MB", "2,000 TB"]
    durations = [words.format_duration(each) for each in (0, 1e-9, 0.9999, -90, 86400 * 3650)]
    assert durations == ["0 ms", "0 ms", "1,000 ms", "-1.5 min", "3,650 d"]
    assert words.format_time(MORNING) == "2027-01-02T08:00:00Z"
    assert words.format_address("::1", 80) == "[::1]:80"
    assert (words.counted(1, "gap"), words.counted(1000, "gap")) == ("1 gap", "1,000 gaps")


def test_loopback():
    assert all(map(words.is_loopback, ["localhost", "127.0.0.2:80", "[::1]:80"]))
    assert not any(map(words.is_loopback, ["127.example.edu", "10.0.0.1", "[::]"]))


def test_printable_text_cannot_break_a_line_or_steer_a_terminal():
    assert words.printable("é a\n\x1b[2J\x9b\u202e\udcff") == r"é a\n\x1b[2J\x9b\u202e\udcff"
