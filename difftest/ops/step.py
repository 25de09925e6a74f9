"""One operator on given operands: its result, or what any correct result may be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..errors import InternalError, UndefinedError, UnsupportedError
from ..formats.graph import Array, Operator, Site, Subgraph, Tensor
from ..formats.storage import as_constant, dtype_name, is_float
from .arithmetic import FP32, OF_DTYPE, Arithmetic
from .call import Call, Machine
from .exact import Exact, Moved, Output
from .rounding import Expectation, expectation, is_quantized, scale_and_zero, to_real, to_stored
from .table import Definition
from .traits import Trait


@dataclass(frozen=True, eq=False)
class State:
    value: Array
    error: Array | None = None  # how far a lane's own copy may be from it, in real units


class Step:
    """One operator about to run. `compute` and `expect` raise UnsupportedError or UndefinedError."""

    def __init__(
        self,
        site: Site,
        operator: Operator,
        subgraph: Subgraph,
        definition: Definition,
        objection: str | None,
        inputs: list[Array | None],
        machine: Machine,
        states: dict[int, State],
    ) -> None:
        self.site = site
        self.operator = operator
        self.inputs = inputs  # by operand position, with constants and state
        self.new_states: dict[int, State] = {}  # the interpreter commits them after the step
        self._subgraph = subgraph
        self.definition = definition
        self.traits = definition.traits
        self._objection = objection
        self._machine = machine
        self._states = states
        self._undefined: list[Array | bool] = []
        self.output_tensors = [subgraph.tensors[index] for index in operator.outputs]
        if self._half_quantized():
            self.traits |= Trait.CHOOSES

    def compute(self, in_float32: bool = False) -> list[Array]:
        """With `in_float32`, float32 operands are not widened, which is faster and no longer exact."""
        with self._explaining():
            call, outputs = self._evaluate(self.inputs, None, in_float32)
            self._undefined = [output.undefined for output in outputs]
            for position, value in call.new_state.items():
                self.new_states[self.operator.inputs[position]] = State(
                    to_stored(value, call.tensor(position))
                )
            return list(map(to_stored, outputs, self.output_tensors))

    @property
    def is_open(self) -> bool:
        """Whether the format leaves open any element that `compute` has given."""
        return any(map(np.any, self._undefined))

    def replace_weights(self, position: int, value: Array) -> None:
        """Changes a constant operand, in its tensor too, since some kernels read packed bytes from there."""
        self.inputs[position], index = value, self.operator.inputs[position]
        tensors = list(self._subgraph.tensors)
        if tensors[index].extras and not (tensors[index].sparsity or tensors[index].dim_order):
            tensors[index] = replace(tensors[index], constant=as_constant(value, tensors[index].dtype))
            self._subgraph = replace(self._subgraph, tensors=tuple(tensors))

    def unclipped(self, output: int) -> Array | None:
        """Returns the real values of a quantised result before they are stored, if the kernel has them."""
        if Trait.QUANTIZES in self.traits:
            return self.inputs[0]
        with self._explaining():
            value = self._evaluate(self.inputs, None)[1][output]
        return value.value if isinstance(value, Exact) and is_quantized(self.output_tensors[output]) else None

    def real_results(self) -> list[Array]:
        """Returns the results before they are rounded to their types."""
        with self._explaining():
            return [np.asarray(output.value) for output in self._evaluate(self.inputs, None)[1]]

    def gives(self, actual: Sequence[Array]) -> bool:
        """Whether `actual` is the reference's own result, all defined and finite, and so needs no bound."""
        with self._explaining():
            call, outputs = self._evaluate(self.inputs, None)
            return not call.new_state and all(map(_is_stored_as, outputs, self.output_tensors, actual))

    def expect(
        self,
        arithmetic: Arithmetic | None = None,
        observed: Sequence[Array] | None = None,
        inputs: Sequence[Array | None] | None = None,
    ) -> list[Expectation]:
        """`observed` is the lane's result, for bounds that depend on it. `inputs` replaces the operands."""
        native = self._native_arithmetic()
        if arithmetic:
            native = replace(
                native, is_shader=arithmetic.is_shader, has_coarse_tiles=arithmetic.has_coarse_tiles
            )
        lowered = arithmetic if arithmetic is not None and arithmetic.digits < native.digits else None
        operands = self.inputs if inputs is None else inputs

        def expect_each(outputs: Sequence[Output]) -> list[Expectation]:
            return [
                expectation(_rounded(output) if lowered else output, tensor, lowered or native)
                for output, tensor in zip(outputs, self.output_tensors, strict=True)
            ]

        with self._explaining():
            call, outputs = self._evaluate(operands, observed)
            expectations = expect_each(outputs)
            if inputs is None:
                self._keep_states(call, lowered or native)
            seen: Sequence[Array | None] = list(observed) if observed else [None] * len(outputs)
            expectations = list(map(self._or_rescaled, outputs, expectations, self.output_tensors, seen))
            if arithmetic and arithmetic.dequantizes and self._is_all_quantized:
                return list(map(_spanning, expectations, self._in_floats(operands, arithmetic)))
            variants = [_flushed(operands, lowered)]
            if lowered is not None:
                variants.append([_round_operand(value, lowered) for value in operands])
            elif all(isinstance(output, Moved) for output in outputs):
                return expectations
            for variant in variants:
                if any(new is not old for new, old in zip(variant, operands, strict=True)):
                    others = expect_each(self._evaluate(variant, observed)[1])
                    expectations = list(map(_spanning, expectations, others))
            if lowered is not None:
                return list(map(partial(_unless_overflowing, lowered), expectations, self.output_tensors))
            return expectations

    @property
    def _is_all_quantized(self) -> bool:
        tensors = (self._subgraph.tensors[index] for index in self.operator.operands)
        is_plain = not self.operator.callees and Trait.RECURRENT not in self.traits
        return is_plain and all(map(is_quantized, self.output_tensors)) and any(map(is_quantized, tensors))

    def _in_floats(self, operands: Sequence[Array | None], arithmetic: Arithmetic) -> list[Expectation]:
        """Such a lane dequantises the operands, computes in floats, and quantises the result."""
        tensors, reals = list(self._subgraph.tensors), list(operands)
        for position, (index, value) in enumerate(zip(self.operator.inputs, operands, strict=True)):
            if value is not None and is_quantized(self._subgraph.tensors[index]):
                reals[position] = to_real(value, self._subgraph.tensors[index]).astype(np.float32)
        for index in (*self.operator.operands, *self.operator.outputs):
            if is_quantized(tensors[index]):
                tensors[index] = replace(tensors[index], dtype="float32", quantization=None)
        body = replace(self._subgraph, tensors=tuple(tensors))
        step = Step(self.site, self.operator, body, self.definition, None, reals, self._machine, {})

        def quantized(real: Expectation, tensor: Tensor) -> Expectation:
            return expectation(Exact(real.exact, lambda _: real.allowed, real.undefined), tensor, FP32)

        return list(map(quantized, step.expect(arithmetic), self.output_tensors))

    def _evaluate(
        self, inputs: Sequence[Array | None], observed: Sequence[Array] | None, in_float32: bool = False
    ) -> tuple[Call, Sequence[Output]]:
        if self._objection or self.definition.kernel is None:
            raise UnsupportedError(self._objection)
        call = Call(self.operator, self._subgraph, inputs, self._machine, observed, in_float32)
        for position, index in enumerate(self.operator.inputs if self._states else ()):
            if index in self._states and (error := self._states[index].error) is not None:
                call.state_errors[position] = error
        result = self.definition.kernel(call)
        outputs = [result] if isinstance(result, Exact | Moved) else result
        if self.operator.output_places and len(outputs) == call.output_count:
            outputs = [outputs[place] for place in self.operator.output_places]
        if len(outputs) != len(self.output_tensors):
            raise UndefinedError(
                f"it gives {len(outputs)} outputs, and the model lists {len(self.output_tensors)}"
            )
        return call, outputs

    def _half_quantized(self) -> Tensor | None:
        """Returns the operand of a copy, if only that or only the result has a scale."""
        if Trait.MOVES not in self.definition.traits or not self.output_tensors:
            return None
        result, operands = (
            self.output_tensors[0],
            (self._subgraph.tensors[at] for at in self.operator.operands),
        )
        alike = [item for item in operands if item.dtype == result.dtype]
        is_half = alike and all(is_quantized(item) != is_quantized(result) for item in alike)
        return alike[0] if is_half else None

    def _or_rescaled(
        self, output: Output, expected: Expectation, tensor: Tensor, seen: Array | None
    ) -> Expectation:
        """Such a model does not say whether values are rescaled, nor whether a missing scale means 0.

        The lane is held to the meaning that is nearest to its result.
        """
        if not isinstance(output, Moved) or (operand := self._half_quantized()) is None:
            return expected
        real, exact = to_real(output.value, operand).astype(np.float64), expected.stored.astype(np.float64)
        others = [expectation(Exact(real * factor), tensor, FP32) for factor in (1, 0)]
        if seen is None or seen.shape != exact.shape:
            reach = np.maximum(*(np.abs(item.stored - exact) for item in others))
            return replace(expected, exact=exact, allowed=reach)
        return min([expected, *others], key=lambda item: int(item.violations(seen).sum()))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Kernels raise difftest's own errors on purpose. Any other is a bug, never bad input."""
        try:
            yield
        except (UnsupportedError, InternalError):
            raise
        except Exception as error:
            number = self.site.position if self.operator.number is None else self.operator.number
            where = f"operator {number}, {self.operator.name}"
            if isinstance(error, UndefinedError | MemoryError):
                raise UndefinedError(f"{where}: {error}") from None
            if self.operator.callees:  # the caller's own `execute` runs inside, and may raise what it likes
                raise
            raise InternalError.of(error, f"in the reference's kernel of {where}") from error

    def _native_arithmetic(self) -> Arithmetic:
        """A kernel may compute in the type of its result. Integer results may go through float32."""
        tensors = [*self.output_tensors, *(self._subgraph.tensors[index] for index in self.operator.operands)]
        return next((OF_DTYPE[tensor.dtype] for tensor in tensors if is_float(tensor.dtype)), FP32)

    def _keep_states(self, call: Call, arithmetic: Arithmetic) -> None:
        for position, value in call.new_state.items():
            tensor = call.tensor(position)
            expected = expectation(value, tensor, arithmetic)
            error = expected.allowed + np.abs(expected.stored.astype(np.float64) - expected.exact)
            if is_quantized(tensor):
                error = error * scale_and_zero(tensor, error.ndim)[0]
            self.new_states[self.operator.inputs[position]] = State(expected.stored, error)


