"""onert, the runtime of Samsung's ONE."""

from __future__ import annotations

from functools import partial

from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source

from . import onert_driver
from .driver import DriverSession, driver_script

_MAX_RANK = 6


def _load(mapped: bool, source: Source) -> Session:
    interface = source.interfaces[0]
    for port in (*interface.inputs, *interface.outputs):
        if len(port.shape) > _MAX_RANK:  # describing it would overrun the C API's structure
            raise Refusal(f'"{port.name}" has rank {len(port.shape)}; onert takes at most {_MAX_RANK}')
    for name in source.custom_operators:  # onert dies on one that its caller has not registered
        raise Refusal(f"no kernel is registered for the custom operator {name}")
    return DriverSession(onert_driver.Onert(source.path, mapped, source.options))


def _path(mapped: bool, description: str) -> ImportPath:
    script = driver_script("onert_driver", f"Onert(path, {mapped}, OPTIONS)")
    return ImportPath(partial(_load, mapped), description, script, copies=not mapped)


ONERT = Backend(
    "onert, Circle's own runtime",
    formats=("circle", "tflite"),
    paths={
        "copy": _path(False, "onert copies each constant out of the file"),
        "no-copy": _path(True, "onert maps each constant from the file and uses it in place"),
    },
    module="onert",
    distribution="onert",
    is_default=True,
    option_help={
        "threads": "threads for each operator; default 1",
        "backends": "onert's kernel set: cpu (default), or ruy, which has few operators",
    },
    has_threads=True,
)
