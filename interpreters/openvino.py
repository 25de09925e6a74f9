"""OpenVINO, which compiles a model for a device and then runs it. Nothing here depends on the format."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.lanes.backend import Backend, ImportPath, Port, Refusal, Session, Source
from difftest.lanes.thread_paths import DEFAULT_THREADS

from .driver import check_thread_count

_PRECISIONS = ("fp32", "fp16", "bf16")
# Its ports hold these in another form than the model's: as pairs of floats, or two to a byte.
_FOREIGN_DTYPES = ("complex64", "complex128", "int2", "int4", "uint4")
_LATE_REFUSAL = re.compile(r"not (supported|implemented)|unsupported|(does not|doesn't) support", re.I)
_SOURCE_LOCATION = re.compile(r"Exception from \S+:\d+:|Check '.*?' failed at \S+:\d+:")

# The next four functions are also the reproducers' source, so they use nothing from difftest.


@cache
def _core(mapped: bool) -> Any:
    import sys

    # Importing its converter would send telemetry.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    core.set_property({"ENABLE_MMAP": mapped})
    return core


def _compile(
    model: Any, options: dict[str, str], mapped: bool, cache_folder: str = "", plain: bool = False
) -> Any:
    """Takes a model or its path. If `plain`, the arithmetic is left as OpenVINO chooses it."""
    core, device = _core(mapped), options.get("device", "CPU")
    settings = {
        "INFERENCE_NUM_THREADS": options.get("threads", "1"),
        "ENABLE_CPU_PINNING": "NO",  # or every worker would take the same core
    }
    precision = options.get("precision", "fp32").replace("fp", "f")
    if not plain or "precision" in options:
        settings["INFERENCE_PRECISION_HINT"] = precision
    if not plain:
        # Left alone, it computes in 16 bits where the device can, and quantises activations and attention
        # caches to 8 bits.
        settings["EXECUTION_MODE_HINT"] = "ACCURACY"
        settings["KV_CACHE_PRECISION"] = precision
        settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        settings["CPU_DENORMALS_OPTIMIZATION"] = "NO"
    name, _, members = device.partition(":")  # as in AUTO:GPU,CPU
    for target in members.split(",") if members else [name]:
        known = core.get_property(target, "SUPPORTED_PROPERTIES")
        core.set_property(target, {key: value for key, value in settings.items() if key in known})
    config = {key: value for key, value in options.items() if key[0].isupper()}
    if cache_folder:
        config["CACHE_DIR"] = cache_folder
    return core.compile_model(core.read_model(model) if isinstance(model, str) else model, device, config)


def _requests(compiled: Any) -> Callable[[], Any]:
    """Returns a function that gives each thread an inference request of its own."""
    own = threading.local()
    own.request = compiled.create_infer_request()

    def request() -> Any:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return own.request

    return request


def _infer(request: Any, inputs: list[Any]) -> list[Any]:
    """In OpenVINO's order. Its own `infer` would convert values that do not fit a port's type."""
    import openvino

    for port, value in zip(request.model_inputs, inputs):  # noqa: B905
        if value.dtype.kind == "S":
            tensor = openvino.Tensor(value)
        else:
            tensor = openvino.Tensor(port.element_type, openvino.Shape(list(value.shape)))
            if value.size:
                tensor.data[...] = value.view(tensor.data.dtype)
        request.set_tensor(port, tensor)
    request.infer(share_outputs=True)
    outputs = []
    for tensor in request.output_tensors:
        if tensor.element_type == openvino.Type.string:
            outputs.append(np.array(tensor.bytes_data))
        elif tensor.element_type == openvino.Type.bf16:
            import ml_dtypes

            outputs.append(np.array(tensor.data).view(ml_dtypes.bfloat16))
        else:
            outputs.append(np.array(tensor.data))
    return outputs


_LOADER = """\
from difftest_interpreters.openvino import _compile, _infer, _requests


def load(path):
    request = _requests(_compile(path, OPTIONS, {mapped}, {cache_folder}, {plain}))
    return lambda inputs: _infer(request(), inputs)
