"""The same rules and products through the engine and through LDM's own pqact."""

import csv
import re
import subprocess
import time
from itertools import combinations

import pytest

from benchmarks import actions, ldm
from relay.demo.sandbox import wait_until
from relay.limits import CHUNK_BYTES
from relay.pqact.entries import split_fields
from relay.pqact.rules import Action
from relay.pqact.ruleset import RuleSet
from relay.subscriptions.feedtypes import parse_feedtype
from relay.subscriptions.glibc import Regex
from tests.pqact.acting import acted, made, written

pytestmark = pytest.mark.skipif(not ldm.installation(), reason="LDMHOME does not lead to a real LDM")

HEADINGS = [
    b"SAUS70 KWBC 021200\r\r\nMTRXY \r\r\n",
    b"SAUS70 KWBC 021200 CCA\r\r\nMTRDEN\r\r\n",
    b"SAUS70 KWBC\r\r\n",
    b"SAUS70 KWBC 021200\nMTRDEN\n",
    b"junk " * 30 + b"SAUS70 KWBC 021200\r\r\n",
    b"junk\r\r\nSAUS70 KWBC 021200\r\r\n",
    b"\x01\r\r\n001 \r\r\nno heading\r\r\n",
]


@pytest.fixture
def samples(shared):
    with (shared / "products/manifest.tsv").open() as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    found = [
        (row["identifier"], row["feedtype"], (shared / "products" / row["file"]).read_bytes()) for row in rows
    ]
    found += [("made up", "EXP", heading + b"and the text of it") for heading in HEADINGS] + [
        ("short", "EXP", b"1")
    ]
    now = int(time.time()) - 1.75
    return [
        (actions.Header(name, parse_feedtype(feed), n, now), data)
        for n, (name, feed, data) in enumerate(found, 1)
    ]


def both(tmp_path, rules, samples):
    products = [
        made(each.name, data, created=each.created, attributes=each.attributes()) for each, data in samples
    ]
    ours = acted(tmp_path, rules, *products)
    (data := tmp_path / "theirs").mkdir()
    size = sum(len(content) for _, content in samples) // len(samples)
    with actions.ldm_pqact(tmp_path, rules, samples, size, 2 * len(samples), data) as command:
        # Its decoders hold the output open, so this waits for them too.
        subprocess.run(command, check=True, capture_output=True, process_group=0)
    return ours, wait_until(lambda: written(data), "LDM's files")


def compare(tmp_path, rules, samples):
    ours, theirs = both(tmp_path, rules, samples)
    assert sorted(path for path in {*ours, *theirs} if ours.get(path) != theirs.get(path)) == []
    return ours


def test_every_option(tmp_path, samples):
    filters = ("-strip", "-removewmo", "-metadata")
    choices = [" ".join(chosen) for count in range(4) for chosen in combinations(filters, count)]
    lasting = [f"PIPE\t{each}" for each in (*choices, "-nodata", "-flush -transient")] + [
        "SPIPE\t",
        "XPIPE\t",
    ]
    rules = [f'ANY\t^[^_]\t{action} sh -c "cat >pipe{n}"' for n, action in enumerate(lasting)]
    rules += [f"ANY\t^[^_]\tFILE\t-close {each} file{n}/(seq)" for n, each in enumerate(choices)]
    others = (
        "FILE\t-overwrite -metadata",
        "FILE\t-log",
        "STDIOFILE\t-strip -removewmo",
        "STDIOFILE\t-overwrite -close",
    )
    rules += [f"ANY\t^[^_]\t{action} other{n}" for n, action in enumerate(others)]
    rules += [
        'EXP\t^[^_]\tPIPE\t-close -metadata sh -c "cat >closed.(seq)"',
        "EXP\t^[^_]\tFILE\t-flush flushed",
    ]
    # LDM's -removewmo takes some bytes inside one bare GRIB message for a heading, and ruins it.
    samples = [(header, data) for header, data in samples if b"CC323CE#C3" not in data]
    # Of the larger products, the smallest of each format is enough, and the smallest that has chunks.
    larger = sorted((data for _, data in samples if len(data) > 20_000), key=len, reverse=True)
    kept = {(data[:1], len(data) > CHUNK_BYTES): data for data in larger}.values()
    samples = [(header, data) for header, data in samples if len(data) <= 20_000 or data in kept]
    compare(tmp_path, "\n".join(rules) + "\n", samples)


def test_real_rules(tmp_path, shared, samples):
    records = sorted((shared / "ldm/sites/Unidata-gempak/ldm/etc/templates").glob("*.expected.jsonl"))
    files = [path.with_name(path.name.removesuffix(".expected.jsonl")) for path in records]
    assert len(compare(tmp_path, actions.harmless(files, [header for header, _ in samples]), samples)) > 20


def test_real_pipe_rules(tmp_path, shared, samples):
    """Each decoder gives way to a script that notes its arguments and a hash of its input."""
    (script := tmp_path / "decoder").write_text('#!/bin/sh\necho "$* $(md5sum)" >>decoded\n')
    script.chmod(0o755)
    records = sorted((shared / "ldm/sites").glob("**/*.expected.jsonl"))
    files = [path.with_name(path.name.removesuffix(".expected.jsonl")) for path in records]
    texts = (rule.text for file in files for rule in RuleSet.load(file).rules if rule.action is Action.PIPE)
    lines = []
    for number, fields in enumerate(map(split_fields, dict.fromkeys(texts))):
        options, command = re.fullmatch(r"((?:-\S+\s+)*)(.*)", fields.arguments).groups()
        pattern = "^[^_]" if Regex(fields.pattern).search(b"_BEGIN_") else fields.pattern  # LDM's alone.
        lines.append(f"{fields.selector}\t{pattern}\tPIPE\t{options}../decoder {number} {command}\n")
    ours, theirs = (sorted(each["decoded"].splitlines()) for each in both(tmp_path, "".join(lines), samples))
    assert ours == theirs
    assert len({line.split()[0] for line in ours}) > 20
