"""A reproducer's folder as its own `repro.py` reads it. That script gets this source, and has only NumPy."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.graph import Array
from ..ops.joint_errors import joint_limits
from ..ops.rounding import error_shares

Run = tuple[list[Array], bool]  # inputs, and whether they start a sequence


class Saved:
    """A lane with its model file. `dtypes` are those of each subgraph's inputs."""

    def __init__(
        self,
        load: Callable[[str], Any],
        model: Path,
        dtypes: Sequence[Sequence[str]],
        is_stateful: bool,
        other: Saved | None = None,
    ) -> None:
        self.load, self.model, self.other = load, model, other
        self.dtypes, self.is_stateful = dtypes, is_stateful
        model.stat()  # a missing file is no fault of the runtime's

    def calls(self) -> Iterator[tuple[int, list[Array], bool]]:
        """Yields each run's subgraph, its inputs, and whether it starts a sequence."""
        stored = np.load(self.model.parent / "inputs.npz")
        for number, subgraph, fresh, _ in stored["plan"].tolist():
            prefix = f"earlier{number}_" if number else ""
            inputs = [stored[f"{prefix}input_{at}"] for at in range(len(self.dtypes[subgraph]))]
            for at, dtype in enumerate(self.dtypes[subgraph]):
                if dtype == "bfloat16":  # .npy has no name for it
                    import ml_dtypes

                    inputs[at] = inputs[at].astype(ml_dtypes.bfloat16)
            yield subgraph, inputs, fresh

    def runs(self) -> list[Run]:
        return [(inputs, fresh) for _, inputs, fresh in self.calls()]

    def last_outputs(self, runs: Iterable[Run] | None = None, model: Path | None = None) -> list[Array]:
        run, outputs = None, []
        for inputs, fresh in runs or self.runs():
            if run is None or (fresh and self.is_stateful):
                run = self.load(str(model or self.model))
            outputs = [np.array(output) for output in run(inputs)]
        return outputs


def require_same_bytes(first: Sequence[Array], second: Sequence[Array]) -> None:
    if len(first) != len(second):
        sys.exit(f"{len(first)} outputs against {len(second)}")
    for at, one in enumerate(first):
        other = second[at]
        if (one.dtype, one.shape, one.tobytes()) != (other.dtype, other.shape, other.tobytes()):
            sys.exit(f"output {at} differs:\n{one!r}\n{other!r}")


def require_within_bounds(saved: Saved, operands: Sequence[int] = ()) -> None:
    """The bounds hold only while the outputs at `operands`, which the wrong operator reads, stay the same."""
    expected, outputs = np.load(saved.model.parent / "expected.npz"), saved.last_outputs()
    if len(outputs) != sum(key.startswith("output_") for key in expected):
        sys.exit(f"{len(outputs)} outputs are not as many as the model has")
    for at, actual in enumerate(outputs):
        right, exact, allowed = (expected[f"{key}_{at}"] for key in ("output", "exact", "allowed"))
        if actual.dtype.kind in "VO":  # .npy has no name for these
            actual = actual.astype(right.dtype.kind if right.dtype.kind == "S" else right.dtype)
        if (actual.dtype, actual.shape) != (right.dtype, right.shape):
            sys.exit(
                f"output {at} is {actual.dtype}{list(actual.shape)}, not {right.dtype}{list(right.shape)}"
            )
        detail = ""
        if f"noise_{at}" in expected:
            allowed, detail = joint_limits(actual, exact, allowed, expected[f"noise_{at}"])
        wrong = error_shares(actual, right, exact, allowed) > 1
        for element in map(tuple, np.argwhere(wrong)[:1].tolist()):
            for place in operands:
                if not np.array_equal(
                    outputs[place], np.load(saved.model.parent / "actual.npz")[f"output_{place}"]
                ):
                    raise ValueError(f"output {place} has changed, so only `difftest replay` can judge this")
            sys.exit(
                f"output {at}{list(element)}: expected {exact[element]}, got {actual[element]},"
                f" allowed {allowed[element]:.3g} ({np.sum(wrong)} of {wrong.size} elements are wrong)"
                + (detail and f"; {detail}")
            )
