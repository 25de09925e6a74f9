"""MNN, with the converter that makes its own format of an ONNX or TFLite model."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.formats.onnx.wire import nodes
from difftest.lanes.backend import Backend, ImportPath, Session, Source
from difftest.lanes.thread_paths import DEFAULT_THREADS, HOLDS_GIL

from .driver import Ports, driver_path, thread_count, without_custom_operators
from .native_log import native_log, one_line

# What its ports hold for each type of the model's. Its binding has no array of int8.
_MNN_TYPES = {"float32": "float32", "int32": "int32", "int64": "int32", "bool": "int32", "uint8": "uint8"}
_MNN_WINOGRAD_LEVEL = 3  # the number of its hint WINOGRAD_MEMORY_LEVEL
_MNN_CHATTER = re.compile(
    r"^(Start to|Don't has bizCode|The device supports|.*ONNX Model (ir|opset)).*|^\[[\d:]+\] :\d+: ", re.M
)


def _mnn() -> Any:
    sys.modules["MNN.tools"] = None  # type: ignore[assignment]  # importing it runs pip, and posts a log
    import MNN

    return MNN


def _mnn_said(call: Any, *arguments: Any, **keywords: Any) -> tuple[Any, str]:
    """Returns the result of a native call, or None if it raises, and what it has printed."""
    with native_log(quiet=True) as said:
        sys.stdout.flush()
        original = os.dup(1)
        os.dup2(2, 1)
        try:
            result = call(*arguments, **keywords)
        except Exception:  # it raises this very class, and prints the reason
            result = None
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(original, 1)
            os.close(original)
        return result, _MNN_CHATTER.sub("", said())


def _mnn_convert(*arguments: str) -> str:
    def convert() -> None:
        import _tools  # which prints too

        _tools.mnnconvert(["mnnconvert", *arguments])

    _mnn()
    return _mnn_said(convert)[1]


@cache
def _mnn_onnx_operators() -> set[str]:
    return set(_mnn_convert("-f", "ONNX", "--OP").split())


class Mnn:
    def __init__(
        self,
        path: str,
        options: Mapping[str, str],
        ports: Ports,
        external: bool = False,
        winograd: bool = False,
    ) -> None:
        ports.require_types(_MNN_TYPES)
        names = [*ports.input_names, *ports.output_names]
        if not all(names) or len(set(names)) < len(names):
            raise NotImplementedError("it needs inputs and outputs with names of their own")
        content = Path(path).read_bytes()
        is_tflite = content[4:8] == b"TFL3"
        for kind, _, _ in () if is_tflite else nodes(memoryview(content)):
            if kind not in _mnn_onnx_operators():  # on which the converter would die
                raise NotImplementedError(f"its converter lacks {kind}")
        self._ports, self._folder = ports, tempfile.TemporaryDirectory()
        target, mnn = os.path.join(self._folder.name, "model.mnn"), _mnn()
        flags = ["-f", "TFLITE" if is_tflite else "ONNX", "--modelFile", path, "--MNNModel", target]
        flags += ["--useGeluApproximation", "0"]  # or it would fuse an exact GELU into the tanh form
        said = _mnn_convert(*flags, *(["--saveExternalData"] if external else []))
        if not os.path.exists(target):
            raise RuntimeError(f"its converter wrote no model: {one_line(said)}")
        self._runtime = mnn.nn.create_runtime_manager(
            [{"backend": "CPU", "numThread": thread_count(options), "precision": "high"}]
        )
        if not winograd:
            self._runtime.set_hint(_MNN_WINOGRAD_LEVEL, 0)
        self._module, said = _mnn_said(
            mnn.nn.load_module_from_file,
            target,
            ports.input_names,
            ports.output_names,
            runtime_manager=self._runtime,
        )
        if self._module is None:
            raise RuntimeError(f"the converted model does not load: {one_line(said)}")
        self._layout = mnn.expr.NHWC if is_tflite else mnn.expr.NCHW

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        expr = _mnn().expr
        held = [value.astype(_MNN_TYPES[value.dtype.name], order="C") for value in inputs]
        if any(value.dtype.kind == "i" and (value != own).any() for value, own in zip(inputs, held)):  # noqa: B905
            raise NotImplementedError("it holds int64 in 32 bits, which an input does not fit")
        kinds = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}
        fed = [expr.const(value, list(value.shape), self._layout, kinds[value.dtype.name]) for value in held]
        results, said = _mnn_said(self._module.onForward, fed)
        if not results:  # it makes its kernels only now
            is_refusal = re.search(r"(n't|not?|un) ?support|Create execution error", said, re.I)
            raise (NotImplementedError if is_refusal else RuntimeError)(
                one_line(said) or "it gave no outputs"
            )
        return [self._array(*pair) for pair in zip(results, self._ports.outputs)]  # noqa: B905

    def _array(self, result: Any, port: tuple[str, tuple[int, ...]]) -> NDArray[Any]:
        expr, dtype = _mnn().expr, port[0]
        if result.data_format == expr.NC4HW4:
            result = expr.convert(result, self._layout)
        if not result.size:
            return np.zeros(result.shape, dtype)
        value, said = _mnn_said(result.read)
        if value is None:
            raise RuntimeError(f"an output cannot be read: {one_line(said)}")
        return np.array(value, dtype if value.dtype == _MNN_TYPES[dtype] else None)

    def close(self) -> None:
        self._module = self._runtime = None
        self._folder.cleanup()


def _default_path() -> ImportPath:
    path = driver_path(Mnn, "with Winograd convolutions, as MNN has by default", winograd=True)

    def load(source: Source) -> Session:
        session = path.load(source)
        session.precision = "winograd-fp32"
        return session

    return replace(path, load=load, kernels="default", is_default=True, threads=DEFAULT_THREADS)


MNN_CPU = Backend(
    "MNN",
    formats=("onnx", "tflite"),
    paths={
        name: without_custom_operators(path)
        for name, path in {
            "copy": replace(driver_path(Mnn, "MNN copies the converted model"), copies=True),
            "default": _default_path(),
            "weight-file": driver_path(
                Mnn, "the converter puts weights in a file of their own", external=True
            ),
        }.items()
    },
    module="MNN",
    distribution="mnn",
    install=("mnn{}", "numpy"),
    option_help={"threads": "threads for one inference (default 1)"},
    has_threads=True,
    serial_because=HOLDS_GIL,
)
