import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest

from relay import cli
from relay.errors import Reason
from relay.site import config
from relay.site.config_keys import NetworkTable, PoolTable, SiteTable
from relay.site.services import SERVICES
from relay.subscriptions.parsing import load_subscription
from tests.docs import newcomer
from tests.servers import program

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs/manual"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
GUIDES = {
    "readme": [ROOT / "README.md"],
    "reader": [MANUAL / "start.md"],
    "site": [MANUAL / "site.md", MANUAL / "publishing.md"],
    "network": [MANUAL / "network.md"],
}


@pytest.mark.parametrize("pages", GUIDES.values(), ids=GUIDES)
def test_a_guide_works_as_it_is_written(pages, tmp_path):
    alone = [program("unshare"), "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*alone, program("ip"), "link"], capture_output=True).returncode:
        pytest.skip("this user may not make network namespaces")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [*alone, "--mount-proc", sys.executable, "-P", newcomer.__file__, *pages]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)


def check_usage(command, words):
    context = click.Context(command)
    _, rest, _ = command.make_parser(context).parse_args(list(words))
    if isinstance(command, click.Group):
        _, inner, rest = command.resolve_command(context, words[len(words) - len(rest) :] if rest else words)
        check_usage(inner, rest)


def test_every_other_command_that_is_shown_exists_with_its_options():
    lines = [line for page in PAGES for line in newcomer.commands_in(page)]
    assert len(lines) > 30
    for line in lines:
        name, *words = takewhile(lambda word: word not in "| > < &", shlex.split(line, comments=True))
        check_usage(cli.relay, ["daemon", *words] if name == "relayd" else words)
    with pytest.raises(click.UsageError):
        check_usage(cli.relay, ["peer", "add", "--no-such-option"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", page.read_text())
    ):
        file = page.parent / (target or page.name)
        assert file.exists()
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings
        ]


def test_the_readme_lists_every_page_and_files_name_only_pages_that_exist():
    pages = {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}
    assert pages_named_in([ROOT / "README.md"]) == pages
    assert (
        pages_named_in([*ROOT.glob("etc/*"), *ROOT.glob("relay/**/*.py"), *ROOT.glob("sims/*.py")]) <= pages
    )


def pages_named_in(files):
    return {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}


def test_every_setting_and_reason_is_in_the_manual():
    manual = "".join(page.read_text() for page in MANUAL.glob("*.md"))
    shown = set(re.findall(r"(?<=[`.[])[\w-]+(?=[`\]])|\w+(?= = )", manual))
    tables = [table.__struct_fields__ for table in (SiteTable, NetworkTable, PoolTable)]
    tables += [service.setup.EXAMPLES for service in SERVICES.values()]
    assert not set(Reason).union(*tables) - shown


def test_the_settings_and_subscriptions_that_are_shown_load(tmp_path):
    pages = (page for page in PAGES if page.name != "simulator.md")
    for block in re.findall(r"(?s)```toml\n(.*?)```", "".join(page.read_text() for page in pages)):
        for name in re.findall(r'password_file = "([\w.]*)"', block):
            (tmp_path / name).write_text("secret")
        file = tmp_path / "relay.toml"
        assert config.parse_config(block, file) != config.parse_config("", file)
    assert all(
        load_subscription(str(path)).terms("idd.ids+ddplus.warnings").urgent
        for path in ROOT.glob("etc/*.sub")
    )
