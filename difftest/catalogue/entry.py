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


class Workaround(NamedTuple):
    """With these changes to its check, the entry's model passes."""

    backend: str = ""
    option: str = ""  # NAME=VALUE
    advice: str = ""


@dataclass(frozen=True)
class Entry:
    name: str
    backend: str  # on which its model is run. It matches on that runtime's other kernels too.
    cause: str
    operators: str  # a regular expression, for one in the failing part; without `aten::` and the like
    when: Callable[[Symptom], Any]  # true only of this cause. An exception counts as false.
    shows: Shows = Shows.VALUES
    standing: Standing = Standing.DEFECT
    same_as: str = ""  # the entry that has the same line of source, and counts for both
    source: str = ""
    workaround: Workaround = Workaround()  # noqa: RUF009
    processor: str = ""  # that it needs
    is_proven_by_workaround: bool = False  # it matches only if the workaround's option mends the finding

    @property
    def runtime(self) -> str:
        return self.backend if self.backend.endswith("gpu") else self.backend.partition("-")[0]

    @property
    def workaround_text(self) -> str:
        backend, option, advice = self.workaround
        parts = (
            f"use the kernels of --backend {backend}" * bool(backend),
            f"--backend-option {self.backend}.{option}" * bool(option),
            advice,
        )
        return "; ".join(filter(None, parts))

    def reported(self) -> Defect:
        affects = ", ".join(filter(None, (RUNTIMES[self.runtime], self.processor and f"on {self.processor}")))
        return Defect(self.name, self.cause, self.standing.value, affects, self.workaround_text, self.source)


# The versions in which the entries were last seen.
RUNTIMES = {
    "executorch": "ExecuTorch 1.6.0",
    "litert": "LiteRT 2.4.1",
    "litert-gpu": "LiteRT 2.4.1 with WebGPU",
    "onert": "onert 0.1.0",
    "onnxruntime": "ONNX Runtime 1.32.0",
    "onnxruntime-webgpu": "ONNX Runtime 1.27.0 with WebGPU",
    "openvino": "OpenVINO 2026.5.1",
    "tflm": "TFLite Micro 0.dev20261023182759",
}
