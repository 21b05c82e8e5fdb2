import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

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


@pytest.fixture
def pem(tmp_path_factory):
    """A certificate for 127.0.0.1 that is its own authority, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    form = serialization.Encoding.PEM
    private = key.private_bytes(form, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path_factory.mktemp("tls") / "both.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(form) + private
    )
    return str(path)
