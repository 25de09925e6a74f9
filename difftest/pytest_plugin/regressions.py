"""`--difftest-replay`: a test for each reproducer, which passes once its finding no longer reproduces."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ..errors import UsageError
from ..options import Options
from ..report.text import finding_lines, printable
from ..reproducer.replay import find_reproducers, replay
from .items import name_of_test
from .settings import Settings


class RegressionSession:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folders = find_reproducers(map(Path, settings.replays))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            name = "difftest-replay"
            report.result.append(
                Reproducers.from_parent(
                    collector, name=name, nodeid=name, folders=self._folders, settings=self._settings
                )
            )
        return report


class Reproducers(pytest.Collector):
    def __init__(self, *, folders: list[Path], settings: Settings, **node: Any) -> None:
        super().__init__(**node)
        self._folders, self._settings = folders, settings

    def collect(self) -> Iterator[Regression]:
        """The session's backends take the place of the one at fault."""
        specs = [spec for spec in Options(**self._settings.options).backends if spec.backend != "reference"]
        for folder in self._folders:
            label = printable(os.path.relpath(folder, self.config.rootpath))
            for spec in specs or [None]:
                short = spec and spec._replace(backend=Path(spec.backend).stem, environment=spec.label)
                yield Regression.from_parent(
                    self,
                    name=name_of_test(label, str(short)) if short else label,
                    folder=folder,
                    backend=spec and str(spec),
                    settings=self._settings,
                )


class Regression(pytest.Item):
    def __init__(self, *, folder: Path, backend: str | None, settings: Settings, **node: Any) -> None:
        super().__init__(**node)
        self._folder, self._backend, self._known = folder, backend, settings.known
        self._options = Options(**settings.options).backend_options
        self.add_marker("difftest")

    def runtest(self) -> None:
        try:
            outcome = replay(self._folder, self._backend, options=self._options)
        except UsageError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        known = next((item for item in self._known if item.excuses(outcome.original, self.name)), None)
        if outcome.now and known and outcome.now.kind is outcome.original.kind:
            pytest.xfail(printable(known.reason))
        if outcome.now:
            pytest.fail("\n".join(finding_lines(outcome.now)), pytrace=False)
        if known:
            stale = f"[XPASS(strict)] known finding {known.key} no longer shows: {known.reason}"
            pytest.fail(printable(stale), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "difftest-replay", 0, f"difftest: {self.name}"
