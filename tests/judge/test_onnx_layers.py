"""Long sums and cuts, for ONNX models."""

import numpy as np
import pytest

import difftest
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.ops.cutting import cut
from tests.judge.test_pte_layers import BACKEND, weights

pytest.importorskip("onnx")


@pytest.mark.parametrize(
    ("name", "shape", "filters", "options"),
    [
        ("MatMul", (1, 8192), (8192, 4), {}),
        ("Gemm", (8192, 1), (4, 8192), {"transA": 1, "transB": 1}),
        ("Conv", (1, 4096, 2), (4, 4096, 2), {}),
    ],
)
def test_rounded_weights_in_a_long_sum_are_found(tmp_path, name, shape, filters, options):
    net, backend = OnnxBuilder(), tmp_path / "npu.py"
    net.output(net.op(name, [net.input(shape), weights(*filters)], **options))
    backend.write_text(BACKEND.format(weights="w.astype('f2').astype('f4')", results="run(x)"))
    settings = {"cases": 2, "seed": 1, "jobs": 1, "paths": ["copy"], "ranges": {"0": (1, 2)}}
    result = difftest.check(
        net.save(tmp_path / "net.onnx"), backends=["reference", backend], out=tmp_path / "out", **settings
    )
    assert [finding.operator.name for finding in result.models[0].findings] == [name]


def test_a_computed_tensor_without_elements_is_fed():
    net = OnnxBuilder()
    x = net.input((3,))
    empty = net.op("Slice", [x, np.array([0]), np.array([0])], (0,))
    net.output(net.op("Concat", [x, empty], axis=0))
    assert cut(net.graph(), 0, [1]).inputs == (x, empty)


@pytest.mark.parametrize(
    ("steps", "kinds"),
    [("np.arange(64, dtype='u1') % 4 // 3", []), ("1", ["biased-rounding"]), ("9", ["wrong-value"])],
)
def test_a_quantised_group_may_be_run_as_one_integer_kernel(tmp_path, steps, kinds):
    net, backend = OnnxBuilder(), tmp_path / "npu.py"
    x = net.op("DequantizeLinear", [net.input((64,), "uint8"), np.float32(0.02)], None, "float32")
    net.output(net.op("QuantizeLinear", [net.op("Tanh", [x]), np.float32(0.01)], (64,), "uint8"))
    backend.write_text(
        BACKEND.format(weights="w", results=f"[run(x)[0] + {steps}] if len(body.operators) == 3 else run(x)")
    )
    settings = {"cases": 2, "seed": 1, "jobs": 1, "paths": ["copy"], "out": tmp_path / "out"}
    result = difftest.check(net.save(tmp_path / "net.onnx"), backends=["reference", backend], **settings)
    assert [(item.kind, item.operator.name) for item in result.models[0].findings] == [
        (k, "Tanh") for k in kinds
    ]
    assert result.models[0].verdict == ("mismatch" if kinds else "rounding")
