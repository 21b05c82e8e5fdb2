"""The worker that copies the chosen groups from the queue to the archive."""

from relay.archive.keeper import keeping
from relay.archive.setup import parse
from relay.local.worker import Worker
from relay.subscriptions.parsing import parse_subscription

_GATHER = 0.25


def work(worker: Worker) -> None:
    directory = worker.site.directory
    with keeping(directory, parse(worker.table, directory)) as keeper:
        cursor = worker.cursor(parse_subscription(""), sync=keeper.sync, gather=_GATHER)
        while not worker.stopping:
            if worker.take_reload():
                keeper.store.policy = parse(worker.table, directory)
            expiring = keeper.expire()
            if not cursor.advance(keeper.take) and not expiring:
                worker.wait(*cursor.idle())
            worker.publish({"behind": keeper.behind})
        cursor.close()  # Not after an error, when a record may be half copied.
