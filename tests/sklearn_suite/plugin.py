"""A pytest plugin that runs scikit-learn's own test files against sprylearn.

pytest -p tests.sklearn_suite.plugin --swap cluster --pyargs sklearn.cluster.tests.test_k_means
"""

import functools
import json
import sys
from importlib import import_module
from pathlib import Path

import pytest
from sklearn.utils import all_estimators

reached = set()
outcomes = {}
running = [None]


def pytest_addoption(parser):
    parser.addoption("--swap", action="append", default=[], help="a module whose names are to be replaced")
    parser.addoption("--outcomes", type=Path, help="a JSON file for the tests that reach sprylearn")


def record_calls(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        reached.add(running[0])
        return function(*args, **kwargs)

    return call


def list_exporting_modules(package, name):
    """The package, and any public module within it that offers the same object."""
    inner = [module for path, module in sys.modules.items() if path.startswith(f"{package.__name__}.")]
    public = [module for module in inner if "._" not in module.__name__]
    return [home for home in (package, *public) if vars(home).get(name) is getattr(package, name)]


def drop_message_pattern(assertion):
    """Make `pytest.raises` or `pytest.warns` compare only the type, since our messages are in our own words."""

    @functools.wraps(assertion)
    def assert_type(*args, match=None, **kwargs):
        return assertion(*args, **kwargs)

    return assert_type


def pytest_configure(config):
    pytest.raises = drop_message_pattern(pytest.raises)
    pytest.warns = drop_message_pattern(pytest.warns)
    all_estimators()  # scikit-learn's other modules bind their own classes before the swap
    for module in config.getoption("swap"):
        ours, theirs = import_module(f"sprylearn.{module.partition('.')[0]}"), import_module(f"sklearn.{module}")
        for name in set(ours.__all__) & set(dir(theirs)):
            member = getattr(ours, name)
            if not isinstance(member, type):
                member = record_calls(member)
            else:  # every fit begins by checking the parameters
                entry = "_check_parameters" if hasattr(member, "fit") else "__init__"
                setattr(member, entry, record_calls(getattr(member, entry)))
            for home in list_exporting_modules(theirs, name):
                setattr(home, name, member)


def pytest_runtest_logstart(nodeid):
    running[0] = nodeid


def pytest_runtest_logreport(report):
    crash = str(getattr(report.longrepr, "reprcrash", ""))
    # A constructor that refuses a parameter has reached sprylearn, too.
    if report.nodeid in reached or "got an unexpected keyword argument" in crash:
        name = report.nodeid.rpartition("::")[2]
        if report.failed:
            outcomes[name] = crash[-300:] or "failed"
        elif report.passed and report.when == "call":
            outcomes[name] = None


def pytest_sessionfinish(session):
    if path := session.config.getoption("outcomes"):
        path.write_text(json.dumps(outcomes))
