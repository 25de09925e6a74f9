"""What each import path does, shown by changing the files after the load."""

import contextlib
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from difftest_interpreters.onnxruntime import ONNXRUNTIME

from difftest.formats.onnx import wire
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.lanes.backend import Refusal, Source
from tests.formats.onnx import samples
from tests.formats.onnx.samples import WEIGHTS, X, as_ort, onnx, saved

samples.runtime()


def load(lane, path, **options):
    return ONNXRUNTIME.paths[lane].load(Source(str(path), options=options))


def single(folder, operator, inputs, *constants, dtype=None, **attributes):
    model = OnnxBuilder()
    ports = [model.input(*port) for port in inputs]
    model.output(model.op(operator, [*ports, *constants], None, dtype, **attributes))
    return model.save(folder / "net.onnx")


def follows_its_files(session, folder, inputs, weights=WEIGHTS):
    before, changed = session.run(inputs)[0].copy(), 0
    for path in filter(Path.is_file, folder.rglob("*")):
        if (offset := path.read_bytes().find(weights.tobytes())) >= 0:
            changed += 1
            with path.open("r+b") as file:
                file.seek(offset)
                file.write((weights + 1).tobytes())
    assert changed
    return (session.run(inputs)[0] != before).any()


@pytest.mark.parametrize("form", ["inline", "external", "ort"])
@pytest.mark.parametrize("lane", ["copy", "no-copy", "opt-none", "opt-none-no-copy", "prepacked"])
def test_only_the_no_copy_paths_use_weights_in_place(lane, form, tmp_path):
    path = single(tmp_path, "MatMul", [([2, 8],)], WEIGHTS)
    if form != "inline":
        path = as_ort(path) if form == "ort" else saved(onnx.load(path), path, "data/weights.bin")
    session = load(lane, path)
    assert (session.run([X])[0] == X @ WEIGHTS).all()
    assert follows_its_files(session, tmp_path, [X]) == lane.endswith("no-copy")


@pytest.mark.parametrize("lane", ["copy", "no-copy", "external"])
def test_the_external_data_of_a_subgraph_is_copied_or_mapped_too(lane, tmp_path):
    session = load(lane, saved(samples.branching(), tmp_path / "net.onnx", "weights.bin"))
    assert follows_its_files(session, tmp_path, [X, np.array(True)], -WEIGHTS) == (lane != "copy")


def test_the_optimiser_copies_a_weight_that_it_rewrites(tmp_path):
    for lane, follows in (("no-copy", False), ("opt-none-no-copy", True)):
        model = OnnxBuilder()
        model.output(model.op("Mul", [model.input([8, 8]), model.op("Neg", [WEIGHTS])]))
        assert (
            follows_its_files(load(lane, model.save(tmp_path / f"{lane}.onnx")), tmp_path, [WEIGHTS])
            == follows
        )


@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_weight_that_the_optimiser_transposes_under_its_name_is_not_lent(is_quantised, tmp_path):
    model, cube = OnnxBuilder(), np.arange(-128, 128).reshape(4, 8, 8).astype("i1" if is_quantised else "f4")
    addend = model.op("DequantizeLinear", [cube, np.float32(1)], None, "float32") if is_quantised else cube
    total = model.op("Add", [model.op("Transpose", [model.input(cube.shape)], perm=[0, 2, 1]), addend])
    model.output(model.op("Transpose", [total], perm=[0, 2, 1]))
    [result] = load("no-copy", model.save(tmp_path / "net.onnx")).run([np.zeros(cube.shape, "f4")])
    assert (result == cube.transpose(0, 2, 1)).all()


@pytest.mark.parametrize("operator", ["MatMul", "Add"])
def test_a_misaligned_weight_stays_in_place_only_for_kernels_that_take_it(operator, tmp_path):
    body = samples.graph(
        [samples.node(operator, ["x", "w"], ["y"])], [samples.port("x")], [samples.port("y")], w=WEIGHTS
    )
    proto, remainders = samples.model(body), set()
    for length in range(1, 5):
        proto.producer_name = "p" * length
        session = load("no-copy", path := saved(proto, tmp_path / f"{length}.onnx"))
        remainders.add(remainder := wire.weights(memoryview(path.read_bytes()))[0].start % 4)
        for x in (WEIGHTS / 3, X[:1] / 3):
            assert session.run([x])[0].tobytes() == load("copy", path).run([x])[0].tobytes()
        is_in_place = operator == "MatMul" or not remainder
        assert follows_its_files(session, tmp_path, [WEIGHTS]) == is_in_place
        assert ("1 of 1" if is_in_place else "1 misaligned") in session.notes[0]
    assert len(remainders) == 4


