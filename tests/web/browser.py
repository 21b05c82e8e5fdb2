"""Headless Chromium, kept off the network."""

from contextlib import contextmanager

import msgspec
from playwright.sync_api import sync_playwright

from tests.servers import program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=FLAGS) as browser,
    ):
        yield browser


def supply(page, **views):
    """Answer for the server, at /api/NAME."""
    for name, view in views.items():
        page.route(
            f"**/api/{name}*", lambda route, _, view=view: route.fulfill(json=msgspec.to_builtins(view))
        )
