"""Holds the reference interpreter against independent results: given values, or LiteRT's."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter

KERNEL_SETS = {
    "litert": OpResolverType.BUILTIN,
    "litert-builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "litert-ref": OpResolverType.BUILTIN_REF,
}


def as_read(model):
    """The graph as it comes back from a file."""
    return parse_model(model_bytes(model.graph() if isinstance(model, ModelBuilder) else model))


def run_reference(model, inputs):
    return Interpreter(as_read(model)).run(inputs)


def load_litert(model, kernels="litert-ref"):
    interpreter = LiteRT(
        model_content=model_bytes(as_read(model), "tflite"),
        experimental_op_resolver_type=KERNEL_SETS[kernels],
    )
    interpreter.allocate_tensors()

    def run(inputs):
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return run


def expect(oracle, inputs, observed=None, arithmetic=None):
    """The expectations of a one-operator model's outputs. The oracle keeps its state between calls."""
    found = []

    def execute(step):
        found[:] = step.expect(arithmetic, observed)
        return [expected.stored for expected in found]

    oracle.run(inputs, execute=execute)
    return found


def assert_litert_within_bounds(model, *cases, kernel_sets=tuple(KERNEL_SETS)):
    """Runs a one-operator model on a sequence of cases, each a list of inputs."""
    for kernels in kernel_sets:
        run, oracle = load_litert(model, kernels), Interpreter(as_read(model))
        for inputs in cases:
            outputs = run(inputs)
            for actual, expected in zip(outputs, expect(oracle, inputs, outputs), strict=True):
                assert (actual.dtype, actual.shape) == (expected.stored.dtype, expected.stored.shape), kernels
                judged = ~expected.undefined & np.isfinite(expected.allowed)
                assert judged.any() or actual.size == 0, "the bound judges nothing"
                wrong = expected.violations(actual)
                assert not wrong.any(), (
                    f"{kernels}: got {actual[wrong][:4]}, exact {expected.exact[wrong][:4]}"
                )
