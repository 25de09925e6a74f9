"""Lanes with several threads: which run, and what they may and may not give."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.build import ModelBuilder, OnnxBuilder, quantized
from difftest.lanes.backend import Source
from difftest.lanes.gil import releases_gil
from difftest.lanes.staging import interfaces
from difftest.lanes.worker import import_backend
from difftest.reproducer.replay import replay
from tests.runtimes import installed
from tests.scripts import add_model, counter_model, notes_of, write_script

# LiteRT, whose outputs `y` the lines in CHANGE may alter. `runs` counts the calls in the process.
THREADED = """
runs, chance = 0, np.random.default_rng()


def load(path, threads):
    plain = litert(path)

    def run(inputs):
        global runs
        runs, y = runs + 1, plain(inputs)
        CHANGE
        return y

    return run
"""
LAST_BIT = "y = [np.nextafter(v, v + v * (chance.random(v.shape) * threads > 1)) for v in y]"


def check(tmp_path, model, backend, **options):
    settings = {"cases": 6, "seed": 1, "out": tmp_path / "out"} | options
    return difftest.check(model, backends=[backend], **settings)


def threaded(tmp_path, change):
    return write_script(tmp_path, "npu", THREADED.replace("CHANGE", change))


def dense_model(path, layers, quantization=None):
    model, rng, dtype = ModelBuilder(), np.random.default_rng(0), "int8" if quantization else "float32"
    x = model.input([2, 16], dtype, quantization)
    for _ in range(layers):
        weights = rng.normal(0, 0.3, (16, 16)).astype(np.float32)
        if quantization:
            weights = model.constant(np.rint(weights * 64).astype(np.int8), quantized(1 / 64, 0))
        x = model.op("FULLY_CONNECTED", [x, weights], [2, 16], dtype, quantization)
    model.output(x)
    return model.save(path)


def assert_reproduces(finding):
    assert subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True).returncode == 1
    assert replay(Path(finding.repro)).now


def threads_of(result):
    return {
        lane.name.partition(":")[2]: lane.threads for lane in result.models[0].lanes if lane.status == "ran"
    }


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ({}, {"copy": 1, "no-copy": 1, "default": 2}),
        ({"backend_options": {"litert.threads": 3}}, {"copy": 3, "no-copy": 3}),
        ({"paths": "threads"}, {"copy": 1, "threads": 2, "threads-3": 3, "threads-4": 4}),
    ],
)
def test_the_threads_of_each_lane(tmp_path, options, threads):
    result = check(tmp_path, add_model(tmp_path / "add.tflite"), "litert", **options)
    assert result.passed and threads_of(result) == threads


def test_onnx_runtime_has_two_threads_by_default_and_shares_a_session(tmp_path):
    backend, model = installed("onnxruntime"), OnnxBuilder()
    model.output(model.op("Relu", [model.input([4])]))
    path = model.save(tmp_path / "relu.onnx")
    result = check(tmp_path, path, backend, paths="copy,default,concurrent")
    assert result.passed and threads_of(result) == {"copy": 1, "default": 2, "concurrent": 1}
    assert result.models[0].lanes[-1].concurrent_runs == 3


def test_a_fault_with_one_count_of_threads_says_so(tmp_path):
    script = threaded(tmp_path, "y[0][-1] *= threads != 3")
    (finding,) = (
        check(tmp_path, add_model(tmp_path / "add.tflite"), script, paths="threads").models[0].findings
    )
    assert (finding.lane, finding.kind, finding.operator.name) == ("npu:threads-3", "wrong-value", "ADD")
    assert "it has 3 threads there, and is right with one" in finding.summary
    assert_reproduces(finding)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["y[0] += 1", "y[0] += runs", "y[0] += chance.random()", "os.abort()"])
def test_a_fault_on_any_count_of_threads_is_one_finding(tmp_path, fault):
    model, script = add_model(tmp_path / "add.tflite"), threaded(tmp_path, f"{fault}; {LAST_BIT}")
    (alone,) = check(tmp_path, model, script, paths="copy").models[0].findings
    (finding,) = (
        check(tmp_path / "more", model, script, paths="copy,default,threads,concurrent").models[0].findings
    )
    assert finding.fingerprint == alone.fingerprint and "threads" not in finding.summary


def test_last_bits_that_change_from_run_to_run_are_rounding(tmp_path):
    result = check(tmp_path, dense_model(tmp_path / "net.tflite", 12), threaded(tmp_path, LAST_BIT))
    (comparison,) = (item for item in result.models[0].comparisons if item.candidate == "npu:default")
    assert result.passed and (comparison.verdict, comparison.operators_judged) == ("rounding", 12)


@pytest.mark.slow
@pytest.mark.parametrize(("change", "kinds"), [("pass", ["path-mismatch"]), (LAST_BIT, [])])
def test_paths_with_the_users_threads_agree_in_every_byte_if_each_repeats(tmp_path, change, kinds):
    mapped = """
