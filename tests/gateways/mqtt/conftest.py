import signal
from contextlib import contextmanager

import pytest

from tests.conftest import checked_sandbox
from tests.gateways.mqtt.brokers import Mosquitto


@contextmanager
def _brokers(sandbox):
    made = []

    def start(*lines):
        made.append(Mosquitto(sandbox, *lines))
        return made[-1].start()

    try:
        yield start
    finally:
        for each in made:
            each.stop(signal.SIGKILL)


@pytest.fixture(scope="session")
def mqtt_sandbox(tmp_path_factory):
    with checked_sandbox(tmp_path_factory.mktemp("mqtt")) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def broker(mqtt_sandbox):
    with _brokers(mqtt_sandbox) as start:
        yield start()


@pytest.fixture
def new_broker(mqtt_sandbox):
    with _brokers(mqtt_sandbox) as start:
        yield start


@pytest.fixture(scope="session")
def site(mqtt_sandbox):
    """Tests share it. Each keeps to its own `group`, and `bridge` gives it their brokers."""
    return mqtt_sandbox.site("bridged")


@pytest.fixture(scope="session")
def member(mqtt_sandbox, site):
    """A second site, in the first one's network. It may publish only `test.*`."""
    member = mqtt_sandbox.site("member")
    member.join(site.invite("member", publish="test.*", may_export=True))
    return member


@pytest.fixture
def stem(group):
    return f"relay/{group.replace('.', '/')}"
