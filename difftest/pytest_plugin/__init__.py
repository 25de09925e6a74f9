"""The pytest plugin. It collects nothing, and imports nothing heavy, unless it is asked to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

from ..errors import DifftestError
from .settings import declare, read_settings, wants

if TYPE_CHECKING:
    from ..results import Result


def pytest_addoption(parser: pytest.Parser) -> None:
    declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "difftest: a test that difftest collected for a model and a backend")


@pytest.hookimpl(tryfirst=True)  # bad usage ends the session before xdist starts its workers
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    try:
        if wants(config, "model"):
            settings = read_settings(config)
            from .session import ModelSession

            config.pluginmanager.register(ModelSession(config, settings), "difftest-models")
        if wants(config, "replay"):
            from .regressions import RegressionSession

            config.pluginmanager.register(RegressionSession(read_settings(config)), "difftest-regressions")
    except DifftestError as error:
        from ..report.text import printable

        raise pytest.UsageError(f"difftest: {printable(str(error))}") from None


@pytest.fixture(scope="session")
def assert_equivalent(pytestconfig: pytest.Config) -> Callable[..., Result]:
    """`difftest.assert_equivalent`, with the session's --difftest-* options as its defaults."""
    from .. import assertion

    settings = read_settings(pytestconfig)
    known = {item.fingerprint: item.reason for item in settings.known if not item.tests}
    return functools.partial(assertion.assert_equivalent, **settings.options, known=known)
