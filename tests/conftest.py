import signal
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

from relay.demo.sandbox import Sandbox
from tests import forking

pytest.register_assert_rewrite("tests.cli.harness")

SHARED = Path(__file__).resolve().parents[2] / "shared"
NUMBERS = count()

# Started in the background, the tests and all that they start would ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def quick_starts(pytestconfig):
    """The long run starts every process as a user does."""
    forks = nullcontext() if pytestconfig.option.torture else forking.forks()
    with forks, pytest.MonkeyPatch.context() as patch:
        patch.setattr("relay.demo.sandbox.Popen", forking.popen)
        yield


@pytest.fixture(autouse=True)
def no_default_site(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_SITE", str(tmp_path / "default-site"))


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the sample data is not in ../shared")
    return SHARED


@pytest.fixture
def sandbox(tmp_path):
    with checked_sandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    """A running site that tests share. Each keeps to its own `group`."""
    with checked_sandbox(tmp_path_factory.mktemp("hub")) as sandbox:
        site = sandbox.site("hub")
        site.start()
        yield site


@pytest.fixture
def group():
    return f"test.{next(NUMBERS)}"


@contextmanager
def checked_sandbox(directory):
    with Sandbox(directory) as sandbox:
        yield sandbox
    for site in sandbox.sites:
        if site.log_file.exists():
            log = site.log_file.read_text()
            print(f"--- {site.name}\n{log[-3000:]}")
            assert "Traceback" not in log
