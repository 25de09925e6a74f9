"""the reference interpreter against litert-ref over the corpus, by fixed tolerances"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from difftest.cases.generation import CaseSource
from difftest.errors import DifftestError
from difftest.formats.files import read_model
from difftest.formats.graph import Array
from difftest.formats.model import Model
from difftest.judge.op_runner import OpRunner
from difftest.lanes.discovery import registered_backend
from difftest.lanes.lane import Lane
from difftest.lanes.pool import Pool, scratch_folder
from difftest.ops.interpreter import Interpreter
from difftest.ops.step import Step
from difftest.processes.child import Limits

from . import Ratio, corpus_path

CASES, TOLERANCE = 3, 1e-4


def measure() -> Iterator[Ratio]:
    paths = [path for name in ("tflite", "circle") for path in sorted(corpus_path(name).glob(f"*.{name}"))]
    agreeing = 0
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        lane = pool.lane(registered_backend("litert-ref"), "copy")
        lane.limits = Limits(60)
        for path in paths:
            try:
                exceptions = sorted(set(_exceptions(path, lane)))
            except DifftestError as error:
                exceptions = [f"the reference does not run it: {error}"]
            agreeing += not exceptions
            if exceptions:
                print(f"  {path.name}: {'; '.join(exceptions)}", flush=True)
    yield Ratio(f"agree ({agreeing} of {len(paths)})", agreeing / len(paths))


def _exceptions(path: Path, lane: Lane) -> Iterator[str]:
    """Quantised operators one by one, on the same inputs; float outputs of the whole model."""
    graph = read_model(path)
    oracle = Interpreter(graph)
    found: list[str] = []

    def execute(step: Step) -> list[Array]:
        ours = step.compute()
        tensors = [graph.subgraphs[step.site.subgraph].tensors[index] for index in step.operator.outputs]
        if ours and tensors[0].quantization and ours[0].dtype.kind in "iu":
            _, outcome = bench.run(step, [value.shape for value in ours], extreme=False)
            if outcome.failure:
                found.append(f"{step.operator.name} does not run alone")
            elif (steps := np.abs(ours[0].astype(np.int64) - outcome.outputs[0]).max(initial=0)) > 1:
                found.append(f"{step.operator.name} {ours[0].dtype} is {steps} steps away")
        return ours

    is_quantised = any(tensor.quantization and "int" in tensor.dtype for tensor in graph.tensors())
    with lane.open(Model(graph, path)) as loaded, contextlib.closing(OpRunner(graph, lane)) as bench:
        for case in islice(CaseSource(graph, seed=1, values="luci"), CASES):
            if case.fresh:
                oracle.reset()
                bench.reset()
            outputs = oracle.run(case.inputs, case.subgraph, execute)
            (outcome,) = loaded.run([case])
            if outcome.failure:
                yield f"litert-ref does not run it: {outcome.failure.message[:100]}"
                return
            for ours, theirs in zip(outputs, outcome.outputs, strict=True):
                if ours.dtype.kind == "f":
                    if not np.allclose(theirs, ours, TOLERANCE, TOLERANCE, equal_nan=True):
                        yield "a float output differs" + ", after quantised arithmetic" * is_quantised
                elif not is_quantised and not np.array_equal(ours, theirs):
                    yield "an integer output differs"
    yield from found