def test_a_cache_holds_the_external_data_that_it_needs(tmp_path):
    path = saved(samples.branching(), tmp_path / "net.onnx", "weights.bin")
    os.mkdir(f"{path}.cache")
    for _ in ("cold", "warm"):
        assert (load("cache", path).run([X, np.array(True)])[0] == X @ -WEIGHTS).all()


def test_each_path_has_the_settings_that_it_is_named_for(tmp_path):
    path = saved(samples.dense(), tmp_path / "net.onnx")

    def settings(lane, **options):
        found = load(lane, path, **options)._driver._session.get_session_options()
        prepacks = True
        with contextlib.suppress(RuntimeError):  # the key is not set
            prepacks = found.get_session_config_entry("session.disable_prepacking") == "0"
        return (
            found.graph_optimization_level.name,
            prepacks,
            found.enable_mem_reuse,
            found.intra_op_num_threads,
        )

    assert settings("copy") == settings("no-copy") == ("ORT_ENABLE_ALL", False, True, 1)
    assert settings("prepacked", threads="2", provider="cpu") == ("ORT_ENABLE_ALL", True, True, 2)
    assert settings("default") == ("ORT_ENABLE_ALL", True, True, 1)
    assert settings("no-reuse") == ("ORT_ENABLE_ALL", False, False, 1)
    levels = [settings(f"opt-{name}")[0] for name in ("none", "basic", "extended", "layout")]
    assert levels == ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT"]


def test_a_warm_cache_stands_in_for_the_model(tmp_path):
    path = saved(samples.dense(), tmp_path / "net.onnx")
    os.mkdir(f"{path}.cache")
    cold = load("cache", path).run([X])[0]
    saved(samples.dense(2 * WEIGHTS), path)
    assert (load("cache", path).run([X])[0] == cold).all()


@pytest.mark.parametrize("option", [{"threads": "0"}, {"threads": "many"}, {"provider": "Abacus"}])
def test_a_bad_option_is_named(option, tmp_path):
    with pytest.raises(NotImplementedError, match=f"option {next(iter(option))} must be"):
        load("copy", saved(samples.dense(), tmp_path / "net.onnx"), **option)


def test_a_missing_kernel_or_type_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match="Could not find an implementation for Tan"):
        load("copy", single(tmp_path, "Tan", [([2], "float64")]))
    with pytest.raises(RuntimeError, match=r"tensor\(int4\)"):
        load("copy", single(tmp_path, "Transpose", [([2, 2], "int4")]))
    late = single(tmp_path, "Resize", [([1, 2, 3, 4],), ([0],), ([4],)], mode="cubic")
    with pytest.raises(Refusal):
        load("copy", late).run([np.ones((1, 2, 3, 4), "f4"), np.ones(0, "f4"), np.full(4, 2, "f4")])


@pytest.mark.parametrize("lane", ["copy", "no-copy"])
def test_strings_bfloat16_and_scalars(lane, tmp_path):
    session = load(lane, single(tmp_path, "Identity", [([2], "string")]))
    assert session.run([np.array([b"a", "é".encode()])])[0].tolist() == ["a", "é"]
    with pytest.raises(Refusal, match="UTF-8"):
        session.run([np.array([b"a", b"\xff"])])
    halves = WEIGHTS.astype(ml_dtypes.bfloat16)
    [joined] = load(lane, single(tmp_path, "Concat", [([8, 8], "bfloat16")], halves, axis=0)).run([-halves])
    assert (joined.dtype, joined.tobytes()) == (halves.dtype, (-halves).tobytes() + halves.tobytes())
    [scalar] = load(lane, single(tmp_path, "Neg", [([],)])).run([np.array(2, "f4")])
    assert (scalar.shape, scalar) == ((), -2)
