"""Script backends around real LiteRT, and the small models that they are tried on."""

import json
import textwrap

import numpy as np

from difftest.formats.tflite.builder import ModelBuilder

WEIGHTS = np.array([1.25, 2.5, 3.75, 5.5], np.float32)

_PRELUDE = """\
import ctypes, json, os, sys, time
from pathlib import Path

import numpy as np


def litert(path=None, content=None):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = Interpreter(path, content, experimental_op_resolver_type=kernels, num_threads=1)
    runtime.allocate_tensors()

    def run(inputs):
        for port, value in zip(runtime.get_input_details(), inputs):
            runtime.resize_tensor_input(port["index"], value.shape)
        runtime.allocate_tensors()
        for port, value in zip(runtime.get_input_details(), inputs):
            runtime.set_tensor(port["index"], value)
        runtime.invoke()
        return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()]

    return run


def note(*facts):
    with open(Path(__file__).with_suffix(".notes"), "a") as file:
        file.write(json.dumps(facts) + "\\n")


def load(path):
    return litert(content=Path(path).read_bytes())


"""
HEALTHY = "load_no_copy = litert"


def write_script(folder, name, body=HEALTHY):
    """`body` may use `litert(path)` and `note(...)`, and may replace the healthy `load`."""
    path = folder / f"{name}.py"
    path.write_text(_PRELUDE + textwrap.dedent(body))
    return path


def notes_of(script):
    """What the script has passed to `note`, in order."""
    path = script.with_suffix(".notes")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def add_model(path, format="tflite", shape=(4,), name="x"):
    """x + WEIGHTS"""
    model = ModelBuilder(format)
    model.output(model.op("ADD", [model.input(shape, name=name), WEIGHTS]))
    path.parent.mkdir(parents=True, exist_ok=True)
    return model.save(path)


def counter_model(path):
    """Adds its input to a resource variable, and gives the sum so far."""
    model = ModelBuilder()
    start = model.subgraph("start")
    handle = start.tensor([], "resource")
    start.operator("VAR_HANDLE", [], [handle], shared_name="sum")
    start.operator("ASSIGN_VARIABLE", [handle, np.zeros(4, np.float32)], [])
    x = model.input([4], name="x")
    model.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    handle = model.tensor([], "resource")
    model.operator("VAR_HANDLE", [], [handle], shared_name="sum")
    total = model.op("ADD", [model.op("READ_VARIABLE", [handle], [4], "float32"), x])
    model.operator("ASSIGN_VARIABLE", [handle, total], [])
    model.output(total)
    return model.save(path)
