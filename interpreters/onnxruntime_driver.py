"""Runs a model on ONNX Runtime. Reproducers carry this source."""

import ctypes
import math
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.formats.onnx.wire import Weight, inner_locations, nodes, weights

_BFLOAT16 = 16
# The arrays that stand for initialisers, by TensorProto.DataType.
_ARRAY_TYPES = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "?",
    10: "f2",
    11: "f8",
    12: "u4",
    13: "u8",
    _BFLOAT16: "u2",
}
_PORT_TYPES = re.compile(r"tensor\((float|double|b?float16|u?int(8|16|32|64)|bool|string)\)")
# The optimiser merges equal small constants unless they are lent, and both paths must get one graph.
_LEAST_LENT = 128
_LARGE = 2**24  # bytes of a model
# To remove a Transpose, the optimiser may transpose an initialiser and keep its name. A lent one then stands
# in for it as it was, and the result is wrong. It does so for no operand of these,
_KEEP_OPERANDS = re.compile(
    r"(Fused|QLinear)?(Conv|MatMul|Gemm)\w*|Gather|LSTM|GRU|\w*Normalization|\w*Attention"
)
# and a graph of only these has no Transpose, and gains none.
_PLAIN = re.compile(
    r"Add|Sub|Mul|Div|Neg|Relu|Sigmoid|Tanh|Softmax|Reshape|Flatten|Concat|MatMul|Gemm|Gather"
)
# These read float32 from any address. Others may fault on a misaligned one, or add up in another order.
_ANY_ALIGNMENT = ("MatMul", "Gemm", "Gather")
# Many kernels look at their types and attributes only when they first run.
_UNSUPPORTED = re.compile(
    r"not.(yet |currently )?(support|implement)|unsupport|\bonly\b.*\bsupport|supports? only|doesn't support",
    re.IGNORECASE,
)


def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _provider(options: Mapping[str, str]) -> str:
    known = {
        name.removesuffix("ExecutionProvider").lower(): name for name in _runtime().get_available_providers()
    }
    wanted = options.get("provider", "CPU")
    if provider := known.get(wanted.lower().removesuffix("executionprovider")):
        return str(provider)
    raise NotImplementedError(f"option provider must be one of {', '.join(known.values())}, not {wanted!r}")


def _settings(options: Mapping[str, str], level: str, prepacks: bool, reuses: bool) -> Any:
    runtime, threads = _runtime(), options.get("threads", "1")
    if not re.fullmatch(r"[1-9][0-9]{0,2}", threads):
        raise NotImplementedError(f"option threads must be a number from 1 to 999, not {threads!r}")
    if not hasattr(runtime.GraphOptimizationLevel, level):
        raise NotImplementedError(f"this version has no optimisation level {level}")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.inter_op_num_threads = int(threads), 1
    settings.log_severity_level = 3
    settings.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    settings.enable_mem_reuse = settings.enable_mem_pattern = settings.enable_cpu_mem_arena = reuses
    entries = {"session.intra_op.allow_spinning": "0"}  # idle threads would take the cores of other lanes
    entries |= {} if prepacks else {"session.disable_prepacking": "1"}
    for key, value in {**entries, **{key: value for key, value in options.items() if "." in key}}.items():
        settings.add_session_config_entry(key, value)
    return settings


def _mapped(path: str | Path) -> memoryview:
    if not os.path.isfile(path) or not os.path.getsize(path):
        raise RuntimeError(f"{os.path.basename(path)} is missing or empty")
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _require_bfloat16() -> None:
    if not hasattr(_runtime().OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise NotImplementedError("this version's Python binding cannot pass bfloat16")


def _value(array: NDArray[Any], is_bfloat16: bool) -> Any:
    if is_bfloat16:
        _require_bfloat16()
        return _runtime().OrtValue.ortvalue_from_numpy_with_onnx_type(array.view("u2"), _BFLOAT16)
    return _runtime().OrtValue.ortvalue_from_numpy(array)


def _array(value: Any) -> NDArray[Any]:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    import ml_dtypes

    raw = ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape()))
    return np.frombuffer(raw, ml_dtypes.bfloat16).reshape(value.shape())


