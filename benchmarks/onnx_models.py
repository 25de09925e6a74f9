"""MiniLM and ResNet-50 on ONNX Runtime: every operator is judged, and a fault is blamed, and how soon"""

from __future__ import annotations

import importlib.util
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import difftest
from difftest.formats.files import read_model
from difftest.results import ModelResult, Verdict

from . import NotRunError, Ratio
from .full_size import full_size_model

MINILM_VARIABLE = "DIFFTEST_MINILM"

# ONNX Runtime, handed a model in which nodes of one kind are changed.
_FAULTY_BACKEND = """
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime


def load(path):
    model = onnx.load(path)
    constants = {{item.name: item for item in model.graph.initializer}}
    for node in model.graph.node:
        if node.op_type == {name!r} and node.input[1] in constants:
            weights = onnx.numpy_helper.to_array(constants[node.input[1]]).copy()
            if weights.shape == {shape!r}:
                {fault}
                constants[node.input[1]].CopyFrom(onnx.numpy_helper.from_array(weights, node.input[1]))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    names = [item.name for item in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs)))
"""
_LAST_TERM_DROPPED = "weights[:, -1] = 0"
_HALF_PRECISION = "weights = weights.astype('float16').astype('float32')"


def measure() -> Iterator[Ratio]:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise NotRunError("it needs onnx and onnxruntime")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        resnet = full_size_model("resnet-50.onnx")
        yield from _healthy(resnet, folder)
        yield from _planted(resnet, folder, "Conv", (128, 256, 1, 1), _LAST_TERM_DROPPED)
        minilm = _minilm()
        yield from _healthy(minilm, folder)
        yield from _planted(minilm, folder, "MatMul", (1536, 384), _HALF_PRECISION)


def _minilm() -> Path:
    if given := os.environ.get(MINILM_VARIABLE):
        if not Path(given).is_file():
            raise NotRunError(f"{MINILM_VARIABLE} names {given}, which is no file")
        return Path(given)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        hub = importlib.import_module("huggingface_hub")
        return Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:  # the client's errors have no common base
        raise NotRunError(
            f"no MiniLM ({error}); install huggingface_hub, or set {MINILM_VARIABLE} to its onnx/model.onnx"
        ) from None


def _check(model: Path, backend: str | Path, folder: Path) -> ModelResult:
    whole = difftest.check(model, backends=["reference", backend], out=tempfile.mkdtemp(dir=folder))
    result = whole.models[0]
    times = f"{result.seconds:.1f} s, of which the judge {result.judge_seconds:.1f} s"
    print(f"  {model.name} on {Path(backend).stem}: {result.verdict}, seed {whole.seed}; {times}", flush=True)
    for finding in result.findings:
        print(f"    {finding.summary}")
    return result


def _healthy(model: Path, folder: Path) -> Iterator[Ratio]:
    result = _check(model, "onnxruntime", folder)
    margins = [
        margin.share for lane in result.lanes if lane.name == "onnxruntime:copy" for margin in lane.margins
    ]
    shares = [share for share in margins if share is not None]
    yield Ratio("  passed as rounding", result.verdict is Verdict.ROUNDING, at_least=1)
    yield Ratio(
        "  share of operators judged", len(shares) / len(list(read_model(model).operators())), at_least=1
    )
    yield Ratio("  largest error over its bound", max(shares, default=0))


def _planted(model: Path, folder: Path, name: str, shape: tuple[int, ...], fault: str) -> Iterator[Ratio]:
    backend = folder / f"faulty_{name.lower()}.py"
    backend.write_text(_FAULTY_BACKEND.format(name=name, shape=shape, fault=fault))
    control = folder / "healthy.py"
    control.write_text(_FAULTY_BACKEND.format(name=name, shape=shape, fault="pass"))
    body = read_model(model).subgraphs[0]
    guilty = {
        (operator.number, name)
        for operator in body.operators
        if operator.name == name and body.tensors[operator.inputs[1]].shape == shape
    }
    healthy, faulty = (_check(model, item, folder) for item in (control, backend))
    blamed = [
        finding.lane.startswith(backend.stem)
        and finding.operator is not None
        and (finding.operator.index, finding.operator.name) in guilty
        for finding in faulty.findings
    ]
    yield Ratio("  rightly blamed", bool(blamed) and all(blamed), at_least=1)
    yield Ratio("  time with the fault over without", faulty.seconds / healthy.seconds, under=2)
