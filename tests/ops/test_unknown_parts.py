"""What the reference does not know of a TFLite or Circle model costs only the operators that have it."""

from dataclasses import replace

import numpy as np
import pytest

from difftest.formats.graph import Site, Tensor
from difftest.formats.storage import as_constant
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.formats.tflite.details import DETAILS, VERBATIM, Details
from difftest.formats.tflite.options import UnknownValue
from difftest.formats.tflite.schema import schema_of
from difftest.ops.interpreter import Interpreter
from difftest.ops.table import table_of
from tests.ops.harness import as_read

FORMATS = ("tflite", "circle")


def sum_then_tanh(format="tflite", weights=None, **changes):
    model = ModelBuilder(format)
    operands = [model.input([4]), np.ones(4, np.float32) if weights is None else model.add(weights)]
    model.output(model.op("TANH", [model.op("ADD", operands)]))
    model.operators[0] = replace(model.operators[0], **changes)
    return model


def objection_to_first(graph):
    missing = Interpreter(graph).missing()
    assert list(missing) == [Site(0, 0)]
    return missing[Site(0, 0)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"options": {"fused_activation_function": UnknownValue(9)}}, "unknown value 9"),
        ({"options": {"beta": 2.0}, "options_table": "SoftmaxOptions"}, "of another operator"),
    ],
)
def test_an_unknown_option_leaves_its_operator_unjudged(format, changes, reason):
    assert reason in objection_to_first(as_read(sum_then_tanh(format, **changes)))


def test_an_option_that_no_kernel_reads_leaves_its_operator_unjudged():
    model = ModelBuilder()
    operands = [model.input([1, 4]), np.ones((2, 4), np.float32), None]
    model.output(model.op("FULLY_CONNECTED", operands, [1, 2], quant_spec=b"new"))
    assert '"quant_spec"' in objection_to_first(as_read(model))


@pytest.mark.parametrize("format", FORMATS)
def test_a_field_of_a_newer_schema_leaves_its_operator_unjudged(format, monkeypatch):
    def pack_with_a_third_field(self, builder):
        builder.StartObject(3)
        builder.PrependInt32Slot(2, 7, 0)
        return builder.EndObject()

    as_read(sum_then_tanh(format))  # by which the reader learns the real number of fields
    monkeypatch.setattr(schema_of(format).find("AddOptionsT"), "Pack", pack_with_a_third_field)
    assert '"field 2"' in objection_to_first(as_read(sum_then_tanh(format)))


@pytest.mark.parametrize(
    ("format", "facts", "reason"),
    [
        ("tflite", {"extras": {VERBATIM: ("tflite", {"type": 99})}}, "unknown element type 99"),
        ("circle", {"extras": {VERBATIM: ("circle", {"compressionType": 1})}}, "compressed weights"),
        (
            "tflite",
            {"extras": {DETAILS: Details("CustomQuantization", {"custom": [1]})}},
            "CustomQuantization",
        ),
        ("circle", {"extras": {DETAILS: Details("MXQuantization", {"axis": 0})}}, "MXQuantization"),
        ("tflite", {"quantization": quantized(np.inf)}, "not finite"),
    ],
)
def test_a_model_is_rewritten_around_an_unreadable_tensor(format, facts, reason):
    weights = Tensor("w", "int8", (4,), constant=as_constant(np.arange(4), "int8"), **facts)
    assert reason in objection_to_first(as_read(as_read(sum_then_tanh(format, weights))))


@pytest.mark.parametrize("format", FORMATS)
def test_no_option_of_a_builder_is_unknown(format):
    """The builder states every option, and some have a default that is not zero."""
    model, table = ModelBuilder(format), table_of(format)
    for name, record in table.items():
        if record.kernel and name in schema_of(format).codes("BuiltinOperator"):
            model.operator(name, [], [])
            assert table.objection(record, model.finish(), model.operators[-1]) is None, name