"""


class _OpenVINOSession(Session):
    def __init__(self, mapped: bool, caches: bool, plain: bool, source: Source) -> None:
        interface = source.interfaces[0]
        _check_options(source.options)
        _check_ports([*interface.inputs, *interface.outputs])
        try:
            cache_folder = source.cache if caches else ""
            build = partial(_compile, options=dict(source.options), mapped=mapped, plain=plain)
            model, self._narrowed = source.path, set[int]()
            if source.taps and _precision(build(_least_model(mapped))) == "bf16":
                model, self._narrowed = _with_narrow_taps(_core(mapped).read_model(source.path), source)
            compiled = build(model, cache_folder=cache_folder)
            self._request = _requests(compiled)
        except Exception as error:  # its readers raise classes of their own, with no other base
            if not isinstance(error, RuntimeError) and type(error).__module__ == "builtins":
                raise
            raise RuntimeError(_reason(error)) from error
        self.precision = _precision(compiled)
        self._feeds = _feeds(interface.inputs, compiled.inputs)
        self._reads = _reads(interface.outputs, compiled.outputs)

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        try:
            outputs = _infer(self._request(), [inputs[position] for position in self._feeds])
        except RuntimeError as error:
            raise (Refusal if _LATE_REFUSAL.search(str(error)) else RuntimeError)(_reason(error)) from error
        for place in self._narrowed:
            outputs[place] = outputs[place].astype(np.float32)
        return [outputs[place] for place in self._reads]

    def close(self) -> None:
        vars(self).clear()


def _precision(compiled: Any) -> str:
    if "INFERENCE_PRECISION_HINT" not in compiled.get_property("SUPPORTED_PROPERTIES"):
        return ""
    name = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {"f16": "fp16", "bf16": "bf16"}.get(name, "")


def _least_model(mapped: bool) -> Any:
    _core(mapped)  # which imports it without telemetry
    import openvino

    value = openvino.opset13.parameter([1], np.float32)
    return openvino.Model([openvino.opset13.relu(value)], [value])


def _with_narrow_taps(model: Any, source: Source) -> tuple[Any, set[int]]:
    """Makes the float32 taps bfloat16, and returns their places too.

    OpenVINO keeps the operators before a float32 output in float32, so such a tap would change the results.
    """
    import openvino

    ports, steps = source.interfaces[0].outputs, openvino.preprocess.PrePostProcessor(model)
    places, own = _reads(ports, model.outputs), len(ports) - source.taps
    narrowed = {at for at in places[own:] if model.outputs[at].element_type == openvino.Type.f32}
    narrowed -= set(places[:own])
    for place in narrowed:
        steps.output(place).tensor().set_element_type(openvino.Type.bf16)
    return steps.build(), narrowed


def _reason(error: Exception) -> str:
    return " ".join(_SOURCE_LOCATION.sub("", str(error)).split()) or " ".join(str(error).split())


def _check_options(options: Mapping[str, str]) -> None:
    check_thread_count(options)
    if (precision := options.get("precision", "fp32")) not in _PRECISIONS:
        raise Refusal(f"option precision must be one of {', '.join(_PRECISIONS)}, not {precision!r}")


def _check_ports(ports: Sequence[Port]) -> None:
    tensors: dict[str, int] = {}
    for port in ports:
        if port.dtype in _FOREIGN_DTYPES:
            raise Refusal(f"OpenVINO has no {port.dtype} inputs or outputs")
        if tensors.setdefault(port.name, port.tensor) != port.tensor:
            raise Refusal(f'OpenVINO tells inputs and outputs apart by name, and two are named "{port.name}"')


def _places(ours: Sequence[Port], theirs: Sequence[Any]) -> list[int | None]:
    """Where each of the model's ports is among OpenVINO's, which may merge, drop and rename them."""
    distinct = list(dict.fromkeys(port.tensor for port in ours))
    claimed = [port.names & {port.name for port in ours} for port in theirs]

    def place(port: Port) -> int | None:
        rank = distinct.index(port.tensor)
        named = [at for at, names in enumerate(claimed) if port.name in names]
        if named:
            return rank if rank in named else named[0]
        return rank if len(distinct) == len(theirs) and not claimed[rank] else None

    return [place(port) for port in ours]


def _feeds(ours: Sequence[Port], theirs: Sequence[Any]) -> list[int]:
    """For each of OpenVINO's inputs, the position of its value. One that nothing reads may be gone."""
    places = _places(ours, theirs)
    for port, place in zip(ours, places):  # noqa: B905
        if place is None and port.has_constant:
            raise Refusal(f'input "{port.name}" also has constant data, which OpenVINO takes for its value')
        if place is not None and not _same_dtype(port.dtype, theirs[place].element_type):
            raise Refusal(f'OpenVINO takes the {port.dtype} input "{port.name}" as another type')
    for place, port in enumerate(theirs):
        if place not in places:
            raise Refusal(f'OpenVINO wants a value for "{port.node.friendly_name}", which is no input')
    return [places.index(place) for place in range(len(theirs))]


def _same_dtype(dtype: str, element_type: Any) -> bool:
    name = element_type.get_type_name()
    return dtype == {"bf16": "bfloat16", "string": "string"}.get(name, element_type.to_dtype().name)


def _reads(ours: Sequence[Port], theirs: Sequence[Any]) -> list[int]:
    places = []
    for port, place in zip(ours, _places(ours, theirs)):  # noqa: B905
        if place is None:
            raise Refusal(f'OpenVINO has no output for "{port.name}"')
        places.append(place)
    return places


def _path(description: str, mapped: bool, caches: bool = False, plain: bool = False) -> ImportPath:
    return ImportPath(
        partial(_OpenVINOSession, mapped, caches, plain),
        description,
        _LOADER.format(mapped=mapped, cache_folder='path + ".cache"' if caches else '""', plain=plain),
        kernels="default" * plain,
        is_default=plain,
        threads=DEFAULT_THREADS if plain else 0,
        copies=not mapped,
        caches=caches,
    )


OPENVINO = Backend(
    "OpenVINO",
    formats=("tflite", "onnx"),
    paths={
        "copy": _path("OpenVINO reads the file into memory", mapped=False),
        "no-copy": _path("OpenVINO may map the file, where its reader for the format can", mapped=True),
        "default": _path("with OpenVINO's own settings, which may mean 16 bits", mapped=True, plain=True),
        "cache": _path("the compiled model goes through a cache", mapped=True, caches=True),
    },
    module="openvino",
    distribution="openvino",
    is_default=True,
    option_help={
        "device": "such as GPU or AUTO:GPU,CPU (default CPU)",
        "threads": "how many threads an inference may use (default 1)",
        "precision": "fp32 (default), fp16 or bf16",
        "[A-Z]*": "any property of a compiled model, such as PERFORMANCE_HINT",
    },
    remedies={
        "DYNAMIC_QUANTIZATION_GROUP_SIZE=0": "by default it rounds the activations to 8 bits",
        "KV_CACHE_PRECISION=f32": "by default it keeps the attention cache in 8 bits",
        "INFERENCE_PRECISION_HINT=f32": "",
    },
    has_threads=True,
    is_thread_safe=True,
)
