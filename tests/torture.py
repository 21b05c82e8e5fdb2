"""Lets one test be quick and seeded in `make test`, and long and random in `make torture`."""

import secrets
from functools import partial

import pytest

LONG = partial(pytest.param, marks=pytest.mark.long)


def pytest_addoption(parser):
    parser.addoption("--torture", action="store_true", help="Run the tests of the promises at full length.")
    parser.addoption("--seed", type=int, help="Replay a run of --torture.")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --torture")
    if config.option.seed is None:
        config.option.seed = secrets.randbelow(10**6) if config.option.torture else 1
    if hasattr(config, "workerinput"):
        config.option.seed = config.workerinput["seed"]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["seed"] = node.config.option.seed


def pytest_collection_modifyitems(config, items):
    if not config.option.torture:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_terminal_summary(terminalreporter, config):
    if config.option.torture:
        terminalreporter.section(f"figures, with --seed {config.option.seed}")
        for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
            if report.user_properties:
                figures = ", ".join(f"{name}: {value}" for name, value in report.user_properties)
                terminalreporter.line(f"{report.head_line}: {figures}")


@pytest.fixture(scope="session")
def seed(pytestconfig):
    return pytestconfig.option.seed


@pytest.fixture(scope="session")
def effort(pytestconfig):
    return lambda quick, long: long if pytestconfig.option.torture else quick
