"""TFLite Micro, with its portable kernels."""

from __future__ import annotations

import faulthandler
import os
from functools import lru_cache, partial
from pathlib import Path

from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source
from difftest.lanes.thread_paths import HOLDS_GIL

from .driver import DriverSession, driver_script
from .tflm_driver import ARENAS, Micro, fixed_arena, new_interpreter
from .tflm_shapes import dynamic_shape

_ALIGNMENT = 16


def _load(in_place: bool, source: Source) -> Session:
    arena = fixed_arena(source.options)
    for port in source.interfaces[0].inputs:
        if port.has_constant and all(port.shape):  # setting it would write into the model's own bytes
            raise Refusal(
                f'input "{port.name}" also has constant data, which TFLite Micro keeps in the model'
            )
    content = Path(source.path).read_bytes()
    model = content if in_place else source.path
    micro = Micro(model, None)
    if reason := dynamic_shape(content):
        raise Refusal(f"TFLite Micro needs static shapes, but {reason}")
    in_use = micro.arena_in_use()
    needed = _arena_needed(source.path, in_use)
    if arena is not None:
        if not _fits(source.path, arena):
            raise Refusal(f"an arena of {arena} bytes is too small: the model needs {needed} bytes")
        micro = Micro(model, arena)
        needed = min(needed, arena)
    session = DriverSession(micro)
    session.model_buffer = content if in_place else None
    session.notes = (f"needs an arena of {needed} bytes, of which {in_use} stay in use after loading",)
    return session


@lru_cache(maxsize=256)  # a stateful model is loaded for each case
def _arena_needed(path: str, in_use: int) -> int:
    """A size that is seen to work. Planning the arena takes room too, which the runtime does not count."""
    size, step = in_use + -in_use % _ALIGNMENT, 512
    while size < ARENAS[-1] and not _fits(path, size):
        size, step = size + step, step * 2
    return size


def _fits(path: str, arena: int) -> bool:
    """Tries in a child process, since the runtime may segfault when its arena runs out."""
    child = os.fork()
    if child == 0:
        try:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            new_interpreter(path, arena)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


TFLM = Backend(
    "TFLite Micro",
    formats=("tflite",),
    paths={
        "copy": ImportPath(
            partial(_load, False),
            "TFLite Micro reads the file into a buffer of its own",
            driver_script("tflm_driver", "Micro(path, fixed_arena(OPTIONS))", "fixed_arena"),
            copies=True,
        ),
        "no-copy": ImportPath(
            partial(_load, True),
            "TFLite Micro uses the caller's buffer in place, as firmware uses its model array",
            driver_script(
                "tflm_driver", "Micro(Path(path).read_bytes(), fixed_arena(OPTIONS))", "fixed_arena"
            ),
        ),
    },
    module="tflite_micro",
    distribution="tflite-micro",
    is_default=True,
    option_help={"arena": "a fixed arena size in bytes, as 20480, 20K or 2M; default: as large as needed"},
    serial_because=HOLDS_GIL,
    hands_over_outputs=True,
)
