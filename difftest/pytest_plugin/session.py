"""The hooks of a pytest session that was asked to check models."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ..lanes.discovery import REFERENCE
from ..records import from_plain
from ..report.files import write_reports
from ..report.text import count, printable
from ..results import ModelResult, Result, Verdict, unmet
from ..runner.run import fresh_seed
from .checker import Checker
from .items import Models, ModelTest, Note
from .settings import Settings

_TEST_ID = re.compile(r"(?:\.\./)*(difftest::.+)")  # as pytest prints it from a subfolder too


class ModelSession:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        given = getattr(config, "workerinput", {})
        self._is_worker = bool(given)
        self._settings = settings
        self._checker = Checker(
            settings,
            given.get("difftest_seed", settings.options.get("seed", fresh_seed())),
            given.get("workercount", 1),
            Path(given["difftest_shared"]) if "difftest_shared" in given else None,
        )
        config.add_cleanup(self._checker.close)
        self._plan = self._checker.plan
        self._notes: dict[str, Note] = {}
        self._problems: list[str] = []
        # No file stands behind these ids, so pytest itself would not find them.
        self._ids = [found[1] for found in map(_TEST_ID.fullmatch, config.args) if found]
        config.args[:] = [argument for argument in config.args if not _TEST_ID.fullmatch(argument)]

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if unknown := set(self._ids) - {item.nodeid for item in items}:
            raise pytest.UsageError(
                printable(f"difftest: the models and backends give no test {min(unknown)}")
            )
        if others := [
            item
            for item in items
            if self._ids and isinstance(item, ModelTest) and item.nodeid not in self._ids
        ]:
            config.hook.pytest_deselected(items=others)
            items[:] = [item for item in items if item not in others]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected = defaultdict(set)
        for item in session.items:
            if isinstance(item, ModelTest):
                selected[item.model].add(item.backend)
        for path, backends in selected.items():
            if not backends.issuperset(self._checker.backends(path)):
                self._checker.keep_only(path, backends)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Passes the seed and the shared folder to each xdist worker."""
        node.workerinput.update(difftest_seed=self._plan.seed, difftest_shared=str(self._checker.shared))

    def pytest_report_header(self) -> str:
        return f"difftest: seed {self._plan.seed}"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(
                Models.from_parent(
                    collector,
                    name="difftest",
                    nodeid="difftest",
                    checker=self._checker,
                    settings=self._settings,
                )
            )
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, ModelTest) and report.when == "call":
            vars(report)["difftest"], item.note = item.note, None
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker and (note := getattr(report, "difftest", None)):
            self._notes[report.nodeid] = note

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> pytest.TestShortLogReport | None:
        note = getattr(report, "difftest", None)
        if note and report.passed and note["verdict"] == Verdict.UNDECIDED:
            return pytest.TestShortLogReport("passed", "u", ("UNDECIDED", {"yellow": True}))
        return None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._notes:
            return
        if session.exitstatus == pytest.ExitCode.OK:
            self._problems = self._unproven() or self._stale()
        if failure := write_reports(self._result(), self._settings.reports):
            self._problems.append(str(failure))
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _unproven(self) -> list[str]:
        compared = {note["backend"] for note in self._notes.values() if Verdict(note["verdict"]).compared}
        if not compared:
            return ["nothing was compared"]
        if not self._checker.options.no_judge:
            compared.add(REFERENCE)  # it has judged the operators that it knows, even if its lanes refused
        idle = {note["backend"] for note in self._notes.values()} - compared
        problems = [f"backend {name} compared nothing" for name in self._plan.named_backends if name in idle]
        return problems + unmet(note["demands"] for note in self._notes.values())

    def _stale(self) -> list[str]:
        """Returns a message for each known finding that was expected but showed in no test.

        For a known finding that names no test, this can be decided only if the session ran every test.
        """
        if any(note["tests"] != len(self._notes) for note in self._notes.values()):
            return []
        shown = {key for note in self._notes.values() for key in note["shown"]}
        return [
            f"[XPASS(strict)] known finding {item.key} showed in no test: {item.reason}"
            for item in self._settings.due
            if item.key not in shown
        ]

    def _result(self) -> Result:
        """Returns the result for the models whose tests ran."""
        found = {note["model"]["path"]: note["model"] for note in self._notes.values() if note["model"]}
        plan = replace(self._plan, paths=tuple(path for path in self._plan.paths if path in found))
        return plan.result({path: from_plain(ModelResult, model) for path, model in found.items()})

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._notes:
            return
        terminalreporter.section("difftest", red=bool(self._problems))
        remarks = (remark for note in self._notes.values() for remark in note["remarks"])
        for remark in dict.fromkeys([*self._plan.warnings, *remarks]):
            terminalreporter.line(printable(remark), yellow=True)
        tally = Counter(note["verdict"] for note in self._notes.values())
        verdicts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in Verdict if tally[verdict])
        terminalreporter.line(f"{count(len(self._notes), 'test')}: {verdicts}; seed {self._plan.seed}")
        for problem in self._problems:
            terminalreporter.line(printable(f"FAILED difftest - {problem}"), red=True, bold=True)
