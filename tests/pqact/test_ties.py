"""A command that is waited for sees its files as its own product left them."""

from random import Random

import pytest

from relay import limits
from relay.pqact.engine import Engine
from relay.pqact.setup import Setup
from tests.pqact.acting import GATE, acted, content, finish, made, running, until, written


def lettered(names):
    return [made(name, name.encode()) for name in names]


@pytest.mark.parametrize(
    ("rules", "seen"),
    [
        (["FILE\t-overwrite x", 'EXEC\t-wait sh -c "cat x >>seen"'], b"abc"),
        (["FILE\t-overwrite x", 'EXEC\t-wait sh -c "cat ? >>seen"'], b"abc"),
        (["FILE\tx", 'EXEC\t-wait sh -c "cat ./x >>seen"'], b"aababc"),
        (['EXEC\t-wait sh -c "touch x; cat x >>seen"', "FILE\t-overwrite x"], b"ab"),
        (["FILE\t-overwrite x", "EXEC\t-wait sed -i s/$/!/ x", 'EXEC\tsh -c "cat x >>seen"'], b"a!b!c!"),
    ],
    ids=["named", "unnamed", "appended", "before", "chained"],
)
def test_what_the_command_sees(tmp_path, rules, seen):
    text = "".join(f"ANY\t.\t{rule}\n" for rule in rules)
    assert acted(tmp_path, text, *lettered("abc"))["seen"] == seen


def test_a_stuck_command_holds_up_only_its_file_even_across_a_restart(tmp_path):
    rules = (
        "ANY\t.\tFILE\tall\nANY\t^[a-z]\tFILE\t-overwrite x\n"
        f'ANY\t^[a-c]\tEXEC\t-wait sh -c "touch began; {GATE}; cat x >>seen"\n'
        'ANY\t.\tFILE\t-overwrite y\nANY\t[0-9]\tEXEC\t-wait sh -c "cat y >>other"'
    )
    data = tmp_path / "data"
    expected = {"all": b"ab1cd2", "x": b"a", "y": b"2", "other": b"12", "began": b""}
    with running(tmp_path, rules) as engine:
        engine.take(lettered("ab1cd2"))
        until(engine, lambda: written(data) == expected)
        until(engine, lambda: [rule["waiting"] for rule in engine.status()["rules"]] == [0, 3, 3, 0, 0])
    with running(tmp_path) as engine:
        engine.take(lettered("3"))
        until(engine, lambda: content(data / "other") == b"123")
        assert content(data / "x") == b"a"
        (data / "open").touch()
        finish(engine)
    assert (content(data / "seen"), content(data / "x")) == (b"abc", b"d")


def test_a_command_that_fails_for_good_lets_its_file_go(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RETRY_PAUSES", (0.001,))
    rules = 'ANY\t.\tFILE\t-overwrite x\nANY\t.\tEXEC\t-wait sh -c "cat x >>seen; grep -qv a x"'
    assert acted(tmp_path, rules, *lettered("ab")) == {"seen": b"aab", "x": b"b"}


def test_a_late_or_retried_product_does_not_show_it_a_newer_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RETRY_PAUSES", ())
    rules = (
        'ANY\t.\tFILE\t-overwrite x\nANY\t.\tEXEC\t-wait sh -c "cat x >>seen; grep -qv a x"\n'
        'ANY\t.\tEXEC\t-wait sh -c "printf . >>told"'
    )
    with running(tmp_path, rules) as engine:
        finish(engine, made("a", b"a", created=1), made("c", b"c", created=3))
        finish(engine, made("b", b"b", created=2, late=True), made("d", b"d", created=4, late=True))
        assert engine.backlog.settle_failures([], retry=True) == 2
        engine.maintain()
        finish(engine)
        refused = [job.product.name for job, _, error in engine.backlog.failures() if "newer" in error]
    assert refused == ["a", "b"]
    assert written(tmp_path / "data") == {"x": b"d", "seen": b"acd", "told": b"...."}


def test_products_that_come_again_after_a_crash_do_not_show_it_a_later_file(tmp_path):
    (tmp_path / "pqact.conf").write_text(
        'ANY\t.\tFILE\t-overwrite x\nANY\t.\tEXEC\t-wait sh -c "cat x >>seen"'
    )
    products, setup = lettered("abcd"), Setup.of((tmp_path / "pqact.conf",), tmp_path / "data")
    with pytest.raises(MemoryError), Engine(setup, tmp_path / "state") as engine:
        finish(engine, *products[:3])
        raise MemoryError
    assert acted(tmp_path, None, *products)["seen"] == b"abcd"


def test_many_files_and_commands_never_wait_for_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BUSY_DESTINATIONS_PER_RULE", 1)
    random = Random(0)
    names = [f"{random.choice('abcd')}{random.choice('abcd')}{random.choice('01-')}{n}" for n in range(80)]
    rules = "ANY\t^(.)\tFILE\t-overwrite p\\1\nANY\t^.(.)\tFILE\t-overwrite q\\1\n" + "".join(
        f'ANY\t^(.)(.){n}\tEXEC\t-wait sh -c "cat p\\1 q\\2 >>seen{n}"\n' for n in "01"
    )
    files = acted(tmp_path, rules, *lettered(names))
    for n in "01":
        assert files[f"seen{n}"].decode() == "".join(name * 2 for name in names if name[2] == n)
