"""Writes a reproducer's script, which needs only NumPy and the runtime at fault."""

from __future__ import annotations

import ast
import textwrap

from ..formats.graph import Graph, Tensor
from ..judge.check import Check
from ..lanes.lane import Lane
from .bundling import bundled, names_used

_HEAD = '''\
"""Exits with a status other than 0 while the fault that README.md describes reproduces."""

from __future__ import annotations

from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent

'''
_BODY = """\
from difftest.judge.saved import Saved
from {module} import {function}

{loaders}

DTYPES, IS_STATEFUL = {dtypes!r}, {is_stateful}
{function}(Saved(load, HERE / {model!r}, DTYPES, IS_STATEFUL{other}){arguments})
print("The fault does not reproduce.")
"""


def standalone_script(check: Check, whole: Graph, runnable: Graph, model_names: dict[Lane, str]) -> str:
    """`runnable` is the model as the script loads it. No text from the model goes into the script."""
    function, arguments = check.script(runnable)
    loaders, other = _loader(check.lane, runnable), ""
    if check.other in model_names and check.other is not None:
        inner = textwrap.indent(bundled(_loader(check.other, runnable)), "    ")
        loaders += f"\n\ndef other_lane():\n{inner}\n    return load\n"
        other = f", Saved(other_lane(), HERE / {model_names[check.other]!r}, DTYPES, IS_STATEFUL)"
    body = _BODY.format(
        module=function.__module__,
        function=function.__name__,
        loaders=loaders,
        dtypes=[[tensor.dtype for tensor in body.input_tensors] for body in whole.subgraphs],
        is_stateful=runnable.is_stateful,
        model=model_names[check.lane],
        other=other,
        arguments="".join(f", {name}={value!r}" for name, value in arguments.items()),
    )
    return _HEAD + bundled(body)


def _loader(lane: Lane, graph: Graph) -> str:
    """Returns the import path's script, after those of the constants in `ImportPath.script` that it uses."""

    def ports(tensors: list[Tensor]) -> list[tuple[str, tuple[int, ...]]]:
        return [(item.dtype, tuple(map(int, item.shape))) for item in tensors]

    orders = [[tuple(map(int, item.dim_order)) for item in body.input_tensors] for body in graph.subgraphs]
    constants = {
        "OPTIONS": dict(lane.backend.options),
        "DIM_ORDERS": dict(enumerate(orders)),
        "INPUT_PORTS": ports(graph.subgraphs[0].input_tensors),
        "OUTPUT_PORTS": ports(graph.subgraphs[0].output_tensors),
    }
    script = lane.backend.paths[lane.path].script
    used = names_used(ast.parse(script))
    return (
        "".join(f"{name} = {value!r}\n" for name, value in constants.items() if name in used) + "\n" + script
    )
