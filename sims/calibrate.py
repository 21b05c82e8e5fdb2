"""`python -m sims.calibrate`: one plan, simulated and then played by real daemons on loopback."""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import relay
from relay.demo.sandbox import LocalSite, Sandbox, wait_until
from relay.site import setup
from relay.words import format_duration
from sims.checks import deliveries
from sims.figures import latencies, percentile
from sims.models.paths import Arrivals
from sims.network import Host
from sims.plan import Plan, make_plan
from sims.proxy import Proxy
from sims.run import play
from sims.scenario import load_scenario
from sims.table import aligned

_PERCENTILES = {"p10": 0.1, "p50": 0.5, "p90": 0.9, "p99": 0.99}


def main() -> None:
    scenario = load_scenario("calibration")
    plan = make_plan(scenario, scenario.seed)
    sites = play(plan).world.sites
    simulated = {name: {each.name: each.time for each in deliveries(site)} for name, site in sites.items()}
    with tempfile.TemporaryDirectory() as directory:
        real = play_for_real(plan, Path(directory))
    waits = [sorted(wait for wait, _ in latencies(plan, each, list(sites))) for each in (simulated, real)]
    rows = [[f"{len(waits[0])} deliveries", "simulated", "real", "error"]]
    for label, share in _PERCENTILES.items():
        model, truth = (percentile(each, share) or 0.0 for each in waits)
        rows.append([label, format_duration(model), format_duration(truth), f"{model / truth - 1:+.0%}"])
    print(aligned(rows))


def play_for_real(plan: Plan, directory: Path) -> Arrivals:
    """For a plan with pinned peers, no faults, and the founder as its only origin."""
    with ExitStack() as stack:
        sites = _start(plan, stack.enter_context(Sandbox(directory)), stack)
        zero = time.time()
        with relay.Publisher(next(iter(sites.values())).directory) as publisher:
            for publication in plan.publications:
                time.sleep(max(0.0, zero + publication.time - time.time()))
                for name, size in publication.products:
                    publisher.send(publication.group, name, bytes(size))
        count = sum(len(each.products) for each in plan.publications)
        wait_until(lambda: all(site.count() == count for site in sites.values()), "the last products")
        received = {
            name: {each.name: each.received for each in relay.subscribe(site=site.directory, follow=False)}
            for name, site in sites.items()
        }
    # The simulator starts timing when a product enters the origin's queue.
    entered = next(iter(received.values()))
    planned = {name: each.time for each in plan.publications for name, _ in each.products}
    return {
        site: {name: planned[name] + moment - entered[name] for name, moment in got.items()}
        for site, got in received.items()
    }


def _start(plan: Plan, sandbox: Sandbox, stack: ExitStack) -> dict[str, LocalSite]:
    sites = {name: sandbox.site(name, queue_size="200MB") for name in plan.members}
    hosts = {name: Host(member.place) for name, member in plan.members.items()}
    founder, *others = sites.values()
    for site in others:
        member = plan.members[site.name]
        site.join(founder.invite(site.name), member.subscription.text, peers=[])
        for peer in member.kind.peers or ():
            proxy = stack.enter_context(closing(Proxy(hosts[site.name], hosts[peer], sites[peer].address)))
            setup.add_peer(site.site, proxy.address, None)
    sandbox.start()
    wait_until(
        lambda: all(site.linked().issuperset(plan.members[site.name].kind.peers or ()) for site in others),
        "the sites to link",
    )
    return sites


if __name__ == "__main__":
    main()
