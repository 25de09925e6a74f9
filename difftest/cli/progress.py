"""Prints each model's result as it comes, with a progress bar on terminals."""

from __future__ import annotations

import sys
from typing import Any, Self

from ..options import DEFAULT_CASES
from ..report.redaction import public_model
from ..report.text import model_lines, printable
from ..results import ModelResult, Result, Verdict
from ..runner.job import Observer
from .streams import complain, streams_are_apart


class Progress(Observer):
    def __init__(self, cases: int | None) -> None:
        self._cases = DEFAULT_CASES if cases is None else cases
        self.partial: Result | None = None  # of an interrupted run
        self._bar: Any = None
        self._by_case = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def started(self, seed: int, models: int) -> None:
        print(f"seed {seed}", flush=True)
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._by_case = models == 1
            total, unit = (self._cases, "case") if self._by_case else (models, "model")
            self._bar = tqdm(total=total, unit=unit, leave=False, file=sys.stderr, dynamic_ncols=True)

    def warned(self, message: str) -> None:
        complain(f"warning: {message}")

    def advanced(self, cases: int) -> None:
        if self._by_case:
            self._bar.update(cases)

    def working(self, stage: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(printable(stage))

    def interrupted(self, result: Result) -> None:
        self.partial = result

    def finished(self, result: ModelResult) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str("", refresh=False)
            self._bar.clear()
        print("\n".join(model_lines(result)), flush=True)
        if result.verdict is Verdict.ERROR and streams_are_apart():
            complain(f"{result.path}: {result.reason}")
        if self._bar is not None and not self._by_case:
            self._bar.update()
            self._bar.refresh()


class PublicProgress(Progress):
    """Prints no value of a tensor, for a log that anyone may read."""

    def finished(self, result: ModelResult) -> None:
        super().finished(public_model(result))
