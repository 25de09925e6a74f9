"""ExecuTorch: nodes of the XNNPACK delegate."""

from __future__ import annotations

import numpy as np

from difftest.build import ProgramBuilder

from . import Example, example


@example("executorch", "XNNSquareRoot", case="The root of float16 -0", expected="-0", got="NaN")
def float16_root_of_negative_zero() -> Example:
    program = ProgramBuilder()
    result = program.tensor([2], "float16")
    program.operator("XNNSquareRoot", [program.input([2], "float16")], [result.index])
    program.output(result)
    return program, [np.array([0, -0.0], np.float16)]


@example(
    "executorch",
    "XNNExp",
    case="The exponential of float32 NaN",
    expected="NaN",
    got="A number",
    values="extreme",
)
def delegated_exp_of_nan() -> Example:
    program = ProgramBuilder()
    result = program.tensor([1])
    program.operator("XNNExp", [program.input([1])], [result.index])
    program.output(result)
    return program, [np.array([np.nan], np.float32)]
