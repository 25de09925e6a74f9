"""The smallest model of each entry in the catalogue. docs/findings.md is made from the two."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from numpy.typing import ArrayLike

from difftest.build import Buildable
from difftest.catalogue.entry import Entry
from difftest.catalogue.matching import entries

from ._processors import ANY, Processor

Example = tuple[Buildable, Sequence[ArrayLike] | None]  # a model and its inputs; None for generated ones
Maker = Callable[[], Example]

_SHOWINGS: dict[str, Showing] = {}


@dataclass(frozen=True)
class Showing:
    """How to show one entry."""

    entry: Entry
    make: Maker
    operator: str | None  # that is blamed
    case: str
    expected: str
    got: str
    options: dict[str, Any] = field(default_factory=dict)  # for the check, such as values or paths
    processor: Processor = ANY  # on which it shows
    is_predicted: bool = True  # False if the entry's signature predicts only other forms of the fault

    @property
    def backend(self) -> str | None:
        """As `--backend` takes it, or None if neither this CPU nor an emulated one will do."""
        if self.entry.last_version:
            return f"{self.entry.backend}@{self.entry.last_version}"
        if self.processor.is_here:
            return self.entry.backend
        return f"{self.entry.backend}@{self.processor.emulated}" if self.processor.emulated else None

    @property
    def is_certain(self) -> bool:
        """Whether the entry can tell that its model's finding has its cause."""
        return self.is_predicted and (self.entry.signature is not None or self.entry.workaround.is_proof)

    @property
    def settings(self) -> dict[str, Any]:
        return {"backends": ["reference", self.backend], "paths": "copy", "timeout": 20} | self.options


def example(
    backend: str,
    operator: str | None,
    *,
    case: str,
    expected: str,
    got: str,
    processor: Processor = ANY,
    is_predicted: bool = True,
    **options: Any,
) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        name = f"{backend}-{make.__name__.replace('_', '-')}"
        assert name not in _SHOWINGS, f"two examples are called {name}"
        _SHOWINGS[name] = Showing(
            entries()[name], make, operator, case, expected, got, options, processor, is_predicted
        )
        return make

    return register


@cache
def showings() -> dict[str, Showing]:
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(_SHOWINGS.items()))
