"""Prints each model's result as it comes, with a progress bar on terminals."""

from __future__ import annotations

import math
import sys
from typing import Any, Self

from ..options import DEFAULT_CASES
from ..report.answer import brief_lines, model_lines
from ..report.redaction import public_model
from ..report.terminal import closing_lines, comparison_table, fingerprints_of
from ..report.text import printable
from ..report.wrapping import fitted, terminal_width
from ..results import ModelResult, Result, Verdict
from ..runner.job import Observer
from .streams import complain, streams_are_apart


class Printer:
    """Prints the results of one run, and nothing of them twice."""

    def __init__(self, verbose: bool, strict: bool) -> None:
        self._verbose, self._strict = verbose, strict
        self._shown: set[str] = set()

    def model(self, result: ModelResult, is_alone: bool) -> None:
        self._shown.add(result.path)
        if is_alone or self._verbose:
            lines = model_lines(result, self._verbose, self._strict)
        else:
            lines = brief_lines(result, self._strict)
        print(fitted(lines, [result.path]), flush=True)
        width = terminal_width()
        if self._verbose and (rows := comparison_table(result, width - 2 if width else math.inf)):
            rows = [f"  {row}" for row in rows]
            print("", fitted(rows) if width else "\n".join(rows), "", sep="\n", flush=True)

    def said(self, result: Result) -> set[str]:
        """Returns the fingerprints of the findings that it has printed."""
        return fingerprints_of(result, self._shown)

    def closing(self, result: Result) -> None:
        paths = [model.path for model in result.models]
        print(fitted(closing_lines(result, self._shown), paths), flush=True)


class Progress(Observer):
    def __init__(self, printer: Printer, cases: int | None) -> None:
        self._printer = printer
        self._cases = DEFAULT_CASES if cases is None else cases
        self.partial: Result | None = None  # of an interrupted run
        self._bar: Any = None
        self._is_alone = False  # the run has one model

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def started(self, seed: int, models: int) -> None:
        print(f"seed {seed}", flush=True)
        self._is_alone = models == 1
        if sys.stderr.isatty():
            from tqdm import tqdm

            total, unit = (self._cases, "case") if self._is_alone else (models, "model")
            self._bar = tqdm(total=total, unit=unit, leave=False, file=sys.stderr, dynamic_ncols=True)

    def warned(self, message: str) -> None:
        complain(f"warning: {message}")

    def advanced(self, cases: int) -> None:
        if self._bar is not None and self._is_alone:
            self._bar.update(cases)

    def working(self, stage: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(printable(stage))

    def found(self, fault: str) -> None:
        if self._is_alone:
            if self._bar is not None:
                self._bar.clear()
            print(fitted([printable(f"found {fault}; reducing it")]), flush=True)

    def interrupted(self, result: Result) -> None:
        self.partial = result

    def finished(self, result: ModelResult) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str("", refresh=False)
            self._bar.clear()
        self._printer.model(result, self._is_alone)
        if result.verdict is Verdict.ERROR and streams_are_apart():
            complain(f"{result.path}: {result.reason}")
        if self._bar is not None and not self._is_alone:
            self._bar.update()
            self._bar.refresh()


class PublicProgress(Progress):
    """Prints no value of a tensor, for a log that anyone may read."""

    def finished(self, result: ModelResult) -> None:
        super().finished(public_model(result))
