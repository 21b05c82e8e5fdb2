import pytest
from click.testing import CliRunner

from benchmarks import chart, runner, table
from benchmarks.needs import Absent
from benchmarks.results import Report
from benchmarks.row import Row, Scale, Target, Unit
from benchmarks.rows import SECTIONS


def giving(**outcomes):
    def run(outcome):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return {system: lambda _, outcome=outcome: run(outcome) for system, outcome in outcomes.items()}


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)


@pytest.mark.parametrize(
    ("unit", "target", "runs", "outcome"),
    [
        (Unit.PRODUCTS, Target(2, ("A", "B")), giving(relay=6, A=1, B=3), "met"),
        (Unit.PRODUCTS, Target(2, ("A", "B")), giving(relay=6, A=1, B=4), "missed"),
        (Unit.PRODUCTS, Target(2, ("A",)), giving(relay=6, A=1, B=4), "met"),
        (Unit.MILLISECONDS, Target(0.5, ("A",)), giving(relay=2, A=1), "met"),
        (Unit.MILLISECONDS, Target(0.5, ("A",)), giving(relay=3, A=1), "missed"),
        (Unit.MEMORY, Target(150), giving(relay=151), "missed"),
        (Unit.REAL_TIME, Target(20), giving(relay=21), "met"),
        (Unit.PRODUCTS, Target(2, ("A", "B")), giving(relay=6, A=1, B=Absent("no B")), "unknown"),
        (Unit.PRODUCTS, Target(2, ("A", "B")), giving(relay=6, A=4, B=Absent("no B")), "missed"),
        (Unit.MEMORY, Target(150), giving(relay=OSError("broke")), "unknown"),
    ],
)
def test_verdicts(tmp_path, unit, target, runs, outcome):
    [result] = runner.measure([Row("row", "", unit, runs, (target,))], tmp_path, 1)
    assert [verdict.outcome for verdict in result.verdicts] == [outcome]


def test_a_failure_is_shown_and_the_rest_go_on(tmp_path):
    first = Row("first", "", Unit.PRODUCTS, giving(relay=6, A=OSError("broke"), B=Absent("no B"), C=3))
    results = runner.measure([first, Row("second", "", Unit.PRODUCTS, giving(relay=77))], tmp_path, 2)
    text = "\n".join(line for result in results for line in table.lines(result))
    assert all(each in text for each in ("FAILED: OSError: broke", "skipped: no B", "2.00x", "77"))


def test_systems_take_turns_and_rows_share_their_runs(tmp_path):
    order = []
    runs = {system: lambda _, system=system: order.append(system) or len(order) for system in ("relay", "A")}
    rows = [Row(name, "", Unit.SECONDS, runs) for name in ("p50", "p99")]
    assert [each.samples["relay"].figures for each in runner.measure(rows, tmp_path, 2)] == [[1, 4]] * 2
    assert order == ["relay", "A", "A", "relay"]


def test_the_chart_has_the_ratio_to_the_best_peer(tmp_path):
    rows = [Row("drain", "", Unit.PRODUCTS, giving(relay=6, A=1, B=4))]
    Report({}, 1, list(runner.measure(rows, tmp_path, 1))).save(saved := tmp_path / "saved.json")
    CliRunner().invoke(chart.main, [str(saved), "-o", str(tmp_path / "chart.svg")], catch_exceptions=False)
    assert ">1.5x B<" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "newer"), ("[", "is not what")])
def test_the_chart_refuses_what_it_cannot_read(tmp_path, text, cause):
    (saved := tmp_path / "saved.json").write_text(text)
    assert cause in CliRunner().invoke(chart.main, [str(saved)]).output


def test_names_are_unique_and_targets_name_peers_that_run():
    rows = [row for make in SECTIONS.values() for row in make(Scale(1))]
    assert len({row.name for row in rows}) == len(rows)
    assert all(row.runs.keys() >= {"relay", *target.peers} for row in rows for target in row.targets)
