"""What the reference cannot read or infer costs no more than the operators that it touches."""

import numpy as np
import pytest

import difftest
from difftest.cases.generation import CaseSource
from difftest.formats.files import model_bytes, parse_model
from difftest.ops.cutting import cut
from difftest.ops.interpreter import Interpreter
from tests.ops.onnx.written import Written, f32, i64, onnx

X = f32([1, 2])


def with_unreadable(kind):
    """Its weights are [0, 2], stored in a way that only a runtime reads."""
    helper, types = onnx.helper, onnx.TensorProto
    nodes = "a = Tanh(x) v = Cast<to = 1>(w) b = Add(a, v) y = Exp(b)"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) {{ {nodes} }}'
    )
    if kind == "sparse":
        parts = helper.make_tensor("w", types.FLOAT, [1], [2]), helper.make_tensor("i", types.INT64, [1], [1])
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w"], sparse_value=helper.make_sparse_tensor(*parts, [2]))
        )
    else:
        data = b"\x00\x40" if kind == "raw float8" else [0, 2]
        model.graph.initializer.append(
            helper.make_tensor("w", types.FLOAT8E4M3FN, [2], data, raw=kind == "raw float8")
        )
    return model.SerializeToString()


KINDS = ["sparse", "float8", "raw float8"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_unreadable_tensor_is_written_back(kind):
    graph = parse_model(with_unreadable(kind))
    assert [graph.operator(site).name for site in Interpreter(graph).missing()] == ["Cast"]
    session = pytest.importorskip("onnxruntime").InferenceSession(model_bytes(cut(graph, 0, [1]).graph))
    assert session.run(None, {})[0].tolist() == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_unreadable_tensor_leaves_the_other_operators_judged(kind, tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "model.onnx").write_bytes(with_unreadable(kind))
    (result,) = difftest.check(
        tmp_path / "model.onnx", backends=["reference", "onnxruntime"], cases=2, seed=1, out=tmp_path / "out"
    ).models
    assert {
        (item.operators_judged, item.unjudged_operators)
        for item in result.comparisons
        if item.candidate == "onnxruntime:copy"
    } == {(3, ("Cast",))}


def test_inputs_are_found_behind_a_tensor_of_unknown_rank():
    nodes = """n = Constant<value = int64 {1}>() s = STFT(x, n, "", n)
        part = Gather<axis = 3>(s, n) y = Sqrt(part)"""
    graph = parse_model(Written(17, nodes, x=X[None]).data)
    assert not graph.subgraphs[0].output_tensors[0].is_ranked
    assert next(iter(CaseSource(graph, seed=1))).inputs[0].shape == (1, 2)


def test_a_rewritten_model_declares_the_inner_shapes_that_its_file_does():
    model = onnx.load_from_string(Written(17, "a = Neg(x) b = Abs(a) y = Exp(b)", x=X).data)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, ["n"]))
    graph = parse_model(model.SerializeToString())
    assert onnx.load_from_string(model_bytes(graph)).graph.value_info == model.graph.value_info
    assert not onnx.load_from_string(model_bytes(cut(graph, 0, [0, 1]).graph)).graph.value_info


@pytest.mark.parametrize(
    "model",
    [
        Written(
            16,
            'y = RoiAlign<coordinate_transformation_mode = "new">(x, r, i)',
            x=np.ones((1, 1, 2, 2), "f4"),
            r=f32([[0, 0, 1, 1]]),
            i=i64([0]),
        ),
        Written(9, 'y = Upsample<mode = "new">(x, s)', x=X, s=f32([2])),
    ],
    ids=repr,
)
def test_an_unknown_value_of_an_attribute_is_not_guessed_at(model):
    (reason,) = Interpreter(parse_model(model.data)).missing().values()
    assert "new" in reason
