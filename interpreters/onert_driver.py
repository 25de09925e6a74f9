"""Runs a model through onert's C API. Reproducers carry this source, so it needs only NumPy and onert."""

import contextlib
import ctypes
import functools
import importlib.util
import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .native_log import native_log, one_line

_DTYPES = ("float32", "int32", "uint8", "bool", "uint8", "int64", "int8", "int16")  # by NNFW_TYPE
_MAX_RANK = 6
_OUTPUT_TOO_SMALL = 5  # an NNFW_STATUS
# Room for an output whose size only the run tells. Untouched pages cost nothing.
_SPARE_BYTES = (2**25, 2**28, 2**31)
# Many kernels look at their types only when they first run.
_UNSUPPORTED = re.compile(
    r"not (yet )?(support|implement)|unsupport|\bNYI\b|\bonly\b.*\bsupport|supports? only|doesn't support"
    r"|supports? up to"
    r"|ArgMinMax: wrong shape of axis",  # its words for an int64 axis
    re.IGNORECASE,
)
_SETTING_UP = threading.RLock()  # all threads have one environment


class _TensorInfo(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_int), ("rank", ctypes.c_int32), ("dims", ctypes.c_int32 * _MAX_RANK))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims[: self.rank])

    @property
    def is_known(self) -> bool:
        return min(self.shape, default=0) >= 0

    @property
    def size(self) -> int:
        return math.prod(max(size, 0) for size in self.shape)


@functools.cache
def _native_folder() -> Path:
    spec = importlib.util.find_spec("onert")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("onert is not installed")
    return Path(spec.origin).parent / "native"


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(_native_folder() / "libonert.so"))
    except OSError as error:
        raise NotImplementedError(f"this version's library does not load: {error}") from None


def _settings(options: Mapping[str, str]) -> dict[str, str]:
    threads, backends = options.get("threads", "1"), options.get("backends", "cpu")
    if not re.fullmatch(r"[1-9][0-9]{0,2}", threads):
        raise NotImplementedError(f"option threads must be a number from 1 to 999, not {threads!r}")
    files = _native_folder().glob("nnfw/backend/libbackend_*.so")
    known = sorted({file.stem.removeprefix("libbackend_") for file in files} - {"train"})
    names = re.split("[,;]", backends)
    if not set(names) <= set(known):
        raise NotImplementedError(f"option backends must list some of {', '.join(known)}, not {backends!r}")
    return {"NUM_THREADS": threads, "BACKENDS": ";".join(names)}


@contextlib.contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    """onert takes these settings in no other way."""
    with _SETTING_UP:
        before = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        try:
            yield
        finally:
            for name in settings:
                del os.environ[name]
            os.environ.update(before)


class Onert:
    def __init__(self, path: str, mapped: bool, options: Mapping[str, str]) -> None:
        self._session = ctypes.c_void_p()
        self._settings = _settings(options) | {"USE_MMAPED_DATA": str(int(mapped))}
        self._prepared = self._resized = False
        self._refusal = ""
        with _environment(self._settings):
            if _library().nnfw_create_session(ctypes.byref(self._session)):
                raise RuntimeError("onert could not create a session")
            try:
                self._call("nnfw_load_model_from_file", os.fsencode(path))
                self._inputs = self._ports("input")
                # With an open size onert cannot plan, so that waits for the first inputs, as in its binding.
                if all(info.is_known for info in self._inputs):
                    self._prepare()
            except RuntimeError as error:
                self.close()
                raise RuntimeError(str(error)) from None

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        held = [np.require(value, requirements=("C", "A")) for value in inputs]
        if not self._prepared and not self._refusal:
            try:
                self._resize(held)
                self._prepare()
            except RuntimeError as error:
                self._refusal = str(error)
        if self._refusal:
            raise NotImplementedError(self._refusal)
        # Once one shape has changed, onert must be told each time to infer the others again.
        self._resized |= [value.shape for value in held] != [info.shape for info in self._inputs]
        if self._resized:
            self._resize(held)
        for at, (value, info) in enumerate(zip(held, self._inputs, strict=True)):
            if value.dtype != _DTYPES[info.dtype]:
                raise NotImplementedError(
                    f"onert takes input {at} as {_DTYPES[info.dtype]}, not {value.dtype}"
                )
            data, size = ctypes.c_void_p(value.ctypes.data), ctypes.c_size_t(value.nbytes)
            self._call("nnfw_set_input", at, info.dtype, data, size)
        for spare in _SPARE_BYTES:
            with contextlib.suppress(BufferError):
                return self._run_into_buffers(spare)
        raise NotImplementedError("an output needs more than 2 GiB")

    def close(self) -> None:
        if self._session:
            _library().nnfw_close_session(self._session)
            self._session = ctypes.c_void_p()

    def _prepare(self) -> None:
        with _environment(self._settings):
            self._call("nnfw_prepare")
        self._inputs, self._outputs = self._ports("input"), self._ports("output")
        self._prepared = True

    def _resize(self, inputs: list[NDArray[Any]]) -> None:
        for at, (value, info) in enumerate(zip(inputs, self._inputs, strict=True)):
            resized = _TensorInfo(info.dtype, value.ndim, value.shape)
            self._call("nnfw_set_input_tensorinfo", at, ctypes.byref(resized))

    def _ports(self, side: str) -> list[_TensorInfo]:
        count = ctypes.c_uint32()
        self._call(f"nnfw_{side}_size", ctypes.byref(count))
        infos = [_TensorInfo() for _ in range(count.value)]
        for at, info in enumerate(infos):
            self._call(f"nnfw_{side}_tensorinfo", at, ctypes.byref(info))
        return infos

    def _run_into_buffers(self, spare: int) -> list[NDArray[Any]]:
        """The buffers are ours, since onert cannot allocate an output that has a dynamic size itself."""
        buffers = []
        for at, info in enumerate(self._outputs):
            is_known = not self._resized and info.is_known and spare == _SPARE_BYTES[0]
            size = info.size * np.dtype(_DTYPES[info.dtype]).itemsize
            buffers.append(np.zeros(size + (2**12 if is_known else spare), np.uint8))
            data, length = ctypes.c_void_p(buffers[-1].ctypes.data), ctypes.c_size_t(buffers[-1].size)
            self._call("nnfw_set_output", at, info.dtype, data, length)
        self._call("nnfw_run")
        return [
            np.frombuffer(buffer, _DTYPES[info.dtype], info.size).reshape(info.shape).copy()
            for buffer, info in zip(buffers, self._ports("output"), strict=True)
        ]

    def _call(self, function: str, *arguments: Any) -> None:
        if not hasattr(_library(), function):
            raise NotImplementedError(f"this version has no {function}")
        with native_log() as said:
            if status := getattr(_library(), function)(self._session, *arguments):
                reason = one_line(said()) or f"{function} failed with status {status}"
                if status == _OUTPUT_TOO_SMALL:
                    raise BufferError(reason)
                raise (NotImplementedError if _UNSUPPORTED.search(reason) else RuntimeError)(reason)
