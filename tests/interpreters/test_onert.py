import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from difftest_interpreters.onert import ONERT

import difftest
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.lanes.backend import Refusal, Source
from difftest.lanes.staging import interfaces
from tests.scripts import WEIGHTS, add_model

pytest.importorskip("onert")

ZEROS = np.zeros(4, np.float32)


def load(path, import_path="copy", **options):
    return ONERT.paths[import_path].load(Source(str(path), interfaces(read_model(path)), options))


def one_operator(tmp_path, name, shape=(4,), dtype="float32"):
    model = ModelBuilder("circle")
    model.output(model.op(name, [model.input(shape, dtype)]))
    return model.save(tmp_path / "net.circle")


@pytest.mark.parametrize("format", ["circle", "tflite"])
@pytest.mark.parametrize(("import_path", "mapped"), [("copy", False), ("no-copy", True)])
def test_only_no_copy_reads_constants_from_the_file(tmp_path, format, import_path, mapped):
    path = add_model(tmp_path / f"net.{format}", format)
    environment = dict(os.environ)
    session = load(path, import_path)
    assert dict(os.environ) == environment
    assert session.run([ZEROS])[0].tolist() == WEIGHTS.tolist()
    assert (str(path) in Path("/proc/self/maps").read_text()) == mapped
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(WEIGHTS.tobytes()))
        file.write((-WEIGHTS).tobytes())
    assert session.run([ZEROS])[0].tolist() == (-WEIGHTS if mapped else WEIGHTS).tolist()
    session.close()
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(dtype, None) for dtype in ("float32", "int32", "int64", "bool", "uint8")]
    + [(dtype, 0.5) for dtype in ("uint8", "int8")],
)
def test_every_type_of_the_c_api_passes_through_in_any_memory_order(tmp_path, dtype, scale):
    model = ModelBuilder("circle")
    x = model.input([2, 3], dtype, scale and quantized(scale))
    model.output(model.op("RESHAPE", [x, np.array([6], np.int32)], [6]))
    value = np.asfortranarray(np.arange(6).reshape(2, 3).astype(dtype))
    (output,) = load(model.save(tmp_path / "net.circle")).run([value])
    assert (output.dtype, output.tolist()) == (dtype, value.reshape(6).tolist())


def test_a_scalar_stays_a_scalar(tmp_path):
    assert load(one_operator(tmp_path, "NEG", [])).run([np.array(2, np.float32)])[0].tolist() == -2


def test_shapes_change_and_change_back(tmp_path):
    model = ModelBuilder("circle")
    negate = [-np.eye(2, dtype=np.float32), ZEROS[:2]]
    first = model.op("FULLY_CONNECTED", [model.input([-1, 2]), *negate])
    model.output(model.op("FULLY_CONNECTED", [model.op("NEG", [first]), *negate]))
    session = load(model.save(tmp_path / "net.circle"))
    for rows in (2, 500, 1, 2):
        value = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
        assert session.run([value])[0].tolist() == (-value).tolist()


def test_an_output_may_outgrow_its_first_buffer(tmp_path):
    model = ModelBuilder("circle")
    model.output(model.op("FILL", [model.input([1], "int32"), np.array(3, np.float32)], [-1], "float32"))
    session = load(model.save(tmp_path / "net.circle"))
    for size in (2, 2**23 + 1, 5):
        assert np.array_equal(session.run([np.array([size], np.int32)])[0], np.full(size, 3))


def test_an_output_has_the_shape_that_the_run_gave_it(tmp_path):
    model = ModelBuilder("circle")
    model.output(model.op("RESHAPE", [model.input([4]), model.input([2], "int32")], [-1, -1]))
    session = load(model.save(tmp_path / "net.circle"))
    for shape in [(2, 2), (4, 1)]:
        assert (
            session.run([WEIGHTS, np.array(shape, np.int32)])[0].tolist() == WEIGHTS.reshape(shape).tolist()
        )


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "reason"),
    [
        ("SIGN", [4], "float32", "SIGN"),
        ("NEG", [4], "float16", "(?i)support"),
        ("NEG", [4], "int16", "(?i)support"),
        ("NEG", [1] * 7, "float32", "rank 7"),
    ],
)
def test_a_refusal_at_load_gives_the_reason(tmp_path, name, shape, dtype, reason):
    with pytest.raises((RuntimeError, Refusal), match=reason):
        load(one_operator(tmp_path, name, shape, dtype))


def test_a_type_that_fails_only_when_run_is_refused():
    path = Path(__file__).parents[2] / "models/int8_cnn.tflite"
    (port,) = interfaces(read_model(path))[0].inputs
    session = load(path)
    with pytest.raises(Refusal, match="MaxPool : Unsupported data type"):
        session.run([np.zeros(port.shape, port.dtype)])


@pytest.mark.parametrize(
    "options", [{"threads": "0"}, {"threads": "two"}, {"backends": "npu"}, {"backends": ""}]
)
def test_a_bad_option_is_named(tmp_path, options):
    ((name, value),) = options.items()
    with pytest.raises(NotImplementedError, match=f"option {name} must .*{value!r}"):
        load(add_model(tmp_path / "net.tflite"), **options)


def test_the_chosen_kernel_sets_are_the_ones_used(tmp_path):
    model = ModelBuilder()
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 4]), WEIGHTS[None], ZEROS[:1]], [1, 1]))
    session = load(model.save(tmp_path / "dense.tflite"), backends="ruy", threads="2")
    assert session.run([np.ones((1, 4), np.float32)])[0].tolist() == [[13]]
    with pytest.raises(RuntimeError, match="NYI"):  # ruy has no ADD
        load(add_model(tmp_path / "net.tflite"), backends="ruy")


@pytest.mark.parametrize(
    ("name", "operator", "complaint"),
    [("split_v", "SPLIT_V", "got 0.0"), ("fc_keep_dims", "FULLY_CONNECTED", "float32[2, 1], not")],
)
def test_known_defects_blame_onert_and_the_script_stands_alone(corpus, tmp_path, name, operator, complaint):
    path = corpus / f"disagreements/onert_{name}.tflite"
    result = difftest.check(path, backends=["reference", "onert"], cases=2, seed=1, jobs=1, out=tmp_path)
    (finding,) = result.models[0].findings
    assert (finding.lanes[0], finding.operator.name) == ("onert:copy", operator)
    script = f"{finding.repro}/repro.py"
    alone = "import runpy, sys; sys.modules.update(difftest=None, difftest_interpreters=None); "
    command = [sys.executable, "-c", f"{alone}runpy.run_path({script!r})"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and complaint in done.stderr, done.stderr


def test_an_int64_axis_is_refused(tmp_path):
    model = ModelBuilder("circle")
    operands = [model.input([4]), np.array(0, np.int64)]
    model.output(model.op("ARG_MAX", operands, [], "int32", output_type="int32"))
    with pytest.raises(Refusal, match="axis"):
        load(model.save(tmp_path / "net.circle")).run([ZEROS])


def test_a_rank_that_a_kernel_turns_down_as_it_runs_is_refused(tmp_path):
    model = ModelBuilder("circle")
    model.output(model.op("SQUARED_DIFFERENCE", [model.input([]), np.array(1, np.float32)]))
    with pytest.raises(Refusal, match="up to 4-D"):
        load(model.save(tmp_path / "net.circle")).run([np.zeros((), np.float32)])
