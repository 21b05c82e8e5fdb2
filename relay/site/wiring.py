"""From a site's config and passes to what its nodes and workers are told."""

from relay.local.directory import Site
from relay.local.worker import Orders
from relay.peer.context import Settings
from relay.pqact.setup import LEADER_NAME
from relay.settings import Table
from relay.site.config import Config, load_config
from relay.site.credentials import Credentials, load_credentials
from relay.site.services import LEADING, SERVICES
from relay.site.workers import Job


def checked_config(site: Site, overrides: dict[str, Table]) -> Config:
    config = load_config(site, overrides)
    if ldm := config.setups.get("ldm"):
        ldm.check()  # Or the rules of an EXEC line with a mistake would silently not run.
    pool_network(config, load_credentials(site))
    return config


def jobs_of(config: Config, credentials: Credentials) -> list[Job]:
    def orders(name: str) -> Orders:
        # A shadow's page only answers those who ask. Its gateways could feed an upstream.
        is_muted = config.shadow and name != "web"
        return Orders(config.tables[name], [] if is_muted else exportable, config.shadow)

    exportable = [own.network.hex() for own in credentials.passes if own.may_export]
    jobs = [Job(name, SERVICES[name], orders(name)) for name in config.tables]
    actions = config.setups.get("actions")
    if actions and actions.share(leader_only=True).listings and not config.shadow:
        jobs.append(Job(LEADER_NAME, LEADING, orders("actions"), parent="actions"))
    return jobs


def pool_network(config: Config, credentials: Credentials) -> bytes:
    """By default the last that the site joined, or else its own."""
    name = config.pool.network if config.pool else None
    return (credentials.named(name) if name else credentials.passes[-1]).network


def settings_of(config: Config, credentials: Credentials, network: bytes, *, is_pools: bool) -> Settings:
    membership = config.membership(network, is_own=network == credentials.own.network)
    pool = config.pool if is_pools else None
    return Settings(
        membership.subscription,
        membership.since,
        membership.peers,
        membership.seeds,
        config.addresses,
        config.discover,
        config.max_downstreams,
        config.rate_caps,
        pool=tuple(pool.members) if pool else (),
        rank=pool.rank if pool else 0,
        shadow=config.shadow,
    )
