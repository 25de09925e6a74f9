import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import difftest

TAMPERING = """\
import os
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def load(path):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(path, experimental_op_resolver_type=plain)
    interpreter.allocate_tensors()
    ops = [op["op_name"] for op in interpreter._get_ops_details()]
    makers = {{at: op["op_name"] for op in interpreter._get_ops_details() for at in op["outputs"]}}
    made_by = [makers.get(detail["index"]) for detail in interpreter.get_output_details()]
    state = {{}}
{on_load}

    def run(x):
        for detail, value in zip(interpreter.get_input_details(), x):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        y = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
{on_run}
        return y

    return run
"""

TWISTED = """\
import sys
sys.path.insert(0, {root!r})
import numpy as np
from benchmarks.planted import graph_effects as g
from benchmarks.planted.runtime import Twist
load = Twist({arguments}).load
"""


@pytest.fixture
def tampering(tmp_path):
    """Writes a script backend: LiteRT, then code that sees `ops`, `x`, `y`, each y's `made_by`, `state`."""

    def write(on_run="", on_load="", name="npu"):
        path = tmp_path / f"{name}.py"
        indented = {"on_run": textwrap.indent(on_run, " " * 8), "on_load": textwrap.indent(on_load, " " * 4)}
        path.write_text(TAMPERING.format(**indented))
        return str(path)

    return write


@pytest.fixture
def judged(tmp_path):
    """Checks a built model on the reference and some backends, one import path each."""

    def check(builder, *backends, **options):
        path = builder.save(tmp_path / f"net.{builder.format}")
        settings = {"backends": ["reference", *backends], "paths": "copy", "cases": 12, "seed": 1} | options
        (model,) = difftest.check(path, out=tmp_path / "out", **settings).models
        return model

    return check


@pytest.fixture
def standalone():
    """Runs a reproducer's script where difftest cannot be imported."""

    def run(folder):
        code = f"import sys, runpy; sys.modules['difftest'] = None; runpy.run_path({f'{folder}/repro.py'!r})"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd="/")

    return run


@pytest.fixture
def twisted(tmp_path):
    """Writes a script backend from the arguments of a Twist, whose fault also reaches later operators."""

    def write(arguments, name="npu"):
        path = tmp_path / f"{name}.py"
        path.write_text(TWISTED.format(root=str(Path(__file__).parents[2]), arguments=arguments))
        return str(path)

    return write
