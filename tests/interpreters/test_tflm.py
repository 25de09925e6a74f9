import ctypes
import re
import subprocess
import sys

import numpy as np
import pytest
from difftest_interpreters.tflm import TFLM

import difftest
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.lanes.backend import Refusal, Source
from difftest.lanes.staging import interfaces
from tests.scripts import WEIGHTS, add_model, counter_model

pytest.importorskip("tflite_micro")

ZEROS = np.zeros(4, np.float32)


def load(path, import_path="copy", **options):
    return TFLM.paths[import_path].load(Source(str(path), interfaces(read_model(path)), options))


def check(path, backends, **options):
    out = path.parent / "out"
    return difftest.check(path, backends=backends, cases=3, seed=1, jobs=1, out=out, **options).models[0]


def one_operator(tmp_path, name, shape=(4,), dtype="float32"):
    model = ModelBuilder()
    model.output(model.op(name, [model.input(shape, dtype)]))
    return model.save(tmp_path / "net.tflite")


def test_copy_outlives_its_file(tmp_path):
    path = add_model(tmp_path / "net.tflite")
    session = load(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert session.model_buffer is None
    assert session.run([ZEROS])[0].tolist() == WEIGHTS.tolist()


def test_no_copy_reads_the_callers_buffer_in_every_run(tmp_path):
    session = load(add_model(tmp_path / "net.tflite"), "no-copy")
    assert session.run([ZEROS])[0].tolist() == WEIGHTS.tolist()
    start = np.frombuffer(session.model_buffer, np.uint8).ctypes.data
    ctypes.memmove(start + session.model_buffer.index(WEIGHTS.tobytes()), (-WEIGHTS).tobytes(), 16)
    assert session.run([ZEROS])[0].tolist() == (-WEIGHTS).tolist()


@pytest.mark.parametrize("size", [1, 5000])
def test_the_arena_that_it_reports_is_enough(tmp_path, size):
    path = one_operator(tmp_path, "NEG", [size])
    needed, in_use = map(int, re.findall(r"\d+", load(path).notes[0]))
    assert needed >= in_use > 8 * size
    assert load(path, arena=str(needed)).run([np.ones(size, np.float32)])[0].tolist() == [-1] * size
    for small in (1, 100, in_use - 16):  # the first two make the runtime segfault
        with pytest.raises(Refusal, match=f"arena of {small} bytes is too small: the model needs {needed} "):
            load(path, arena=str(small))


def test_the_arena_grows_past_its_first_size(tmp_path):
    notes = load(one_operator(tmp_path, "NEG", [2**24])).notes
    assert 2**27 < int(re.findall(r"\d+", notes[0])[0]) < 2**27 + 2**12


def test_an_arena_may_have_a_unit(tmp_path):
    with pytest.raises(Refusal, match="arena of 2048 bytes"):
        load(one_operator(tmp_path, "NEG", [5000]), arena="2K")


@pytest.mark.parametrize("arena", ["", "0", "-5", "big", "1.5", "4096M"])
def test_a_bad_arena_is_named(tmp_path, arena):
    with pytest.raises(NotImplementedError, match=f"option arena must be .*{arena!r}"):
        load(add_model(tmp_path / "net.tflite"), arena=arena)


def test_a_missing_operator_is_refused_by_name(tmp_path):
    with pytest.raises(RuntimeError, match="SIGN"):
        load(one_operator(tmp_path, "SIGN"))


def test_a_type_that_fails_only_when_run_is_refused(tmp_path):
    session = load(one_operator(tmp_path, "NEG", dtype="int64"))
    with pytest.raises(Refusal, match=r"INT64.*not supported"):
        session.run([np.zeros(4, np.int64)])


def test_another_input_shape_is_refused(tmp_path):
    session = load(one_operator(tmp_path, "NEG", [-1]))
    with pytest.raises(Refusal, match="cannot resize"):
        session.run([ZEROS])
    assert session.run([np.ones(1, np.float32)])[0].tolist() == [-1]


@pytest.mark.parametrize(
    ("name", "operand"), [("MIRROR_PAD", np.zeros((4, 2), np.int32)), ("RESIZE_BILINEAR", np.int32([2, 2]))]
)
def test_a_type_is_refused_even_by_kernels_that_do_not_say_so(tmp_path, name, operand):
    model = ModelBuilder()
    model.output(model.op(name, [model.input([1, 2, 2, 1], "int32"), operand]))
    with pytest.raises(Refusal, match=name):
        load(model.save(tmp_path / "net.tflite")).run([np.zeros((1, 2, 2, 1), np.int32)])


def test_an_output_of_unknown_rank_is_refused(tmp_path):
    model = ModelBuilder()
    model.output(model.op("ADD", [model.input([-1, 4]), WEIGHTS], []))
    with pytest.raises(Refusal, match="no shape for the output of operator 0, ADD"):
        load(model.save(tmp_path / "net.tflite"))


@pytest.mark.parametrize("from_values", [True, False])
def test_a_shape_may_follow_from_shapes_but_not_from_values(tmp_path, from_values):
    model = ModelBuilder()
    x = model.input([-1, 4])
    shape = model.input([2], "int32") if from_values else model.op("SHAPE", [x], [2], "int32")
    model.output(model.op("RESHAPE", [x, shape]))
    path = model.save(tmp_path / "net.tflite")
    if from_values:
        with pytest.raises(Refusal, match="RESHAPE, gives depends on the input's values"):
            load(path)
    else:
        assert load(path).run([WEIGHTS[None]])[0].tolist() == [WEIGHTS.tolist()]


def test_state_is_kept_and_reset(tmp_path):
    result = check(counter_model(tmp_path / "net.tflite"), ["reference", "tflm"])
    assert {item.verdict for item in result.comparisons} <= {"identical", "rounding"}


def test_only_trailing_constants_are_blamed_and_the_script_stands_alone(tmp_path):
    result = check(add_model(tmp_path / "net.tflite"), ["tflm"], paths="all")
    assert [item.candidate for item in result.comparisons if item.verdict != "identical"] == ["tflm:trailing"]
    (finding,) = result.findings
    assert finding.lanes == ("tflm:trailing",)
    script = f"{finding.repro}/repro.py"
    alone = "import runpy, sys; sys.modules.update(difftest=None, difftest_interpreters=None); "
    alone += f"runpy.run_path({script!r})"
    done = subprocess.run([sys.executable, "-c", alone], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("output 0"), done.stderr


def test_a_16_bit_inverse_root_is_rounding_on_every_input(tmp_path):
    """Its kernel is up to 2.5 steps off at large inputs, where a table would be nearer."""
    model, every = ModelBuilder(), np.arange(1, 2**15, dtype=np.int16)
    x = model.input(every.shape, "int16", quantized(6.1e-5))
    model.output(model.op("RSQRT", [x], None, "int16", quantized(3.05e-5)))
    result = check(model.save(tmp_path / "net.tflite"), ["reference", "tflm"], paths="copy", data=[every])
    assert result.verdict == "rounding" and result.comparisons[0].resolution_steps <= 6
