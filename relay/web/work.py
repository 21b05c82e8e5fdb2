"""The web server's process."""

import os

import trio

from relay.errors import RelayError
from relay.local.worker import Worker
from relay.reports import log
from relay.web import setup
from relay.web.app import App
from relay.web.server import Server

_NICENESS = 5
_ROUND = 1.0


def work(worker: Worker) -> None:
    os.nice(_NICENESS)  # However busy the callers keep it, relaying comes first.
    trio.run(_serve, worker)


async def _serve(worker: Worker) -> None:
    directory = worker.site.directory
    app = App(worker.site, setup.parse(worker.table, directory), worker.exports, worker.tally.report)
    async with trio.open_nursery() as nursery:
        server = Server(app, worker.tally.report, nursery)
        problem = await _listen(worker, server, app.setup.listener, None)
        while not worker.stopping:
            with trio.move_on_after(_ROUND):
                await trio.lowlevel.wait_readable(worker.wakeup)
            worker.wait(None, 0)
            if worker.take_reload() or problem:
                app.setup = setup.parse(worker.table, directory)
                problem = await _listen(worker, server, app.setup.listener, problem)
        nursery.cancel_scope.cancel()


async def _listen(worker: Worker, server: Server, listener: setup.Listener, before: str | None) -> str | None:
    """What is wrong, if anything."""
    try:
        await server.listen(listener)
    except RelayError as error:
        if str(error) != before:
            log.error("%s", error)
        cause, _, fix = str(error).rpartition(". ")
        worker.publish({"problems": [{"cause": f"{cause}.", "fix": fix}]})
        return str(error)
    log.info("the page is at %s", listener.url)
    worker.publish({"url": listener.url})
    return None
