"""ExecuTorch's own runtime, through its Python bindings."""

from __future__ import annotations

from functools import partial
from typing import Any

from numpy.typing import NDArray

from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source
from difftest.lanes.thread_paths import HOLDS_GIL

from . import executorch_driver
from .driver import driver_script


class _ProgramSession(Session):
    def __init__(self, way: str, source: Source) -> None:
        orders = {at: [port.dim_order for port in item.inputs] for at, item in source.interfaces.items()}
        try:
            self._program = executorch_driver.Program(source.path, way, source.options, orders)
        except NotImplementedError as error:
            raise Refusal(str(error)) from None
        self.model_buffer = self._program.buffer
        self.describe_method = self._program.describe_method

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        try:
            return self._program.run(inputs, subgraph)
        except NotImplementedError as error:
            raise Refusal(str(error)) from None

    def close(self) -> None:
        self._program.close()


def _path(way: str, description: str) -> ImportPath:
    script = driver_script("executorch_driver", f"Program(path, {way!r}, OPTIONS, DIM_ORDERS)")
    return ImportPath(partial(_ProgramSession, way), description, script, copies=way == "copy")


EXECUTORCH = Backend(
    "ExecuTorch, with its optimised and quantised kernels and XNNPACK",
    formats=("pte",),
    paths={
        "copy": _path("copy", "ExecuTorch copies the program out of the caller's buffer"),
        "no-copy": _path("file", "ExecuTorch maps the file and uses its constants in place"),
        "buffer": _path("buffer", "ExecuTorch uses the constants in place in the caller's buffer"),
    },
    module="executorch.runtime",
    distribution="executorch",
    is_default=True,
    runs_signatures=True,
    conversions={"constant-buffer": "segment"},
    option_help={
        "threads": "how many threads an inference may use (default 1)",
        "libraries": "shared libraries that register more kernels or delegates, as FILE;FILE",
    },
    # Its declared dependencies bring a CUDA build of torch. The bindings link to the CUDA runtime alone.
    install=(
        "--no-deps",
        "executorch{}",
        "numpy",
        "ml_dtypes",
        "nvidia-cuda-runtime>=13,<14; sys_platform == 'linux'",
    ),
    default_version="1.6.0",
    has_threads=True,
    serial_because=HOLDS_GIL,
    hands_over_outputs=True,
    install_advice="versions before 1.6 need torch, so `pip install` that version into an environment of"
    " your own, and name it as --backend executorch@FOLDER",
)
