"""The real runtimes that the planted backends wrap, one for each format."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from difftest.formats.files import model_bytes, write_model
from difftest.formats.graph import Array, Graph
from difftest.lanes import environments
from difftest.lanes.backend import Source
from difftest.lanes.staging import interfaces

Run = Callable[[list[Array]], list[Array]]

BACKENDS = {"onnx": "onnxruntime", "pte": "executorch"}  # by format. LiteRT runs the others.
# Without this, ONNX Runtime's int8 sums saturate on a CPU that lacks VNNI, which is a fault of its own.
OPTIONS = {"onnxruntime": {"session.x64quantprecision": "1"}}


def is_installed(format: str) -> bool:
    name = BACKENDS.get(format, "ai_edge_litert")
    return bool(importlib.util.find_spec(name) or environments.default(name))


def backend_for(format: str) -> str:
    """Names the environment, since a runtime that was lent to this process would pass for installed."""
    own = environments.default(BACKENDS[format])
    return f"{BACKENDS[format]}@{own.version}" if own else BACKENDS[format]


@contextlib.contextmanager
def _importable(name: str) -> Iterator[None]:
    """Lends this process a runtime that has an environment of its own.

    A script cannot run there instead, since it needs difftest's readers.
    """
    own, before = environments.default(name), list(sys.path)
    if own:
        sys.path.append(str(own.folder / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"))
    try:
        yield
    finally:
        sys.path[:] = before


def real_runtime(graph: Graph) -> Run:
    if graph.format not in BACKENDS:
        return litert(graph)
    name = BACKENDS[graph.format]
    if not is_installed(graph.format):
        raise NotImplementedError(f"{name} is not installed")
    backend = getattr(importlib.import_module(f"difftest_interpreters.{name}"), name.upper())
    with _importable(name), tempfile.TemporaryDirectory() as folder:
        write_model(graph, path := Path(folder, f"model.{graph.format}"))
        source = Source(str(path), interfaces(graph), options=OPTIONS.get(name, {}))
        run: Run = backend.paths["copy"].load(source).run
    return run


def xnnpack(graph: Graph) -> Run:
    return litert(graph, OpResolverType.BUILTIN)


def litert(graph: Graph, kernels: OpResolverType = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES) -> Run:
    interpreter = Interpreter(
        model_content=model_bytes(graph, "tflite"),
        experimental_op_resolver_type=kernels,
        num_threads=1,
    )
    interpreter.allocate_tensors()
    body = graph.subgraphs[0]
    shapes = [tensor.shape for tensor in body.input_tensors]

    def run(inputs: list[Array]) -> list[Array]:
        if shapes != [value.shape for value in inputs]:
            shapes.clear()
            for index, value in zip(body.inputs, inputs, strict=True):
                interpreter.resize_tensor_input(index, value.shape)
            interpreter.allocate_tensors()
            shapes.extend(value.shape for value in inputs)
        for index, value in zip(body.inputs, inputs, strict=True):
            if value.size:
                interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in body.outputs]

    return run
