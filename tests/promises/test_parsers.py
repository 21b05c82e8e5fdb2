"""No input makes a parser crash, hang or take memory without bound."""

import os
import pkgutil
import re
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

import hypothesis
import msgspec
import pytest
from hypothesis import strategies as st
from msgspec import inspect

import relay
from relay.errors import Refusal
from relay.gateways.mqtt.sparkplug import payloads
from relay.site.watching.rules import Rules, load_rules
from tests.promises.fuzzing.edits import edited, random_edit
from tests.promises.fuzzing.targets import TARGETS

ATHERIS_SECONDS = 9


@pytest.mark.parametrize("name", TARGETS)
def test_valid_input_is_read_and_damaged_input_is_read_or_refused(name, seed, effort):
    target = TARGETS[name]
    for valid in target.seeds:
        target.read(valid)

    @hypothesis.seed(seed)
    @hypothesis.settings(max_examples=effort(8, 100), phases=[hypothesis.Phase.generate])
    @hypothesis.given(st.randoms(use_true_random=True))
    def damage(random):
        for _ in range(5):
            data = random.choice(target.seeds)
            for _ in range(random.randint(1, 3)):
                data = edited(data, *random_edit(random))
            hypothesis.note(repr(data))
            target.survive(data)

    damage()


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_atheris_finds_nothing(name, seed, tmp_path, pytestconfig, record_property):
    options = [f"-seed={seed}", f"-max_total_time={ATHERIS_SECONDS}"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.promises.fuzzing", name, tmp_path, *options],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    record_property("executions", int(re.search(r"number_of_executed_units: (\d+)", done.stderr)[1]))


def _descendants(kind):
    for each in kind.__subclasses__():
        yield each
        yield from _descendants(each)


def _is_constrained(kind):
    bounds = "gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern"
    return any(getattr(kind, bound, None) is not None for bound in bounds)


def _has_fatal_union(kind):
    """msgspec crashes on reading a fixed tuple whose union also has a type with constraints."""
    members = kind.types if isinstance(kind, inspect.UnionType) else ()
    if inspect.TupleType in map(type, members) and any(map(_is_constrained, members)):
        return True
    parts = msgspec.structs.astuple(kind) if isinstance(kind, inspect.Type | inspect.Field) else kind
    return isinstance(parts, tuple) and any(map(_has_fatal_union, parts))


def test_no_record_has_the_union_that_crashes_msgspec():
    # A real record of this kind would crash the garbage collector, even unused.
    fatal = inspect.UnionType((inspect.FloatType(ge=0), inspect.TupleType((inspect.IntType(),))))
    assert _has_fatal_union(inspect.StructType(object, (inspect.Field("a", "a", inspect.ListType(fatal)),)))
    for module in pkgutil.walk_packages(relay.__path__, "relay."):
        if module.name != "relay.__main__":
            import_module(module.name)
    records = [each for each in _descendants(msgspec.Struct) if each.__module__.startswith("relay.")]
    kinds = []
    for record in records:
        with suppress(NameError):  # Nothing can be decoded as a record whose types are not imported.
            kinds.append(inspect.type_info(record))
    assert len(kinds) > 100
    assert [each.cls for each in kinds if _has_fatal_union(each)] == []


HARSH = {
    "a long interface": ("addresses", "[fe80::1%" + "e" * 70 + "]"),
    "a name in brackets": ("addresses", "[a..b]"),
    "a NUL in a path": ("relay.toml", r'want = "~\u0000"'),
    "a long number": ("relay.toml", "queue_size = " + "9" * 5000),
    "a long hexadecimal number": ("relay.toml", "queue_size = 0x" + "f" * 5000),
    "deep brackets": ("relay.toml", "peers = " + "[" * 5000),
    "a long rule": ("pqact.conf", "ANY a PIPE " + "sh -c " * 100_000),
}


@pytest.mark.parametrize("case", HARSH)
def test_what_a_library_would_choke_on_is_refused(case):
    name, text = HARSH[case]
    with pytest.raises(TARGETS[name].allowed):
        TARGETS[name].read(text.encode())


def test_no_file_name_makes_a_watch_rule_search_for_ever(tmp_path):
    (tmp_path / "rules").write_text("*_" * 20 + ".nc wx.grids")
    assert Rules(load_rules(tmp_path / "rules"), "other", wmo=False).target("a_" * 120).group == "other"


def test_a_sparkplug_array_cannot_grow_without_bound():
    metric = payloads.Payload(metrics=[{"as_bytes": b"\xff" * 32 * 2**20}]).metrics[0]
    with pytest.raises(Refusal, match="BooleanArray is over"):
        payloads.value_of(metric, "BooleanArray")
