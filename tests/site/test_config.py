import tomllib
from pathlib import Path

import pytest

from relay.errors import RelayError
from relay.local.directory import Site
from relay.site import config, config_keys
from relay.site.services import SERVICES

ETC = Path(__file__).parents[2] / "etc"
FIRST, SECOND = (f'[[networks]]\nid = "{digit * 24}"\n' for digit in "12")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def load(site):
    def load(text, encoding="utf-8"):
        site.config_file.write_bytes(text.encode(encoding))
        return config.load_config(site)

    return load


def test_the_defaults_bind_loopback_and_want_everything(load):
    loaded = load("")
    assert (loaded.listen, loaded.addresses) == (("127.0.0.1", 7388), ("127.0.0.1:7388",))
    assert (loaded.queue_bytes, loaded.spool_bytes) == (10**9, 10**10)
    assert loaded.own.subscription.text == "*"


def test_the_example_loads_and_has_every_setting():
    loaded, document = config.load_config(Site(ETC)), tomllib.loads((ETC / "relay.toml").read_text())
    assert document.keys() - SERVICES.keys() == set(config_keys.SiteTable.__struct_fields__)
    assert document["networks"][0].keys() == set(config_keys.NetworkTable.__struct_fields__)
    assert loaded.rate_caps["field-station"] == 250_000


def test_a_network_inherits_want_and_files_are_beside_the_config(load, tmp_path):
    (tmp_path / "my.sub").write_text("wx.*")
    loaded = load(f'want = "my.sub"\n{FIRST}{SECOND}want = "sat.*"\nseeds = ["Hub"]\nsince = 5')
    first, second = loaded.joined.values()
    assert (first.subscription.text, second.subscription.text) == ("wx.*", "sat.*")
    assert (second.seeds, second.since) == (("hub:7388",), 5)


def test_as_people_save_it(load):
    loaded = load('\ufeff# é\r\n  Listen = "None"\r\nQUEUE_SIZE = 3_000_000\r\n')
    assert (loaded.listen, loaded.addresses, loaded.queue_bytes) == (None, (), 3_000_000)
    with pytest.raises(RelayError, match="Save it as UTF-8"):
        load("# é", "utf-16")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ('queue-size = "2GB"', "Did you mean queue_size?"),
        ("[colours]", "Remove it"),
        ('queue_size = "lots"', "like 500M"),
        ("queue_size = 2.5", 'like queue_size = "2GB"'),
        ('queue_size = "1MB"', "at least 2 MB"),
        ("spool_size = 20", "has no unit"),
        ("listen = 7388", 'like listen = "127.0.0.1:7388"'),
        ('listen = "7388"', "not an address"),
        ('peers = "hub"', 'like peers = ["'),
        ('peers = ["hub", 1]', 'like peers = ["'),
        ('want = ["a", "b"]', 'like want = "wx'),
        ('want = "!wx.*"', "selects nothing"),
        ('discover = "no"', "like discover = true"),
        ("max_downstreams = 0", ">= 1"),
        ('seeds = ["hub"]', "Move it below"),
        ('rate_caps = { a = "10Mb/s" }', "looks like bits"),
        ("rate_caps = { a = 0 }", "Remove the line"),
        ("rate_caps = { a.b = 5000 }", "like rate_caps"),
        ('[rate_caps]\nqueue_size = "2GB"', "Move it above"),
        (f'queue_size = "1GB"\n{FIRST}queue_size = "2GB"', "Move it above"),
        (f'want = "*"\n{FIRST}want = "*"\n{SECOND}want = "wx."', "No group can match"),
        (f"{FIRST}since = 2027-01-02", "Unix seconds"),
        (f"{FIRST}{FIRST.strip()}", "Merge them"),
        (f'{FIRST}[[networks]]\nid = "abc"', "like id = "),
        (f"{FIRST}[[networks]]", "missing required field `id`"),
    ],
)
def test_errors_give_file_line_and_fix(load, site, text, fix):
    with pytest.raises(RelayError) as error:
        load(f"# first\n{text}")
    assert str(error.value).startswith(f"{site.config_file}:{text.count(chr(10)) + 2}: ")
    assert fix in str(error.value)


@pytest.mark.parametrize(("text", "said"), [("\nwant = wx.*", "line 2"), ('want="a"\nWant="b"', "twice")])
def test_what_is_ambiguous_or_not_toml(load, text, said):
    with pytest.raises(RelayError, match=said):
        load(text)


def test_editing_keeps_comments_and_permissions_and_refuses_mistakes(load, site):
    load('# mine\nwant = "a"\n')
    site.config_file.chmod(0o640)
    with config.editing_config(site) as document:
        document["want"] = "b"
    with pytest.raises(RelayError), config.editing_config(site) as document:
        document["want"] = "!"
    assert site.config_file.read_text() == '# mine\nwant = "b"\n'
    assert site.config_file.stat().st_mode & 0o777 == 0o640
