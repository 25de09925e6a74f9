"""One-operator models, so that a test case takes one line."""

from dataclasses import dataclass

import numpy as np

from difftest.formats.storage import dtype_name
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.ops.interpreter import Interpreter
from tests.ops.harness import KERNEL_SETS, as_read, assert_litert_within_bounds, expect, run_reference


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def noise(*shape, scale=3.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def levels(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


@dataclass
class Q:
    """A quantised input."""

    values: np.ndarray
    scale: float
    zero: int = 0


class Op:
    """Arrays and Qs are inputs, and lists and integers int32 constants. `out` is (dtype, scale, zero)."""

    def __init__(self, name, *operands, out=None, outputs=1, **options):
        self.name, self.operands, self.options = name, operands, options
        fed = [item for item in operands if isinstance(item, Q | np.ndarray)]
        self.inputs = [item.values if isinstance(item, Q) else item for item in fed]
        like = (fed[0].scale, fed[0].zero) if isinstance(fed[0], Q) else ()
        out = out or (dtype_name(self.inputs[0]), *like)
        self.types = out if isinstance(out, list) else [(out,) if isinstance(out, str) else out] * outputs

    def __repr__(self):
        return f"{self.name}-{self.inputs[0].dtype}"

    def model(self, shapes=None):
        model = ModelBuilder()

        def operand(item):
            if isinstance(item, Q):
                return model.input(
                    item.values.shape, item.values.dtype.name, quantized(item.scale, item.zero)
                )
            if isinstance(item, np.ndarray):
                return model.input(item.shape, dtype_name(item))
            return model.constant(np.array(item, np.int32))

        operands = [operand(item) for item in self.operands]
        outputs = [
            model.tensor(shape, dtype, quantized(*scale) if scale else None)
            for shape, (dtype, *scale) in zip(shapes or [()] * len(self.types), self.types, strict=True)
        ]
        model.operator(self.name, operands, outputs, **self.options)
        model.output(*outputs)
        return model

    def run(self):
        return run_reference(self.model(), self.inputs)

    def expected(self, arithmetic=None):
        return expect(Interpreter(as_read(self.model())), self.inputs, arithmetic=arithmetic)[0]

    def accepts(self, actual, arithmetic=None):
        expected = self.expected(arithmetic)
        return not expected.violations(np.asarray(actual, expected.stored.dtype)).any()

    def assert_litert_agrees(self, kernel_sets=tuple(KERNEL_SETS)):
        model = self.model([output.shape for output in self.run()])
        assert_litert_within_bounds(model, self.inputs, kernel_sets=kernel_sets)
