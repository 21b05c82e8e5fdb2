"""The page, in Chromium."""

import re
from itertools import combinations
from math import dist

import pytest
from playwright.sync_api import expect

from tests.web import supplied
from tests.web.browser import chromium, supply
from tests.web.client import put, token_for

MARKUP = """<img src=x onerror="document.title='hit'"></td></text><script>alert(1)</script>"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    """Tests share it, since each new one starts a process."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda request: "127.0.0.1" in request.url or faults.append(request.url))
        yield page, faults


@pytest.fixture
def page(tab):
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    yield page
    page.unroute_all(behavior="ignoreErrors")
    assert not faults


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_finding_and_downloading_by_keyboard(page, local):
    put(local, "browsed.text.warn", MARKUP, b"<h1>TORNADO WARNING</h1>")
    put(local, "browsed.text.warn", "other", b"")
    page.goto(f"http://{local.web}/")
    expect(page.locator("h1")).to_have_text("norman")
    expect(page.locator("#map text")).to_have_text("norman")
    expect(page.locator("#pool")).to_be_hidden()
    page.get_by_label("Groups", exact=True).fill("browsed")
    page.keyboard.press("Tab")
    page.keyboard.type("ONERROR\n")
    expect(page.locator("#results a")).to_have_text([MARKUP])
    while page.evaluate("document.activeElement.tagName") != "A":
        page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.path().read_bytes() == b"<h1>TORNADO WARNING</h1>"
    assert "/" not in download.value.suggested_filename
    page.get_by_label("Since").fill("yesterday")
    page.get_by_label("Since").press("Enter")
    expect(page.locator("#search-note")).to_contain_text("is not a time")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_markup_stays_text_everywhere(page, local, width, scheme):
    sites, groups = supplied.members(5, MARKUP, MARKUP), supplied.groups(MARKUP)
    supply(
        page, status=supplied.snapshot(MARKUP, MARKUP), sites=sites, groups=groups, series=supplied.series()
    )
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"http://{local.web}/")
    page.get_by_label("Groups below open.text").press("Enter")
    expect(page.get_by_label("Groups below open.text")).to_be_focused()
    for part in "verdict", "pool", "peer-table", "map", "site-details", "trouble-tables", "group-tree":
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    expect(page.get_by_role("row", name="this site")).to_contain_text("upleader")
    assert page.locator("main img, main script").count() == 0
    assert fits(page)
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 50) == (scheme == "dark")
    page.locator("#latency").press("ArrowLeft")
    expect(page.locator("#latency-reading")).to_contain_text(re.compile(r"UTC50% \d+ ms"))


@pytest.mark.parametrize("count", [5, 570])
def test_the_map(page, local, count):
    sites = supplied.members(count)
    supply(page, sites=sites)
    page.goto(f"http://{local.web}/")
    dots, down = page.locator("#map circle[data-site]"), [site for site in sites if not site.up]
    expect(dots).to_have_count(count)
    expect(page.locator("#map circle.down")).to_have_count(len(down))
    expect(page.locator("#map text.self")).to_have_text(sites[-1].name)
    centres = dots.evaluate_all("dots => dots.map(dot => [dot.cx.baseVal.value, dot.cy.baseVal.value])")
    assert min(dist(*pair) for pair in combinations(centres, 2)) > (40 if count == 5 else 1)
    page.get_by_label("Show a site").select_option(down[0].id)
    expect(page.locator("#site-details")).to_contain_text("down, heard")
    page.locator("#site-details button").first.click()
    expect(page.get_by_label("Show a site")).not_to_have_value(down[0].id)


def test_it_says_when_the_site_is_unreachable_and_recovers(page, local):
    page.clock.install()
    page.goto(f"http://{local.web}/")
    expect(page.locator("#figures")).to_contain_text("Free disk")
    page.context.set_offline(True)
    page.clock.fast_forward(11_000)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    page.clock.fast_forward(3_000)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_public_see_their_groups_and_can_sign_in(page, browser, public):
    put(public, "open.page", "for-all", b"")
    put(public, "closed.page", "for-members", b"")
    page.goto(f"http://{public.web}/")
    expect(page.locator("#results")).to_contain_text("for-all")
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    expect(page.locator("#network")).to_be_hidden()
    assert "for-members" not in page.content()

    secret = token_for(public, "*", status=True)
    with browser.new_context(http_credentials={"username": "me", "password": secret}) as context:
        member = context.new_page()
        member.goto(f"http://{public.web}/")
        member.get_by_role("link", name="Sign in").click()
        expect(member.locator("#results")).to_contain_text("for-members")
        expect(member.locator("#network")).to_be_visible()


def test_another_web_site_cannot_read_it(browser, local, public):
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        assert page.goto(f"http://rebound.test:{local.web.partition(':')[2]}/products").status == 403
        page.goto(f"http://{public.web}/healthz")
        read = "([url, mode]) => fetch(url, {mode}).then(() => true, () => false)"
        assert page.evaluate(read, [f"http://{public.web}/products", "cors"])
        for mode in "cors", "no-cors":
            assert not page.evaluate(read, [f"http://{local.web}/products", mode])
