"""how the time of `--against` grows with the model, and what a fault adds to it"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import difftest
from difftest import build

from . import NotRunError, Ratio, corpus_path

_OPERATORS, _WIDTH = 300, 16


def chain(path: Path, operators: int) -> Path:
    """Saves dense layers with their activations, whose tensors all have one size, as ONNX or TFLite."""
    random, is_onnx = np.random.default_rng(0), path.suffix == ".onnx"
    model: Any = build.OnnxBuilder() if is_onnx else build.ModelBuilder()
    value = model.input([4, _WIDTH])
    for _ in range(operators // 3):
        weights = np.linalg.qr(random.standard_normal((_WIDTH, _WIDTH)))[0].astype(np.float32)
        bias = (random.standard_normal(_WIDTH) / 8).astype(np.float32)
        if is_onnx:
            value = model.op("Tanh", [model.op("Add", [model.op("MatMul", [value, weights]), bias])])
        else:
            product = model.op("FULLY_CONNECTED", [value, np.ascontiguousarray(weights.T), None], [4, _WIDTH])
            value = model.op("TANH", [model.op("ADD", [product, bias])])
    model.output(value)
    return Path(model.save(path))


def _seconds(model: Path, source: Path, out: str, status: int, **options: Any) -> float:
    started = time.perf_counter()
    result = difftest.check(model, against=source, backends=["reference"], seed=1, out=out, **options)
    if result.exit_status != status:
        raise NotRunError(f"{model.name} gave {result.models[0].verdict}: {result.models[0].reason}")
    return time.perf_counter() - started


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as out:
        times = []
        for count in (3, _OPERATORS, 10 * _OPERATORS):  # the first only warms up
            files = (chain(Path(out, f"chain.{suffix}"), count) for suffix in ("tflite", "onnx"))
            times.append(_seconds(next(files), next(files), out, 0, cases=3))
        print(f"  {_OPERATORS} operators take {times[1]:.1f} s, and ten times as many {times[2]:.1f} s")
        yield Ratio("ten times the operators", times[2] / times[1], under=13)
        stem, broken, data = (
            corpus_path(f"cases/files/{name}") for name in ("stem.onnx", "stem_bgr.onnx", "pics.npy")
        )
        healthy, wrong = (
            _seconds(model, stem, out, status, data=data, cases=0)
            for status, model in enumerate((stem, broken))
        )
        print(f"  the healthy stem takes {healthy:.1f} s, and that with reversed channels {wrong:.1f} s")
        yield Ratio("a broken conversion, over a healthy one", wrong / healthy, under=3)
