import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tfl

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.graph import Constant, Tensor
from difftest.formats.storage import as_constant, constant_value
from difftest.formats.tflite.builder import ModelBuilder, quantized
from tests.formats.samples import buffer, pack, run


def dense(size):
    return tfl.DimensionMetadataT(denseSize=size)


def compressed(kind, segments, indices):
    tag, vector = getattr(tfl.SparseIndexVector, kind), getattr(tfl, kind + "T")
    return tfl.DimensionMetadataT(
        format=tfl.DimensionType.SPARSE_CSR,
        arraySegmentsType=tag,
        arraySegments=vector(segments),
        arrayIndicesType=tag,
        arrayIndices=vector(indices),
    )


@pytest.mark.parametrize("kind", ["Int32Vector", "Uint16Vector", "Uint8Vector"])
@pytest.mark.parametrize("layout", ["rows", "columns", "both", "blocks", "strips"])
def test_sparse_constants_expand_as_on_litert(kind, layout):
    order, blocks, levels, count = {
        "rows": ([0, 1], [], [dense(4), compressed(kind, [0, 2, 2, 3, 4], [0, 5, 1, 3])], 4),
        "columns": ([1, 0], [], [dense(6), compressed(kind, [0, 1, 1, 3, 3, 3, 4], [3, 0, 2, 1])], 4),
        "both": ([0, 1], [], [compressed(kind, [0, 2], [1, 3]), compressed(kind, [0, 1, 3], [4, 0, 5])], 3),
        "blocks": (
            [0, 1, 2, 3],
            [0, 1],
            [dense(2), compressed(kind, [0, 1, 2], [1, 0]), dense(2), dense(3)],
            12,
        ),
        "strips": ([0, 1, 2], [1], [dense(4), compressed(kind, [0, 1, 1, 2, 3], [2, 0, 1]), dense(2)], 6),
    }[layout]
    sparsity = tfl.SparsityParametersT(traversalOrder=order, blockMap=blocks, dimMetadata=levels)
    tensors = [tfl.TensorT(shape=[4, 6], buffer=1, sparsity=sparsity), tfl.TensorT(shape=[4, 6])]
    densify = tfl.OperatorT(inputs=[0], outputs=[1])
    model = tfl.ModelT(
        version=3,
        operatorCodes=[tfl.OperatorCodeT(deprecatedBuiltinCode=tfl.BuiltinOperator.DENSIFY)],
        subgraphs=[tfl.SubGraphT(tensors=tensors, inputs=[], outputs=[1], operators=[densify])],
        buffers=[tfl.BufferT(), buffer(np.arange(1, count + 1, dtype=np.float32))],
    )
    graph = parse_model(pack(model))
    value = constant_value(graph.subgraphs[0].tensors[0])
    assert np.count_nonzero(value) == count
    np.testing.assert_array_equal(value, run(pack(model))[0])
    np.testing.assert_array_equal(value, run(model_bytes(graph))[0])


@pytest.mark.parametrize("shape", [(2, 8), (3, 5)])
def test_int4_constants_unpack_as_on_litert(shape):
    values = np.arange(-8, 8)[: np.prod(shape)].reshape(shape)
    model = ModelBuilder()
    model.output(
        model.op("DEQUANTIZE", [model.constant(values, quantized(1), dtype="int4")], shape, "float32")
    )
    content = model_bytes(model.graph())
    np.testing.assert_array_equal(run(content)[0], values)
    np.testing.assert_array_equal(constant_value(parse_model(content).subgraphs[0].tensors[0]), values)


@pytest.mark.parametrize(
    ("dtype", "raw", "values"),
    [
        ("int4", [0x8F, 0x07], [-1, -8, 7]),
        ("uint4", [0x8F, 0x07], [15, 8, 7]),
        ("int2", [0b11100100], [0, 1, -2, -1]),
        ("bfloat16", [0x80, 0x3F, 0x00, 0xC0], [1, -2]),
    ],
)
def test_narrow_types(dtype, raw, values):
    tensor = Tensor("t", dtype, (len(values),), constant=Constant(np.array(raw, np.uint8)))
    assert constant_value(tensor).tolist() == values
    assert as_constant(np.array(values), dtype).raw.tolist() == raw


def test_strings_as_on_litert():
    words = [b"one", b"", b"three"]
    model = ModelBuilder()
    model.output(model.op("GATHER", [model.constant(np.array(words)), np.arange(3, dtype=np.int32)]))
    content = model_bytes(model.graph())
    assert run(content)[0].tolist() == words
    assert constant_value(parse_model(content).subgraphs[0].tensors[0]).tolist() == words