def load_no_copy(path, threads):
    run = load(path, threads)
    return lambda inputs: [np.nextafter(value, 2 * value) for value in run(inputs)]
"""
    script = write_script(tmp_path, "npu", THREADED.replace("CHANGE", change) + mapped)
    result = check(
        tmp_path, dense_model(tmp_path / "net.tflite", 1), script, backend_options={"npu.threads": 4}
    )
    assert [item.kind for item in result.models[0].findings] == kinds and result.passed != bool(kinds)


@pytest.mark.slow
@pytest.mark.parametrize("quantization", [None, quantized(1 / 32, 0)])
@pytest.mark.parametrize("when", ["runs == 5", "runs % 7 == 5"])
def test_a_wrong_value_that_comes_only_now_and_then_is_found(tmp_path, when, quantization):
    script = threaded(tmp_path, f"y[0].flat[3] += 2 * (threads > 1 and {when})")
    model = dense_model(tmp_path / "net.tflite", 12, quantization)
    (finding,) = check(tmp_path, model, script, cases=20).models[0].findings
    assert (finding.lane, finding.kind) == ("npu:default", "unstable")
    if "%" in when:
        assert_reproduces(finding)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("note(dict(options).get('threads'))", ""),
        ("pass", "does not read"),
        ("assert not options", "does not take"),
    ],
)
def test_a_loader_with_options_has_threads_only_if_it_reads_them(tmp_path, line, reason):
    script = write_script(tmp_path, "npu", f"def load(path, options):\n    {line}\n    return litert(path)")
    result = check(tmp_path, add_model(tmp_path / "add.tflite"), script, paths="threads")
    lane = result.models[0].lanes[-1]
    assert result.passed != bool(reason) and not result.models[0].findings and reason in lane.reason
    assert {count for (count,) in notes_of(script)} == (set() if reason else {None, "2", "3", "4"})


def test_a_stateful_model_runs_at_once_on_separate_sessions(tmp_path):
    script = write_script(tmp_path, "npu", "THREAD_SAFE = True")
    result = check(tmp_path, counter_model(tmp_path / "sum.tflite"), script, paths="concurrent")
    assert result.passed and result.models[0].lanes[-1].concurrent_runs == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_declared", [False, True])
def test_one_session_is_shared_only_if_the_script_allows_it(tmp_path, is_declared):
    body = f"""
    THREAD_SAFE = {is_declared}

    def load(path):
        staged = []

        def run(inputs):
            staged[:] = inputs
            time.sleep(1e-4)
            return litert(path)(list(staged))

        return run
    """
    script = write_script(tmp_path, "npu", body)
    findings = (
        check(tmp_path, add_model(tmp_path / "add.tflite"), script, paths="concurrent").models[0].findings
    )
    assert [item.lane for item in findings] == (["npu:concurrent"] if is_declared else [])


def test_a_binding_that_holds_the_gil_does_not_pass_at_once(tmp_path):
    body = """
    def load(path):
        return lambda inputs: ctypes.PyDLL(None).usleep(0) or [inputs[0] + np.float32([1.25, 2.5, 3.75, 5.5])]
    """
    script = write_script(tmp_path, "npu", body)
    result = check(tmp_path, add_model(tmp_path / "add.tflite"), script, paths="concurrent")
    assert not result.passed and not result.models[0].findings
    assert "holds Python's GIL" in result.models[0].lanes[-1].reason


@pytest.mark.slow
def test_tflite_micro_holds_the_gil_as_its_backend_says(tmp_path):
    installed("tflm")
    model = ModelBuilder()
    model.output(
        model.op("FULLY_CONNECTED", [model.input([128, 512]), np.ones((512, 512), np.float32)], [128, 512])
    )
    graph, path = model.graph(), model.save(tmp_path / "dense.tflite")
    backend = import_backend("difftest_interpreters.tflm:TFLM")
    session = backend.paths["copy"].load(Source(str(path), interfaces(graph)))
    assert not releases_gil(lambda: partial(session.run, [np.ones((128, 512), np.float32)]))
    assert "concurrent" not in backend.paths
