"""Writes a reproducer's script, and tells what that needs."""

from __future__ import annotations

import ast
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from ..formats.graph import Graph
from ..judge.check import Check
from ..judge.violation import Violation
from ..lanes.lane import Lane
from ..lanes.script_modules import syntax_nodes
from .bundling import bundled, names_used

PORTS = "ports.json"  # the names of inputs and outputs, which are kept out of the script

_HEAD = '''\
"""Tests for the fault that README.md describes.

The exit status is 0 if the fault is gone, 2 if the test could not be made, and else the fault's.
"""

from __future__ import annotations

import sys
from pathlib import Path


def give_up(*error):
    sys.__excepthook__(*error)
    print("The test could not be made.", file=sys.stderr)
    sys.exit(2)


sys.excepthook = give_up

import numpy as np

HERE = Path(__file__).resolve().parent

'''
_BODY = """\
from difftest.judge.saved import Saved
from {module} import {function}

{start}{loaders}

DTYPES, IS_STATEFUL = {dtypes!r}, {is_stateful}
{function}(Saved(load, HERE / {model!r}, DTYPES, IS_STATEFUL{other}){arguments})
print("The fault does not reproduce.")
"""
_RESTART = """\
import os
import sys

ENVIRONMENT = {environment!r}
if not ENVIRONMENT.items() <= os.environ.items():
    os.execve(sys.executable, [sys.executable, *sys.argv], {{**os.environ, **ENVIRONMENT}})

"""


def standalone_script(
    check: Check, violation: Violation, whole: Graph, runnable: Graph, model_names: dict[Lane, str]
) -> str:
    """`runnable` is the model as the script loads it. No text from the model goes into the script."""
    function, arguments = check.script(runnable, violation)
    loaders, other = _loader(check.lane, runnable), ""
    if check.other in model_names and check.other is not None:
        inner = textwrap.indent(bundled(_loader(check.other, runnable)), "    ")
        loaders += f"\n\ndef other_lane():\n{inner}\n    return load\n"
        other = f", Saved(other_lane(), HERE / {model_names[check.other]!r}, DTYPES, IS_STATEFUL)"
    body = _BODY.format(
        module=function.__module__,
        function=function.__name__,
        start=_start(check),
        loaders=loaders,
        dtypes=[[tensor.dtype for tensor in body.input_tensors] for body in whole.subgraphs],
        is_stateful=runnable.is_stateful,
        model=model_names[check.lane],
        other=other,
        arguments="".join(f", {name}={value!r}" for name, value in arguments.items()),
    )
    return _HEAD + bundled(body)


def requirements(script: str, check: Check, graph: Graph) -> list[str]:
    """Returns the packages that the script and a script backend import, and the programs that it runs."""
    backend = check.lane.backend
    files = [Path(file) for file in (backend.file, *backend.modules.values()) if backend.is_script]
    names = _imported(ast.walk(ast.parse(script)))
    if all(tensor.dtype != "bfloat16" for tensor in graph.tensors()):
        names.discard("ml_dtypes")  # it is imported only for that type
    names |= _imported(node for file in files for node in syntax_nodes(file))
    names -= {part.partition(".")[0] for name in backend.modules for part in Path(name).parts}
    packages = {name.removesuffix("_interpreters") for name in names - sys.stdlib_module_names}
    if backend.is_npm:
        return [*sorted(packages), "Node", f"npm's {backend.distribution}, in a folder that NODE_PATH names"]
    return sorted(packages) + ([f"the programs that {backend.name} runs"] if backend.is_command else [])


def _imported(nodes: Iterable[ast.AST]) -> set[str]:
    names: list[str] = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names += [str(item.value) for item in node.args[:1] if isinstance(item, ast.Constant)]
    return {name.partition(".")[0] for name in names}


def port_names(graph: Graph) -> dict[str, list[str]]:
    body = graph.subgraphs[0]
    sides = {"INPUT_NAMES": body.input_tensors, "OUTPUT_NAMES": body.output_tensors}
    return {key: [tensor.name for tensor in tensors] for key, tensors in sides.items()}


def port_types(graph: Graph) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    body = graph.subgraphs[0]
    sides = {"INPUT_PORTS": body.input_tensors, "OUTPUT_PORTS": body.output_tensors}
    return {key: [(at.dtype, tuple(map(int, at.shape))) for at in tensors] for key, tensors in sides.items()}


def _start(check: Check) -> str:
    """An allocator reads its settings when the process starts. A script with two lanes starts each itself."""
    environment = dict(check.lane.environment)
    return _RESTART.format(environment=environment) if environment and len(check.script_lanes) == 1 else ""


def _loader(lane: Lane, graph: Graph) -> str:
    """Returns the import path's script, after those of the constants in `ImportPath.script` that it uses."""
    orders = [[tuple(map(int, item.dim_order)) for item in body.input_tensors] for body in graph.subgraphs]
    constants = {
        "OPTIONS": lane.options,
        "DIM_ORDERS": dict(enumerate(orders)),
        **port_types(graph),
    }
    script = lane.backend.paths[lane.path].script
    used = names_used(ast.parse(script))
    lines = [f"{name} = {value!r}\n" for name, value in constants.items() if name in used]
    if names := [name for name in port_names(graph) if name in used]:
        lines.append("import json\n")
        lines += [f"{name} = json.loads((HERE / {PORTS!r}).read_bytes())[{name!r}]\n" for name in names]
    return "".join(lines) + "\n" + script
