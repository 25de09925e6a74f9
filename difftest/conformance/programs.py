"""The samples that are ExecuTorch programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array, Tensor
from ..formats.pte.builder import ProgramBuilder
from ..formats.storage import numpy_dtype
from .sample import Sample, known_case, ramp


def _addition(name: str, shape: Sequence[int], values: Sequence[Array], dynamic: bool = False) -> Sample:
    program, weights = ProgramBuilder(), np.asarray(ramp(*shape[-1:]) / 2)
    program.output(program.op("aten::add.out", [program.input(shape, dynamic=dynamic), weights, 1]))
    return Sample(name, program.graph(), [known_case([x], [np.asarray(x + weights)]) for x in values])


def _dtype(dtype: str) -> Sample:
    program = ProgramBuilder()
    program.output(program.op("aten::permute_copy.out", [program.input([2, 3], dtype), [1, 0]], [3, 2]))
    x = np.array([[0, 1, -2], [100, 0, -128]]).astype(numpy_dtype(dtype))
    return Sample(dtype, program.graph(), [known_case([x], [x.T.copy()])])


def _order() -> Sample:
    program, x, y = ProgramBuilder(), ramp(4), 3 * ramp(4)
    program.input([4])
    a, b = program.input([4]), program.input([4])
    difference, product = program.op("aten::sub.out", [b, a, 1]), program.op("aten::mul.out", [a, b])
    program.output(product, difference)
    return Sample("order", program.graph(), [known_case([-x, y, x], [x * y, x - y])])


def _primitives() -> Sample:
    program, x = ProgramBuilder(), ramp(4)
    first, alpha = program.input([4]), program.scalar_input(3)
    program.output(program.op("aten::add.out", [first, x, alpha]), alpha)
    return Sample("primitives", program.graph(), [known_case([x, np.array(3)], [4 * x, np.array(3)])])


def _channels_last() -> Sample:
    program, x = ProgramBuilder(), ramp(1, 2, 3, 4)
    tensor = Tensor("", "float32", x.shape, dim_order=(0, 2, 3, 1), is_bounded=True)
    source, plain, same = program.add(tensor), program.tensor(x.shape), program.add(tensor)
    program.inputs.append(source.index)
    program.call("dim_order_ops::_to_dim_order_copy.out", [source, False, [0, 1, 2, 3]], [plain])
    program.call("aten::neg.out", [source], [same])
    program.output(plain, same)
    return Sample("channels-last", program.graph(), [known_case([x], [x, -x])])


def _state() -> Sample:
    program, x = ProgramBuilder(), ramp(4)
    state = program.constant(x, variable=True)
    total = program.op("aten::add.out", [state, program.input([4]), 1])
    program.call("aten::copy_", [state, total, False], [state])
    program.output(total)
    cases = [known_case([x], [2 * x]), known_case([x], [3 * x], fresh=False), known_case([x], [2 * x])]
    return Sample("state", program.graph(), cases)


def _methods() -> Sample:
    program, x = ProgramBuilder("sum"), ramp(4)
    program.output(program.op("aten::add.out", [program.input([4]), x, 1]))
    other = program.method("product")
    other.output(other.op("aten::mul.out", [other.input([4]), x]))
    return Sample("signatures", program.graph(), [known_case([x], [x * x], 1), known_case([x], [x + x])])


def _unknown_operator() -> Sample:
    program = ProgramBuilder()
    program.output(program.op("nobody::has_this.out", [program.input([4])]))
    return Sample("refusal", program.graph(), [Case((ramp(4),))])


def programs() -> Iterator[Sample]:
    yield _addition("basic", [4], [ramp(4), -2 * ramp(4), ramp(4)])
    yield _addition("layout", [1, 2, 3, 4], [ramp(1, 2, 3, 4)])
    yield _addition("scalar", [], [ramp()])
    yield _addition("dynamic", [3, 4], [ramp(1, 4), ramp(3, 4), ramp(2, 4)], dynamic=True)
    yield from map(_dtype, ("int8", "uint8", "int16", "int32", "int64", "bool", "float16", "bfloat16"))
    for build in (_order, _primitives, _channels_last, _state, _methods, _unknown_operator):
        yield build()
