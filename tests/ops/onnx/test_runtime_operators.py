"""The attributes and optional operands of ONNX Runtime's own operators, held against that runtime."""

import os
from itertools import islice

import numpy as np
import pytest

from difftest.cases.generation import CaseSource
from difftest.formats.files import read_model
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.storage import dtype_name
from difftest.ops.interpreter import Interpreter
from tests.ops.harness import expect

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def levels(*shape, dtype="u1"):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.01, 0.03, shape), "f4")


def ints(values, dtype="i4"):
    return np.array(values, dtype)


class Form:
    """An operator on constants, but for its first operand. A pair is an array and its type in the file."""

    def __init__(self, name, *operands, outputs=("float32",), version=21, **attributes):
        self.name = (
            name if "Layer" in name and name.startswith(("Simpl", "Layer")) else f"com.microsoft.{name}"
        )
        self.operands, self.outputs, self.opset, self.attributes = operands, outputs, version, attributes
        self.fed = next(at for at, item in enumerate(operands) if isinstance(item, np.ndarray))
        self.inputs = [operands[self.fed]]

    def __repr__(self):
        return "-".join([self.name.rpartition(".")[2], *self.attributes])

    def save(self, folder):
        model = OnnxBuilder(self.opset)
        operands = [
            model.constant(item[0], dtype=item[1]) if isinstance(item, tuple) else item
            for item in self.operands
        ]
        operands[self.fed] = model.input(self.inputs[0].shape, dtype_name(self.inputs[0]))
        outputs = [model.tensor(None, dtype) for dtype in self.outputs]
        model.operator(self.name, operands, outputs, **self.attributes)
        model.output(*outputs)
        return model.save(folder / "model.onnx")


def floats_out(count):
    return ("float32",) * count


def multi_head(queries, keys, *more, outputs=1, split=False, **attributes):
    shape = (2, 2, keys, 4) if split else (2, keys, 8)
    operands = [floats(2, queries, 8), floats(*shape), floats(*shape), *more]
    return Form("MultiHeadAttention", *operands, outputs=floats_out(outputs), num_heads=2, **attributes)


def self_attention(*more, outputs=1, **attributes):
    width = sum(attributes.get("qkv_hidden_sizes", [24]))
    operands = [floats(2, 3, 5), floats(5, width), floats(width), *more]
    return Form("Attention", *operands, outputs=floats_out(outputs), num_heads=2, **attributes)


def grouped(batch, tokens, past, *more, lengths=None, room=None, **attributes):
    caches = [floats(batch, 1, room or past, 16) if room or past else None for _ in range(2)]
    operands = [floats(batch, tokens, 32), floats(batch, tokens, 16), floats(batch, tokens, 16), *caches]
    operands += [ints(lengths or [past + tokens] * batch) - 1, ints(past + tokens), *more]
    attributes |= {"num_heads": 2, "kv_num_heads": 1}
    return Form("GroupQueryAttention", *operands, outputs=floats_out(3), **attributes)


def q_linear(name, x, step=0.02, **attributes):
    grids = [scales(), levels(), np.array(step, "f4"), ints(128 * (name != "Softmax"), "u1")]
    return Form(f"QLinear{name}", x, *grids, outputs=["uint8"], **attributes)


def gather(table, *more, **attributes):
    return Form("GatherBlockQuantized", (table[0], table[1]), ints([[1, -1, 0]], "i8"), *more, **attributes)


def nibbles(dtype, *shape):
    return levels(*shape, dtype="u1" if dtype == "uint4" else "i1") >> 4, dtype


def n_bits(bits, *more, **attributes):
    operands = [floats(3, 40), levels(5, 3, 2 * bits), scales(5, 3), *more]
    return Form("MatMulNBits", *operands, K=40, N=5, bits=bits, block_size=16, **attributes)


def gemm(**attributes):
    return Form("FusedGemm", floats(3, 4), floats(4, 5), floats(3, 1), **attributes)


PAST = [floats(2, 2, 3, 4), floats(2, 2, 3, 4)]
ANGLES = [floats(32, 8), floats(32, 8)]
TABLES = [floats(9, 4), floats(6, 4), floats(2, 4), floats(4), floats(4)]
GROUPS = RANDOM.permutation(40).astype("i4") // 16
IDS = ints([[1, 5, 8], [0, 2, 2]])

