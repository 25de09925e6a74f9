"""One-operator ExecuTorch programs, so that a test case takes one line.

CASES = [Aten("add.out", f32(1, 2), f32(3, 4), 2, gives=f32(7, 10))]
test_reference, test_runtime = tests_of(CASES)
"""

import atexit
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from difftest.cases.case import Case
from difftest.formats.files import model_bytes, parse_model
from difftest.formats.model import Model
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.storage import dtype_name, is_float
from difftest.lanes import discovery
from difftest.lanes.lane import Lane
from difftest.ops.arithmetic import OF_DTYPE
from difftest.ops.interpreter import Interpreter


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def noise(*shape, scale=3.0, seed=0, dtype=np.float32):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


@dataclass
class Const:
    values: np.ndarray


@cache
def runtime_lane():
    """One worker for all tests, or None."""
    if "executorch" not in discovery.registered():
        return None
    backend = discovery.registered_backend("executorch")
    if backend.version is None:
        return None
    scratch = Path(tempfile.mkdtemp(prefix="difftest-tests-"))
    lane = Lane(backend, "copy", scratch)
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    atexit.register(lane.retire)
    return lane


class Aten:
    """`args` are the schema's, without the outs. Arrays, also within lists, are inputs unless in a Const.

    `gives` is the right result, or a list of them, and sets the outs' types and shapes.
    `runtime` says why the real runtime is not held against it: it refuses the case, or is wrong.
    """

    def __init__(self, kernel, *args, gives, runtime="", tolerance=None):
        self.kernel = kernel if "::" in kernel else f"aten::{kernel}"
        self.args, self.runtime, self.tolerance = args, runtime, tolerance
        self.results = [np.asarray(item) for item in (gives if isinstance(gives, list) else [gives])]
        self.inputs = []
        program = ProgramBuilder()

        def argument(item):
            if isinstance(item, np.ndarray):
                self.inputs.append(item)
                return program.input(item.shape, dtype_name(item))
            if type(item) in (list, tuple):
                return [argument(member) for member in item]
            return item.values if isinstance(item, Const) else item

        arguments = [argument(item) for item in args]
        outputs = [program.tensor(result.shape, dtype_name(result)) for result in self.results]
        program.call(self.kernel, arguments, outputs)
        program.output(*outputs)
        self.program = program

    def __repr__(self):
        return f"{self.kernel.partition('::')[2]}-{(self.inputs or self.results)[0].dtype}"

    def graph(self):
        """As it comes back from a file."""
        return parse_model(model_bytes(self.program.graph()))

    def run(self):
        return Interpreter(self.graph()).run(self.inputs)

    def expected(self, arithmetic=None):
        """An Expectation for each output."""
        found = []

        def execute(step):
            found[:] = step.expect(arithmetic)
            return [expected.stored for expected in found]

        Interpreter(self.graph()).run(self.inputs, execute=execute)
        return found

    def accepts(self, actual, position=0):
        expected = self.expected()[position]
        return not expected.violations(np.asarray(actual, expected.stored.dtype)).any()

    def run_runtime(self):
        """The real runtime's Outcome."""
        lane = runtime_lane()
        if lane is None:
            pytest.skip("the executorch backend is not set up")
        with lane.open(Model(self.graph()), timeout=60) as loaded:
            return loaded.run([Case(tuple(self.inputs))])[0]

    def assert_reference_agrees(self):
        for actual, result in zip(self.run(), self.results, strict=True):
            assert (actual.dtype, actual.shape) == (result.dtype, result.shape)
            if is_float(dtype_name(result)):
                close = self.tolerance or 16 * OF_DTYPE[dtype_name(result)].unit
                np.testing.assert_allclose(actual.astype(float), result.astype(float), close, close)
            else:
                np.testing.assert_array_equal(actual, result)

    def assert_runtime_agrees(self):
        outcome = self.run_runtime()
        assert outcome.failure is None, outcome.failure
        for actual, expected in zip(outcome.outputs, self.expected(), strict=True):
            assert (actual.dtype, actual.shape) == (expected.stored.dtype, expected.stored.shape)
            judged = ~expected.undefined & np.isfinite(expected.allowed)
            assert judged.any() or actual.size == 0, "the bound judges nothing"
            wrong = expected.violations(actual)
            assert not wrong.any(), f"got {actual[wrong][:4]}, exact {expected.exact[wrong][:4]}"


def tests_of(cases):
    """Two tests: the reference gives each result, and the real runtime stays within the bound."""

    @pytest.mark.parametrize("case", cases, ids=repr)
    def reference(case):
        case.assert_reference_agrees()

    @pytest.mark.parametrize("case", [case for case in cases if not case.runtime], ids=repr)
    def runtime(case):
        case.assert_runtime_agrees()

    return reference, runtime


tests_of.__test__ = False
