import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from relay.errors import RelayError
from relay.peer.feed import Feed
from relay.peer.parcel import Parcel
from sims.__main__ import main
from sims.checks import breaches
from sims.figures import summarise
from sims.plan import make_plan
from sims.run import play
from sims.scenario import BUILT_IN, load_scenario
from sims.storage import MemorySink

CHAIN = """
joining = 1
warm_up = 0
duration = 5
healing = 5

[[sites]]
name = "origin"
peers = []
position = [0, 0]
delay = 0.005

[[sites]]
name = "middle"
peers = ["origin"]
position = [0, 0]
delay = 0.005

[[sites]]
name = "leaf"
peers = ["middle"]
position = [0, 0]
delay = 0.005
"""
TEXT = '[[workload]]\norigins = "origin"\ngroups = "idd.text.*"\nspeed = 0.2\ngroups_per_feed = 1\n'


@pytest.fixture
def scenario_file(tmp_path):
    def write(text):
        (tmp_path / "mine.toml").write_text(text)
        return str(tmp_path / "mine.toml")

    return write


def run_file(path):
    return play(make_plan(load_scenario(path), 1))


@pytest.mark.parametrize("seed", range(1, 7))
def test_the_promises_hold_under_faults(seed):
    plan = make_plan(load_scenario("faults"), seed)
    assert not any(breaches(plan, play(plan, decode=True).world).values())


def test_a_seed_repeats_exactly_whatever_the_hash_seed(tmp_path):
    for hash_seed in "12":
        subprocess.run(
            [sys.executable, "-m", "sims", "faults", "--out", tmp_path / hash_seed],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            check=True,
            capture_output=True,
        )
    assert (tmp_path / "1/faults.json").read_bytes() == (tmp_path / "2/faults.json").read_bytes()


def test_each_system_takes_the_time_that_its_exchanges_add_up_to(scenario_file):
    systems = summarise(run_file(scenario_file(CHAIN + TEXT)))["systems"]
    two_hops = {name: system["latency"]["p90"] for name, system in systems.items()}
    assert two_hops["limit"] == pytest.approx(0.02, rel=0.01)
    assert two_hops["relay"] == pytest.approx(0.02, rel=0.01)
    assert two_hops["nntp"] == pytest.approx(0.06, rel=0.01)
    assert 0.02 <= two_hops["ldm"] < 0.02 + 2 * (0.02 + 0.043)


def test_ldm_waits_a_minute_to_redial_a_crashed_upstream(scenario_file):
    crash = '[[faults]]\nkind = "crash"\nsites = "middle"\nat = 1\nlasts = 2\n'
    systems = summarise(run_file(scenario_file(CHAIN + TEXT + crash)))["systems"]
    assert 55 < systems["ldm"]["latency"]["max"] < 62 and systems["relay"]["latency"]["max"] < 5


def test_the_report_is_self_contained_and_keeps_text_as_text(scenario_file, tmp_path):
    path = scenario_file('title = "<script>"\n' + CHAIN + TEXT)
    result = CliRunner().invoke(main, [path, "--out", str(tmp_path)])
    page = (tmp_path / "mine.html").read_text()
    assert result.exit_code == 0 and "LDM tree (model)" in result.output
    assert page.count("<svg") == 3 and "<script" not in page and "//" not in page
    assert json.loads((tmp_path / "mine.json").read_text())["systems"]["relay"]["delivered"] == 1


def test_a_scenario_without_products_still_reports(scenario_file, tmp_path):
    assert CliRunner().invoke(main, [scenario_file(CHAIN), "--out", str(tmp_path)]).exit_code == 0


def test_lost_products_fail_the_run_and_print_the_seed(scenario_file, monkeypatch):
    monkeypatch.setattr(Feed, "offer", lambda *_: None)
    result = CliRunner().invoke(main, [scenario_file(CHAIN + TEXT), "--seed", "7", "--seeds", "1"])
    assert result.exit_code == 1 and "never got" in result.output and "--seed 7" in result.output


