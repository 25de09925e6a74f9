import os
from pathlib import Path

import pytest
from hypothesis import settings

NO_CORPUS = "set DIFFTEST_CORPUS to a folder of real models"

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def corpus():
    """A folder of real models, which the repository does not ship."""
    folder = os.environ.get("DIFFTEST_CORPUS")
    if not folder:
        pytest.skip(NO_CORPUS)
    return Path(folder)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with `dev.py test --all-runtimes`")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and os.environ.get("DIFFTEST_SLOW_TESTS") != "1":
        pytest.skip("slow: set DIFFTEST_SLOW_TESTS=1, as `dev.py test --all-runtimes` does")


def forbid_skip(report):
    """With DIFFTEST_NO_SKIPS=1 a skip is a failure, unless it is for want of the corpus."""
    if os.environ.get("DIFFTEST_NO_SKIPS") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not reason.endswith(NO_CORPUS):
            report.outcome, report.longrepr = "failed", f"DIFFTEST_NO_SKIPS forbids this skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))
