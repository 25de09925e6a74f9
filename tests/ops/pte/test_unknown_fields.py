"""The older form of run-time quantisation, and the parts of a program that the reference does not know."""

import numpy as np
import pytest

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.graph import Constant, Site, Tensor
from difftest.formats.pte import xnnpack_schema, xnnpack_writer
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.pte.terms import DYNAMIC, LIMITS, SCALAR_TYPE
from difftest.formats.storage import as_constant
from difftest.formats.tflite.builder import quantized
from difftest.ops.interpreter import Interpreter
from tests.ops.harness import expect
from tests.ops.pte.harness import noise


def node(name, *constants, **options):
    program = ProgramBuilder()
    operands = [program.input([2, 4]), *(item and program.add(item) for item in constants)]
    result = program.tensor([2, 4])
    program.operator(name, operands, [result.index], **options)
    program.output(result)
    return program.graph()


def test_an_input_with_dq_datatype_may_be_rounded_to_8_bits(monkeypatch):
    plain = xnnpack_writer._Writer._plain

    def marking_the_input(self, tensor, datatype):
        value = plain(self, tensor, datatype)
        value.dq_datatype = xnnpack_schema.SIGNED_BYTES * (value.id_out == 0)
        return value

    monkeypatch.setattr(xnnpack_writer._Writer, "_plain", marking_the_input)
    weights = Tensor("", "int8", (4, 4), None, quantized([1.0] * 4), as_constant(np.eye(4), "int8"))
    graph, x = parse_model(model_bytes(node("XNNFullyConnected", weights, None))), noise(2, 4)
    (operator,) = graph.subgraphs[0].operators
    assert operator.options[DYNAMIC] == 1
    (expected,), step = expect(Interpreter(graph), [x]), np.abs(x).max(axis=1, keepdims=True) / 127
    assert not expected.violations(np.rint(x / step) * step).any()
    assert expected.violations(x + step).all()


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"flags": 2}, "flags 0x2"), ({LIMITS: (0.0, 0.5)}, "limits"), ({DYNAMIC: 1}, "run time")],
)
def test_a_field_that_a_kernel_does_not_read_leaves_its_node_unjudged(options, reason):
    (objection,) = Interpreter(parse_model(model_bytes(node("XNNSigmoid", **options)))).missing().values()
    assert reason in objection


def test_a_field_of_a_newer_schema_leaves_its_node_unjudged(monkeypatch):
    with monkeypatch.context() as newer:
        fields = xnnpack_schema.NODES["XNNSigmoid"] | {"slope": "uint"}
        for tables in (xnnpack_schema.NODES, xnnpack_schema.GRAPH):
            newer.setitem(tables, "XNNSigmoid", fields)
        content = model_bytes(node("XNNSigmoid", slope=2))
    (objection,) = Interpreter(parse_model(content)).missing().values()
    assert "newer schema" in objection


def test_a_program_is_rewritten_around_a_tensor_of_another_type():
    program, raw = ProgramBuilder(), Constant(np.arange(4, dtype=np.uint8))
    float8 = Tensor("", "float8", (4,), constant=raw, opaque="float8", extras={SCALAR_TYPE: 23})
    widened, result = program.tensor([4]), program.tensor([4])
    program.call("aten::_to_copy.out", [program.add(float8), False, None], [widened])
    program.call("aten::mul.out", [widened, program.input([4])], [result])
    program.output(result)
    graph = parse_model(model_bytes(parse_model(model_bytes(program.graph()))))
    assert list(Interpreter(graph).missing()) == [Site(0, 0)]
    assert [tensor.constant.raw.tolist() for tensor in graph.tensors() if tensor.opaque] == [[0, 1, 2, 3]]
