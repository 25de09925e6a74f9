import json
from dataclasses import replace

import numpy as np
import pytest

from difftest.formats.files import model_bytes, parse_model, read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.report import html
from difftest.report.answer import model_lines
from difftest.results import OperatorRef, Result
from tests.formats.onnx import samples
from tests.report import samples as reports


def named_dense():
    proto = samples.dense()
    for node in proto.graph.node:
        node.name = f"/layer/{node.op_type}"
    return proto


@pytest.mark.parametrize("is_ort", [False, True])
def test_an_onnx_node_keeps_its_name_when_read_and_written(is_ort, tmp_path):
    path = samples.saved(named_dense(), tmp_path / "net.onnx")
    graph = read_model(samples.as_ort(path) if is_ort else path)
    for read in (graph, parse_model(model_bytes(graph))):
        assert read.subgraphs[0].operators[-1].node == "/layer/Neg"


def test_a_name_that_is_written_twice_still_loads(tmp_path):
    graph = parse_model(named_dense().SerializeToString())
    [body] = graph.subgraphs
    alike = replace(body, operators=tuple(replace(item, node="same") for item in body.operators))
    (path := tmp_path / "net.onnx").write_bytes(model_bytes(replace(graph, subgraphs=(alike,))))
    [y] = samples.outputs(path, samples.X)
    np.testing.assert_array_equal(y, -(samples.X @ samples.WEIGHTS + samples.X[0]))
    assert read_model(path).subgraphs[0].operators[0].node == "same"


def test_a_finding_names_the_node_inertly_and_its_fingerprint_does_not(judged, tampering):
    script, results = tampering("if 'COS' in ops: y[0] += 1"), []
    for name in ("head/cos", "\x1b[2J" + "long;" * 100):
        model = ModelBuilder()
        model.output(y := model.tensor([8], name=name))
        model.operator("COS", [model.op("TANH", [model.input([8])])], [y])
        results.append(judged(model, script))
        assert results[-1].findings[0].operator.node == name
    plain, awkward = (model_lines(result)[1] for result in results)
    assert plain == '  npu:copy is wrong at operator 1, COS "head/cos" (float32[8])'
    assert awkward.isprintable() and len(awkward) < 160
    assert results[0].findings[0].fingerprint == results[1].findings[0].fingerprint


def test_the_page_names_the_nodes_of_the_failing_part():
    assert "COS &#34;/head/Cos&#34; at 1" in html.render(reports.run(reports.model("mismatch")))


def test_a_report_without_node_names_still_opens():
    text = json.dumps(reports.run(reports.model("mismatch")).to_json())
    assert '"node": "/head/Cos"' in text
    old = Result.from_json(json.loads(text.replace(', "node": "/head/Cos"', "")))
    assert old.models[0].findings[0].operator == OperatorRef(1, "COS", output="float32[4]")
