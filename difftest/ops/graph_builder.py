"""A model that grows by one operator at a time.

Each tensor carries a sample value, which the reference interpreter computes. So a generator needs no shape
inference, results are quantised to their real range, and an invalid operator is noticed at once.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import DifftestError
from ..formats.graph import Array, Graph, Quantization, Tensor
from ..formats.pte.xnnpack_schema import NODES
from ..formats.storage import as_constant, dtype_name, is_float, is_handle
from ..formats.table import FORMATS
from ..formats.tflite.builder import quantized
from .choices import Choices
from .cutting import cut
from .inputs.use import Shape
from .interpreter import Interpreter
from .schemes import HYBRID, QUANTISED, dtype_of, scheme_of, spanning, stored
from .step import Step
from .table import USUAL_OPSET

T = TypeVar("T")

_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)  # around vector widths
_MOST_INPUT_ELEMENTS = 4096
_OPSETS = (21, 18, 13, 11, 10, 9, 7)
_PROBING_SCALE = 2.0**14  # coarse enough that no result saturates


class InvalidOperator(Exception):
    """The operator that a generator made is invalid, or too large."""


@dataclass(frozen=True, eq=False)
class Value:
    index: int
    tensor: Tensor
    sample: Array  # stored values

    @property
    def shape(self) -> Shape:
        return self.sample.shape

    @property
    def rank(self) -> int:
        return self.sample.ndim

    @property
    def quantization(self) -> Quantization | None:
        return self.tensor.quantization


class Out(NamedTuple):
    """A result's type. A quantised scheme without a quantisation gets one that spans the sample."""

    scheme: str
    quantization: Quantization | None = None
    dynamic: bool = False  # its shape depends on the inputs' values


def like(value: Value) -> Out:
    """With the same quantisation, as data movement needs."""
    return Out(scheme_of(value.tensor), value.quantization)


