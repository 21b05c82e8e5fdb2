from types import SimpleNamespace

import pytest

from tests.conftest import checked_sandbox
from tests.gateways.nntp.news import listening


def stop_all(sandbox):
    for site in sandbox.sites:
        site.stop()


@pytest.fixture(scope="package")
def pair(tmp_path_factory):
    """`origin` serves newsreaders. `far` shares no link with it, is fed by the tests, and feeds `leaf`."""
    with checked_sandbox(tmp_path_factory.mktemp("nntp")) as sandbox:
        origin, far, leaf = sandbox.site("origin"), sandbox.site("far"), sandbox.site("leaf")
        far.join(origin.invite("far", publish="notes.*", may_export=True), peers=[])
        leaf.join(origin.invite("leaf"), peers=[far])
        origin.configure(nntp={"listen": sandbox.free_address(), "path_name": "origin.test"})
        peers = [
            {
                "address": "localhost",
                "path_name": "open.test",
                "accept": "*,!shut.*",
                "trust": "notes.*,mine",
            },
            {"address": "127.0.0.2", "path_name": "locked.test", "accept": "*", "password": "open sesame"},
        ]
        table = {
            "listen": sandbox.free_address(),
            "reorder_wait": "0.7s",
            "publish": "*,!barred",
            "peers": peers,
        }
        far.configure(nntp=table)
        sandbox.start()
        listening(origin)
        yield SimpleNamespace(origin=origin, far=far, leaf=leaf, port=listening(far), sandbox=sandbox)
        stop_all(sandbox)
