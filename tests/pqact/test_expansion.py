import os
from random import Random

import pytest

from relay.pqact.ruleset import RuleSet
from tests.pqact.language import fired, product


def expanded(arguments, name, pattern="(.*)", action="EXEC\trun", **header):
    (args,) = fired(f"ANY\t{pattern}\t{action}\t{arguments}", name, **header)
    return args[action.count("\t") :]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (r"\1.\2 \0 & \(2) \20", ["SA.29", "SA29", "SA29", "29", "290"]),
        (r"\& \\1 \x {0}", ["&", r"\1", r"\x", "{0}"]),
        (r"a\3b \3 \9", ["ab"]),
        ("%Y%m%d_%H%M %%Y %s 5%", ["20240301_0607", "%Y", "1709273220", "5%"]),
        (r"(\2:yyyy)(\2:MM)(\2:dd) (\2:yy)(\2:mmm)(\2:ddd)(\2:hh)", ["20240229", "24feb06006"]),
        ("(02:mm)(03:mm)(00:dd) (30:mm)(30:dd) (31:dd) (%d:mmm)", ["030201", "0301", "02", "mar"]),
        (r"(\1:yyyy) (32:yyyy) x(01:what) (1:dd)", ["(SA:yyyy)", "yyyy", "x", "(1:dd)"]),
        ("(seq) (SEQ)", ["42", "(SEQ)"]),
        ('a"b c"d "" \'e f\'', ["a", "b c", "d", "'e", "f'"]),
    ],
)
def test_substitutions(arguments, expected):
    assert expanded(arguments, "xSA29x", "(SA)(..)(z)?") == expected


def test_a_leading_wildcard_is_cut_as_in_ldm():
    assert expanded(r"\1", "a12b345", ".*([0-9]+)") == ["12"]
    assert expanded(r"\1", "a12b345", "^.*([0-9]+)") == ["5"]


@pytest.mark.parametrize("name", ["%Y (seq) (01:mm)", 'a "b" \\1 & {0}', "é \udcff"])
def test_captured_text_is_only_text(name):
    assert expanded(r"\1", name) == [name]


@pytest.mark.parametrize("created", [-1e30, 1e30, float("nan")])
def test_an_absurd_time_is_1970(created):
    assert expanded("%Y (01:yy)", "a", created=created) == ["1970", "70"]


@pytest.mark.parametrize(
    ("path", "name", "expected"),
    [
        (r"data/\1", "a/b..c", "data/a/b..c"),
        (r"../data/\1", "../../x", "../data/%x2e%x2e/%x2e%x2e/x"),
        (r"data/.\1/x", ".", "data/%x2e%x2e/x"),
        (r"\1", "/etc/x", "./etc/x"),
        (r"\1/x", "", "./x"),
        (r"\1", "-close", "./-close"),
        (r"data/\1", "", "data/%x"),
        (r"data/\1", "a\0\n\x1bb", "data/a%x00%x0a%x1bb"),
        (r"data/\1", "5%20 %x0a", "data/5%20 %x25x0a"),
    ],
)
def test_paths(path, name, expected):
    assert expanded(path, name, action="FILE") == [expected]


@pytest.mark.parametrize(
    ("arguments", "name", "expected"),
    [
        (r"\1", "--delete", ["./--delete"]),
        (r"--out=\1 -o\1", "/etc/x", ["--out=./etc/x", "-o./etc/x"]),
        (r"--out=\1", "../x", ["--out=%x2e%x2e/x"]),
        (r"--level=\1", "-5", ["--level=-5"]),
        (r'sh -c "cat >\1"', "/a;b $(c)", ["sh", "-c", "cat >./a%x3bb%x20%x24%x28c%x29"]),
        (r'sh -c "cp x d/\1; ls"', "..", ["sh", "-c", "cp x d/%x2e%x2e; ls"]),
    ],
)
def test_commands(arguments, name, expected):
    assert expanded(arguments, name) == expected


def test_a_name_cannot_pick_a_program_from_the_path():
    assert expanded(r"\1", "reboot", action="PIPE") == ["./reboot"]


@pytest.mark.parametrize("action", ["FILE\td/\\1", 'PIPE\tsh -c "cat >d/\\1"'])
def test_different_names_get_different_files(action):
    rules = RuleSet.parse(f"ANY\t(.*)\t{action}\n")
    pieces = ["", ".", "_", "\n", "\t", " ", "é", "è", "\udce9", "%", "x", "0a", "%x2e", "%x25"]
    names = {a + b + c for a in pieces for b in pieces for c in pieces}
    assert len({rules.firings(product(name))[0].args for name in names}) == len(names)


def test_any_name_is_filed_inside():
    random = Random(1)
    paths = [r"\1\2", r"\1/\2", r".\1.\2", r"(\1:dd)\2", r"\1../\2"]
    rules = RuleSet.parse(
        "".join(f"ANY\t(.*),(.*)\tFILE\t{top}{each}\n" for top in ("", "d/") for each in paths)
    )
    for _ in range(1500):
        halves = ["".join(random.choices([*"../-\0", "é" * 130], k=random.randrange(5))) for _ in "12"]
        for index, firing in enumerate(rules.firings(product(",".join(halves)))):
            (path,) = firing.args
            top = "/top/d/" if index >= len(paths) else "/top/"
            assert os.path.normpath(os.path.join("/top", path)).startswith(top), path
            assert not path.startswith("-") and not path.endswith("/") and "\0" not in path
            assert max(map(len, os.fsencode(path).split(b"/"))) <= 255
