"""LiteRT's GPU kernels, through WebGPU."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

from difftest.lanes.backend import Backend, ImportPath, Refusal, Source

from .litert import CompiledSession, require_buffers
from .native_log import native_log
from .vulkan import NOT_AT_ONCE, best_device

_PRECISIONS = ("fp32", "fp16")
_SCRIPT = """\
from difftest_interpreters.litert import _run_compiled
from difftest_interpreters.litert_gpu import _compile_for_gpu


def load(path):
    from ai_edge_litert.interpreter import Interpreter

    layout = Interpreter(path)
    sources = [port["index"] for port in layout.get_input_details()]
    targets = [port["index"] for port in layout.get_output_details()]
    model = _compile_for_gpu({model}, OPTIONS, {shares})
    return lambda inputs: _run_compiled(model, 0, dict(zip(sources, inputs)), targets)
"""


def _compile_for_gpu(model: Any, options: dict[str, str], shares: bool) -> Any:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import GpuOptions, Options

    gpu = GpuOptions(enforce_f32=options.get("precision") != "fp16", constant_tensor_sharing=shares)
    settings = Options(
        hardware_accelerators=HardwareAccelerator.GPU | HardwareAccelerator.CPU, gpu_options=gpu
    )
    return (CompiledModel.from_file if isinstance(model, str) else CompiledModel.from_buffer)(
        model, options=settings
    )


def _load(copy: bool, shares: bool, source: Source) -> CompiledSession:
    precision = source.options.get("precision", _PRECISIONS[0])
    if precision not in _PRECISIONS:
        raise Refusal(f"option precision must be {' or '.join(_PRECISIONS)}, not {precision!r}")
    require_buffers(source, {})
    content = Path(source.path).read_bytes() if copy else None
    with native_log() as said:  # only the log tells of the GPU, and of the operators that it took
        try:
            model = _compile_for_gpu(content or source.path, dict(source.options), shares)
        except RuntimeError:
            if "No adapters found" in said():
                raise Refusal(
                    "there is no GPU; `difftest backends install litert-gpu` sets up a software one"
                ) from None
            reasons = re.findall(r"(?m)^(?:ERROR: |E\d+ .*?\] )(?:\[.*?\] )?(.+)", said())
            raise Refusal(f"LiteRT does not compile it for the GPU: {'; '.join(reasons[:2])}") from None
        log = said()
    left = ", ".join(
        dict.fromkeys(
            re.findall(r"(?m)^([A-Z][A-Z0-9_]+): ", re.sub(r"(?m)^(INFO|WARNING|ERROR): ", "", log))
        )
    )
    if "Initializing WebGPU-based API from graph" not in log:
        raise Refusal(
            "the whole model falls back to the CPU, so it does not test the GPU" + f": {left}" * bool(left)
        )
    session = CompiledSession(model, source)
    session.model_buffer, session.precision = content, f"shader-{precision}"
    session.device = best_device() or "".join(re.findall(r"Selected adapter: (.*)", log)[:1])
    split = re.search(r"(\d+) operations will run on the GPU, and the remaining (\d+)", log)
    if model.is_fully_accelerated() and not split:
        session.notes = ("ran every operator on the GPU",)
    else:
        counts = f"{split[1]} operators on the GPU, and {split[2]}" if split else "some operators"
        session.notes = (f"ran {counts} on the CPU" + f"; the GPU does not take {left}" * bool(left),)
    return session


def _path(description: str, copy: bool, shares: bool = False) -> ImportPath:
    script = _SCRIPT.format(model="Path(path).read_bytes()" if copy else "path", shares=shares)
    return ImportPath(partial(_load, copy, shares), description, script, kernels="shared-constants" * shares)


LITERT_GPU = Backend(
    "LiteRT on a GPU, through WebGPU",
    formats=("tflite",),
    paths={
        "copy": _path("the weights are uploaded from a private heap buffer", True),
        "no-copy": _path("the weights are uploaded from the mapped file", False),
        "shared-constants": _path("subgraphs share their constants on the GPU", False, shares=True),
    },
    module="ai_edge_litert.compiled_model",
    distribution="ai-edge-litert",
    runs_signatures=True,
    static_shapes=True,
    option_help={"precision": "the shaders' arithmetic: fp32 (default) or fp16"},
    verifier="not a valid Flatbuffer",
    needs_gpu=True,
    serial_because=NOT_AT_ONCE,
    hands_over_outputs=True,
)
