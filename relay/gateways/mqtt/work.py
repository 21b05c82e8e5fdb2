"""The MQTT worker: a thread for each broker."""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

from relay import limits
from relay.errors import RelayError
from relay.gateways.mqtt import setup
from relay.gateways.mqtt.bridge import Bridge
from relay.gateways.mqtt.standing import BridgeStanding
from relay.latch import Latch
from relay.local.worker import Worker
from relay.queue.database import setting_aside_damage

_STATUS_INTERVAL = 0.1


class _Runner:
    def __init__(self, worker: Worker, broker: setup.Broker, threads: ThreadPoolExecutor) -> None:
        self.standing = BridgeStanding(broker, worker.tally.report)
        self.stopping = Latch()
        self.ended: Future[None] = threads.submit(self._run, worker, broker)

    def _run(self, worker: Worker, broker: setup.Broker) -> None:
        """One bridge's trouble with the disk does not stop the others."""
        file, loss = f"mqtt/{broker.name}.db", "its pending downloads and its session at the broker are lost"
        while not self.stopping.is_set():
            try:
                with (
                    setting_aside_damage(worker.site.directory, file, loss) as note_opened,
                    ExitStack() as stack,
                ):
                    bridge = Bridge(worker, broker, self.standing, stack)
                    note_opened()
                    bridge.run(self.stopping.is_set)
            except (RelayError, OSError) as error:
                self.standing.fall("down", str(error))
            self.stopping.wait(limits.MQTT_RETRY)


def work(worker: Worker) -> None:
    runners: dict[setup.Broker, _Runner] = {}
    with ThreadPoolExecutor(limits.MQTT_BROKERS) as threads:
        try:
            while not worker.stopping:
                if worker.take_reload() or not runners:
                    brokers = setup.parse(worker.table, worker.site.directory)
                    _stop([runners.pop(each) for each in list(runners) if each not in brokers])
                    runners = {each: runners.get(each) or _Runner(worker, each, threads) for each in brokers}
                _show(worker, runners.values())
                worker.wait(None, _STATUS_INTERVAL)
        finally:
            _stop(runners.values())


def _show(worker: Worker, runners: Collection[_Runner]) -> None:
    for runner in runners:
        if runner.ended.done():
            runner.ended.result()
    problems = [problem for runner in runners for problem in runner.standing.problems]
    worker.publish({"peers": [runner.standing.row() for runner in runners], "problems": problems})


def _stop(runners: Collection[_Runner]) -> None:
    for runner in runners:
        runner.stopping.set()
        runner.standing.wake()
    for runner in runners:
        runner.ended.result()
