"""TFLite weights with a scale for each block."""

import numpy as np
import pytest

from difftest.formats.graph import Tensor
from difftest.formats.storage import as_constant, integer_range
from difftest.formats.tflite.builder import ModelBuilder
from difftest.formats.tflite.details import BLOCKWISE, DETAILS, SCALES, ZERO_POINTS, Details
from difftest.ops.cutting import cut
from difftest.ops.interpreter import Interpreter
from tests.ops.harness import as_read, assert_litert_within_bounds, expect, run_reference
from tests.ops.single import i32, noise

STEPS = np.random.default_rng(0).uniform(0.01, 0.2, (4, 2)).astype(np.float16)


def constant(values, dtype, **facts):
    return Tensor("", dtype, values.shape, constant=as_constant(values, dtype), **facts)


def blockwise(name="FULLY_CONNECTED", dtype="int4", zeros=None, size=32):
    """Returns a model, and its real weights."""
    levels = np.random.default_rng(1).integers(*integer_range(dtype), (4, 64), endpoint=True)
    tensors = {SCALES: constant(STEPS, "float16")}
    tensors |= {} if zeros is None else {ZERO_POINTS: constant(zeros, "int32")}
    details = Details(BLOCKWISE, {"blockSize": size, ZERO_POINTS: -1}, tensors=tensors)
    model = ModelBuilder()
    weights = model.add(constant(levels, dtype, extras={DETAILS: details}))
    if name == "EMBEDDING_LOOKUP":
        model.output(model.op(name, [model.input([3], "int32"), weights], [3, 64], "float32"))
    else:
        model.output(model.op(name, [model.input([3, 64]), weights, None], [3, 4], op_version=12))
    return model, (levels - (0 if zeros is None else zeros.repeat(32, 1))) * STEPS.astype(float).repeat(32, 1)


@pytest.mark.parametrize("dtype", ["int4", "int2", "int8", "uint8"])
@pytest.mark.parametrize("zeros", [None, np.arange(8).reshape(4, 2) % 2])
def test_each_block_has_its_scale_and_zero_point(dtype, zeros):
    model, real = blockwise(dtype=dtype, zeros=zeros)
    np.testing.assert_allclose(run_reference(model, [noise(3, 64)])[0], noise(3, 64) @ real.T, rtol=1e-6)
    model, real = blockwise("EMBEDDING_LOOKUP", dtype, zeros)
    np.testing.assert_allclose(run_reference(model, [i32(3, 0, 3)])[0], real[[3, 0, 3]], rtol=1e-6)


def test_litert_is_within_bounds():
    cases = [noise(3, 64)], [np.eye(3, 64, dtype=np.float32)]
    assert_litert_within_bounds(blockwise()[0], *cases, kernel_sets=["litert", "litert-builtin"])
    assert_litert_within_bounds(blockwise("EMBEDDING_LOOKUP")[0], [i32(3, 0, 1)])


def test_the_scales_of_another_block_are_out_of_bounds():
    (model, real), x = blockwise(), noise(3, 64)
    swapped = real * (STEPS[:, ::-1] / STEPS).repeat(32, 1)
    assert expect(Interpreter(as_read(model)), [x])[0].violations(x @ swapped.T).mean() > 0.5


def test_a_part_takes_its_scales_along():
    graph, x = as_read(blockwise()[0]), noise(3, 64)
    assert np.array_equal(run_reference(cut(graph, 0, [0]).graph, [x])[0], run_reference(graph, [x])[0])
    assert len(as_read(graph).subgraphs[0].tensors) == len(graph.subgraphs[0].tensors)


@pytest.mark.parametrize(
    "model", [blockwise(size=16)[0], blockwise("ADD")[0]], ids=["misfit", "other operator"]
)
def test_other_uses_are_not_judged(model):
    (objection,) = Interpreter(as_read(model)).missing().values()
    assert "blockwise" in objection
