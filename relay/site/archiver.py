"""The worker that copies the chosen groups from the queue to the archive."""

from relay.archive.keeper import keeping
from relay.errors import RelayError
from relay.site.config import load_config
from relay.site.worker import Worker
from relay.subscriptions.parsing import parse_subscription


def work(worker: Worker) -> None:
    if not (policy := load_config(worker.site).archive):
        raise RelayError(f"{worker.site.config_file} no longer has an [archive] table. Run `relay reload`.")
    with keeping(worker.site.directory, policy) as keeper:
        cursor = worker.cursor(parse_subscription(""), sync=keeper.sync)
        while not worker.stopping:
            if worker.take_reload():
                keeper.policy = load_config(worker.site).archive or keeper.policy
            expiring = keeper.expire()
            if not cursor.advance(keeper.take) and not expiring:
                worker.wait(*cursor.idle())
            worker.publish({"behind": keeper.behind})
        cursor.close()  # Not after an error, when a record may be half copied.