def _is_stored_as(output: Output, tensor: Tensor, actual: Array) -> bool:
    if np.any(output.undefined) or (isinstance(output, Exact) and output.unbiased and is_quantized(tensor)):
        return False  # the caller counts undefined elements, and tallies the direction of rounding
    stored = to_stored(output, tensor)
    is_same = stored.dtype == actual.dtype and np.array_equal(stored, actual)
    return is_same and (not is_float(tensor.dtype) or bool(np.isfinite(actual).all()))


def _flushed(operands: Sequence[Array | None], lowered: Arithmetic | None) -> list[Array | None]:
    """The operands as a lane sees them that reads subnormals as zero. Those without any stay the same."""
    flushed = list(operands)
    for position, value in enumerate(operands):
        if value is not None and (storage := OF_DTYPE.get(dtype_name(value))):
            tiny = max(storage.tiny, lowered.tiny if lowered else 0.0)
            subnormal = np.abs(value) < tiny
            if subnormal.any() and (subnormal := subnormal & (value != 0)).any():
                flushed[position] = np.where(subnormal, np.copysign(np.zeros_like(value), value), value)
    return flushed


def _round_operand(value: Array | None, arithmetic: Arithmetic) -> Array | None:
    """A lane of lower precision may round its operands first."""
    if value is None or value.dtype.kind != "f":
        return value
    rounded = np.asarray(arithmetic.round(value))
    if arithmetic.largest > (most := np.finfo(value.dtype).max) and value.dtype == np.float32:
        np.clip(rounded, -most, most, out=rounded, where=np.isfinite(rounded))
    return rounded.astype(value.dtype)


