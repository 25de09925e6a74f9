"""Runs a check's cases without the judge: does a fault show at all, and do fixed tolerances see it?"""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
from difftest_interpreters.litert import LITERT, LITERT_BUILTIN, LITERT_REF
from difftest_interpreters.reference.backend import REFERENCE

from difftest.cases.case import Case
from difftest.cases.generation import CaseSource
from difftest.formats.files import read_model
from difftest.formats.graph import Array, Graph
from difftest.lanes.backend import Source
from difftest.lanes.staging import interfaces

from .catalogue import FAULTS, TWISTS
from .engines import BACKENDS, Run
from .export import PREFIX
from .fault import Fault
from .node import Node
from .runtime import HEALTHY, Twist

KERNEL_SETS = {"litert": LITERT, "litert-builtin": LITERT_BUILTIN, "litert-ref": LITERT_REF}
_BEYOND_ROUNDING = 1e-4  # a thousand times float32's precision
RULES = {"tight": {"atol": 1e-5, "rtol": 1e-5}, "loose": {"atol": 1e-3, "rtol": 1e-2}}


def cases_of(graph: Graph, seed: int, count: int) -> list[Case]:
    return list(islice(CaseSource(graph, seed=seed), count))


def alarmed_rules(backend: str, model: Path, cases: list[Case]) -> tuple[str, ...]:
    """The rules by which some final output differs from the reference's."""
    graph = read_model(model)

    def load(name: str) -> Run:
        if name in TWISTS:
            return TWISTS[name].open(graph)
        if name in BACKENDS.values():
            return HEALTHY.open(graph)
        chosen = KERNEL_SETS.get(name, REFERENCE)
        run: Run = chosen.paths["copy"].load(Source(str(model), interfaces(graph))).run
        return run

    actual = _outputs(lambda: load(backend), graph, cases)
    pairs = list(zip(actual, _outputs(lambda: load("reference"), graph, cases), strict=True))
    return tuple(
        rule
        for rule, limits in RULES.items()
        if not all(a.shape == b.shape and np.allclose(a, b, equal_nan=True, **limits) for a, b in pairs)
    )


def effect_of(fault: Fault, model: Path, seed: int, count: int) -> str:
    """Where the fault shows against the same runtime without it; empty if nowhere."""
    if fault.is_fatal:
        return "fatal" if _is_fatal(fault, model, seed, count) else ""
    graph = read_model(model)
    cases, body = cases_of(graph, seed, count), graph.subgraphs[0]
    if fault.name.startswith(PREFIX):
        return "outputs" if output_error(fault, graph, cases) > _BEYOND_ROUNDING else ""
    blamed = [Node(graph, site) for site in sorted(fault.culprits(graph)) if site.subgraph == 0]
    if not fault.is_kernel:  # an output ends a fusion, so look just behind it
        blamed = [reader for node in blamed for reader in node.readers() or [node]]
    written = (
        tuple(dict.fromkeys(index for node in blamed for index in node.operator.outputs)) or body.outputs
    )
    exposed = replace(graph, subgraphs=(replace(body, outputs=written), *graph.subgraphs[1:]))
    trials = [
        ("outputs", graph, cases, False),
        ("inner", exposed, cases, False),
        ("inputs", graph, cases, True),
    ]
    if fault.witness is not None:
        witness = Case(tuple(np.full_like(value, fault.witness) for value in cases[0].inputs))
        trials.append(("witness", exposed, [witness], False))
    return next((name for name, *trial in trials if _differs(fault, *trial)), "")  # type: ignore[arg-type]


def output_error(fault: Twist, graph: Graph, cases: list[Case]) -> float:
    """Returns the largest change that the fault makes to an output, as a share of that output's range."""
    # Cutting a model changes what the runtime fuses, so the healthy run is cut in the same places.
    healthy = HEALTHY if fault.imports else Twist(when=fault.when)
    runs = (_outputs(partial(twist.open, graph), graph, cases) for twist in (fault, healthy))
    pairs = ((a.astype(np.float64), b.astype(np.float64)) for a, b in zip(*runs, strict=True))
    return max(float(np.abs(a - b).max() / (np.ptp(b) or 1)) for a, b in pairs)


def _differs(fault: Fault, graph: Graph, cases: list[Case], with_inputs: bool) -> bool:
    faulty = _outputs(lambda: fault.open(graph), graph, cases, with_inputs)
    healthy = _outputs(lambda: HEALTHY.open(graph), graph, cases, with_inputs)
    return not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(faulty, healthy, strict=True))


def _outputs(
    load: Callable[[], Run], graph: Graph, cases: Iterable[Case], with_inputs: bool = False
) -> list[Array]:
    run, found = load(), []
    for case in cases:
        if case.fresh and graph.is_stateful:
            run = load()
        inputs = [value.copy() for value in case.inputs]
        found += [np.array(value) for value in run(inputs)] + (inputs if with_inputs else [])
    return found


def _is_fatal(fault: Fault, model: Path, seed: int, count: int) -> bool:
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    child = context.Process(target=_run_fatal, args=(fault.name, model, seed, count, ready))
    child.start()
    started = ready.wait(60)
    child.join(fault.timeout or 60)
    survived = child.exitcode == 0
    child.kill()
    child.join()
    return started and not survived


def _run_fatal(name: str, model: Path, seed: int, count: int, ready: Event) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    graph = read_model(model)
    cases = cases_of(graph, seed, count)
    _outputs(lambda: HEALTHY.open(graph), graph, cases)
    ready.set()
    with suppress(RuntimeError):
        _outputs(lambda: FAULTS[name].open(graph), graph, cases)
        return
    sys.exit(1)
