import numpy as np
import pytest

import difftest
from tests.runtimes import downloaded

# [CLS] the quick brown fox jumps over the lazy dog . [SEP]
TOKENS = np.array([[101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102]])
FEED = {"input_ids": TOKENS, "attention_mask": np.ones_like(TOKENS), "token_type_ids": np.zeros_like(TOKENS)}


def tensors_of(path, names):
    """As ONNX Runtime computes them, with no optimiser and with sums that do not saturate."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model, options = onnx.load(path), onnxruntime.SessionOptions()
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            shifted = (onnx.numpy_helper.to_array(tensor).astype(np.int16) + 128).astype(np.uint8)
            tensor.CopyFrom(onnx.numpy_helper.from_array(shifted, tensor.name))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(names, FEED), strict=True))


def decibels(wanted, given):
    return 10 * np.log10(np.sum(wanted.astype(float) ** 2) / np.sum((given - wanted).astype(float) ** 2))


def test_the_public_int8_model_passes_with_the_figures_of_an_independent_calculation(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnx = pytest.importorskip("onnx")
    source, converted = (
        downloaded("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    )
    options = {"backends": ["reference"], "paths": "copy", "cases": 0, "out": tmp_path}
    (model,) = difftest.check(converted, against=source, data=FEED, **options).models
    assert model.verdict == "rounding"

    layers = {layer.tensor: layer for item in model.comparisons for layer in item.layers}
    graph = onnx.load(source).graph
    weights = {item.name: onnx.numpy_helper.to_array(item) for item in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    names = list(dict.fromkeys(name for node in nodes for name in (node.input[0], node.output[0])))
    plain, quantised = tensors_of(source, names), tensors_of(converted, names)
    assert len(nodes) == 36
    for node in nodes:
        layer, given = layers[node.output[0]], quantised[node.output[0]]
        assert layer.sqnr_db == pytest.approx(decibels(plain[node.output[0]], given), abs=0.5)
        local = quantised[node.input[0]] @ weights[node.input[1]]
        assert layer.local_sqnr_db == pytest.approx(decibels(local, given), abs=0.5)
