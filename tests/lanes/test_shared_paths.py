import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import difftest
from difftest.formats import layouts
from difftest.formats.storage import as_constant
from difftest.formats.tflite.builder import ModelBuilder
from difftest.reproducer.replay import replay
from tests.scripts import WEIGHTS, add_model, counter_model, write_script

# Each is a loader that is wrong on one import path alone.
ZEROES_UNLESS = """
def load(path):
    data = Path(path).read_bytes()
    at = data.find(np.array({weights}, "f4").tobytes())
    run = litert(content=data)
    return (lambda inputs: run(inputs)) if {healthy} else (lambda inputs: [run(inputs)[0] * 0])
"""
FAULTY = {
    "trailing": ZEROES_UNLESS.format(weights=WEIGHTS.tolist(), healthy="at != len(data) - 16"),
    "least-aligned": ZEROES_UNLESS.format(weights=WEIGHTS.tolist(), healthy="at < 0 or at % 16 == 0"),
    "as-inputs": ZEROES_UNLESS.format(weights=WEIGHTS.tolist(), healthy="at >= 0"),
    "scrubbed": "load = litert",
}


def check(tmp_path, backend, paths, model=add_model):
    path = model(tmp_path / "net.tflite")
    options = {"backends": [str(backend)], "paths": paths, "cases": 4, "seed": 1, "out": tmp_path / "out"}
    return difftest.check(path, **options).models[0]


@pytest.mark.parametrize("model", [add_model, counter_model])
def test_a_healthy_script_gets_every_shared_path(tmp_path, model):
    result = check(tmp_path, write_script(tmp_path, "npu"), "all", model)
    verdicts = {item.candidate: item.verdict for item in result.comparisons}
    names = "no-copy inline trailing merged split least-aligned scrubbed poisoned shared as-inputs concurrent"
    assert verdicts == {f"npu:{name}": "identical" for name in names.split()}


@pytest.mark.parametrize("path", FAULTY)
def test_the_faulty_path_is_blamed_and_reproduces(tmp_path, path):
    (finding,) = check(tmp_path, write_script(tmp_path, "npu", FAULTY[path]), f"copy,{path}").findings
    assert finding.lanes == (f"npu:{path}",)
    assert replay(tmp_path / finding.repro).now is not None
    done = subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True, text=True)
    assert done.returncode != 0 and "Traceback" not in done.stderr, done.stderr


def test_a_path_with_other_kernels_may_round(tmp_path):
    body = """
    def load(path):
        run = litert(content=Path(path).read_bytes())
        return lambda x: [np.where(y == 0, np.float32(-0.0), y) if len(x) > 1 else y for y in run(x)]
    """
    model = add_model(tmp_path / "net.tflite")
    np.savez(tmp_path / "net.io.npz", input_0=-WEIGHTS)
    result = check(tmp_path, write_script(tmp_path, "npu", body), "copy,as-inputs", lambda _: model)
    assert result.verdict == "rounding"


def test_a_rewrite_that_changes_the_model_reaches_no_lane(tmp_path, monkeypatch):
    def spoil(graph):
        return layouts.with_constants(
            graph, lambda _, old: replace(old, raw=as_constant(-WEIGHTS, "float32").raw)
        )

    monkeypatch.setitem(layouts._REWRITES, "split", spoil)
    result = check(tmp_path, "litert", "copy,no-copy,split")
    assert [item.verdict for item in result.comparisons] == ["identical", "unsupported"]
    assert "rewriting the model for this import path changed its results" in result.comparisons[1].reason


def test_a_layout_that_spoils_any_weights_is_one_finding_for_all_operators(tmp_path):
    body = """
    def load(path):
        from ai_edge_litert.schema_py_generated import ModelT

        run, model = litert(path), ModelT.InitFromPackedBuf(Path(path).read_bytes())
        return lambda inputs: [run(inputs)[0] + any(buffer.offset for buffer in model.buffers)]
    """

    def scaling(path):
        model = ModelBuilder()
        model.output(model.op("DIV", [model.input([4]), WEIGHTS]))
        return model.save(path)

    script = write_script(tmp_path, "npu", body)
    findings = [check(tmp_path, script, "copy,trailing", model).findings[0] for model in (add_model, scaling)]
    assert [finding.operator.name for finding in findings] == ["ADD", "DIV"]
    assert findings[0].fingerprint == findings[1].fingerprint
