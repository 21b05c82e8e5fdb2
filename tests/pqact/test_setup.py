"""The [actions] table."""

import pytest

from relay.errors import RelayError
from relay.pqact.engine import Engine
from relay.site.config import parse_config
from tests.pqact.acting import finish, made, written


def setup_of(directory, text):
    return parse_config(f"[actions]\n{text}", directory / "relay.toml").setups["actions"]


def test_one_file_runs_under_several_filters_and_directories(tmp_path):
    (tmp_path / "rules").write_text(
        "ANY\t^a\tstop\tFILE\ta\nANY\t^_ELSE_$\tFILE\telse\n"
        'ANY\t^b\tPIPE\tsh -c "cat >>piped; echo $GREETING >>piped"\n'
    )
    setup = setup_of(
        tmp_path,
        """environment = ["GREETING=hello=there"]
        pqact = [
            { file = "rules", feedtypes = "ngrid|CONDUIT", directory = "out/models" },
            { file = "rules", pattern = ".*[13]$", directory = "out/odd" },
        ]""",
    )
    sent = [("a1", "NGRID"), ("a2", "CONDUIT"), ("a3", "HDS"), ("a4", "HDS"), ("b1", "NGRID")]
    with Engine(setup, tmp_path / "state") as engine:
        finish(engine, *(made(name, name.encode(), attributes={"ldm.feedtype": feed}) for name, feed in sent))
        assert [rule["count"] for rule in engine.status()["rules"]] == [2, 1, 1, 2, 1, 1]
        assert engine.status()["unmatched"] == 1
    each = {"else": b"b1", "piped": b"b1hello=there\n"}
    expected = {"models": each | {"a": b"a1a2"}, "odd": each | {"a": b"a1a3"}}
    assert {name: written(tmp_path / "out" / name) for name in expected} == expected
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('pqact = [{ file = "x", feedtypes = "NGRD" }]', "Did you mean NGRID"),
        ('pqact = [{ file = "x", feedtype = "NGRID" }]', "Did you mean feedtypes"),
        ('pqact = [{ file = "x", pattern = "(" }]', "is not valid"),
        ('pqact = [{ pattern = "a" }]', "pqact"),
        ('pqact = "x"\nenvironment = ["LDMHOME"]', "relay.toml:3: .* does not set a variable"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(RelayError, match=message):
        setup_of(tmp_path, text)
