"""LiteRT, with each of its three kernel sets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.lanes.backend import Backend, ImportPath, Interface, Refusal, Session, Source

from .driver import check_thread_count
from .native_log import native_log

# Many kernels look at their types only when they first run.
_LATE_REFUSAL = re.compile(
    r"activation != kTfLiteActRelu|"  # the integer SVDF has no other
    r"(type|scale|zero_point)\b.*failed to prepare|"  # checks that wait for an earlier operator's shape
    r"not (currently |yet )?(supported|implemented)|unsupported|\bonly\b.*\bsupport|unresolved custom op"
    r"|(does not|doesn't|isn't) support|supports? .*\bonly\b|currently supported|supported currently"
    r"|failed to set custom allocation",
    re.IGNORECASE,
)

_OPTIONS = {
    "threads": "how many threads an inference may use (default 1)",
    "delegate": "a delegate's shared library, which gets the model before any other kernels do",
    "delegate-options": "that delegate's options, as KEY=VALUE;KEY=VALUE",
}
_BUFFER_DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")

# The next three functions are also the reproducers' source, so they use only `np` and `Any`.


def _interpreter(resolver: str, options: dict[str, str], **arguments: Any) -> Any:
    import warnings

    from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

    pairs = [item.partition("=") for item in options.get("delegate-options", "").split(";") if item.strip()]
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    delegates = [load_delegate(options["delegate"], settings)] if "delegate" in options else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that keeping every tensor takes memory
        return Interpreter(
            experimental_op_resolver_type=OpResolverType[resolver],
            experimental_delegates=delegates,
            num_threads=int(options.get("threads", 1)),
            **arguments,
        )


def _compile(path: str, options: dict[str, str]) -> Any:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import CpuOptions, Options

    threads, cache = int(options.get("threads", 1)), path + ".cache/weights"
    cpu = CpuOptions(num_threads=threads, xnnpack_weight_cache_path=cache)
    return CompiledModel.from_file(path, options=Options(cpu_options=cpu))


def _run_compiled(model: Any, number: int, inputs: dict[int, Any], outputs: list[int]) -> list[Any]:
    """Runs a signature. Inputs and outputs go by tensor index, since it has an order of its own."""
    signature = model.get_signature_by_index(number)
    key, ports = signature["key"], model.get_input_tensor_details(signature["key"])
    values = [inputs[ports[name]["index"]] for name in signature["inputs"]]
    for at, value in enumerate(values):
        if list(value.shape) != ports[signature["inputs"][at]]["shape"]:
            model.resize_input_tensor(at, value.shape, number, strict=False)
    sources, targets = model.create_input_buffers(number), model.create_output_buffers(number)
    for at, value in enumerate(values):
        sources[at].write(value)
    model.run_by_index(number, sources, targets)
    ports, results = model.get_output_tensor_details(key), {}
    for at, name in enumerate(signature["outputs"]):  # of a tensor listed twice, the last buffer is filled
        facts = targets[at].get_tensor_details()
        flat = targets[at].read(int(np.prod(facts["shape"])), facts["dtype"])
        results[ports[name]["index"]] = flat.reshape(facts["shape"])
    return [results[index] for index in outputs]


_CACHE_SCRIPT = """\
from difftest_interpreters.litert import _compile, _run_compiled


def load(path):
    from ai_edge_litert.interpreter import Interpreter

    layout = Interpreter(path)
    sources = [port["index"] for port in layout.get_input_details()]
    targets = [port["index"] for port in layout.get_output_details()]
    model = _compile(path, OPTIONS)
    return lambda inputs: _run_compiled(model, 0, dict(zip(sources, inputs)), targets)
"""

_SCRIPT = """\
from difftest_interpreters.litert import _interpreter


