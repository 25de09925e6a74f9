"""One known cause, and how to tell it from other faults of the same kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, StrEnum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from ..results import Defect

if TYPE_CHECKING:
    from .symptom import Symptom


class Standing(StrEnum):
    DEFECT = "defect"
    LIMIT = "documented limit"
    SETTING = "documented setting"
    UNUSUAL = "unusual model"  # no converter writes one


class Shows(Flag):
    VALUES = auto()
    SHAPE = auto()
    FAILURE = auto()  # it dies, hangs or raises an error
    LATER = auto()  # an output changes after it was returned


class Workaround(NamedTuple):
    """With any one of these changes to its check, the entry's model passes."""

    backend: str = ""
    option: str = ""  # NAME=VALUE
    path: str = ""  # an import path of the same backend
    advice: str = ""

    @property
    def is_proof(self) -> bool:
        """Whether a finding that it mends has the entry's cause. Other kernels would mend any fault."""
        return bool(self.option or self.path)


@dataclass(frozen=True)
class Entry:
    """`when` says where the cause can act, and `signature` whether it did.

    A signature predicts the wrong values, the wrong shape or the error. It returns true if the finding is as
    predicted, false if it is not, and None if it cannot tell. A finding of which it cannot tell only "may be"
    the entry's, unless the workaround proves it.
    """

    name: str
    backend: str  # on which its model is run. It matches on that runtime's other kernels too.
    cause: str
    operators: str  # a regular expression, for one in the failing part; without `aten::` and the like
    when: Callable[[Symptom], Any]  # an exception counts as false
    shows: Shows = Shows.VALUES
    signature: Callable[[Symptom], Any] | None = None  # an exception counts as None
    standing: Standing = Standing.DEFECT
    same_as: str = ""  # the entry that has the same line of source, and counts for both
    source: str = ""
    workaround: Workaround = Workaround()  # noqa: RUF009
    processor: str = ""  # that it needs
    last_version: str = ""  # in which it was seen, if the version in RUNTIMES no longer has it

    @property
    def runtime(self) -> str:
        return self.backend if self.backend in RUNTIMES else self.backend.partition("-")[0]

    @property
    def workaround_text(self) -> str:
        backend, option, path, advice = self.workaround
        parts = (
            backend and f"use the kernels of --backend {backend}",
            option and f"--backend-option {self.backend}.{option}",
            path and f"load the model as the import path {path} does",
            advice,
        )
        return "; ".join(filter(None, parts))

    def reported(self, is_certain: bool) -> Defect:
        runtime = RUNTIMES[self.runtime]
        if self.last_version:
            runtime = (
                f"{runtime.rpartition(' ')[0]} {self.last_version}, and not {runtime.rpartition(' ')[2]}"
            )
        affects = ", ".join(filter(None, (runtime, self.processor and f"on {self.processor}")))
        return Defect(
            self.name, self.cause, self.standing.value, affects, self.workaround_text, self.source, is_certain
        )


# The versions in which the entries were last seen.
RUNTIMES = {
    "executorch": "ExecuTorch 1.6.0",
    "iree": "IREE 3.14.0",
    "litert": "LiteRT 2.4.1",
    "litert-gpu": "LiteRT 2.4.1 with WebGPU",
    "litert-web": "LiteRT.js 2.5.3",
    "mnn": "MNN 3.6.1",
    "onert": "onert 0.1.0",
    "onnxruntime": "ONNX Runtime 1.32.0",
    "onnxruntime-web": "ONNX Runtime Web 1.31.1",
    "onnxruntime-webgpu": "ONNX Runtime 1.27.0 with WebGPU",
    "opencv": "OpenCV 5.1.0",
    "openvino": "OpenVINO 2026.5.1",
    "tflm": "TFLite Micro 0.dev20261023182759",
    "tract": "tract 0.23.9",
}
