"""Lost coverage, summed up by backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..results import Loss
from .text import count


@dataclass(frozen=True)
class SharedLoss:
    """The same loss, for the same reason, of one or more models on one backend."""

    loss: Loss  # of the first of them
    models: list[str]

    @property
    def subject(self) -> str:
        """Returns as in "a.tflite and 2 more on litert"."""
        backend = f" on {self.loss.backend}" if self.loss.backend else ""
        return first_and_more(self.models) + backend


def first_and_more(models: list[str] | tuple[str, ...]) -> str:
    return f"{models[0]} and {len(models) - 1} more" if models[1:] else "".join(models)


def by_backend(losses: Iterable[Loss]) -> dict[str, list[SharedLoss]]:
    """Models that have become unreadable are under the backend ""."""
    found: dict[str, dict[tuple[str, str, str], SharedLoss]] = {}
    for loss in losses:
        own = found.setdefault(loss.backend, {})
        own.setdefault((loss.before, loss.after, loss.reason), SharedLoss(loss, [])).models.append(loss.model)
    return {backend: list(own.values()) for backend, own in found.items()}


def shared(losses: Iterable[Loss]) -> list[SharedLoss]:
    return [item for own in by_backend(losses).values() for item in own]


def counts(losses: Iterable[Loss]) -> dict[str, int]:
    return dict(Counter(loss.backend for loss in losses))


def count_text(backend: str, models: int) -> str:
    """Returns as in "3 models on litert"."""
    return count(models, "model") + (f" on {backend}" if backend else "")