def load(path):
    interpreter = _interpreter({resolver!r}, OPTIONS, {arguments})

    def run(inputs):
        for detail, value in zip(interpreter.get_input_details(), inputs):
            if tuple(detail["shape"]) != value.shape:
                interpreter.resize_tensor_input(detail["index"], value.shape)
        interpreter.allocate_tensors()
        for detail, value in zip(interpreter.get_input_details(), inputs):
            if value.size:
                interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        return [
            interpreter.get_tensor(out["index"])
            if all(out["shape"])
            else np.empty(out["shape"], out["dtype"])
            for out in interpreter.get_output_details()
        ]

    return run
"""


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    """The native wrapper also reports with ValueError, which would pass for a mistake in this module."""
    try:
        return method(*arguments)
    except ValueError as error:
        raise RuntimeError(str(error)) from None


class _Subgraph:
    """Uses the native wrapper: the signature runner reaches only the tensors that a signature names."""

    def __init__(self, native: Any, index: int, interface: Interface) -> None:
        for port in interface.inputs:
            if port.has_constant and all(port.shape):  # setting it would write into the model's own bytes
                raise Refusal(f'input "{port.name}" also has constant data, which LiteRT keeps read-only')
        self._native = native
        self._index = index
        self._inputs = [port.tensor for port in interface.inputs]
        self._outputs = [port.tensor for port in interface.outputs]
        self._shapes = [port.shape for port in interface.inputs]
        self._refusal = ""  # until it has been prepared at some size
        try:
            _call(native.AllocateTensors, index)
        except RuntimeError as error:
            if not any(port.is_dynamic for port in interface.inputs):
                raise
            self._shapes, self._refusal = [], str(error)  # the declared sizes may be too small to be valid

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        native, index = self._native, self._index
        shapes = [value.shape for value in inputs]
        if shapes != self._shapes:
            self._shapes = []  # so that a failed resize is not taken for done
            for tensor, shape in zip(self._inputs, shapes):  # noqa: B905
                _call(native.ResizeInputTensor, tensor, np.array(shape, np.int32), False, index)
            try:
                _call(native.AllocateTensors, index)
            except RuntimeError:
                if self._refusal:
                    raise Refusal(self._refusal) from None
                raise
            self._shapes, self._refusal = shapes, ""
        for tensor, value in zip(self._inputs, inputs):  # noqa: B905
            if value.size:
                _call(native.SetTensor, tensor, value, index)
        _call(native.Invoke, index)
        return [self._read(tensor) for tensor in self._outputs]

    def require_sized_outputs(self) -> None:
        """Before the first run, only outputs whose size is known have memory."""
        for tensor in self._outputs:
            try:
                self._native.GetTensor(tensor, self._index)
            except ValueError:
                raise Refusal("LiteRT's CompiledModel needs each output's size before a run") from None

    def _read(self, tensor: int) -> NDArray[Any]:
        try:
            value: NDArray[Any] = _call(self._native.GetTensor, tensor, self._index)
        except RuntimeError:
            shape = _call(self._native.TensorSize, tensor, self._index)
            if shape.all():
                raise
            # The Python binding, not the runtime, balks at an empty tensor. Its other sizes may be garbage.
            value = _call(np.empty, shape, _call(self._native.TensorType, tensor, self._index))
        return value


class _LiteRTSession(Session):
    def __init__(self, resolver: str, copy: bool, source: Source, reuse: bool = True) -> None:
        self.model_buffer = Path(source.path).read_bytes() if copy else None
        self._interpreter = _interpreter(
            resolver,
            _checked_options(source),
            model_path=None if copy else source.path,
            model_content=self.model_buffer,
            experimental_preserve_all_tensors=not reuse,
        )
        self._native = self._interpreter._interpreter
        self._interfaces = source.interfaces
        self._subgraphs = {0: _Subgraph(self._native, 0, source.interfaces[0])}

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        with _late_refusals():
            if subgraph not in self._subgraphs:
                self._subgraphs[subgraph] = _Subgraph(self._native, subgraph, self._interfaces[subgraph])
            return self._subgraphs[subgraph].run(inputs)

    def close(self) -> None:
        vars(self).clear()


def require_buffers(source: Source, options: dict[str, str]) -> None:
    """`CompiledModel` takes fewer models than `Interpreter` does."""
    plain = _interpreter("BUILTIN", options, model_path=source.path)
    for index, interface in source.interfaces.items():
        for port in (*interface.inputs, *interface.outputs):
            if port.dtype not in _BUFFER_DTYPES:
                raise Refusal(f"LiteRT's CompiledModel has no {port.dtype} buffers")
        _Subgraph(plain._interpreter, index, interface).require_sized_outputs()


def _load_cached(source: Source) -> Session:
    """Only `CompiledModel` has a weight cache."""
    options = _checked_options(source)
    if "delegate" in options:
        raise Refusal("LiteRT cannot use its weight cache together with a delegate library")
    require_buffers(source, options)
    return CompiledSession(_compile(source.path, options), source)


class CompiledSession(Session):
    def __init__(self, model: Any, source: Source) -> None:
        self._model, self._interfaces = model, source.interfaces

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        if not all(value.size for value in inputs):
            raise Refusal("LiteRT's CompiledModel has no empty buffers")
        interface = self._interfaces[subgraph]
        number = self._model.get_signature_index(interface.signature) if interface.signature else 0
        values = {port.tensor: value for port, value in zip(interface.inputs, inputs)}  # noqa: B905
        with native_log() as said, _late_refusals(said):  # its exceptions do not give the kernel's reason
            return _run_compiled(self._model, number, values, [port.tensor for port in interface.outputs])

    def close(self) -> None:
        vars(self).clear()


@contextmanager
def _late_refusals(said: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        logged = re.findall(r"(?m)^ERROR: (?!\[)(.*)", said())  # those in brackets only trace the call
        if _LATE_REFUSAL.search(reason := " ".join(" ".join([*logged, str(error)]).split())):
            raise Refusal(reason) from error
        raise


def _checked_options(source: Source) -> dict[str, str]:
    options = dict(source.options)
    check_thread_count(options)
    settings = options.get("delegate-options", "")
    if settings and "delegate" not in options:
        raise Refusal("option delegate-options needs the option delegate")
    if any(item.strip() and "=" not in item for item in settings.split(";")):
        raise Refusal(f"option delegate-options must be KEY=VALUE;KEY=VALUE, not {settings!r}")
    return options


def _backend(description: str, resolver: str, is_default: bool = False) -> Backend:
    def script(arguments: str) -> str:
        return _SCRIPT.format(resolver=resolver, arguments=arguments)

    has_xnnpack = resolver == "BUILTIN"
    paths = {
        "copy": ImportPath(
            partial(_LiteRTSession, resolver, True),
            "the file is read into a private heap buffer, which LiteRT uses in place",
            script("model_content=Path(path).read_bytes()"),
        ),
        "no-copy": ImportPath(
            partial(_LiteRTSession, resolver, False),
            "LiteRT maps the file and uses it in place",
            script("model_path=path"),
        ),
        "no-reuse": ImportPath(
            partial(_LiteRTSession, resolver, False, reuse=False),
            "no two tensors share memory",
            script("model_path=path, experimental_preserve_all_tensors=True"),
            kernels="no-reuse" if has_xnnpack else "",  # it cannot fuse across a tensor that is kept
        ),
    }
    if has_xnnpack:
        paths["cache"] = ImportPath(
            _load_cached,
            "XNNPACK's packed weights go through a cache file",
            _CACHE_SCRIPT,
            kernels="compiled",  # CompiledModel sets XNNPACK up in its own way
            caches=True,
        )
    return Backend(
        description,
        formats=("tflite",),
        paths=paths,
        option_help=_OPTIONS,
        module="ai_edge_litert.interpreter",
        distribution="ai-edge-litert",
        is_default=is_default,
        runs_signatures=True,
        verifier="not a valid Flatbuffer",
        has_threads=True,
        hands_over_outputs=True,
    )


LITERT = _backend("LiteRT with XNNPACK", "BUILTIN", is_default=True)
LITERT_BUILTIN = _backend("LiteRT's optimised kernels", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
LITERT_REF = _backend("LiteRT's reference kernels", "BUILTIN_REF")
