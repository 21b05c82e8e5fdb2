"""A site with no daemon, used from the test's own process."""

from relay import subscribe
from relay.local.directory import Site
from relay.site.publisher import Publisher
from relay.site.setup import create_site
from relay.site.watching.judging import Options
from relay.site.watching.rules import Rules
from relay.site.watching.watcher import watching


def new_site(directory, queue_size="2MB"):
    """It is the default site of a test whose `tmp_path` is given."""
    create_site(site := Site(directory / "default-site"), "here", queue_size=queue_size)
    return site


def publish(site, products):
    with Publisher(site.directory) as publisher:
        for each in products:
            publisher.send(*each)


def stored(site):
    with subscribe(site=site.directory, since="all", follow=False) as products:
        yield from products


def watcher_of(directory, receipts, settle=0.0):
    def fail(*said):
        raise AssertionError(said)

    options = Options(Rules([], "wx", wmo=False), None, settle, None, receipts.extend, fail, fail)
    return watching(str(directory), "wx", options)
