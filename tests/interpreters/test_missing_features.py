"""What a runtime is too old for is told from what it breaks on."""

import os
from dataclasses import replace

import pytest

from difftest.formats.files import read_model, write_model
from difftest.formats.model import open_model
from difftest.lanes.discovery import resolve
from difftest.lanes.lane import Lane
from difftest.lanes.outcome import Failure, FailureKind
from tests.scripts import add_model


def failure_of(backend, model, path="copy"):
    lane = Lane(resolve([backend], model.parent)[0], path, model.parent)
    try:
        with lane.open(open_model(model)) as loaded:
            return loaded.load()
    finally:
        lane.retire()


def onnx_model(folder, node, versions='ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]'):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    text = f"<{versions}> g (float[2] x, bool[2] b) => (float[2] y) {{ y = {node} }}"
    onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ["Relu(x)", 'ir_version: 60, opset_import: ["": 17]'],
        ["Relu(x)", 'ir_version: 8, opset_import: ["": 99]'],
        ["Later(x)"],
        ["com.microsoft.Later(x)"],
        ["com.microsoft.Gelu<later = 1>(x)"],
        [f"com.microsoft.Gelu({', '.join(['x'] * 40)})"],
        ["com.microsoft.Gelu(b)"],
    ],
)
def test_onnxruntime_names_what_is_newer_than_it(tmp_path, model):
    failure = failure_of("onnxruntime", onnx_model(tmp_path, *model))
    assert failure.names_a_missing_feature, failure.explanation


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"version": 99}, {"name": "Later", "is_custom": True}])
def test_litert_names_what_is_newer_than_it(tmp_path, change):
    graph = read_model(add_model(tmp_path / "add.tflite"))
    (body,) = graph.subgraphs
    body = replace(body, operators=(replace(body.operators[0], **change),))
    write_model(replace(graph, subgraphs=(body,)), tmp_path / "new.tflite")
    failure = failure_of("litert", tmp_path / "new.tflite")
    assert failure.names_a_missing_feature, failure.explanation


@pytest.mark.parametrize(
    ("is_missing", "message"),
    [
        (True, "FAIL : Unsupported model IR version: 10, max supported IR version: 9"),
        (True, "ONNX Runtime only *guarantees* support for models stamped with official released onnx opset"),
        (True, "Error Unrecognized attribute: accuracy_level for operator MatMulNBits"),
        (True, "Op builtin_code out of range: 209. Are you using old TFLite binary with newer model?"),
        (True, "(lhs_data->type == kTfLiteFloat32 && rhs_data->type == kTfLiteInt8) was not true."),
        (True, "add.cc:112 input1->type != input2->type (INT8 != FLOAT32)"),
        (False, "Op (TopK) [ShapeInferenceError] K input must be a one-dimensional tensor of size 1."),
        (False, "reshape.cc:92 num_input_elements != num_output_elements (4 != 8)"),
        (False, "Node input 't3' is not a graph input, initializer, or output of a previous node."),
    ],
)
def test_messages_of_old_versions(is_missing, message):
    assert Failure(FailureKind.REFUSED, message).names_a_missing_feature == is_missing


# Each takes something from the installed runtime, in its worker, that an old version lacks too.
@pytest.mark.parametrize(
    ("backend", "path", "removal", "named"),
    [
        ("litert", "cache-cold", "import sys; sys.modules['ai_edge_litert.options'] = None", "options"),
        (
            "litert",
            "cache-cold",
            "from ai_edge_litert import options\n"
            "class CpuOptions:\n    __module__ = options.__name__\n    def __init__(self, num_threads): ...\n"
            "options.CpuOptions = CpuOptions",
            "xnnpack_weight_cache_path",
        ),
        (
            "onnxruntime",
            "no-copy",
            "import onnxruntime; del onnxruntime.SessionOptions.add_session_config_entry",
            "add_session_config_entry",
        ),
        (
            "onnxruntime",
            "opt-layout",
            "import onnxruntime; del onnxruntime.GraphOptimizationLevel.ORT_ENABLE_LAYOUT",
            "ORT_ENABLE_LAYOUT",
        ),
    ],
)
def test_a_call_that_the_installed_version_lacks_is_declined(
    tmp_path, monkeypatch, backend, path, removal, named
):
    model = add_model(tmp_path / "add.tflite") if backend == "litert" else onnx_model(tmp_path, "Relu(x)")
    (tmp_path / "sitecustomize.py").write_text(removal)
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    failure = failure_of(backend, model, path)
    assert failure.kind is FailureKind.REFUSED and failure.is_deliberate
    assert named in failure.message