def _text(value: NDArray[Any]) -> NDArray[Any]:
    try:
        return np.array([item.decode() for item in value.reshape(-1).tolist()], object).reshape(value.shape)
    except UnicodeDecodeError:
        raise NotImplementedError("its Python binding takes only strings that are UTF-8") from None


def reason_of(error: Exception) -> str:
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:|^.*?ERROR_MESSAGE: ", "", str(error)
    )
    text = re.sub(r' : \(".*?\) -> \(".*?,\) ,', ":", text)  # a node's operands, which bury the cause
    return " ".join(re.sub(r"/\S+\.(cc|h):\d+ [^\n]*?\)( const)?( \[with .*?\])? ", "", text).split())


def error_of(error: Exception) -> RuntimeError:
    """Returns what to raise for the error of a run."""
    return (NotImplementedError if _UNSUPPORTED.search(str(error)) else RuntimeError)(reason_of(error))


def _session(path: str, settings: Any, provider: str) -> Any:
    create = _runtime().InferenceSession
    try:
        return create(path, settings, [provider], enable_fallback=0)
    except MemoryError:
        raise
    except Exception as error:  # its classes have no other base
        raise (MemoryError if "bad_alloc" in str(error) else RuntimeError)(reason_of(error)) from None


def _ran(run: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    try:
        return run(*arguments)
    except UnicodeDecodeError:
        raise NotImplementedError("its Python binding gives only strings that are UTF-8") from None
    except Exception as error:
        raise error_of(error) from None


def _scanned(scan: Callable[[memoryview], Any], data: memoryview) -> Any:
    try:
        return scan(data)
    except ValueError as error:
        raise RuntimeError(f"the file is damaged: {error}") from None


class OnnxRuntime:
    """`constants` is "copied", "lent", or "default" for what the runtime does when left alone."""

    def __init__(
        self,
        path: str,
        options: Mapping[str, str],
        constants: str = "copied",
        level: str = "ORT_ENABLE_ALL",
        prepacks: bool = False,
        reuses: bool = True,
        caches: bool = False,
    ) -> None:
        self.notes: tuple[str, ...] = ()
        self._held: list[Any] = []  # memory that the session reads, and must not outlive
        provider, cached = _provider(options), os.path.join(path + ".cache", "optimised.onnx")
        if caches and os.path.exists(cached):
            path, level, caches = cached, "ORT_DISABLE_ALL", False
        settings, data = _settings(options, level, prepacks, reuses), _mapped(path)
        self._run_settings = _runtime().RunOptions()
        self._run_settings.log_severity_level = settings.log_severity_level
        settings.log_severity_level = 0 if options.get("verbose-load") else settings.log_severity_level
        if caches:
            settings.optimized_model_filepath = cached
            # Or it would point to external data that is not beside it, and end at 2 GiB.
            settings.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
        with ExitStack() as cleanup:
            path = self._configure(settings, path, data, constants, cleanup)
            self._session = _session(path, settings, provider)
        if constants == "copied":
            self._held.clear()
        if len(data) > _LARGE and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)  # the runtime has parsed the weights, and glibc keeps what they took
        if provider not in self._session.get_providers():
            raise RuntimeError(f"{provider} did not start")
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        for port in (*inputs, *outputs):
            if not _PORT_TYPES.fullmatch(port.type):
                raise NotImplementedError(
                    f'"{port.name}" is a {port.type}, for which its binding has no array'
                )
        self._inputs, self._outputs = [port.name for port in inputs], [port.name for port in outputs]
        self._takes_text = any(port.type == "tensor(string)" for port in inputs)
        self._has_bfloat16 = any(port.type == "tensor(bfloat16)" for port in (*inputs, *outputs))
        if self._takes_text and self._has_bfloat16:
            raise NotImplementedError("its Python binding cannot pass both strings and bfloat16")
        if self._has_bfloat16:
            _require_bfloat16()

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        if self._takes_text:
            inputs = [_text(value) if value.dtype.kind == "S" else value for value in inputs]
        feed = dict(zip(self._inputs, inputs, strict=True))
        if self._has_bfloat16:
            return self._run_on_values(feed)
        outputs = _ran(self._session.run, self._outputs, feed, self._run_settings)
        if any(value is None for value in outputs):
            raise RuntimeError("it gives no tensor for one of the outputs")
        return outputs

    def close(self) -> None:
        self._session = None
        self._held.clear()

    def _run_on_values(self, feed: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        held = {name: np.require(array, requirements=("C", "A")) for name, array in feed.items()}
        values = {name: _value(array, array.dtype.name == "bfloat16") for name, array in held.items()}
        return [_array(value) for value in _ran(self._session.run_with_ort_values, self._outputs, values)]

    def _configure(
        self, settings: Any, path: str, data: memoryview, constants: str, cleanup: ExitStack
    ) -> str:
        """Returns the file to load."""
        is_ort = bytes(data[4:8]) == b"ORTM"
        settings.add_session_config_entry("session.load_model_format", "ORT" if is_ort else "ONNX")
        if is_ort and constants == "lent":
            settings.add_session_config_entry("session.use_memory_mapped_ort_model", "1")
            settings.add_session_config_entry("session.use_ort_model_bytes_for_initializers", "1")
        elif constants == "lent":
            self._lend(settings, path, data)
        elif constants == "copied" and not is_ort:
            return self._copy(settings, path, data, cleanup)
        return path

    def _copy(self, settings: Any, path: str, data: memoryview, cleanup: ExitStack) -> str:
        """Left alone, the runtime would map external data."""
        folder = Path(path).parent
        names = sorted({weight.location for weight in _scanned(weights, data)} - {""})
        if inner := _scanned(inner_locations, data):
            # These it can only map, so it gets files that nobody else sees.
            private = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            for name in {*names, *inner, Path(path).name}:
                if os.path.isabs(name) or ".." in Path(name).parts:
                    raise NotImplementedError(f"its external data {name} leaves the model's folder")
                (private / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, private / name)
            path = str(private / Path(path).name)
        if names:
            self._held = [np.frombuffer(_mapped(folder / name), "u1") for name in names]
            sizes = [len(content) for content in self._held]
            settings.add_external_initializers_from_files_in_memory(names, self._held, sizes)
        return path

    def _lend(self, settings: Any, path: str, data: memoryview) -> None:
        """External data needs no lending: the runtime maps it."""
        found = _scanned(weights, data)
        in_place, moved = sum(bool(weight.location) for weight in found), 0
        is_optimised = settings.graph_optimization_level.name != "ORT_DISABLE_ALL"
        graph = _scanned(nodes, data)
        withheld = _transposable(graph) if is_optimised else set()
        strict = {name for kind, inputs, _ in graph if kind not in _ANY_ALIGNMENT for name in inputs}
        for weight in (item for item in found if _can_be_lent(item) and item.name not in withheld):
            kind, count = np.dtype(_ARRAY_TYPES[weight.data_type]), math.prod(weight.shape)
            if weight.start % kind.itemsize and (kind != np.float32 or weight.name in strict):
                array = np.fromfile(path, kind, count, offset=weight.start)
                moved += 1
            else:
                array = np.frombuffer(data, kind, count, weight.start)
                in_place += 1
            value = _value(array.reshape(weight.shape), weight.data_type == _BFLOAT16)
            self._held += [array, value]
            settings.add_initializer(weight.name, value)
        if found:
            note = f"was given {in_place} of {len(found)} initialisers in place in their files"
            self.notes = (note + f", and {moved} misaligned ones in buffers" * bool(moved),)


def _transposable(graph: list[tuple[str, list[str], list[str]]]) -> set[str]:
    found: set[str] = set()
    if not all(_PLAIN.fullmatch(kind) for kind, _, _ in graph):
        for kind, inputs, outputs in reversed(graph):
            if kind in ("QuantizeLinear", "DequantizeLinear"):  # it looks through these
                found.update(inputs if found.intersection(outputs) else ())
            elif not _KEEP_OPERANDS.fullmatch(kind):
                found.update(inputs)
    return found


def _can_be_lent(weight: Weight) -> bool:
    if weight.data_type not in _ARRAY_TYPES or weight.location:
        return False
    size = math.prod(weight.shape) * np.dtype(_ARRAY_TYPES[weight.data_type]).itemsize
    return weight.end - weight.start == size >= _LEAST_LENT