def test_repeats_are_noticed(scenario_file, monkeypatch):
    monkeypatch.setattr(MemorySink, "duplicates", lambda *_: set())
    run = run_file(scenario_file(CHAIN + TEXT.replace('"origin"', '"origin,leaf"').replace("0.2", "2")))
    assert breaches(run.plan, run.world)["Once only"]


def test_unmarked_disorder_is_noticed(scenario_file, monkeypatch):
    def never_late(parcel, entry_of=Parcel.entry):
        entry = entry_of(parcel)
        entry.late = False
        return entry

    monkeypatch.setattr(Parcel, "entry", never_late)
    crash = '[[faults]]\nkind = "crash"\nsites = "leaf"\nat = 1\nlasts = 3\n'
    run = run_file(scenario_file(CHAIN + 'want = "* newest-first"\n' + TEXT + crash))
    assert breaches(run.plan, run.world)["In order, or marked late"]


def test_islands_are_noticed(scenario_file):
    run = run_file(scenario_file(CHAIN.replace('peers = ["middle"]', "peers = []")))
    assert breaches(run.plan, run.world)["No islands"] == ["leaf has no path to origin"]


@pytest.mark.parametrize("trace", ["idd-2017-10-09.tsv", "ngrid-2015-06-15-3hr.txt"])
def test_real_traces_are_read(shared, scenario_file, trace):
    workload = f'[[workload]]\norigins = "origin"\ntrace = "{shared / "traces" / trace}"\nspeed = 100\n'
    assert len(make_plan(load_scenario(scenario_file(CHAIN + workload)), 1).publications) > 100


def test_a_trace_is_found_beside_its_scenario_and_a_bad_line_is_named(scenario_file, tmp_path):
    path = scenario_file(CHAIN + '[[workload]]\norigins = "origin"\ntrace = "t.tsv"\n')
    (tmp_path / "t.tsv").write_text("100.5\tIDS|DDPLUS\t50\t1\tSXUS44\n100\tNGRID\t0\t2\tempty\n")
    assert [each.group for each in run_file(path).plan.publications] == ["idd.ngrid", "idd.ids-ddplus"]
    (tmp_path / "t.tsv").write_text("\nnonsense\n")
    with pytest.raises(RelayError, match=r"t\.tsv:2: not a line of a trace"):
        run_file(path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (CHAIN + "colour = 1", r"unknown key `colour` - at `sites\[2\]`"),
        (CHAIN + "mbits = 0", r"> 0.0 - at `sites\[2\].mbits`"),
        (CHAIN + "want = 'a b'", "is not an option"),
        (CHAIN.replace('["middle"]', '["midle"]'), "'midle', which is not a site"),
        (CHAIN.replace('name = "leaf"', 'name = "middle"'), "same name"),
        (CHAIN + TEXT.replace('"origin"', '"nobody"'), "'nobody' matches no site"),
        (CHAIN + "[[faults]]\nkind = 'flood'\nat = 1", "'flood'"),
        (CHAIN + "[[faults]]\nkind = 'crash'\nat = [1, 2, 3]", r"faults\[0\].at"),
        ("duration = ", "mine.toml: Invalid value"),
        ("", "missing required field `sites`"),
    ],
)
def test_bad_scenarios_are_explained(scenario_file, text, complaint):
    with pytest.raises(RelayError, match=complaint):
        load_scenario(scenario_file(text))


def test_an_unknown_scenario_lists_the_built_in_ones():
    result = CliRunner().invoke(main, ["nonesuch"])
    assert result.exit_code == 1 and "idd-130" in result.output


@pytest.mark.parametrize("path", sorted(BUILT_IN.glob("*.toml")), ids=lambda path: path.stem)
def test_the_built_in_scenarios_load(path):
    assert load_scenario(path.stem).sites
