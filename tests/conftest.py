from pathlib import Path

import pytest
from hypothesis import settings

from relay.demo.sandbox import Sandbox

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
    for site in sandbox.sites:
        if site.log_file.exists():
            assert "Traceback" not in site.log_file.read_text()
