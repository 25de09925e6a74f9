"""Drives ExecuTorch's Python runtime, with or without torch. Reproducers carry this source."""

import contextlib
import ctypes
import inspect
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .driver import thread_count
from .native_log import native_log, one_line

# Kernels look at types and dim orders only when they run. 0x10 is NotSupported, 0x11 NotImplemented.
_UNSUPPORTED = re.compile(
    r"unhandled dtype|unsupported|not (yet )?(supported|implemented)|only .{0,60}supported|only supports?"
    r"|expected to find an? [\w ]+ type|0x1[01]\b|dim.order",
    re.IGNORECASE,
)
_DTYPES = ("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_SCALAR_TYPES = {
    **dict(enumerate(_DTYPES)),
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
_DLPACK_UINT, _DLPACK_BFLOAT, _DLPACK_CODE_OFFSET = 1, 4, 20


def _bindings(options: Mapping[str, str]) -> Any:
    threads = thread_count(options)
    with warnings.catch_warnings(), native_log(quiet=True):
        warnings.simplefilter("ignore")  # that the API is experimental
        from executorch.extension.pybindings import portable_lib

        if portable_lib._threadpool_get_thread_count() != threads:
            portable_lib._unsafe_reset_threadpool(threads)
    package = Path(portable_lib.__file__).parents[2]
    # Loading a library registers its kernels. Older wheels have the quantised ones only in the second.
    quantized = [
        *package.glob("lib/libexecutorch_kernels_quantized.*"),
        *package.glob("kernels/quantized/*quantized_ops_aot_lib.*"),
    ]
    for library in quantized[:1]:
        with contextlib.suppress(OSError):  # a program that needs them is then refused
            ctypes.CDLL(str(library))
    for name in filter(None, options.get("libraries", "").split(";")):
        try:
            ctypes.CDLL(name)
        except OSError as error:
            raise NotImplementedError(f"option libraries: {error}") from None
    return portable_lib


class Program:
    """All methods of one load, each loaded when it is first called."""

    def __init__(
        self,
        path: str,
        way: str,
        options: Mapping[str, str],
        dim_orders: Mapping[int, Sequence[Sequence[int]]],
    ) -> None:
        """`way` is "copy", "file" or "buffer". `dim_orders` has each method's, by input."""
        bindings = _bindings(options)
        from executorch.runtime import Runtime

        self._torch = sys.modules.get("torch")
        self._dim_orders = dim_orders
        self._methods: dict[int, tuple[Callable[..., Any], list[bool]]] = {}
        self.buffer = Path(path).read_bytes() if way == "buffer" else None
        source = bytearray(Path(path).read_bytes()) if way == "copy" else self.buffer or path
        runtime, data = Runtime.get(), Path(path).with_suffix(".ptd")
        self._module = None
        with _explained(), contextlib.ExitStack() as stack:
            if not data.exists():
                self._program = runtime.load_program(source)
            elif "data_path" in inspect.signature(runtime.load_program).parameters:
                if way != "file":  # the runtime takes a .ptd only as a file to map
                    data = Path(shutil.copy(data, stack.enter_context(tempfile.TemporaryDirectory())))
                self._program = runtime.load_program(source, data_path=data)
            else:  # older releases take a .ptd only through their Module
                self._program = runtime.load_program(source)
                self._held = (path, str(data)) if way == "file" else (self._program._data, data.read_bytes())
                loader = "_load_for_executorch" + "_from_buffer" * (way != "file")
                self._module = getattr(bindings, loader)(*self._held)
            native = self._program._program
            self._names = [native.get_method_name(at) for at in range(native.num_methods())]
            self._method(0)

    def _method(self, number: int) -> tuple[Callable[..., Any], list[bool]]:
        """What runs it, and which inputs are primitives."""
        if number not in self._methods:
            name, module = self._names[number], self._module
            try:
                with _explained():
                    call = (
                        (lambda inputs: module.run_method(name, inputs))
                        if module
                        else self._program.load_method(name).execute
                    )
            except RuntimeError as error:
                raise NotImplementedError(str(error)) from None
            self._methods[number] = call, [port is None for port in self.describe_method(number)[0]]
        return self._methods[number]

    def describe_method(self, method: int = 0) -> tuple[list[Any], list[Any]]:
        meta = self._program.metadata(self._names[method])

        def port(describe: Callable[[int], Any], at: int) -> tuple[str, tuple[int, ...], int] | None:
            try:
                facts = describe(at)
            except (IndexError, RuntimeError):  # it is no tensor
                return None
            return _SCALAR_TYPES.get(facts.dtype(), "unknown"), tuple(facts.sizes()), facts.nbytes()

        with native_log(quiet=True):
            return (
                [port(meta.input_tensor_meta, at) for at in range(meta.num_inputs())],
                [port(meta.output_tensor_meta, at) for at in range(meta.num_outputs())],
            )

    def run(self, inputs: list[NDArray[Any]], method: int = 0) -> list[NDArray[Any]]:
        call, primitives = self._method(method)
        if len(inputs) != len(primitives):  # the runtime would reuse the last call's
            raise RuntimeError(f"the method takes {len(primitives)} inputs, not {len(inputs)}")
        orders = self._dim_orders.get(method) or [()] * len(inputs)
        values = [
            _primitive(value) if primitives[at] else self._tensor(value, orders[at])
            for at, value in enumerate(inputs)
        ]
        with _explained():
            outputs = call(values)
        return [self._array(output) for output in outputs]

    def _tensor(self, value: NDArray[Any], order: Sequence[int]) -> Any:
        if order:
            value = np.ascontiguousarray(value.transpose(order)).transpose(np.argsort(order))
        is_bfloat = value.dtype.name == "bfloat16"
        if self._torch is None:
            return _Retyped(value.view(np.uint16), _DLPACK_BFLOAT) if is_bfloat else value
        if is_bfloat:
            return self._torch.from_numpy(value.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(value) if value.size else self._torch.tensor(value).view(value.shape)

    def _array(self, output: Any) -> NDArray[Any]:
        if output is None:
            return np.zeros(0, bool)
        if isinstance(output, str):
            return np.array(output.encode())
        if "bfloat16" in str(getattr(output, "dtype", "")):
            try:
                import ml_dtypes
            except ImportError:
                raise NotImplementedError("a bfloat16 output needs ml_dtypes in this Python") from None
            bits: Any = _Retyped(output, _DLPACK_UINT)
            output = np.from_dlpack(bits).view(ml_dtypes.bfloat16)
        return np.asarray(output)

    def close(self) -> None:
        self._methods.clear()
        self._module = self._program = None


class _Retyped:
    """A tensor under another DLPack type code, since NumPy has no bfloat16."""

    def __init__(self, tensor: Any, code: int) -> None:
        self._tensor, self._code = tensor, code

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **_: Any) -> Any:
        capsule = self._tensor.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + _DLPACK_CODE_OFFSET).value = self._code
        return capsule


def _primitive(value: NDArray[Any]) -> Any:
    item = value.item() if value.size else None
    return item.decode() if isinstance(item, bytes) else item


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Errors get the log's reason, and those for what is not supported become NotImplementedError."""
    with native_log() as log:
        try:
            yield
        except NotImplementedError:
            raise
        except (RuntimeError, TypeError, ValueError, BufferError) as error:
            printed = re.sub(r"(?m)^\[[\w.]+:\d+\] ", "", log())
            if missing := dict.fromkeys(re.findall(r"Missing operator: \[\d+\] (\S+)", printed)):
                raise NotImplementedError(f"it has no kernel for {', '.join(missing)}") from None
            if absent := re.search(r"Backend (\S+) is not (registered|available)", printed):
                raise NotImplementedError(f"it has no delegate {absent[1]}") from None
            text = one_line(str(error))
            text = one_line("\n".join([text, *(line for line in printed.splitlines() if line not in text)]))
            raise (NotImplementedError if _UNSUPPORTED.search(text) else RuntimeError)(text) from None
