import gzip
import os
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tfl

from difftest.errors import ModelError
from difftest.formats.files import model_bytes, parse_model, read_model
from difftest.formats.graph import Constant, SparseLevel, Sparsity, Tensor
from difftest.formats.tflite.builder import ModelBuilder
from difftest.formats.validation import MAX_NESTING, check_tensor
from tests.formats.samples import ONES, UNUSED, X, Y, add_one, changed, csr, pack, scales

GIB_OF_FLOATS = 2**28


def refusal(model):
    """The message, which must come before anything large is allocated."""
    content = model if isinstance(model, bytes) else model_bytes(model.graph())
    tracemalloc.start()
    try:
        with pytest.raises(ModelError) as caught:
            parse_model(content)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    message = str(caught.value)
    assert message.isprintable() and len(message) < 500
    return message


def test_paths_that_hold_no_model(tmp_path):
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    causes = {"missing": "no such file", "empty": "is empty", "pipe": "not a regular", ".": "not a regular"}
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            read_model(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\x1c\0\0", "truncated"),
        (changed()[:100], "truncated"),
        (b"\xff\xff\xff\x7fTFL3" + bytes(64), "corrupted"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\x1c\0\0\0FT01" + bytes(16), "ExecuTorch tensor file"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"PK\x03\x04" + bytes(16), "zip archive"),
        (gzip.compress(changed(), mtime=0), "gzip archive"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"just some text", "not a TFLite, Circle, ExecuTorch or ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content(content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("model", "version", 2), "schema version 2"),
        (("model", "subgraphs", []), "no subgraphs"),
        (("model", "buffers", [tfl.BufferT(), tfl.BufferT(offset=2**40, size=16)]), "past the end"),
        (
            ("model", "signatureDefs", [tfl.SignatureDefT(subgraphIndex=1)]),
            "subgraph index 1 is out of range",
        ),
        (("model", "signatureDefs", [tfl.SignatureDefT([tfl.TensorMapT("x", 4)])]), "tensor index 4 is out"),
        (("subgraph", "inputs", [4]), "input tensor index 4 is out of range"),
        (("subgraph", "outputs", [-1]), "output tensor index -1 is out of range"),
        (("subgraph", "outputs", [UNUSED]), "nothing writes the output"),
        (("add", "opcodeIndex", 1), "opcode index 1 is out of range"),
        (("add", "inputs", [X, -2]), "tensor index -2 is out of range"),
        (("add", "outputs", [4]), "tensor index 4 is out of range"),
        (("add", "intermediates", [-1, 4]), "is out of range"),
        (("add", "inputs", [X, Y]), "cyclic"),
        (("add", "inputs", [X, UNUSED]), "which nothing writes"),
        (("add", "outputs", [ONES]), "writes to the constant"),
        ((ONES, "buffer", 2), "buffer index 2 is out of range"),
        ((ONES, "shape", [5]), "has 16 bytes, where float32[5] needs 20"),
        ((ONES, "type", tfl.TensorType.STRING), "string table"),
        ((X, "shape", [-1]), "negative size"),
        ((X, "shape", [1] * 33), "rank 33"),
        ((X, "shape", [GIB_OF_FLOATS + 1]), "memory limit"),
        ((Y, "shape", [2**31 - 1] * 32), "memory limit"),
        ((Y, "shape", [0, 2**30, 2**30, 2**30]), "memory limit"),
        ((X, "quantization", scales([1.0] * 3, [0] * 3)), "3 scales do not fit"),
        ((X, "quantization", scales([1.0] * 4, [0, 1])), "4 scales but 2 zero points"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[1],
)
def test_malformed_models(change, cause):
    assert cause in refusal(changed(change))


def test_a_name_cannot_break_the_line():
    message = refusal(changed((X, "name", "a\n\x1b[2J" + "b" * 5000), (X, "shape", [-1])))
    assert r"a\n\x1b[2J" in message and message.endswith("negative size")


@pytest.mark.parametrize(("is_cyclic", "cause"), [(True, "cyclic"), (False, "out of order")])
def test_operators_that_read_too_early(is_cyclic, cause):
    model = ModelBuilder()
    x, a, b = model.input([1]), model.tensor([1]), model.tensor([1])
    model.operator("NEG", [a], [b])
    model.operator("NEG", [b if is_cyclic else x], [a])
    assert cause in refusal(model)


def calling(*callees):
    """Subgraph n calls callees[n], and one more calls nothing."""
    model = ModelBuilder()
    for subgraph, callee in zip([model, *(model.subgraph() for _ in callees)], callees, strict=False):
        subgraph.operator("CALL_ONCE", [], [], init_subgraph_index=callee)
    return model


def test_nesting():
    assert len(parse_model(model_bytes(calling(*range(1, MAX_NESTING + 1)).graph())).subgraphs) == 33
    assert "depth limit of 32" in refusal(calling(*range(1, MAX_NESTING + 2)))
    assert "depth limit of 32" in refusal(calling(*range(1, 1200)))
    assert "cyclic" in refusal(calling(0))
    assert "cyclic" in refusal(calling(1, 0))
    assert "subgraph index 2 is out of range" in refusal(calling(2))


def using(tensor, times=1):
    model = ModelBuilder()
    model.operator("Custom", [model.add(tensor) for _ in range(times)], [])
    return model


def sparse(shape, sparsity):
    return Tensor("s", "float32", shape, constant=Constant(np.zeros(4, np.uint8)), sparsity=sparsity)


@pytest.mark.parametrize(
    ("shape", "sparsity", "cause"),
    [
        ((2, 3), csr(2, [0, 1, 1], [3]), "indices are out of range"),
        ((2, 3), csr(2, [0, 1], [0]), "indices are out of range"),
        ((2, 3), csr(2, [0, 2, 1], [0]), "indices are out of range"),
        ((2, 3), csr(2, [0, 1, 2], [0, 0]), "has 4 bytes"),
        ((6,), csr(2, [0, 1, 1], [0]), "does not fit its rank"),
        ((5,), Sparsity((0, 1), (0,), (SparseLevel(2), SparseLevel(2))), "do not divide"),
        ((2**27, 2), csr(2**27, [0, 1], [0]), "indices are out of range"),
        ((GIB_OF_FLOATS,), Sparsity((0,), (), (SparseLevel(GIB_OF_FLOATS),)), "has 4 bytes"),
        ((1, 2**30), csr(1, [0, 1], [0]), "memory limit"),
    ],
)
def test_malformed_sparse_constants(shape, sparsity, cause):
    assert cause in refusal(using(sparse(shape, sparsity)))


def test_many_huge_sparse_tensors_on_one_buffer():
    assert "4 GiB a model" in refusal(using(sparse((1, GIB_OF_FLOATS), csr(1, [0, 1], [0])), times=100))


def test_many_dense_tensors_on_one_buffer():
    tensor = Tensor("w", "uint8", (2**23,), constant=Constant(np.zeros(2**23, np.uint8)))
    assert "4 GiB a model" in refusal(using(tensor, times=600))


def test_one_long_string_among_many():
    count = 2**17
    header = np.full(count + 2, 4 * (count + 2), "<i4")
    header[0], header[-1] = count, header[-1] + count
    raw = np.frombuffer(header.tobytes() + b"a" * count, np.uint8)
    assert "4 GiB a model" in refusal(using(Tensor("s", "string", (count,), constant=Constant(raw))))


def test_only_tensors_alive_together_add_up():
    model = ModelBuilder()
    chain = [model.input([GIB_OF_FLOATS])]
    for _ in range(20):
        chain.append(model.op("NEG", [chain[-1]]))
    model.output(chain[-1])
    assert len(parse_model(model_bytes(model.graph())).subgraphs[0].operators) == 20
    model.output(*chain[1:4])
    assert "4 GiB a model" in refusal(model)


class PackedOnce:
    """A table that every mention points to."""

    def __init__(self, table):
        self.table, self.offset = table, None

    def Pack(self, builder):
        self.offset = self.offset or self.table.Pack(builder)
        return self.offset


@pytest.mark.parametrize("padding", [0, 2**23])
def test_aliased_tables(padding):
    model = add_one()
    model.subgraphs[0].tensors += [PackedOnce(tfl.TensorT(shape=[1]))] * 1000
    model.subgraphs = [PackedOnce(model.subgraphs[0])] * 1000
    assert "corrupted" in refusal(pack(model) + bytes(padding))


def test_buffers_may_be_aliased_but_not_overlap_without_end():
    model = add_one()
    model.buffers += [PackedOnce(tfl.BufferT())] * 5000 + [tfl.BufferT(offset=64, size=9000)] * 10
    assert parse_model(pack(model)).format == "tflite"
    model.buffers += [tfl.BufferT(offset=64 + shift, size=9000) for shift in range(10)]
    assert "buffers overlap" in refusal(pack(model))


def test_a_huge_constant_is_fine_when_the_file_stores_it():
    stored = Constant(np.broadcast_to(np.uint8(0), 2**31))
    tensor = Tensor("w", "float32", (2**29,), constant=stored)
    check_tensor(tensor)
    with pytest.raises(ModelError, match="1 GiB a tensor"):
        check_tensor(replace(tensor, constant=None))
