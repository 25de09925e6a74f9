"""OpenCV's DNN module, with its own engine. It gets only ONNX, since it computes TFLite in another layout."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.lanes.backend import Backend
from difftest.lanes.thread_paths import DEFAULT_THREADS

from .driver import Ports, driver_path, thread_count

# It would compute float64 in float32 without a word.
_OPENCV_TYPES = ("float32", "float16", "bool", "int8", "uint8", "int16", "uint16", "int32", "int64")
# It checks a layer's types and attributes only when that first runs.
_OPENCV_REFUSAL = re.compile(
    r"(not |un)(yet )?(support|implement)|\bonly\b|(get|set)Types|expected.{0,80}(type|depth)", re.I
)


def _opencv_reason(error: Exception) -> str:
    return " ".join(re.sub(r"OpenCV\(\S+\) \S+: error: |^> ", "", str(error), flags=re.M).split())


class OpenCv:
    def __init__(
        self, path: str, options: Mapping[str, str], ports: Ports, maps: bool = False, winograd: bool = True
    ) -> None:
        import cv2

        ports.require_types(_OPENCV_TYPES)
        self._cv2, self._ports, self._threads = cv2, ports, thread_count(options)
        # Its other engine is ONNX Runtime. Versions before 5.1 have no such choice.
        engine = [cv2.dnn.ENGINE_OPENCV] if hasattr(cv2.dnn, "ENGINE_OPENCV") else []
        if maps and not engine:
            raise NotImplementedError("this version cannot map external data")
        try:
            self._net = cv2.dnn.readNetFromONNX(path, *engine, *([True] if maps else []))
        except cv2.error as error:
            raise RuntimeError(_opencv_reason(error)) from None
        if self._net.empty():
            raise RuntimeError("it reads the model as an empty network")
        if not winograd:
            self._net.enableWinograd(False)

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        cv2, ports = self._cv2, self._ports
        if not all(value.size for value in inputs):
            raise NotImplementedError("its Python binding passes no empty tensor")
        cv2.setNumThreads(self._threads)  # which holds for the whole process
        try:
            for name, value in zip(ports.input_names, inputs):  # noqa: B905
                # A plain array of three axes would be taken for an image with channels.
                self._net.setInput(cv2.Mat(np.array(value), wrap_channels=False), name)
            outputs = self._net.forward(ports.output_names)
        except ValueError as error:  # its binding's, for a result whose sizes are garbage
            raise RuntimeError(f"an output cannot be read: {error}") from None
        except cv2.error as error:
            reason = _opencv_reason(error)
            raise (NotImplementedError if _OPENCV_REFUSAL.search(reason) else RuntimeError)(reason) from None
        if any(value is None for value in outputs):
            raise NotImplementedError("its Python binding gives no empty tensor")
        # It computes float16 in float32, and hands that over.
        return [
            np.array(value, dtype if (dtype, value.dtype) == ("float16", "float32") else None)
            for value, (dtype, _) in zip(outputs, ports.outputs)  # noqa: B905
        ]

    def close(self) -> None:
        self._net = None


OPENCV = Backend(
    "OpenCV's DNN module",
    formats=("onnx",),
    paths={
        "copy": replace(driver_path(OpenCv, "OpenCV copies each initialiser"), copies=True),
        "mapped": replace(
            driver_path(OpenCv, "constants lie in a file of external data, which is mapped", maps=True),
            layout="external",
        ),
        "no-winograd": replace(
            driver_path(OpenCv, "no convolution uses Winograd's algorithm", winograd=False), kernels="direct"
        ),
    },
    module="cv2",
    distribution="opencv-python-headless",
    option_help={"threads": f"threads for one inference (default 1, and {DEFAULT_THREADS} on default)"},
    has_threads=True,
)
