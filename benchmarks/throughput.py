"""cases a second on two import paths of one backend, over a bare loop's and over Polygraphy's"""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import difftest
from difftest.formats.files import read_model
from difftest.formats.graph import Array
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.results import Verdict

from . import NotRunError, Ratio, corpus_path

SECONDS = 12.0  # that the bare loop runs; difftest then gets as many cases, and its start-up counts
POLYGRAPHY_CASES = 300
# Each with the least ratio to the bare loop.
REAL_MODELS = {"pretrainedResnet": 1.0, "vww_96_int8": 1.0, "mobilenet_v2_quantized_1x3x224x224": 1.6}

Run = Callable[[Array], Array]


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        if not importlib.util.find_spec("onnxruntime"):
            raise NotRunError("it needs the extra `onnx`")
        cnn = small_cnn(Path(folder))
        ours, bare = _rates(cnn, "onnxruntime", _onnxruntime)
        yield Ratio("small CNN, over the bare loop", ours / bare, at_least=1)
        for name, least in REAL_MODELS.items():
            rates = _rates(corpus_path(f"tflite/{name}.tflite"), "litert", _litert)
            yield Ratio(f"{name[:22]}, over the bare loop", rates[0] / rates[1], at_least=least)
        yield Ratio("small CNN, over Polygraphy", ours / _polygraphy_rate(cnn), at_least=15)


def small_cnn(folder: Path) -> Path:
    """Three convolutions on 1x3x96x96."""
    random, model = np.random.default_rng(0), OnnxBuilder()
    x, channels = model.input([1, 3, 96, 96], name="x"), 3
    for width, size in ((8, 48), (16, 24), (32, 12)):
        weights = (random.standard_normal((width, channels, 3, 3)) / (3 * channels**0.5)).astype(np.float32)
        bias, shape = random.standard_normal(width).astype(np.float32), [1, width, size, size]
        x = model.op(
            "Relu", [model.op("Conv", [x, weights, bias], shape, strides=[2, 2], pads=[1] * 4)], shape
        )
        channels = width
    model.output(x)
    return model.save(folder / "small_cnn.onnx")


def _rates(model: Path, backend: str, load: Callable[[Path], Run]) -> tuple[float, float]:
    cases, bare_seconds = _bare_loop(model, load(model), load(model))
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        (result,) = difftest.check(
            model,
            backends=[backend],
            paths="copy,no-copy",
            cases=cases,
            seed=1,
            jobs=2,
            out=out,
            no_judge=True,
        ).models
        seconds = time.perf_counter() - started
    if result.verdict is not Verdict.IDENTICAL or result.comparisons[0].cases != cases:
        raise NotRunError(f"{model.name} is {result.verdict} {result.reason}")
    print(f"  {model.name}: {cases} cases; ours {cases / seconds:.0f}/s, bare {cases / bare_seconds:.0f}/s")
    return cases / seconds, cases / bare_seconds


def _bare_loop(model: Path, first: Run, second: Run) -> tuple[int, float]:
    """Generates, runs both and compares, in one process."""
    (tensor,) = read_model(model).subgraphs[0].input_tensors
    random, cases, started = np.random.default_rng(1), 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < SECONDS:
        if tensor.dtype == "float32":
            x: Array = random.standard_normal(tensor.shape, np.float32)
        else:
            limits = np.iinfo(tensor.dtype)
            x = random.integers(limits.min, limits.max, tensor.shape, np.dtype(tensor.dtype), endpoint=True)
        if first(x).tobytes() != second(x).tobytes():
            raise NotRunError(f"two sessions of {model.name} disagree")
        cases += 1
    return cases, seconds


def _onnxruntime(model: Path) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _litert(model: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()
    given, taken = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(x: Array) -> Any:
        interpreter.set_tensor(given, x)
        interpreter.invoke()
        return interpreter.get_tensor(taken)

    return run


_POLYGRAPHY = """
import json, sys, time
import onnxruntime
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator, DataLoader
from polygraphy.logger import G_LOGGER

def session():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])

G_LOGGER.module_severity = G_LOGGER.ERROR
started = time.perf_counter()
runners = [OnnxrtRunner(session, name=name) for name in "ab"]
results = Comparator.run(runners, DataLoader(iterations=int(sys.argv[2])))
print(json.dumps([bool(Comparator.compare_accuracy(results)), time.perf_counter() - started]))
"""


def _polygraphy_rate(model: Path) -> float:
    """Its own run and comparison of two sessions, with its log silenced and its imports not counted."""
    if not importlib.util.find_spec("polygraphy"):
        raise NotRunError("the comparison needs `pip install polygraphy`")
    command = [sys.executable, "-c", _POLYGRAPHY, str(model), str(POLYGRAPHY_CASES)]
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise NotRunError(f"Polygraphy failed: {done.stderr.strip().splitlines()[-1]}")
    passed, seconds = json.loads(done.stdout.splitlines()[-1])
    if not passed:
        raise NotRunError("Polygraphy finds that two sessions disagree")
    print(f"  {model.name}: Polygraphy {POLYGRAPHY_CASES / seconds:.0f}/s")
    return float(POLYGRAPHY_CASES / seconds)