class GraphBuilder:
    """What a generator adds its operator to."""

    most_elements = 2**17  # of a result

    def __init__(
        self, format: str, choices: Choices, least_opset: int = USUAL_OPSET, most_opset: int | None = None
    ) -> None:
        self.format = format
        self.choices = choices
        self.generator = self.scheme = ""  # at work now
        opsets = [item for item in _OPSETS if least_opset <= item <= (most_opset or item)]
        self.opset = choices.pick(opsets or [least_opset]) if format == "onnx" else 0
        self.model: Any = FORMATS[format].module("builder").new_builder(format, self.opset)
        self.made: list[tuple[str, str]] = []  # each operator's name and scheme
        self.values: dict[int, Value] = {}
        self._unread: list[int] = []  # results

    # Choices.

    def option(self, name: str, options: Sequence[T]) -> T:
        """A choice that a hunt steers toward the options not yet tried. List the simplest first."""
        return self.choices.pick(options, f"{self.generator} {self.scheme} {name}")

    def flag(self, name: str) -> bool:
        return self.option(name, (False, True))

    def size(self, least: int = 1, most: int = _SIZES[-1]) -> int:
        return self.choices.pick([size for size in _SIZES if least <= size <= most] or [least])

    def shape(self, rank: int | range = range(1, 5), least: int = 1) -> Shape:
        rank = rank if isinstance(rank, int) else self.option("rank", rank)
        sizes: list[int] = []
        for axis in reversed(range(rank)):
            room = _MOST_INPUT_ELEMENTS // (math.prod(sizes) * least**axis)
            sizes.append(self.size(least, min(room, 9 if sizes and self.choices.chance(80) else room)))
        return tuple(reversed(sizes))

    def axis(self, rank: int, negative: bool = True) -> int:
        axis = self.choices.below(rank)
        return axis - rank if negative and self.flag("negative axis") else axis

    def random(self, shape: Sequence[int], low: float = -2.0, high: float = 2.0) -> Array:
        return np.asarray(np.random.default_rng(self.choices.below(2**16)).uniform(low, high, tuple(shape)))

    # Operands.

    def take(
        self,
        rank: int | range = range(1, 5),
        scheme: str = "",
        least: int = 1,
        fits: Callable[[Value], bool] = lambda value: True,
        shape: Callable[[], Sequence[int]] | None = None,
        low: float | None = None,
    ) -> Value:
        """The operator's main operand: an earlier result if one fits, else a new input.

        Its sizes are from `least` up. `shape` makes the shape of a new input that must satisfy `fits`.
        With `low`, it is always new, and its sample lies above that.
        """
        ranks = [rank] if isinstance(rank, int) else rank
        earlier = [
            value
            for value in self._computed(scheme)
            if low is None
            and value.rank in ranks
            and min(value.shape, default=least) >= least
            and fits(value)
        ]
        if earlier:
            return earlier[0] if not self.choices.chance(25) else self.choices.pick(earlier)
        return self.operand(shape() if shape else self.shape(rank, least), scheme, low, constant=False)

    def operand(
        self,
        shape: Sequence[int],
        scheme: str = "",
        low: float | None = None,
        high: float | None = None,
        constant: bool | None = None,
    ) -> Value:
        """A constant or an input of random values. Unless a range is given, it may be an earlier tensor."""
        scheme = scheme or self.scheme
        if constant is None and low is None and high is None:
            alike = [value for value in self._usable(scheme) if value.shape == tuple(shape)]
            if alike and self.choices.chance(40):
                return self.choices.pick(alike[::-1])
        dtype = dtype_of(scheme)
        reach = (
            9.0
            if "int" in dtype and scheme not in QUANTISED
            else self.choices.pick((2.0, 1.0, 6.0, 0.3, 20.0))
        )
        if low is None:
            low = (
                -reach
                * self.choices.pick((1, 0, 0.3) if scheme in QUANTISED else (1,))
                * (not scheme.startswith("uint"))
            )
        high = max(low, 0) + reach if high is None else high
        quantization = spanning(dtype, low, high) if scheme in QUANTISED else None
        return self.given(stored(self.random(shape, low, high), dtype, quantization), quantization, constant)

    def partner(
        self, value: Value, scheme: str = "", low: float | None = None, high: float | None = None
    ) -> Value:
        """An operand that broadcasts against `value`."""
        kind = self.option("broadcast", ("same", "scalar", "last", "ones", "suffix", "outer"))
        shape = {"same": value.shape, "scalar": (), "last": value.shape[-1:]}.get(kind, value.shape)
        if kind in ("ones", "suffix", "outer"):
            shape = tuple(1 if self.choices.chance(50) else size for size in value.shape)
            shape = shape[self.choices.below(value.rank + 1) :] if kind == "suffix" else shape
        if kind == "outer" and value.sample.size <= 512:
            shape = tuple(
                self.size(1, 4) if own == 1 else size for own, size in zip(value.shape, shape, strict=True)
            )
        return self.operand(shape, scheme, low, high)

    def given(
        self,
        values: Array,
        quantization: Quantization | None = None,
        constant: bool | None = None,
        dtype: str | None = None,
    ) -> Value:
        """These stored values as a constant, or as the sample of an input. By default, either."""
        dtype = dtype or dtype_name(values)
        if constant is None:
            constant = not self.flag(f"run-time operand {values.ndim}")
        tensor = Tensor(
            "", dtype, values.shape, None, quantization, as_constant(values, dtype) if constant else None
        )
        value = self.add(tensor, values)
        if not constant:
            self.model.inputs.append(value.index)
        return value

    def add(self, tensor: Tensor, sample: Array) -> Value:
        """Any other tensor, such as a variable."""
        self.model.add(tensor)
        index = len(self.model.tensors) - 1
        self.values[index] = Value(index, self.model.tensors[index], sample)
        return self.values[index]

    def _usable(self, scheme: str) -> list[Value]:
        wanted = "float32" if (scheme or self.scheme) == HYBRID else scheme or self.scheme
        return [
            value
            for value in self.values.values()
            if scheme_of(value.tensor) == wanted
            and value.sample.size
            and not (value.tensor.shape_signature or value.tensor.is_variable or value.tensor.is_primitive)
            and not value.tensor.dim_order
            and (value.quantization is None or _is_plain(value.tensor))
            and (not is_float(value.tensor.dtype) or np.abs(value.sample.astype(np.float64)).max() < 1e4)
        ]

    def _computed(self, scheme: str) -> list[Value]:
        """The newest first."""
        results = {index for operator in self.model.operators for index in operator.outputs}
        return [value for value in reversed(self._usable(scheme)) if value.index in results]

    # Operators.

    def op(self, name: str, operands: Sequence[Any], out: Out | str = "", /, **options: Any) -> Value:
        return self.emit(name, operands, [out], **options)[0]

    def emit(
        self,
        name: str,
        operands: Sequence[Any],
        outs: Sequence[Out | str],
        samples: Sequence[Array] | None = None,
        /,
        **options: Any,
    ) -> list[Value]:
        """Operands are Values, arrays that become constants, or None; for a program, its kernel's arguments.

        An out is a scheme, by default the generator's. `samples` are for an operator that cannot run alone.
        """
        types = [Out(out or self.scheme) if isinstance(out, str) else out for out in outs]
        arguments = [self._argument(item) for item in operands]
        indices = [self.add(_blank(out), np.zeros(())).index for out in types]
        if self.format == "pte" and name not in NODES:
            self.model.call(name, arguments, [self._argument(self.values[index]) for index in indices])
        else:
            self.model.operator(name, arguments, indices, **options)
        operator = self.model.operators[-1]
        if samples is None:
            self._calibrate(indices, types)
            samples = self._run()
        for index, sample, out in zip(indices, samples, types, strict=True):
            if sample.size > self.most_elements:
                raise InvalidOperator("its result is too large")
            signature = (-1,) * sample.ndim if out.dynamic else None
            self._retype(index, sample, shape=sample.shape, shape_signature=signature)
        self._unread = [index for index in self._unread if index not in operator.inputs] + indices
        self.made.append((operator.name, self.scheme))
        return [self.values[index] for index in indices]

    def _argument(self, item: Any) -> Any:
        if isinstance(item, Value):
            return self.model.reference_to(item.index) if self.format == "pte" else item.index
        return [self._argument(member) for member in item] if isinstance(item, list) else item

    def _retype(self, index: int, sample: Array, **changes: Any) -> None:
        self.model.tensors[index] = tensor = replace(self.model.tensors[index], **changes)
        self.values[index] = Value(index, tensor, sample)

    def _calibrate(self, indices: Sequence[int], types: Sequence[Out]) -> None:
        open_ = [out.scheme in QUANTISED and out.quantization is None for out in types]
        if not any(open_):
            return
        exact: list[Array] = []

        def execute(step: Step) -> list[Array]:
            expectations = step.expect()
            exact[:] = (item.exact for item in expectations)
            return [item.stored for item in expectations]

        self._run(execute)
        for index, steps, is_open in zip(indices, exact, open_, strict=True):
            if is_open:
                tensor = self.model.tensors[index]
                real = np.nan_to_num((steps - tensor.quantization.zero_points[0]) * _PROBING_SCALE).clip(
                    -1e4, 1e4
                )
                # Other inputs reach further than the sample, and a converter's range may be too narrow.
                slack = self.choices.pick((1.3, 2.0, 0.7))
                ends = (slack * float(real.min(initial=0)), slack * float(real.max(initial=0)))
                self._retype(index, steps, quantization=spanning(tensor.dtype, *ends))

    def _run(self, execute: Callable[[Step], list[Array]] | None = None) -> list[Array]:
        operator = self.model.operators[-1]
        part = cut(self.model.graph(), 0, [len(self.model.operators) - 1], outputs=operator.outputs)
        try:
            return Interpreter(part.graph).run(
                [self.values[index].sample for index in part.inputs], 0, execute
            )
        except DifftestError as error:
            raise InvalidOperator(f"{operator.name}: {error}") from None

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """Restores the model if InvalidOperator is raised."""
        owners = (self, self.model)
        saved = [
            {key: item.copy() for key, item in vars(owner).items() if isinstance(item, list | dict)}
            for owner in owners
        ]
        try:
            yield
        except InvalidOperator:
            for owner, state in zip(owners, saved, strict=True):
                vars(owner).update(state)
            raise

    def finish(self) -> Graph:
        """Its outputs are the results that nothing reads, and now and then an inner one."""
        outputs = [index for index in self._unread if not is_handle(self.values[index].tensor.dtype)]
        inner = [value.index for value in self._computed(self.scheme) if value.index not in outputs]
        if inner and self.choices.chance(15):
            outputs.append(self.choices.pick(inner))
        self.model.outputs.extend(outputs)
        graph: Graph = self.model.graph()
        return graph


def _blank(out: Out) -> Tensor:
    dtype = dtype_of(out.scheme)
    probing = quantized(_PROBING_SCALE, 128 * (dtype == "uint8")) if out.scheme in QUANTISED else None
    return Tensor("", dtype, (), quantization=out.quantization or probing)


def _is_plain(tensor: Tensor) -> bool:
    """Quantised as an activation may be."""
    assert tensor.quantization is not None
    return len(tensor.quantization.scales) == 1 and not (
        tensor.dtype == "int16" and tensor.quantization.zero_points[0]
    )
