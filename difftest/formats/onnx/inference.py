"""ONNX's checker, inliner and shape inference, in a child process, since a bad model can kill them."""

from __future__ import annotations

import contextlib
import resource
import sys
from typing import Any

import psutil

from ...processes import wire
from ...processes.child import Death, Limits, Service
from .checker import Objections, objections_to
from .unknown_operators import guess_types

_SECONDS = 30
_MEMORY_BYTES = 2**30  # and `_GROWTH` times the model's
_RESULT_BYTES = 2**25  # likewise: functions that call each other can unfold without bound
_GROWTH = 16

_SERVICE = Service(__name__, clones=True)  # importing `onnx` again would take a second


def with_types(model: Any) -> tuple[Any, Objections]:
    """The ModelProto with its functions inlined. What cannot be inferred stays unknown, and so unjudged."""
    from google.protobuf.message import Error as ProtobufError  # raised past its limits of size and depth

    for _ in range(2 if _SERVICE.child else 1):  # an old child may have died of something else
        try:
            with contextlib.suppress(ProtobufError), _SERVICE.reserved() as child:
                request = model.SerializeToString()
                answer, objections = child.call(
                    Limits(_SECONDS + len(request) // 2**23), "infer", request, sys.path
                )
                return type(model).FromString(answer) if answer else model, objections
        except Death as death:
            death.raise_if_own()
    return model, Objections()


def release() -> None:
    """Ends the child, to free its memory. The next model starts another."""
    _SERVICE.release()


def _inferred(model: Any) -> Any:
    """Inference stops at an operator that ONNX lacks, whose result is taken to be like its input."""
    from onnx import inliner, shape_inference

    copied = [
        item for item in model.graph.initializer if item.raw_data and item.data_location == item.EXTERNAL
    ]
    for proto in copied:  # inference reads no constant that is marked as external
        proto.data_location = proto.DEFAULT
    with contextlib.suppress(Exception):  # ONNX raises errors of many types on a malformed model
        if model.functions:
            model = inliner.inline_local_functions(model)
        for _ in range(len(model.graph.node) + 1):
            model = shape_inference.infer_shapes(model)
            if not guess_types(model):
                break
    names = {item.name for item in copied}
    for proto in (item for item in model.graph.initializer if item.name in names):
        proto.data_location = proto.EXTERNAL
    return model


class _Server:
    def __init__(self) -> None:
        self._held = getattr(psutil.Process().memory_info(), "data", 0)  # a clone has its parent's

    def infer(self, model: bytes, module_path: list[str]) -> tuple[bytes, Objections]:
        """Returns no model if that is absurdly large."""
        sys.path[:] = module_path
        import onnx

        with contextlib.suppress(ValueError, OSError):  # a lower limit stays
            most = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(
                resource.RLIMIT_DATA, (self._held + _MEMORY_BYTES + _GROWTH * len(model), most)
            )
        answer: bytes = _inferred(onnx.ModelProto.FromString(model)).SerializeToString()
        fits = len(answer) <= _RESULT_BYTES + _GROWTH * len(model)
        return answer if fits else b"", objections_to(onnx.ModelProto.FromString(model))


def serve(channel: wire.Channel) -> None:
    try:
        channel.answer(_Server())
    except Exception as error:
        # The model is past the limits of memory or of protobuf, or has a name that is not UTF-8.
        if isinstance(error, MemoryError | UnicodeError) or type(error).__module__.startswith("google."):
            sys.exit(1)
        raise
