"""IREE, which compiles an ONNX model for this CPU and runs the module."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.lanes.backend import Backend, ImportPath, Session, Source

from .driver import Ports, driver_path

_IREE_TYPES = ("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")
_IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-print-op-on-diagnostic=false",
)
_IREE_LEAST_OPSET = 17  # its importer lacks the older forms of many operators
_COMPILE_SECONDS = 900


def _iree_source(path: str) -> bytes:
    """Returns the model as MLIR, which holds its external data too."""
    import onnx
    from iree.compiler.extras import onnx_importer
    from iree.compiler.ir import Context

    try:
        model = onnx.load(path)
        if any(not item.domain and item.version < _IREE_LEAST_OPSET for item in model.opset_import):
            model = onnx.version_converter.convert_version(model, _IREE_LEAST_OPSET)
        model.graph.name = "main"
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
        module = info.create_module(context=Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        return str(module.get_asm(assume_verified=True)).encode()
    except Exception as error:  # the importer raises many types
        raise NotImplementedError(f"its importer does not take the model: {error}") from None


def _iree_compile(source: bytes, target: Path) -> None:
    from iree.compiler.tools.binaries import find_tool

    command = [find_tool("iree-compile"), "-", *_IREE_FLAGS, "-o", f"{target}.new"]
    done = subprocess.run(command, input=source, capture_output=True)
    said = done.stderr.decode(errors="replace")
    if done.returncode < 0:  # the compiler is part of the runtime, so its death is the lane's
        lines = (line for line in said.splitlines() if not re.match(r"\s*(#?\d+\W|Stack dump|Please)", line))
        print("iree-compile died", *list(lines)[:4], sep="\n", file=sys.stderr, flush=True)
        os.kill(os.getpid(), -done.returncode)
    if done.returncode:
        errors = re.findall(r"error: (.*)", said)
        raise NotImplementedError(f"it does not compile the model: {errors[0] if errors else said[:200]}")
    os.rename(f"{target}.new", target)


class Iree:
    def __init__(self, path: str, options: Mapping[str, str], ports: Ports, maps: bool = False) -> None:
        from iree import runtime

        ports.require_types(_IREE_TYPES)
        self._dtypes = [dtype for dtype, _ in ports.outputs]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(path + ".vmfb")
            if not file.exists():  # as in a reproducer, which compiles anew each time
                _iree_compile(_iree_source(path), file := Path(folder, "model.vmfb"))
            config = runtime.Config("local-sync")
            try:
                if maps:
                    module = runtime.VmModule.mmap(config.vm_instance, str(file))
                else:
                    module = runtime.VmModule.copy_buffer(config.vm_instance, file.read_bytes())
                self._function = runtime.load_vm_module(module, config)["main"]
            except (ValueError, KeyError) as error:
                raise RuntimeError(str(error)) from None

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        # Its integers have no sign.
        fed = [np.array(value.view("i1") if value.dtype == "u1" else value) for value in inputs]
        try:
            results = self._function(*fed)
            arrays = [np.array(item.to_host()) for item in (results if self._dtypes[1:] else [results])]
        except (ValueError, IndexError) as error:
            raise RuntimeError(str(error)) from None
        return [
            value.view(dtype) if dtype in ("uint8", "bool") and value.itemsize == 1 else value
            for value, dtype in zip(arrays, self._dtypes)  # noqa: B905
        ]

    def close(self) -> None:
        self._function = None


def _compile_once(path: str) -> None:
    """Puts the module beside the model. The lanes of a run share a folder of them, by the source's hash."""
    source = _iree_source(path)
    folder = Path(tempfile.gettempdir(), "iree")
    folder.mkdir(exist_ok=True)
    kept = folder / hashlib.sha256(source + sys.prefix.encode()).hexdigest()
    with open(f"{kept}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            _iree_compile(source, kept)
        Path(path + ".vmfb").write_bytes(kept.read_bytes())


def _compiling(load: Callable[[Source], Session]) -> Callable[[Source], Session]:
    """A compile may take minutes, which `--timeout` is not meant for."""

    def compile_and_load(source: Source) -> Session:
        if not os.path.exists(source.path + ".vmfb"):
            with ThreadPoolExecutor(1) as thread:
                compiled = thread.submit(_compile_once, source.path)
                for _ in range(_COMPILE_SECONDS):
                    if wait([compiled], 1).done:
                        break
                    if source.tick:
                        source.tick()
                compiled.result()
        return load(source)

    return compile_and_load


def _path(description: str, maps: bool) -> ImportPath:
    path = driver_path(Iree, description, maps=maps)
    return replace(path, load=_compiling(path.load), copies=not maps)


IREE = Backend(
    "IREE, compiled for this CPU",
    formats=("onnx",),
    paths={
        "copy": _path("the compiled module is copied into the runtime's memory", maps=False),
        "no-copy": _path("the compiled module is mapped, and its constants are used in place", maps=True),
    },
    module="iree.runtime",
    distribution="iree-base-runtime",
    install=("iree-base-compiler{}", "iree-base-runtime{}", "onnx", "numpy"),
)