FORMS = [
    *(multi_head(queries, keys, unidirectional=1) for queries, keys in ((2, 5), (5, 2), (1, 4), (3, 3))),
    multi_head(3, 5, unidirectional=1, split=True),
    multi_head(3, 3, unidirectional=2),
    multi_head(2, 4, None, None, None, *PAST, outputs=3, unidirectional=1),
    multi_head(1, 4, None, None, None, *PAST, outputs=3, unidirectional=1),
    multi_head(2, 2, None, None, None, *PAST, outputs=4, scale=0.7),
    multi_head(
        2, 3, None, ints([[1, 0, 1], [1, 1, 0]]), floats(2, 1, 2, 3), outputs=4, mask_filter_value=-2.0
    ),
    multi_head(3, 5, floats(24), split=True),
    multi_head(3, 5, outputs=3, split=True),
    multi_head(3, 5, floats(24), outputs=3),
    multi_head(3, 3, None, ints([[0, 1, 1], [1, 0, 2]]), unidirectional=1, mask_filter_value=-2.0),
    multi_head(3, 3, None, ints([[0, 1, 1], [1, 0, -1]]), unidirectional=1),
    multi_head(3, 3, None, levels(2, 3, 3).astype("i4") % 2, unidirectional=1, mask_filter_value=-1.0),
    multi_head(3, 5, None, ints([2, 4]), mask_filter_value=-1.0),
    self_attention(ints([3, 1, 1, 2]), mask_filter_value=-1.0),
    self_attention(ints([[1], [0]])),
    self_attention(ints([2, 3]), unidirectional=1, mask_filter_value=-1.0),
    self_attention(None, None, floats(1, 2, 3, 3), qkv_hidden_sizes=[8, 8, 4]),
    self_attention(None, floats(2, 2, 2, 4, 4), outputs=2, unidirectional=1),
    self_attention(outputs=2, rotary_embedding_dim=32),
    Form(
        "QAttention",
        *(levels(2, 3, 5), levels(5, 24), floats(24), scales(), scales(24) / 4),
        *(ints([[1, 1, 0], [0, 1, 1]]), levels(), levels(24)),
        num_heads=2,
        mask_filter_value=-1.0,
        scale=0.1,
    ),
    grouped(2, 3, 0, *ANGLES, ints([[4, 9, 1], [7, 7, 7]], "i8"), do_rotary=1),
    grouped(2, 1, 3, *ANGLES, ints([[9], [2]], "i8"), do_rotary=1),
    grouped(1, 3, 2, *ANGLES, ints([[4, 9, 1]], "i8"), do_rotary=1),
    grouped(1, 3, 2, *ANGLES, ints([[4, 9, 1, 5, 5]], "i8"), do_rotary=1),
    grouped(2, 3, 0, *ANGLES, lengths=[3, 2], do_rotary=1, rotary_interleaved=1),
    grouped(2, 1, 4, *ANGLES, lengths=[5, 2], room=8, do_rotary=1),
    grouped(1, 3, 0, *ANGLES, do_rotary=2),
    grouped(1, 3, 0, *ANGLES, do_rotary=1, rotary_interleaved=2),
    *(grouped(1, 3, 2, local_window_size=size) for size in (1, 2)),
    grouped(1, 3, 2, None, None, None, floats(1, 2, 3, 5), softcap=1.5),
    grouped(2, 1, 4, None, None, None, floats(1, 1, 1, 5), lengths=[5, 2], room=8),
    grouped(1, 3, 2, None, None, None, None, floats(2), smooth_softmax=0, local_window_size=2),
    grouped(1, 3, 2, smooth_softmax=1, softcap=-1.0),
    grouped(1, 3, 2, causal=0),
    grouped(2, 3, 0, lengths=[3, 2], causal=0),
    grouped(1, 3, 2, qk_norm_epsilon=0.5, kv_cache_bit_width=0),
    Form("RotaryEmbedding", floats(2, 3, 32), ints(4, "i8"), *ANGLES),
    Form("RotaryEmbedding", floats(2, 3, 32), ints([4], "i8"), *ANGLES, interleaved=2),
    Form("RotaryEmbedding", floats(2, 3, 32), ints([4], "i8"), *ANGLES, scale=1.0, is_packed_batching=0),
    Form(
        "RotaryEmbedding",
        floats(2, 2, 3, 24),
        IDS.astype("i8"),
        *ANGLES,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    Form("RotaryEmbedding", floats(2, 2, 3, 16), IDS.astype("i8"), *ANGLES),
    *(q_linear("Softmax", levels(2, 3, 4), 2**-8, opset=opset) for opset in (11, 13)),
    *(q_linear("Softmax", levels(2, 3, 4), 2**-8, opset=opset, axis=1) for opset in (11, 13)),
    q_linear("LeakyRelu", levels(9, 9)),
    q_linear("GlobalAveragePool", levels(2, 3, 4, 5), channels_last=1),
    q_linear("AveragePool", levels(2, 5, 6, 3), kernel_shape=[2, 3], channels_last=1, auto_pad="SAME_LOWER"),
    *(
        q_linear("AveragePool", levels(1, 2, 6, 6), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, **more)
        for more in ({}, {"count_include_pad": 1}, {"pads": [1] * 4})
    ),
    Form(
        "QLinearConv",
        *(levels(1, 4, 5, 4), scales(), levels(), levels(6, 2, 2, 3), scales(6), levels()),
        *(20 * scales(), levels(), levels(6, dtype="i2").astype("i4")),
        outputs=["uint8"],
        channels_last=1,
        group=2,
    ),
    Form(
        "QGemm",
        *(levels(4, 3), scales(), levels(), levels(5, 4), scales(5), levels(5), ints([[900], [-70], [5]])),
        transA=1,
        transB=1,
        alpha=0.5,
    ),
    Form(
        "DynamicQuantizeMatMul", floats(2, 3, 4), levels(2, 4, 5), scales(2, 1, 5), levels(2, 1, 5), floats(5)
    ),
    Form("DynamicQuantizeMatMul", floats(4), levels(4, 5), scales(5)),
    Form("MatMulIntegerToFloat", levels(3, 4), levels(4, 5), scales(), scales(5), None, levels(5), floats(5)),
    Form("MatMulIntegerToFloat", levels(3, 4), levels(4, 5), scales(5), scales(), levels(), levels()),
    Form("MatMulIntegerToFloat", levels(3, 4), levels(4, 5), scales(3, 1), scales(5), levels()),
    *(n_bits(bits, levels(5 * -(-3 * bits // 8))) for bits in (2, 4, 8)),
    n_bits(4, 8 + floats(5, 3), None, floats(5)),
    n_bits(4, None, GROUPS),
    n_bits(4, 8 + floats(5, 3), GROUPS),
    *(gather(nibbles(dtype, 4, 40), scales(4, 3), block_size=16) for dtype in ("int4", "uint4")),
    gather(nibbles("int4", 4, 40), scales(4, 3), nibbles("int4", 4, 3), block_size=16),
    gather(nibbles("uint4", 20, 3), scales(2, 3), nibbles("uint4", 2, 3), block_size=16, quantize_axis=0),
    gather(nibbles("int4", 2, 20, 3), scales(2, 2, 3), block_size=16, gather_axis=1),
    gather(nibbles("int4", 2, 20, 3), scales(2, 2, 3), block_size=16, gather_axis=-1),
    *(
        gather((levels(4, 6 * bits), "uint8"), scales(4, 3), *zeros, block_size=16, bits=bits)
        for bits in (2, 4, 8)
        for zeros in ([], [levels(4, -(-3 * bits // 8))])
    ),
    gemm(activation="Selu", activation_alpha=1.5, activation_gamma=2.0, beta=0.5),
    gemm(activation="HardSigmoid", activation_beta=0.25, activation_alpha=0.5),
    gemm(activation="Elu", activation_alpha=0.5),
    Form("FusedConv", floats(1, 2, 4, 4), floats(3, 2, 2, 2), None, floats(1, 3, 3, 3), activation="Relu"),
    Form(
        "FusedMatMul",
        floats(3, 2, 4, 5),
        floats(6, 2, 4, 3),
        transBatchA=1,
        transBatchB=1,
        transA=1,
        transB=1,
    ),
    Form("FusedMatMul", floats(4), floats(2, 5, 4), transA=1, transB=1, alpha=0.5),
    Form("FusedMatMul", floats(2, 5, 4), floats(4), transB=1),
    Form("SkipLayerNormalization", floats(2, 3, 4), floats(3, 4), floats(4), None, floats(4)),
    Form("SkipSimplifiedLayerNormalization", floats(2, 3, 4), floats(1, 3, 4), floats(4), floats(4)),
    Form("SimplifiedLayerNormalization", floats(2, 3, 4), floats(3, 4), axis=1),
    Form("LayerNormalization", floats(2, 3, 4), floats(3, 4), axis=1, outputs=floats_out(3), version=13),
    Form("EmbedLayerNormalization", IDS, IDS % 2, *TABLES, IDS % 3, outputs=["float32", "int32", "float32"]),
    Form("EmbedLayerNormalization", IDS, IDS % 2, *TABLES, None, ints([[5, 0, 2]]), mask_index_type=0),
    Form("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, *TABLES[3:], outputs=["float32", "int32"]),
]


@pytest.mark.parametrize("form", FORMS, ids=repr)
def test_the_runtime_is_within_bounds_and_its_saved_form_is_understood(form, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    session = onnxruntime.InferenceSession(form.save(tmp_path), options)
    outputs = session.run(None, {session.get_inputs()[0].name: form.inputs[0]})
    for file in ("model.onnx", "model.ort"):
        found = expect(Interpreter(read_model(tmp_path / file)), form.inputs, outputs)
        for actual, expected in zip(outputs, found, strict=True):
            assert actual.shape == expected.stored.shape
            assert np.isfinite(expected.allowed).all() and not expected.undefined.any()
            assert not expected.violations(actual).any()


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (grouped(1, 3, 2, sliding_window_cache=1), 'attribute "sliding_window_cache"'),
        (multi_head(2, 2, None, None, None, *PAST, ints([3])), "input 8"),
        (Form("LayerNormalization", floats(3, 4), floats(4), version=13, centre=0), 'attribute "centre"'),
    ],
    ids=repr,
)
def test_an_unknown_form_is_not_judged(form, reason, tmp_path):
    (objection,) = Interpreter(read_model(form.save(tmp_path))).missing().values()
    assert reason in objection


def test_generated_positions_lie_within_the_angles(tmp_path):
    form = grouped(1, 3, 0, *ANGLES, ints([[0, 1, 2]], "i8"), do_rotary=1)
    form.fed, form.inputs = 9, [form.operands[9]]
    graph = read_model(form.save(tmp_path))
    results = list(Interpreter(graph).run_each(islice(CaseSource(graph, seed=1), 12)))
    assert len({result[0].tobytes() for result in results}) > 3
