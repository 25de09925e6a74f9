"""ONNX Runtime."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source
from difftest.lanes.thread_paths import DEFAULT_THREADS

from . import onnxruntime_driver
from .driver import DriverSession, driver_script
from .native_log import native_log
from .vulkan import NOT_AT_ONCE, best_device

_LEVELS = {
    "ORT_DISABLE_ALL": "none",
    "ORT_ENABLE_BASIC": "basic",
    "ORT_ENABLE_EXTENDED": "extended",
    "ORT_ENABLE_LAYOUT": "layout",
}


def _load(settings: dict[str, Any], source: Source) -> Session:
    driver = onnxruntime_driver.OnnxRuntime(source.path, source.options, **settings)
    session = DriverSession(driver)
    session.notes = driver.notes
    return session


def _path(description: str, kernels: str = "", **settings: Any) -> ImportPath:
    arguments = "".join(f", {name}={value!r}" for name, value in settings.items())
    script = driver_script("onnxruntime_driver", f"OnnxRuntime(path, OPTIONS{arguments})")
    level = _LEVELS.get(settings.get("level", ""), "")
    return ImportPath(partial(_load, settings), description, script, kernels, optimization=level)


ONNXRUNTIME = Backend(
    "ONNX Runtime",
    formats=("onnx", "ort"),
    paths={
        "copy": replace(_path("ONNX Runtime copies each initialiser"), copies=True),
        "no-copy": _path(
            "initialisers are used in place in the mapped file, unless the optimiser rewrites them",
            constants="lent",
        ),
        "default": replace(
            _path(
                "a session with the runtime's own settings", "prepacked", constants="default", prepacks=True
            ),
            is_default=True,
            threads=DEFAULT_THREADS,
        ),
        "external": replace(
            _path("constants lie in a file of external data, which is mapped", constants="default"),
            layout="external",
        ),
        "no-reuse": _path("no arena, memory pattern or reuse of buffers", reuses=False),
        "prepacked": _path("kernels repack their weights, as by default", "prepacked", prepacks=True),
        "opt-none": _path("the graph is not optimised", "opt-none", level="ORT_DISABLE_ALL"),
        "opt-none-no-copy": _path(
            "as no-copy, with no optimiser to rewrite an initialiser",
            "opt-none",
            level="ORT_DISABLE_ALL",
            constants="lent",
        ),
        "opt-basic": _path("only the basic optimisations", "opt-basic", level="ORT_ENABLE_BASIC"),
        "opt-extended": _path("optimisations up to the fusions", "opt-extended", level="ORT_ENABLE_EXTENDED"),
        "opt-layout": _path("optimisations up to those of layout", "opt-layout", level="ORT_ENABLE_LAYOUT"),
        "cache": replace(_path("the optimised model goes through a file", caches=True), caches=True),
    },
    module="onnxruntime",
    distribution="onnxruntime",
    is_default=True,
    option_help={
        "provider": "the execution provider, such as CUDA (default CPU)",
        "threads": "threads for each operator (default 1)",
        "*.*": "any key of a session's configuration, such as session.x64quantprecision",
    },
    remedies={
        "session.qdq_matmulnbits_accuracy_level=1": "by default it rounds the activations to 8 bits",
        "session.x64quantprecision=1": "without VNNI its sums saturate; reduce_range helps too",
        "session.disable_prepacking=1": "",
        "session.disable_quant_qdq=1": "",
    },
    has_threads=True,
    is_thread_safe=True,
    hands_over_outputs=True,
)


def _load_on_gpu(load: Callable[[Source], Session], source: Source) -> Session:
    with native_log(quiet=True) as said:  # only the log tells where the operators run
        try:
            session = load(
                replace(source, options={**source.options, "provider": "WebGpu", "verbose-load": "1"})
            )
        except RuntimeError as error:
            if "Failed to get a WebGPU adapter" in str(error):
                raise Refusal(
                    "there is no GPU; `difftest backends install onnxruntime-webgpu` sets up a software one"
                ) from None
            raise
        log = "\n".join(re.findall(r"VerifyEachNodeIsAssignedToAnEp\] (.*)", said()))
    parts = re.findall(r"placed on \[(\w+)ExecutionProvider\]\D*(\d+)((?:\n  .*)*)", log)
    taken, left = (sum(int(count) for name, count, _ in parts if name == side) for side in ("WebGpu", "CPU"))
    kinds = ", ".join(
        sorted(
            {kind for name, _, lines in parts if name == "CPU" for kind in re.findall(r"\n  (\w+)", lines)}
        )
    )
    if not taken:
        raise Refusal("the whole model falls back to the CPU, so it does not test the GPU")
    where = (
        f"ran {taken} operators on the GPU, and {left} on the CPU: {kinds}"
        if left
        else "ran every operator on the GPU"
    )
    session.notes, session.precision, session.device = (*session.notes, where), "shader-fp32", best_device()
    return session


ONNXRUNTIME_WEBGPU = replace(
    ONNXRUNTIME,
    description="ONNX Runtime on a GPU, through WebGPU",
    paths={
        name: replace(
            path,
            load=partial(_load_on_gpu, path.load),
            script=path.script.replace("OPTIONS", 'dict(OPTIONS, provider="WebGpu")'),
            is_default=False,
            threads=0,
        )
        for name, path in ONNXRUNTIME.paths.items()
    },
    distribution="onnxruntime-webgpu",
    is_default=False,
    option_help={name: text for name, text in ONNXRUNTIME.option_help.items() if name != "provider"},
    remedies={},
    needs_gpu=True,
    shares_module=True,
    has_threads=False,
    serial_because=NOT_AT_ONCE,
)
