"""seeded mutations of the example models: a malformed file never passes, and is never a runtime's fault"""

from __future__ import annotations

import importlib.util
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import difftest
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.lanes.discovery import registered_backend
from difftest.results import ModelResult

from . import Ratio

MUTANTS = 40  # of each model
_EXAMPLES = Path(__file__).parents[1] / "models"
# Each is asked without difftest, and exits with 3 if it calls the file malformed.
_VERIFIERS = {
    ".tflite": """
from ai_edge_litert.interpreter import Interpreter
try: Interpreter(model_content=open(sys.argv[1], "rb").read())
except ValueError as error: sys.exit(3 * ("valid Flatbuffer" in str(error) or "identifier" in str(error)))
""",
    ".onnx": """
import onnx
try: onnx.checker.check_model(sys.argv[1])
except Exception: sys.exit(3)
""",
    ".pte": """
from executorch.runtime import Runtime, Verification
try: Runtime.get().load_program(sys.argv[1], verification=Verification.InternalConsistency)
except RuntimeError: sys.exit(3)
""",
}


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [path for source in _sources(folder) for path in _mutants(source, folder)]
        rejected = [path for path in paths if _is_rejected(path)]
        models = difftest.check(rejected, cases=3, seed=1, timeout=10, out=folder / "out").models
    unsaid = [model for model in models if not _is_called_malformed(model)]
    passed = [model for model in unsaid if model.verdict.compared and not model.verdict.failed]
    blamed = [model for model in unsaid if model.verdict.failed]
    for model in (*passed, *blamed):
        print(f"  {Path(model.path).name}: {model.verdict}")
    yield Ratio("mutants", len(paths))
    yield Ratio("rejected by a checker or a verifier", len(rejected), at_least=1)
    yield Ratio("of those, passed with a warning that says so", sum(map(_passes_with_warning, models)))
    yield Ratio("passed", len(passed), under=1)
    yield Ratio("blamed on a runtime", len(blamed), under=1)


def _sources(folder: Path) -> Iterator[Path]:
    yield from (_EXAMPLES / name for name in ("float_cnn.tflite", "int8_cnn.tflite", "loop.tflite"))
    if registered_backend("executorch").version:
        yield _EXAMPLES / "running_mlp.pte"
    if importlib.util.find_spec("onnxruntime"):
        model, weights = OnnxBuilder(17), np.linspace(-1, 1, 24, dtype=np.float32)
        value = model.op("Conv", [model.input([1, 2, 4, 4]), weights.reshape(3, 2, 2, 2)], strides=[2, 2])
        value = model.op("Reshape", [model.op("Relu", [value]), np.array([1, 12])])
        model.output(
            model.op("Softmax", [model.op("Gemm", [value, weights.reshape(2, 12)], transB=1)], [1, 2])
        )
        yield model.save(folder / "cnn.onnx")


def _mutants(source: Path, folder: Path) -> Iterator[Path]:
    """Weights are most of a file and any value suits them, so the bytes are chosen among small numbers."""
    content, chance = source.read_bytes(), random.Random(source.name)
    places = [at for at in range(8, len(content) - 1) if content[at] < 128 and content[at + 1] < 128]
    for number in range(MUTANTS):
        mutant = bytearray(content)
        for at in chance.sample(places, chance.choice((1, 1, 2, 4))):
            mutant[at] = chance.choice((0, 1, 255, mutant[at] ^ 1 << chance.randrange(8)))
        (path := folder / f"{source.stem}-{number}{source.suffix}").write_bytes(mutant)
        yield path


def _is_rejected(path: Path) -> bool:
    python = registered_backend("executorch").python if path.suffix == ".pte" else sys.executable
    command = [python, "-c", "import sys" + _VERIFIERS[path.suffix], str(path)]
    return subprocess.run(command, capture_output=True).returncode == 3


def _passes_with_warning(model: ModelResult) -> bool:
    return model.verdict.compared and not model.verdict.failed and _is_called_malformed(model)


def _is_called_malformed(model: ModelResult) -> bool:
    texts = (*(finding.summary for finding in model.findings), *model.warnings)
    return any("malformed" in text for text in texts)
