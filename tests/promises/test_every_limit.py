"""Every name in `relay/limits.py` is tested, or is of a kind that refuses nothing.

A wait is known by being a float. Any other needs a row in the tables of `limits/`, or a place here.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from relay import limits
from tests.promises.limits.gauges import PRODUCT
from tests.promises.limits.tables import BOUNDS, CEILINGS

ELSEWHERE = {
    "BACKLOG_BYTES": "pqact/test_isolation.py -k a_full_backlog",
    "BUNDLE_BYTES": "promises/test_bounds.py -k a_publisher_gathers",
    "BUSY_DESTINATIONS_PER_RULE": "pqact/test_isolation.py -k children_are_bounded",
    "CHAIN_PASSES": "trust/test_passes.py -k too_deep",
    "CHUNK_BYTES": "promises/test_growth.py -k product_megabytes",
    "CONTROL_CONNECTIONS": "site/test_control_socket.py -k one_program_too_many",
    "CONTROL_REPLIES": "site/test_control_socket.py -k does_not_read",
    "CREDIT_BYTES": "peer/test_terms.py -k a_congested_receiver",
    "DISK_RESERVE": "promises/test_bounds.py -k the_reserve",
    "ENDING_DECODERS": "pqact/test_isolation.py -k decoders_that_linger",
    "FILTER_MEMORY": "promises/test_ceilings.py -k its_share",
    "ALL_FILTERS_MEMORY": "promises/test_ceilings.py -k its_share",
    "GRANT_BYTES": "peer/test_liars.py -k too_large_to_pass_on",
    "IDLE_DECODERS": "pqact/test_isolation.py -k decoders_that_linger",
    "LDM_NEWCOMERS": "gateways/ldm/test_callers.py -k newcomers_are_limited",
    "LDM_RULE_GROUPS": "gateways/ldm/test_sorting.py -k endless_names",
    "MQTT_STRIKES": "gateways/mqtt/test_giving_up.py -k keeps_ending_connections",
    "NNTP_STAGED_ARTICLES": "gateways/nntp/test_staging.py -k it_is_full",
    "NNTP_STAGED_BYTES": "gateways/nntp/test_staging.py -k it_is_full",
    "NNTP_UNVERIFIED_ARTICLES": "gateways/nntp/test_staging.py -k the_oldest",
    "NNTP_UNVERIFIED_BYTES": "gateways/nntp/test_staging.py -k the_oldest",
    "OPEN_BATCHES": "promises/test_bounds.py -k a_publisher_gathers",
    "OPEN_RANGES": "peer/test_liars.py -k offers_past_the_ceiling",
    "PATTERN_STATES": "subscriptions/test_patterns.py -k too_intricate",
    "PEER_WAITING_BYTES": "peer/test_liars.py -k can_never_be_stored",
    "POOL_IMBALANCE": "peer/test_pools.py -k readers_spread",
    "POOL_PAGE_BOUNDS": "peer/test_pools.py -k pages_carry_all",
    "REGEX_STEPS": "subscriptions/test_glibc.py -k a_slow_search",
    "REPLY_BYTES": "site/test_control_socket.py -k a_reply_past",
    "RULE_SET_MEMORY": "promises/test_ceilings.py -k a_rule_file",
    "STATISTICS_GROUPS": "insight/test_statistics.py -k memory_is_bounded",
    "TRAIL_SEGMENT_BYTES": "insight/test_trail.py -k it_is_bounded",
    "WAITING_SUBSCRIPTIONS": "peer/test_turns.py -k subscriptions_past_the_ceiling_end_the_link",
    "WEB_METRIC_FEEDS": "web/test_metrics.py -k series_is_bounded",
    "WEB_METRIC_PEERS": "web/test_metrics.py -k series_is_bounded",
}
"""The tests that fail without these limits."""

TUNING = """
    ACTION_PAGE ALARM_DISK CACHED_DATES CACHED_PASS_BYTES DOCTOR_PEERS LDM_BLOCK_BYTES LDM_BUFFER_BYTES
    LDM_PORT LDM_SORTED_FEEDS LEADS_IN_A_ROW LISTEN_BACKLOG MQTT_KEEPALIVE MQTT_PAYLOAD_BYTES
    MQTT_READ_BYTES NEEDS NNTP_SKIPPED_AT_LEAST NNTP_SKIPPED_AT_MOST NNTP_TURN_BUNDLES NNTP_TURN_BYTES
    PIPE_BYTES POOL_DRAIN_LINKS POOL_REDIALS PQACT_DISPOSAL_THREADS PROBES QUIET_DAYS QUIET_FACTOR SOURCES
    STATUS_GROUPS TRACE_PRODUCTS TRAIL_BLOCK_NAMES TRAIL_SMALLEST VIEW_ROWS VISIT_ROUNDS WATCH_DEVICES
    WATCH_RETRY_RATE WIS2_DOWNLOAD_BYTES
"""
"""Sizes of steps, buffers and views, thresholds, and defaults."""

TESTED = {*ELSEWHERE, *(row.name for row in CEILINGS + BOUNDS)}


def texts():
    return [path.read_text() for path in Path(PRODUCT).rglob("*.py")]


def counts_in(texts):
    names = set(re.findall(r"\blimits\.([A-Z]\w+)", " ".join(texts))) - {"KIB", "MIB"}
    return {name for name in names if isinstance(getattr(limits, name), int)}


def test_each_is_accounted_for_once():
    others = TUNING.split()
    assert counts_in(texts()) - TESTED == set(others) and len(others) == len(set(others))


def test_each_that_can_refuse_something_is_tested():
    guard_or_schema = re.compile(r"(?m)^ *if .*:\n *raise |\b(?:max_length|le)=.*")
    assert counts_in(each for text in texts() for each in guard_or_schema.findall(text)) <= TESTED


@pytest.mark.long
@pytest.mark.parametrize("name", ELSEWHERE)
def test_the_test_elsewhere_fails_without_the_limit(name, pytestconfig):
    command = f"-m pytest -x --timeout=40 -p tests.promises.limits.lifting tests/{ELSEWHERE[name]}".split()
    environment = os.environ | {"LIFTED_LIMIT": name}
    done = subprocess.run([sys.executable, *command], cwd=pytestconfig.rootpath, env=environment, check=False)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
