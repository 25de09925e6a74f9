"""What an entry may ask about a finding: an operator of the failing part, and what went wrong."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Operator, Site, Subgraph, Tensor
from ..formats.storage import as_constant, dtype_name, holds_floats, integer_range, is_float
from ..judge.violation import Violation
from ..ops.exact import Exact
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized, scale_and_zero, to_real, to_stored
from ..ops.step import Step
from ..results import Kind

# A predicted float may be off by this share of itself or of the error that it explains, whichever is less.
_PREDICTION_ERROR = 1e-4
_LARGEST_FLOATS = (float(np.finfo(np.float16).max), float(np.finfo(np.float32).max))


@dataclass
class _Run:
    """What the reference makes of the failing case."""

    step: Step | None = None  # of the operator
    results: Sequence[Array] = ()  # of the operator
    outputs: Sequence[Array] | None = None  # of the model, if the reference gets that far


@dataclass(frozen=True, eq=False)
class Symptom:
    graph: Graph
    site: Site
    violation: Violation
    layout: str = ""  # of the lane's import path
    processor: str = ""
    threads: int | None = None  # of the lane
    replacement: tuple[Array, ...] = ()  # stands for the operator's first results; see `giving`

    # The operator.

    @property
    def body(self) -> Subgraph:
        return self.graph.subgraphs[self.site.subgraph]

    @property
    def name(self) -> str:
        """Without `aten::` and the like."""
        return re.sub(r".*(::|\.)", "", self.operator.name)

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
        return self.body.tensors[self.operator.inputs[position]]

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    @property
    def operands(self) -> list[Tensor]:
        return [self.tensor(at) for at in range(len(self.operator.inputs)) if self.has(at)]

    @property
    def result(self) -> Tensor:
        return self.body.tensors[self.operator.outputs[0]]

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
        tensor = self.body.tensors[index]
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

    def writer(self, position: int) -> Symptom | None:
        """Returns the symptom of the operator that writes this operand, if one does."""
        for place, operator in enumerate(self.body.operators):
            if self.operator.inputs[position] in operator.outputs:
                return replace(self, site=Site(self.site.subgraph, place))
        return None

    # Its operands, in the case that fails.

    @cached_property
    def _run(self) -> _Run:
        run = _Run()

        def execute(step: Step, case: object) -> list[Array]:
            if step.site != self.site:
                return step.compute()
            run.step = step
            run.results = results = [*self.replacement, *step.compute()[len(self.replacement) :]]
            return results

        with contextlib.suppress(UndefinedError, UnsupportedError):
            for outputs in list(Interpreter(self.graph).run_each(self.violation.cases, execute)):
                run.outputs = outputs
        return run

    @property
    def values(self) -> list[Array]:
        """As they are stored, by position. Empty if the reference does not get that far."""
        step = self._run.step
        return [np.zeros(0) if value is None else value for value in step.inputs] if step else []

    @property
    def results(self) -> Sequence[Array]:
        """The reference's, as they are stored."""
        return self._run.results

    @property
    def unsaturated(self) -> Array:
        """A quantized result in steps, as if its type had no limits."""
        real = self.real() if self.name == "QUANTIZE" else self.in_floats().results[0]
        steps = np.rint(real.astype(np.float64) / self.scales[-1]) + self.zeros[-1]
        return np.asarray(steps).astype(np.int64)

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

    @property
    def fails(self) -> bool:
        return self.violation.failure is not None

    @property
    def is_misshapen(self) -> bool:
        return self.violation.kind in (Kind.WRONG_SHAPE, Kind.WRONG_DTYPE)

    def actual(self, place: int = 0) -> Array:
        """Returns the lane's own result of the operator. Raises ValueError unless the model outputs it."""
        return self.violation.actual[self.body.outputs.index(self.operator.outputs[place])]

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
        is_largest = np.isin(self.got * np.sign(self.wanted), _LARGEST_FLOATS)
        return bool((np.isinf(self.wanted) & is_largest).all())

    def fits_in(self, dtype: str) -> bool:
        """Whether that float type holds every wrong element exactly, as it must if it has computed them."""
        wrong = (value[mask] for value, mask in zip(self.violation.actual, self._wrong, strict=True))
        return all(np.array_equal(value.astype(dtype).astype(value.dtype), value) for value in wrong)

    def says(self, pattern: str) -> bool:
        """Whether the lane's error, signal or log has this."""
        failure = self.violation.failure
        return failure is not None and bool(
            re.search(pattern, f"{failure.signal} {failure.message} {failure.log}")
        )

    # Predicting. Each `with_` method returns the symptom of a changed model, for `acts_as`.

    def with_body(self, **changes: Any) -> Symptom:
        subgraphs = list(self.graph.subgraphs)
        subgraphs[self.site.subgraph] = replace(self.body, **changes)
        return replace(self, graph=replace(self.graph, subgraphs=tuple(subgraphs)))

    def with_operator(self, **changes: Any) -> Symptom:
        operators = list(self.body.operators)
        operators[self.site.position] = replace(self.operator, **changes)
        return self.with_body(operators=tuple(operators))

    def with_options(self, **options: Any) -> Symptom:
        return self.with_operator(options={**self.operator.options, **options})

    def with_tensor(self, index: int, **changes: Any) -> Symptom:
        tensors = list(self.body.tensors)
        tensors[index] = replace(tensors[index], **changes)
        return self.with_body(tensors=tuple(tensors))

    def with_operands(self, values: Mapping[int, Array]) -> Symptom:
        """These stored values, by position, keep their operand's quantization."""
        tensors, inputs = list(self.body.tensors), list(self.operator.inputs)
        for position, value in values.items():
            dtype, inputs[position] = dtype_name(value), len(tensors)
            quantization = self.tensor(position).quantization if "int" in dtype else None
            tensors.append(Tensor("", dtype, value.shape, None, quantization, as_constant(value, dtype)))
        return self.with_body(tensors=tuple(tensors)).with_operator(inputs=tuple(inputs))

    def in_floats(self) -> Symptom:
        """The operator gets its quantized operands as real values, and does not quantize its result."""
        quantized = [at for at in range(len(self.values)) if self.has(at) and is_quantized(self.tensor(at))]
        floats = self.with_operands({at: self.real(at).astype(np.float32) for at in quantized})
        return floats.with_tensor(self.operator.outputs[0], dtype="float32", quantization=None)

    def giving(self, *results: Any) -> Symptom:
        """The operator gives these stored values, each broadcast and cast to fit its result."""
        fitted = (
            np.broadcast_to(np.asarray(value).astype(right.dtype), right.shape)
            for value, right in zip(results, self.results[: len(results)], strict=True)
        )
        return replace(self, replacement=tuple(fitted))

    def gives(self, *alternatives: Any) -> bool | None:
        """As `acts_as`, for predictions of the operator's first result in stored units."""
        return self.acts_as(*map(self.giving, alternatives))

    def gives_where(self, is_known: Array, predicted: Array) -> bool | None:
        """As `gives`, for a kernel that reads beyond its memory, so that only some elements can be predicted.

        Returns None unless one of those is wrong.
        """
        if is_known.all():
            return self.gives(predicted)
        if not (is_known & self._wrong[self.body.outputs.index(self.operator.outputs[0])]).any():
            return None
        return self.gives(np.where(is_known, predicted, self.actual()))

    def gives_real(self, *alternatives: Any) -> bool | None:
        reals = (Exact(np.asarray(value, np.float64)) for value in alternatives)
        return self.gives(*(to_stored(real, self.result) for real in reals))

    def acts_as(self, *variants: Symptom) -> bool | None:
        """Whether the reference, on one of these models, gives the wrong shapes or each wrong element.

        Returns None if the lane gave no outputs, or the reference runs none of the models. So it does if the
        lane is right at an element that the only changed model gets wrong.
        """
        actual = self.violation.actual
        runs = [(item, outputs) for item in variants if (outputs := item._run.outputs) is not None]
        if not runs or not actual or self.violation.tensor:
            return None
        if self.is_misshapen:
            return any(
                _shapes(outputs) == _shapes(actual) != _shapes(self.violation.expected) for _, outputs in runs
            )
        for place in self.wrong_outputs:
            unexplained = self._wrong[place]
            for variant, outputs in runs:
                if outputs[place].shape == actual[place].shape:
                    allowed = np.maximum(self._allowed(place), variant._bound(place))
                    unexplained = unexplained & ~self._is_explained(place, outputs[place], allowed)
            if unexplained.any():
                return False
        (variant, outputs), *others = runs
        if not others and not variant.replacement and self._escapes(variant, outputs):
            return None
        return bool(self.wrong_outputs) or None

    def _escapes(self, variant: Symptom, outputs: Sequence[Array]) -> bool:
        """Whether the lane is right at an element for which the variant predicts a clearly wrong value."""
        for place, item in enumerate(self.violation.expectations):
            predicted, given = outputs[place], self.violation.actual[place]
            if predicted.shape == given.shape:
                miss = np.abs(predicted.astype(np.float64) - given.astype(np.float64))
                is_far = miss > 2 * (self._allowed(place) + variant._bound(place))
                if (is_far & item.violations(predicted) & ~self._wrong[place]).any():
                    return True
        return False

    def _allowed(self, place: int) -> Array:
        expectations = self.violation.expectations
        return _finite(expectations[place].allowed if expectations else np.zeros(()))

    def _bound(self, place: int) -> Array:
        """Returns the error that the operator may have in this output of the model, if it writes that."""
        index, step = self.body.outputs[place], self._run.step
        if step is None or index not in self.operator.outputs:
            return np.zeros(())
        return _finite(step.expect()[self.operator.outputs.index(index)].allowed)

    def _is_explained(self, place: int, predicted: Array, allowed: Array) -> Array:
        given, right = self.violation.actual[place], self.violation.expected[place]
        is_same: Array = (given == predicted) | ((given != given) & (predicted != predicted))
        got, wanted, predicted = (value.astype(np.float64) for value in (given, right, predicted))
        miss = np.abs(got - predicted)
        if holds_floats(given):
            size = np.fmin(np.abs(predicted), np.abs(predicted - wanted))
            is_near = miss <= 2 * allowed + _PREDICTION_ERROR * _finite(size)
        else:
            is_near = (allowed > 0) & (miss <= allowed + 0.5)  # the prediction is itself rounded
        # Two lanes' outputs are compared by their bytes, so some elements differ by rounding alone.
        is_nearer = ~(miss >= np.abs(got - wanted)) if self.violation.expectations else True
        return np.asarray(is_same | (is_near & is_nearer))


def _shapes(outputs: Sequence[Array]) -> list[tuple[int, ...]]:
    return [value.shape for value in outputs]


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
