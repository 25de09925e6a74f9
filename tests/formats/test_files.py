import importlib
import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tfl

from difftest.errors import UnsupportedError
from difftest.formats.files import model_bytes, parse_model, read_model
from difftest.formats.graph import Entry
from difftest.formats.storage import constant_value
from difftest.formats.tflite.builder import ModelBuilder
from models.build import FOLDER
from tests.formats import samples
from tests.formats.samples import ONES, UNUSED, add_one, changed, contents, litert, pack, run

FOUR = np.arange(4, dtype=np.float32)


def circle_table(version, name, **fields):
    table = getattr(importlib.import_module(f"circle_schema.{version}.circle.{name}"), name + "T")()
    assert set(fields) <= set(vars(table))
    vars(table).update(fields)
    return table


def circle_model(version, opcode, tensor_type=0, **subgraph_fields):
    subgraph = circle_table(
        version,
        "SubGraph",
        tensors=[circle_table(version, "Tensor", shape=[2], type=tensor_type) for _ in range(2)],
        operators=[circle_table(version, "Operator", inputs=[0], outputs=[1])],
        inputs=[0],
        outputs=[1],
        **subgraph_fields,
    )
    codes = [circle_table(version, "OperatorCode", **opcode)]
    return pack(circle_table(version, "Model", operatorCodes=codes, subgraphs=[subgraph]), b"CIR0")


@pytest.mark.parametrize(
    ("source", "name", "format"),
    [("mlp.circle", "a.tflite", "circle"), ("loop.tflite", "a.circle", "tflite")],
)
def test_format_is_chosen_by_content(tmp_path, source, name, format):
    (tmp_path / name).write_bytes((FOLDER / source).read_bytes())
    assert read_model(tmp_path / name).format == format


def test_constants_are_aligned_read_only_views_of_the_file():
    path = FOLDER / "int8_cnn.tflite"
    content = path.read_bytes()
    tensors = [tensor for tensor in read_model(path).tensors() if tensor.constant]
    assert len(tensors) == 9
    for tensor in tensors:
        value, offset = constant_value(tensor), tensor.constant.offset
        assert not value.flags.writeable and not value.flags.owndata
        assert offset % 16 == 0
        assert content[offset : offset + value.nbytes] == value.tobytes()


@pytest.mark.parametrize(
    ("short", "full", "name"),
    [
        (-2, 0, "INSTANCE_NORM"),
        (-2, -2, "INSTANCE_NORM"),
        (0, -5, "GRU"),
        (127, -6, "RMS_NORM"),
        (127, 150, "GELU"),
        (28, 0, "TANH"),
        (127, 9999, "UNKNOWN_OPERATOR_9999"),
    ],
)
def test_circle_opcodes(short, full, name):
    graph = parse_model(circle_model("v0_10", {"deprecatedBuiltinCode": short, "builtinCode": full}))
    assert graph.subgraphs[0].operators[0].name == name


@pytest.mark.parametrize(("short", "full", "name"), [(18, 0, "MUL"), (0, 18, "MUL"), (127, 150, "GELU")])
def test_tflite_opcodes(short, full, name):
    codes = [tfl.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=full)]
    assert parse_model(changed(("model", "operatorCodes", codes))).subgraphs[0].operators[0].name == name


def test_old_circle_with_a_data_format():
    graph = parse_model(circle_model("v0_4", {"deprecatedBuiltinCode": 28}, dataFormat=1))
    assert [operator.name for _, operator in graph.operators()] == ["TANH"]


def test_circles_negative_type_is_repacked_by_name():
    graph = parse_model(circle_model("v0_10", {}, tensor_type=-1))
    repacked = tfl.ModelT.InitFromPackedBuf(model_bytes(graph, "tflite"), 0)
    assert repacked.subgraphs[0].tensors[0].type == tfl.TensorType.UINT4


def test_circles_own_operators_cannot_be_repacked():
    with pytest.raises(UnsupportedError, match="no operator INSTANCE_NORM"):
        model_bytes(parse_model(circle_model("v0_10", {"deprecatedBuiltinCode": -2})), "tflite")


def test_signatures_and_dynamic_dimensions_on_litert():
    model = ModelBuilder()
    second = model.subgraph()
    for key, subgraph, operator in (("negate", model, "NEG"), ("square", second, "SQUARE")):
        y = subgraph.tensor([-1, 2], name="y")
        subgraph.operator(operator, [subgraph.input([-1, 2], name="x")], [y])
        subgraph.output(y)
        model.signature(key, subgraph)
    graph = parse_model(model_bytes(model.graph()))
    assert graph.entries == (Entry(0, "negate"), Entry(1, "square"))
    assert graph.subgraphs[1].input_tensors[0].dynamic_axes == (0,)
    runtime, x = litert(model_bytes(graph)), FOUR.reshape(2, 2)
    assert runtime.get_input_details()[0]["shape_signature"].tolist() == [-1, 2]
    np.testing.assert_array_equal(runtime.get_signature_runner("negate")(x=x)["y"], -x)
    np.testing.assert_array_equal(runtime.get_signature_runner("square")(x=x)["y"], x * x)


