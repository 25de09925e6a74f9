"""The real ExecuTorch runtime, in whichever Python has it."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.formats.files import read_model, write_model
from difftest.formats.layouts import relaid
from difftest.formats.pte.builder import ProgramBuilder
from difftest.lanes import discovery
from difftest.report.html import render
from difftest.reproducer.bundling import bundled
from difftest.reproducer.replay import replay
from tests.programs import growing_program, two_method_program

BACKEND = discovery.registered_backend("executorch")
pytestmark = pytest.mark.skipif(BACKEND.version is None, reason="executorch is not installed")

WEIGHTS = np.array([1.25, 2.5, 3.75, 5.5], np.float32)

# Loads as a reproducer does, then overwrites the weights in the file, and in the caller's buffer.
OVERWRITING = """
import ctypes, sys
run, old = load(sys.argv[1]), np.array({weights}, np.float32).tobytes()
seen = lambda: print(run([np.zeros(4, np.float32)])[0].any(), end=" ")
seen()
with open(sys.argv[2], "r+b") as file:
    file.seek(file.read().index(old))
    file.write(bytes(16))
seen()
if (buffer := run.__self__.buffer) and old in buffer:
    ctypes.memset(np.frombuffer(buffer, np.uint8).ctypes.data + buffer.index(old), 0, 16)
seen()
"""


def check(model, tmp_path, backends="executorch", cases=3, **options):
    out = tmp_path / "out"
    return difftest.check(model, backends=backends, cases=cases, seed=1, jobs=1, out=out, **options)


def addition(path, layout):
    program = ProgramBuilder()
    program.output(program.op("aten::add.out", [program.input([4]), WEIGHTS, 1]))
    write_model(relaid(program.graph(), layout), path)
    return path


@pytest.mark.parametrize(
    ("path", "layout", "weights_survive"),
    [
        ("copy", "segment", "True True True"),
        ("no-copy", "segment", "True False False"),
        ("buffer", "segment", "True True False"),
        ("copy", "ptd", "True True True"),
        ("ptd", "ptd", "True False False"),
    ],
)
def test_a_path_reads_its_constants_where_it_says(path, layout, weights_survive, tmp_path):
    model = addition(tmp_path / "add.pte", layout)
    holder = model.with_suffix(".ptd") if layout == "ptd" else model
    head = "from __future__ import annotations\nOPTIONS = DIM_ORDERS = {}\n"
    source = head + bundled(BACKEND.paths[path].script)
    source += OVERWRITING.format(weights=WEIGHTS.tolist())
    ran = subprocess.run([BACKEND.python, "-c", source, model, holder], capture_output=True, text=True)
    assert ran.stdout.strip() == weights_survive, ran.stderr


def test_a_legacy_program_is_converted_and_the_report_says_so(tmp_path):
    model = addition(tmp_path / "add.pte", "constant-buffer")
    assert read_model(model).extras["constant_buffer"]
    [result] = check(model, tmp_path, paths="copy,ptd").models
    assert result.verdict == "identical"
    assert all("converted to a segment" in lane.notes[0] for lane in result.lanes)


def test_what_the_runtime_lacks_is_refused_with_the_reason(tmp_path):
    for name, kernel, dtype in (("a", "nobody::has_this.out", "float32"), ("b", "aten::relu.out", "uint16")):
        program = ProgramBuilder()
        program.output(program.op(kernel, [program.input([4], dtype)]))
        program.save(tmp_path / f"{name}.pte")
    missing, mistyped = check(tmp_path, tmp_path).models
    assert (missing.verdict, mistyped.verdict) == ("unsupported", "unsupported")
    assert "no kernel for nobody::has_this.out" in missing.reason and "UInt16" in mistyped.reason


def test_checks_that_python_cannot_reach_are_not_run(tmp_path):
    [model] = check(growing_program(tmp_path / "cat.pte"), tmp_path).models
    assert model.verdict == "identical"
    assert [(item.status, item.reason) for item in model.lanes[0].method_checks[:4]] == [
        ("passed", ""),
        ("passed", ""),
        ("not-run", "it takes no output buffers"),
        ("not-run", "it cannot hand a method to a new owner"),
    ]


def test_overwritten_state_is_one_finding_that_reproduces(tmp_path):
    program = two_method_program(tmp_path / "two.pte")
    for _ in range(2):  # the second run must not meet it again in a remembered case
        result = check(program, tmp_path, ["reference", "executorch"], cases=12)
        [finding] = result.models[0].findings
    assert 'calling method "other" overwrites the state of method "forward"' in finding.summary
    assert finding.lanes == ("executorch:copy", "executorch:no-copy") and finding.operator is None
    assert '<b class="wrong">failed</b>' in render(result)
    assert replay(Path(finding.repro)).now is not None
    ran = subprocess.run([BACKEND.python, Path(finding.repro, "repro.py")], capture_output=True, text=True)
    assert ran.returncode == 1 and "overwrites the state" in ran.stderr


def test_xnnpack_is_judged_alone_and_against_its_portable_twin(corpus, tmp_path):
    model, both = corpus / "pte/small_cnn_xnnpack.pte", ["reference", "executorch"]
    [alone] = check(model, tmp_path, both).models
    assert alone.verdict == "rounding" and not alone.comparisons[-1].unjudged_operators
    [paired] = check(model, tmp_path, both, against=corpus / "pte/small_cnn.pte").models
    assert paired.verdict == "rounding"


def test_a_delegate_that_loses_a_nan_differs_from_its_twin(corpus, tmp_path):
    model, twin = (corpus / f"disagreements/executorch_exp{end}.pte" for end in ("_xnnpack", ""))
    assert check(model, tmp_path, cases=30, against=twin, values="extreme").models[0].verdict == "mismatch"
