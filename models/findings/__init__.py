"""Defects of real runtimes, each as the smallest model that shows it. docs/findings.md is made from these."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from numpy.typing import ArrayLike

from difftest.build import Buildable

from ._processors import ANY, Processor

Example = tuple[Buildable, Sequence[ArrayLike] | None]  # a model and its inputs; None for generated ones
Maker = Callable[[], Example]

_DEFECTS: dict[str, Defect] = {}


@dataclass(frozen=True)
class Defect:
    """One cause."""

    name: str
    make: Maker
    backend: str
    operator: str | None  # that is blamed
    cause: str
    case: str
    expected: str
    got: str
    fingerprints: tuple[str, ...] = ()  # of its findings in hunts, with other types and backends too
    options: dict[str, Any] = field(default_factory=dict)  # for the check, such as values or paths
    processor: Processor = ANY  # on which it shows


def defect(
    backend: str,
    operator: str | None,
    cause: str,
    *,
    case: str,
    expected: str,
    got: str,
    fingerprints: str = "",
    processor: Processor = ANY,
    **options: Any,
) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        name = f"{backend}-{make.__name__.replace('_', '-')}"
        assert name not in _DEFECTS, f"two defects are called {name}"
        marks = tuple(fingerprints.split())
        _DEFECTS[name] = Defect(
            name, make, backend, operator, cause, case, expected, got, marks, options, processor
        )
        return make

    return register


@cache
def defects() -> dict[str, Defect]:
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(_DEFECTS.items()))