def test_a_variable_tensor_keeps_its_state_on_litert():
    model, one = ModelBuilder(), np.ones((1, 1), np.float32)
    operands = [model.input([1, 1]), one, one, one[0], model.tensor([1, 1], variable=True)]
    model.output(model.op("RNN", operands))
    graph = parse_model(model_bytes(model.graph()))
    assert graph.is_stateful and not parse_model(changed()).is_stateful
    runtime, seen = litert(model_bytes(graph)), []
    for _ in range(3):
        runtime.set_tensor(0, one)
        runtime.invoke()
        seen.append(runtime.get_tensor(graph.subgraphs[0].outputs[0]).item())
    assert seen == [2, 4, 6]


def test_a_shared_buffer_stays_shared():
    graph = parse_model(changed((UNUSED, "buffer", 1)))
    tensors = graph.subgraphs[0].tensors
    assert tensors[ONES].constant is tensors[UNUSED].constant
    written = tfl.ModelT.InitFromPackedBuf(model_bytes(graph), 0).subgraphs[0].tensors
    assert written[ONES].buffer == written[UNUSED].buffer != 0


def test_an_empty_constant():
    model = ModelBuilder()
    model.output(model.op("CONCATENATION", [model.input([4]), np.zeros(0, np.float32)]))
    content = model_bytes(parse_model(model_bytes(model.graph())))
    np.testing.assert_array_equal(run(content, FOUR)[0], FOUR)


def test_a_constant_after_the_flatbuffer():
    model = add_one()
    model.buffers[1] = tfl.BufferT(offset=1024, size=16)
    content = pack(model).ljust(1024, b"\0") + FOUR.tobytes()
    graph = parse_model(content)
    tensor = graph.subgraphs[0].tensors[ONES]
    assert (tensor.constant.offset, tensor.constant.trailing) == (1024, True)
    np.testing.assert_array_equal(constant_value(tensor), FOUR)
    rewritten = model_bytes(graph)
    assert rewritten.endswith(FOUR.tobytes())
    assert tfl.ModelT.InitFromPackedBuf(rewritten, 0).buffers[1].offset == len(rewritten) - 16
    for either in (content, rewritten):
        np.testing.assert_array_equal(run(either, FOUR)[0], 2 * FOUR)


def test_metadata_and_an_appended_archive():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("labels.txt", "cat\ndog\n")
    content = changed(("model", "metadata", [tfl.MetadataT(name="note", buffer=1)]))
    graph = parse_model(content + archive.getvalue())
    assert contents(graph) == contents(parse_model(content))
    assert [(name, len(value.raw)) for name, value in graph.metadata] == [("note", 16)]


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_round_trip(format):
    content = samples.every_feature(format)
    assert model_bytes(parse_model(content)) == content


def test_corpus_agrees_with_the_object_api_and_survives_a_round_trip(corpus):
    paths = sorted([*corpus.glob("tflite/*.tflite"), *corpus.glob("circle/*.circle")])
    assert paths
    for path in paths:
        graph = read_model(path)
        written = model_bytes(graph)
        assert contents(parse_model(written)) == contents(graph), path
        assert as_object_api_sees(written) == as_object_api_sees(path.read_bytes()), path
        seen = [(tensor.name, tensor.shape, tensor.is_variable) for tensor in graph.tensors()]
        assert seen == [tensor[:3] for tensor in as_object_api_sees(written)[0]], path


def as_object_api_sees(content):
    root = tfl if content[4:8] == b"TFL3" else importlib.import_module("circle_schema.v0_10.circle.Model")
    model = root.ModelT.InitFromObj(root.Model.GetRootAs(content, 0))

    def items(vector):
        return () if vector is None else tuple(np.asarray(vector).tolist())

    def tensor(table):
        buffer = model.buffers[table.buffer]
        data = content[buffer.offset :][: buffer.size] if buffer.data is None else buffer.data.tobytes()
        scales = items(table.quantization and table.quantization.scale)
        return (table.name or b"").decode(), items(table.shape), table.isVariable, table.type, data, scales

    def operator(table):
        code = model.operatorCodes[table.opcodeIndex]
        options = {
            name: items(value) if isinstance(value, np.ndarray) else value
            for name, value in getattr(table.builtinOptions, "__dict__", {}).items()
        }
        number = min(code.builtinCode or code.deprecatedBuiltinCode, 127)
        return number, code.version, items(table.inputs), items(table.outputs), options

    return (
        [tensor(table) for subgraph in model.subgraphs for table in subgraph.tensors],
        [operator(table) for subgraph in model.subgraphs for table in subgraph.operators or ()],
    )
