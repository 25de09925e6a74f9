"""the operator cases that the onnx package ships: how many the reference claims, and gets wrong"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.cases.case import Case
from difftest.errors import ModelError, UndefinedError, UnsupportedError
from difftest.formats.files import parse_model
from difftest.formats.graph import Array
from difftest.formats.storage import dtype_name, is_float, numpy_dtype
from difftest.judge.error_propagation import Spread
from difftest.judge.tolerance import Tolerance
from difftest.ops.interpreter import Interpreter
from difftest.ops.rounding import Expectation
from difftest.ops.step import Step

from . import NotRunError, Ratio

# Alone, this is rounding: the expected result is then still within our bound or spread.
BEYOND_TOLERANCE = "our result is outside the case's tolerance"
# Expected results that are written out to four decimals, so that only the case's tolerance applies.
_ABBREVIATED = (
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_roialign_aligned_false",
    "test_roialign_aligned_true",
)


@dataclass(frozen=True)
class ShippedCase:
    name: str
    model: bytes
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]]
    rtol: float = 1e-3
    atol: float = 1e-7


def measure() -> Iterator[Ratio]:
    cases = shipped_cases()
    claimed = faults_of_claimed(cases)
    faults = {name: fault for name, fault in claimed.items() if fault}
    for name, fault in faults.items():
        print(f"  {name}: {fault}")
    yield Ratio("cases", len(cases))
    yield Ratio("claimed", len(claimed))
    rounded = list(faults.values()).count(BEYOND_TOLERANCE)
    yield Ratio("within our bound, but not its tolerance", rounded)
    yield Ratio("wrong", len(faults) - rounded, under=1)


def shipped_cases() -> list[ShippedCase]:
    try:
        from onnx.backend.test.case.node import collect_testcases
    except ImportError:
        raise NotRunError("it needs the onnx package") from None
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found: list[Any] = collect_testcases()
    return [
        ShippedCase(case.name, case.model.SerializeToString(), case.data_sets, case.rtol, case.atol)
        for case in found
    ]


def faults_of_claimed(cases: Sequence[ShippedCase]) -> dict[str, str]:
    """For each case that the reference does not refuse: what is wrong with its result, or ""."""
    claimed = {}
    for case in cases:
        try:
            claimed[case.name] = "; ".join(dict.fromkeys(_faults(case)))
        except UndefinedError as error:
            claimed[case.name] = str(error)
        except (UnsupportedError, ModelError):
            continue
    return claimed


def _faults(case: ShippedCase) -> Iterator[str]:
    graph = parse_model(case.model)
    oracle, body = Interpreter(graph), graph.subgraphs[0]
    for reason in oracle.missing().values():
        raise UnsupportedError(reason)
    for tensor in body.input_tensors:
        numpy_dtype(tensor.dtype)
    for given, results in case.data_sets:
        inputs, outputs = list(map(_array, given)), list(map(_array, results))
        expectations: dict[int, Expectation] = {}

        def execute(step: Step, found: dict[int, Expectation] = expectations) -> list[Array]:
            if step.site.subgraph == 0:
                found.update(zip(step.operator.outputs, step.expect(), strict=True))
            return step.compute()

        for index, ours, theirs in zip(body.outputs, oracle.run(inputs, 0, execute), outputs, strict=True):
            expected = expectations.get(index)
            if (dtype_name(ours), ours.shape) != (dtype_name(theirs), theirs.shape):
                yield f"gives {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
                return
            if not (_close(ours, theirs, case) | (expected.undefined if expected else False)).all():
                yield BEYOND_TOLERANCE
            is_bounded = len(body.operators) == 1 and case.name not in _ABBREVIATED
            if is_bounded and expected and expected.violations(theirs).any():
                yield "the expected result is outside our bound"
        if len(body.operators) > 1 or len(graph.subgraphs) > 1:
            spread = Spread(graph, [Case(tuple(inputs), extreme=True)], Tolerance())
            if spread.unexplained([outputs]):
                yield "the expected result is outside our spread"


def _array(value: Any) -> Array:
    from onnx import TensorProto, numpy_helper

    array = np.asarray(numpy_helper.to_array(value) if isinstance(value, TensorProto) else value)
    if array.dtype.name in ("int4", "uint4", "int2"):
        return array.astype(numpy_dtype(array.dtype.name))
    return np.char.encode(array.astype(str)) if array.dtype.kind in "OU" else array


def _close(ours: Array, theirs: Array, case: ShippedCase) -> Array:
    if not is_float(dtype_name(ours)):
        return np.asarray(ours == theirs)
    # The package's own runner allows bfloat16 two ULP.
    rtol = max(case.rtol, 2**-6) if dtype_name(ours) == "bfloat16" else case.rtol
    return np.isclose(ours.astype(np.float64), theirs.astype(np.float64), rtol, case.atol, equal_nan=True)
