"""one case of ResNet-50 and of Whisper's encoder with every operator judged, over Polygraphy on all layers"""

# DIFFTEST_FULL_SIZE names a folder of ONNX files. docs/measurements.md says how they were exported.

from __future__ import annotations

import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from difftest.formats.files import read_model

from . import NotRunError, Ratio
from ._processes import cost_of

VARIABLE = "DIFFTEST_FULL_SIZE"
MODELS = ("resnet-50.onnx", "whisper-tiny-encoder.onnx")
ROUNDS = 3


def full_size_model(name: str) -> Path:
    if not (model := Path(os.environ.get(VARIABLE, ""), name).absolute()).is_file():
        raise NotRunError(f"set {VARIABLE} to a folder that has {name}")
    return model


def measure() -> Iterator[Ratio]:
    models = list(map(full_size_model, MODELS))
    if not (polygraphy := shutil.which("polygraphy")):
        raise NotRunError("it needs the command `polygraphy`")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for model in models:
        with tempfile.TemporaryDirectory() as name:
            yield from _compared(model, polygraphy, Path(name))


def _compared(model: Path, polygraphy: str, folder: Path) -> Iterator[Ratio]:
    flags = ["--backend", "reference", "--backend", "onnxruntime", "--cases", "1", "--json", "report.json"]
    commands = (
        [sys.executable, "-m", "difftest", "--model", str(model), *flags],
        [polygraphy, "run", str(model), "--onnxrt", "--onnxrt", "--onnx-outputs", "mark", "all"],
    )
    sides = list(
        zip(*([cost_of(command, folder) for command in commands] for _ in range(ROUNDS)), strict=True)
    )
    seconds = [statistics.median(cost.seconds for cost in side) for side in sides]
    peaks = [statistics.median(cost.peak_bytes for cost in side) / 2**20 for side in sides]
    print(
        f"  {model.name}: {seconds[0]:.1f} s, {peaks[0]:.0f} MB;"
        f" Polygraphy {seconds[1]:.1f} s, {peaks[1]:.0f} MB"
    )
    lanes = json.loads((folder / "report.json").read_text())["models"][0]["lanes"]
    margins = next(lane["margins"] for lane in lanes if lane["name"] == "onnxruntime:copy")
    judged = sum(margin["share"] is not None for margin in margins)
    yield Ratio("  share of operators judged", judged / len(list(read_model(model).operators())), at_least=1)
    yield Ratio("  time over Polygraphy's", seconds[0] / seconds[1], under=0.7)
    yield Ratio("  memory over Polygraphy's", peaks[0] / peaks[1], under=1)
