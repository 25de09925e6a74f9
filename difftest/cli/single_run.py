"""One case on one lane, with what each stage costs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from ..cases.case import Case
from ..cases.generation import case_source
from ..cases.recorded_search import load_named
from ..errors import UnsupportedError, UsageError
from ..formats.graph import Array, Graph, Tensor
from ..formats.model import require_model
from ..formats.storage import dtype_name
from ..lanes.outcome import Failure, FailureKind
from ..lanes.pool import Pool, scratch_folder
from ..options import Options
from ..processes.logs import excerpt
from ..report.terminal import table
from ..report.text import printable, size_text
from ..runner.job import limits_for
from ..runner.run import backends_for, fresh_seed
from .streams import complain


def run_once(file: str, path: str, signature: str | None, options: Options) -> int:
    """Exit status: 1 if the lane dies or raises an error, 2 if it refuses the model."""
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    model = require_model(file, options.ptd, options.memory_limit)
    stages = [("parse", time.perf_counter() - started, psutil.Process().memory_info().rss - before)]
    try:
        case, label = _case(file, model.graph, signature, options)
    except UnsupportedError as error:
        raise UsageError(f"{file}: {error}") from None
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        backend = backends_for(options, scratch)[0]
        if path and path not in backend.paths:
            raise UsageError(f"{backend.name} has no import path {path}; it has {', '.join(backend.paths)}")
        lane = pool.lane(backend, path or next(iter(backend.paths)))
        lane.limits = limits_for(options, model.size)
        print(printable(f"{file} on {lane.name}, {label}"))
        with lane.open(model) as loaded:
            # The first load also imports the runtime, which is no cost of this model's.
            if failure := loaded.load():
                return _failed(file, lane.name, failure)
            with lane.open(model) as again:
                before = lane.memory()
                failure = again.load()
                resident = lane.memory()
                stages.append(("load", again.load_seconds, resident - before))
                outcome = again.run([case])[0]
                stages.append(("run", outcome.seconds, lane.memory() - resident))
    if failure := failure or outcome.failure:
        return _failed(file, lane.name, failure)
    body = model.graph.subgraphs[case.subgraph]
    _show("input", case.inputs, body.input_tensors)
    _show("output", outcome.outputs, body.output_tensors)
    for note in loaded.notes:
        print(printable(note))
    rows = [
        (stage, f"{seconds * 1e3:.2f} ms", size_text(max(memory, 0))) for stage, seconds, memory in stages
    ]
    print(f"\n{table(rows, ('stage', 'time', 'resident memory added'))}")
    return 0


def _case(file: str, graph: Graph, signature: str | None, options: Options) -> tuple[Case, str]:
    subgraphs = {item.key: item.subgraph for item in graph.signatures}
    if signature is not None and signature not in subgraphs:
        raise UnsupportedError(f"no signature {signature}; it has {', '.join(subgraphs) or 'none'}")
    if options.data:
        given = load_named(Path(file), graph, options)
        for warning in given.warnings:
            complain(warning)
        case, *rest = given.cases
        if rest:
            complain(f"--data has {len(rest) + 1} cases, and this command runs only the first")
        if signature is not None and case.subgraph != subgraphs[signature]:
            raise UsageError(f"{options.data[0]}: the case is for another signature than {signature}")
        return case, case.label
    seed = fresh_seed() if options.seed is None else options.seed
    source = case_source(
        graph, seed=seed, values=options.values, ranges=options.ranges, shapes=options.shapes
    )
    if source.unmatched:
        raise UnsupportedError(f"no input is called {min(source.unmatched)}")
    for case in islice(source, 2 * len(graph.entries)):
        if signature is None or case.subgraph == subgraphs[signature]:
            return case, f"seed {seed}"
    raise UnsupportedError(f"no case can be made for signature {signature}")


def _show(role: str, values: Sequence[Array], tensors: Sequence[Tensor]) -> None:
    for position, value in enumerate(values):
        name = tensors[position].name if position < len(tensors) else ""
        print(
            printable(f'{role} {position} "{name}": {dtype_name(value)}[{",".join(map(str, value.shape))}]')
        )
        shown = 16 if role == "input" else 1000
        text = np.array2string(value.reshape(-1), 100, threshold=shown, edgeitems=4)
        print("\n".join(f"  {printable(line)}" for line in text.splitlines()))


def _failed(file: str, lane: str, failure: Failure) -> int:
    if failure.kind is FailureKind.REFUSED:
        raise UsageError(f"{file}: {lane} refuses it: {failure.explanation}")
    verb = "" if failure.is_death else "raised an error: "
    print(
        "\n".join(map(printable, [f"{lane} {verb}{failure.message}", *excerpt(failure.log.splitlines(), 8)]))
    )
    return 1
