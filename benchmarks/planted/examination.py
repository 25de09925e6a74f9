"""Hands difftest a faulty or a healthy backend, and marks its answer."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import difftest
from difftest.formats.files import read_model, write_model
from difftest.formats.graph import Site
from difftest.reproducer.folder import load_manifest
from difftest.results import Finding, ModelResult, backend_of

from .catalogue import BASIC, CORRECT, CORRECT_RUNTIMES, FAULTS, PRECISIONS, write_script
from .direct import KERNEL_SETS
from .engines import BACKENDS, OPTIONS, backend_for
from .export import PREFIX, exported
from .fault import Fault
from .graph_faults import FUSING
from .node import nodes
from .subjects import build

SEED = 1
BASIC_MODELS = {fault.model for fault in BASIC.values()} | {"steps.float32", "ranking.int8"}
HEALTHY_MODELS = tuple(sorted(BASIC_MODELS | {fault.model for fault in FAULTS.values()}))


@dataclass(frozen=True)
class Answer:
    fault: str
    result: ModelResult
    culprits: set[Site]

    @property
    def is_found(self) -> bool:
        return self.result.failed and bool(self.result.findings)

    @property
    def is_blamed(self) -> bool:
        """One wrong accusation spoils it, whatever the other findings say."""
        return self.is_found and all(map(self._is_right, self.result.findings))

    def _is_right(self, finding: Finding) -> bool:
        operator = finding.operator
        if finding.lane != f"{self.fault}:{FAULTS[self.fault].path}":
            return False
        if operator is None:
            return not self.culprits
        # An overwritten tensor is first seen wrong elsewhere, so the operator named as the cause counts.
        operator = finding.overwritten_by or operator
        return Site(operator.subgraph, operator.index) in self.culprits


def format_of(model: str) -> str:
    return model.rpartition(".")[2] if model.startswith(PREFIX) else "tflite"


def saved(model: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if model.startswith(PREFIX):
        write_model(exported(model), folder / model)
        return folder / model
    return build(model).save(folder / f"{model}.tflite")


def examine(fault: Fault, model: Path, folder: Path, **options: Any) -> Answer:
    if fault.timeout:
        options["timeout"] = fault.timeout
    result = _check(model, [str(write_script(fault.name, folder))], folder, **options)
    return Answer(fault.name, result, fault.culprits(read_model(model)))


def examine_healthy(model: Path, folder: Path, **options: Any) -> tuple[list[str], ModelResult]:
    """The correct backends that apply to the model, and the result of checking them all."""
    graph = read_model(model)
    is_float = all(node.scheme in ("float32", "int32") for node in nodes(graph) if node.name != "DEQUANTIZE")
    is_float &= graph.subgraphs[0].input_tensors[0].dtype == "float32"
    twists = FUSING if model.name.startswith(PREFIX) else CORRECT
    real = [backend_for(graph.format)] if graph.format in BACKENDS else list(KERNEL_SETS)
    names = [name for name, twist in twists.items() if any(map(twist.when, nodes(graph)))]
    names = [name for name in names if is_float or name not in PRECISIONS]
    scripts = [str(write_script(name, folder)) for name in names]
    precision = {name: PRECISIONS[name] for name in names if name in PRECISIONS}
    options["backend_options"] = {name: OPTIONS[name] for name in real if name in OPTIONS}
    result = _check(model, [*real, *scripts], folder, precision=precision, **options)
    return [*real, *names], result


def _check(model: Path, backends: list[str], folder: Path, **options: Any) -> ModelResult:
    options = {"seed": SEED, "out": folder / "out"} | options
    return difftest.check(model, backends=["reference", *backends], **options).models[0]


def accused(result: ModelResult) -> set[str]:
    return {backend_of(lane) for finding in result.findings for lane in (finding.lane, *finding.lanes)}


def reproducer_flaws(finding: Finding) -> list[str]:
    if not finding.repro:
        return ["no reproducer"]
    replay = _python("-m", "difftest", "replay", finding.repro)
    script = _python(str(Path(finding.repro, "repro.py")))
    flaws = []
    if replay.returncode != 1 or "Traceback" in replay.stderr:
        flaws.append(f"replay exits {replay.returncode}: {(replay.stdout + replay.stderr)[-200:]!r}")
    # A script that trips over itself fails too, but shows nothing.
    trips = "Traceback" in script.stderr and finding.kind != "error"
    if script.returncode in (0, 2) or trips:
        flaws.append(f"repro.py exits {script.returncode}: {(script.stdout + script.stderr)[-200:]!r}")
    for name in CORRECT_RUNTIMES:
        mended = _on_correct_runtime(Path(finding.repro), name)
        # On a runtime that rounds otherwise, a script may say that it cannot tell.
        if mended.returncode not in ((0,) if name == "healthy" else (0, 2)):
            flaws.append(f"repro.py exits {mended.returncode} on {name}: {mended.stderr[-200:]!r}")
    return flaws


def _on_correct_runtime(folder: Path, name: str) -> subprocess.CompletedProcess[str]:
    """Runs a copy of the reproducer's script, with a correct backend in place of the faulty one."""
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(shutil.copytree(folder, Path(scratch, "copy")), "repro.py")
        faulty, correct = load_manifest(folder).lane.backend, write_script(name, Path(scratch))
        script.write_text(script.read_text().replace(repr(faulty), repr(str(correct))))
        return _python(str(script))


def _python(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 0, "", "it never ended")
