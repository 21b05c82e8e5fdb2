"""`python -m sims SCENARIO`"""

import gc
import json
import logging
import time
import traceback
from pathlib import Path

import click

from relay.errors import RelayError
from relay.words import counted, format_size
from sims.checks import breaches
from sims.figures import summarise
from sims.plan import make_plan
from sims.report import render
from sims.run import play
from sims.scenario import Scenario, load_scenario
from sims.table import aligned, comparison

_SHOWN_BREACHES = 5


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("name", metavar="[SCENARIO]", default="demo")
@click.option("--seed", type=int, help="In place of the scenario's own.")
@click.option("--seeds", type=click.IntRange(1), help="Only check the promises, on this many seeds in a row.")
@click.option("--out", type=click.Path(path_type=Path), default="sims/out", help="Where the reports go.")
@click.option("--verbose", "-v", is_flag=True, help="Print what the sites log.")
def main(name: str, seed: int | None, seeds: int | None, out: Path, verbose: bool) -> None:
    """Run the real peer logic on a simulated network. SCENARIO is a TOML file, or a built-in name."""
    if verbose:
        logging.basicConfig(level=logging.INFO, format="%(name)s %(message)s")
    gc.set_threshold(200_000, 20, 20)  # A run keeps nearly all that it allocates.
    try:
        scenario = load_scenario(name)
        first = scenario.seed if seed is None else seed
        failed = []
        for each in range(first, first + (seeds or 1)):
            if not _passes(scenario, each, None if seeds else out / Path(name).stem):
                failed.append(each)
                click.echo(
                    f"Seed {each} FAILED. Repeat it with: python -m sims {name} --seed {each}", err=True
                )
    except (RelayError, OSError) as error:
        raise click.ClickException(str(error)) from None
    passed = counted((seeds or 1) - len(failed), "seed")
    click.echo(f"{passed} passed and {len(failed)} failed, in {time.process_time():.0f} s of CPU time.")
    raise SystemExit(bool(failed))


def _passes(scenario: Scenario, seed: int, stem: Path | None) -> bool:
    plan = make_plan(scenario, seed)
    if stem:
        stem.parent.mkdir(parents=True, exist_ok=True)
        click.echo(f"{scenario.title}: {counted(len(plan.members), 'site')}, seed {seed}\n")
    try:
        run = play(plan)
    except Exception:  # noqa: BLE001 (whatever the bug, its seed must be printed)
        traceback.print_exc()
        return False
    if stem:
        results = summarise(run)
        Path(f"{stem}.json").write_text(json.dumps(results), encoding="utf-8")
        Path(f"{stem}.html").write_text(render(results), encoding="utf-8")
        control = format_size(sum(results["control_bytes_per_site_second"].values()))
        upkeep = format_size(results["upkeep_bytes_per_site_second"])
        if results["products"]:
            click.echo(aligned(comparison(results)) + "\n")
        click.echo(f"Control traffic per site: {control}/s, of which {upkeep}/s is presence and heartbeats.")
        click.echo(f"Wrote {stem}.html and {stem}.json.")
    broken = {promise: found for promise, found in breaches(plan, run.world).items() if found}
    for promise, found in broken.items():
        click.echo("\n  ".join([f"{promise}: broken {len(found)} times", *found[:_SHOWN_BREACHES]]), err=True)
    return not broken


if __name__ == "__main__":
    main()
