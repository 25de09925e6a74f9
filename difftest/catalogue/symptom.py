"""What an entry may ask about a finding: an operator of the failing part, and what went wrong."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Operator, Site, Tensor
from ..formats.storage import holds_floats, integer_range, is_float
from ..judge.violation import Violation
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized, scale_and_zero, to_real
from ..ops.step import Step


@dataclass(frozen=True, eq=False)
class Symptom:
    graph: Graph
    site: Site
    violation: Violation
    layout: str = ""  # of the lane's import path
    processor: str = ""

    # The operator.

    @property
    def operator(self) -> Operator:
        return self.graph.operator(self.site)

    def option(self, name: str, default: Any = None) -> Any:
        return self.operator.options.get(name, default)

    @property
    def scalars(self) -> list[float]:
        """The numbers among an ExecuTorch kernel's arguments."""
        return [item for item in self.option("args", ()) if type(item) in (int, float)]

    def tensor(self, position: int) -> Tensor:
        if self.operator.inputs[position] < 0:
            raise IndexError(position)
        return self.graph.subgraphs[self.site.subgraph].tensors[self.operator.inputs[position]]

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    @property
    def operands(self) -> list[Tensor]:
        return [self.tensor(at) for at in range(len(self.operator.inputs)) if self.has(at)]

    @property
    def result(self) -> Tensor:
        return self.graph.subgraphs[self.site.subgraph].tensors[self.operator.outputs[0]]

    @property
    def dtype(self) -> str:
        return self.operands[0].dtype

    @property
    def dtypes(self) -> set[str]:
        return {item.dtype for item in (*self.operands, self.result)}

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype and not self.is_quantized

    @property
    def is_quantized(self) -> bool:
        return is_quantized(self.operands[0])

    @property
    def is_hybrid(self) -> bool:
        return is_float(self.dtype) and any(map(is_quantized, self.operands))

    @property
    def has_channel_scales(self) -> bool:
        return any(is_quantized(item) and len(scale_and_zero(item, 1)[0]) > 1 for item in self.operands)

    def zero_of(self, index: int) -> float:
        tensor = self.graph.subgraphs[self.site.subgraph].tensors[index]
        return float(scale_and_zero(tensor, 1)[1][0]) if is_quantized(tensor) else 0.0

    @property
    def scales(self) -> list[float]:
        """Of the quantised operands, and last of the result."""
        tensors = filter(is_quantized, (*self.operands, self.result))
        return [float(scale_and_zero(item, 1)[0].max()) for item in tensors]

    @property
    def zeros(self) -> list[float]:
        return [
            float(scale_and_zero(item, 1)[1][0])
            for item in (*self.operands, self.result)
            if is_quantized(item)
        ]

    @property
    def activation(self) -> str:
        return str(self.option("fused_activation_function", "NONE"))

    @property
    def rank(self) -> int:
        return max(len(item.shape) for item in (*self.operands, self.result))

    def beside(self, pattern: str) -> bool:
        """Whether the model has another operator of such a name."""
        others = (
            item for body in self.graph.subgraphs for item in body.operators if item is not self.operator
        )
        return any(re.fullmatch(pattern, item.name) for item in others)

    # Its operands, in the case that fails.

    @cached_property
    def values(self) -> list[Array]:
        """As they are stored, by position. Empty if the reference does not get that far."""
        seen: list[Array] = []

        def execute(step: Step, case: object) -> list[Array]:
            if step.site == self.site:
                seen[:] = [np.zeros(0) if value is None else value for value in step.inputs]
            return step.compute()

        with contextlib.suppress(UndefinedError, UnsupportedError):
            list(Interpreter(self.graph).run_each(self.violation.cases, execute))
        return seen

    def real(self, position: int = 0) -> Array:
        return to_real(self.values[position], self.tensor(position))

    def where_wrong(self, position: int = 0) -> Array:
        """Returns an element-wise operator's real operand at the wrong elements."""
        return np.broadcast_to(self.real(position), self._wrong[0].shape)[self._wrong[0]]

    @property
    def largest(self) -> float:
        """The largest magnitude among the operands."""
        return max(float(np.abs(value.astype(np.float64)).max(initial=0)) for value in self.values)

    @property
    def has_nan(self) -> bool:
        return any(holds_floats(value) and np.isnan(value).any() for value in self.values)

    # What went wrong.

    @cached_property
    def _wrong(self) -> list[Array]:
        violation = self.violation
        if violation.expectations:
            return [
                item.violations(actual)
                for item, actual in zip(violation.expectations, violation.actual, strict=True)
            ]
        pairs = zip(violation.expected, violation.actual, strict=True)
        return [(one != other) & ((one == one) | (other == other)) for one, other in pairs]

    def _wrong_of(self, outputs: tuple[Array, ...]) -> Array:
        found = np.concatenate(
            [value[wrong].astype(np.float64) for value, wrong in zip(outputs, self._wrong, strict=True)]
        )
        if not found.size:
            raise ValueError("no single element is wrong")
        return found

    @property
    def got(self) -> Array:
        """The wrong elements, in stored units."""
        return self._wrong_of(self.violation.actual)

    @property
    def wanted(self) -> Array:
        return self._wrong_of(self.violation.expected)

    @property
    def wrong_outputs(self) -> list[int]:
        return [place for place, wrong in enumerate(self._wrong) if wrong.any()]

    def is_within(self, share: float, of: float | None = None) -> bool:
        """Whether each error is at most that share of a size, by default of the operands' or the result's."""
        size = np.maximum(np.abs(self.wanted), self.largest) if of is None else of
        return bool((np.abs(self.got - self.wanted) <= share * size).all())

    @property
    def should_saturate(self) -> bool:
        return bool(np.isin(self.wanted, integer_range(self.result.dtype)).all())

    @property
    def clamps_infinity(self) -> bool:
        return bool((np.isinf(self.wanted) & np.isfinite(self.got) & (np.abs(self.got) > 6e4)).all())

    @property
    def fails(self) -> bool:
        return self.violation.failure is not None

    def says(self, pattern: str) -> bool:
        """Whether the lane's error, signal or log has this."""
        failure = self.violation.failure
        return failure is not None and bool(
            re.search(pattern, f"{failure.signal} {failure.message} {failure.log}")
        )
