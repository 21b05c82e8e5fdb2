import json
import logging

from relay import logs


def logged(capsys, formatter, lines):
    handler = logs.Folding()
    handler.setFormatter(formatter)
    for line in lines:
        handler.handle(logging.makeLogRecord({"msg": line, "levelno": 30, "levelname": "WARNING"}))
    handler.close()
    return capsys.readouterr().err.splitlines()


def test_repeats_are_folded_and_counted(capsys):
    lines = logged(capsys, logs.Readable(), ["again", "again", "other"] + ["again"] * 1000)
    assert [line.split(" WARNING ")[1] for line in lines] == [
        *("again", "again", "other", "again"),
        "again (and 999 more times)",
    ]


def test_a_message_stays_one_line(capsys):
    text = "a\nb\x1b[2J\udcff"
    assert logged(capsys, logs.Readable(), [text])[0].endswith(r"a\nb\x1b[2J\udcff")
    lines = list(map(json.loads, logged(capsys, logs.Json(), [text] * 5)))
    assert [(line["message"], line.get("repeats")) for line in lines] == [(text, None)] * 3 + [(text, 2)]