def _spanning(expected: Expectation, other: Expectation) -> Expectation:
    """Widens `expected` until it admits all that `other` does."""
    if other.exact.shape != expected.exact.shape:
        return replace(expected, allowed=np.full(expected.exact.shape, np.inf))
    same = other.exact == expected.exact
    if expected.exact.dtype.kind == "f":
        same |= np.isnan(other.exact) & np.isnan(expected.exact)
        shift = np.where(same, 0.0, np.abs(other.exact - expected.exact))
    elif expected.exact.dtype.kind in "iu" and expected.exact.itemsize <= 2:  # the levels of a quantiser
        expected = replace(expected, exact=expected.exact.astype(np.float64))
        shift = np.abs(other.exact - expected.exact)
    else:
        shift = np.where(same, 0.0, np.inf)
    reach = np.where(np.isnan(shift) | other.undefined, np.inf, shift + other.allowed)
    return replace(expected, allowed=np.asarray(np.maximum(expected.allowed, reach)))


def _unless_overflowing(arithmetic: Arithmetic, expected: Expectation, tensor: Tensor) -> Expectation:
    if not is_float(tensor.dtype):
        return expected
    overflows = np.abs(expected.exact) + expected.allowed > arithmetic.largest
    return replace(expected, allowed=np.where(overflows, np.inf, expected.allowed))


def _rounded(output: Output) -> Output:
    """At lower precision even a copied float is rounded."""
    if isinstance(output, Moved) and output.value.dtype.kind == "f":
        return Exact(output.value.astype(np.float64), undefined=output.undefined)
    return output
