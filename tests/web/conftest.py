import pytest

from tests.conftest import checked_sandbox
from tests.web.client import wait_for_web, web_site


@pytest.fixture(scope="session")
def _sites(tmp_path_factory):
    with checked_sandbox(tmp_path_factory.mktemp("web")) as sandbox:
        sites = web_site(sandbox, "norman"), web_site(sandbox, "boulder", {"public": "open.*"})
        sandbox.start()
        yield [wait_for_web(site) for site in sites]


@pytest.fixture(scope="session")
def local(_sites):
    """A site with the default settings."""
    return _sites[0]


@pytest.fixture(scope="session")
def public(_sites):
    """A site that opens `open.*` to everyone."""
    return _sites[1]
