"""How long `status`, `ls --since` and `trace` take with a million products queued, start-up included.

The queue is filled by the daemon's own intake and recorder, without a socket or a sync between products.
"""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import sites
from benchmarks.workloads import uniform
from relay.demo.sandbox import LocalSite
from relay.demo.workload import PRODUCTS_PER_SECOND
from relay.local import control
from relay.local.batches import Batch
from relay.reports import Tally
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.site.recorder import RecordedIntake, Recorder

QUEUE_SIZE = "1GB"

_GROUPS = 2_000
_RUNS = 5


def _name(number: int) -> str:
    return f"L2-BZIP2/K{number % 160:03}/20270102{number:08}/{number % 999}/{number % 55}/I/V06/0"


def fill(site: LocalSite, products: int, per_bundle: int) -> str:
    """Give the id of the oldest product, which a search reaches last."""
    random, first = Random(), b""
    intake = RecordedIntake(site.site, load_config(site.site), load_credentials(site.site), Tally().report)
    with closing(intake.queue), closing(Recorder(site.directory, intake.queue)) as intake.recorder:
        intake.forward = intake.recorder.arrived
        for start in range(0, products, per_bundle):
            batch = Batch(f"idd.bench.g{random.randrange(_GROUPS)}", None)
            for number in range(start, start + per_bundle):
                batch.add(_name(number).encode(), random.randbytes(200), (None, None, None))
            for request, bodies in batch.requests():
                assert isinstance(request, control.Publish)
                verdict = intake.publish(intake.outlets_for(request)[0], request, bodies)
                first = first or verdict.ids[:16]
    return first.hex()


def slowest(directory: Path, products: int, per_bundle: int) -> float:
    """After those products comes a minute's worth of the IDD, which is what `ls` lists."""
    with sites.sandbox(directory) as sandbox:
        site = sandbox.site("site", queue_size=QUEUE_SIZE)
        oldest = fill(site, products, per_bundle)
        site.start()
        since = datetime.now(UTC).isoformat()
        sites.fill(site, uniform(200, min(products, round(60 * PRODUCTS_PER_SECOND))), singly=True)
        views = ["status"], ["ls", "--since", since], ["trace", oldest], ["trace", _name(0)]
        return max(
            median(sites.seconds_to_run(sites.RELAY, "--site", site.directory, *view) for _ in range(_RUNS))
            for view in views
        )
