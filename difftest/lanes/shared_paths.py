"""Import paths that any backend gets from its own. Workers import this, so it needs only NumPy."""

from __future__ import annotations

import ctypes
import gc
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.table import FORMATS
from .backend import Backend, ImportPath, Refusal, Session, Source
from .thread_paths import thread_paths

Loader = Callable[[Source], Session]

FED_SUFFIX = ".fed.npz"  # beside a model whose constants became inputs; keys are SUBGRAPH_POSITION

# Freed memory reads as 0.747 in float32 and new memory as -6.02, so that either moves a sum.
_FREED_BYTE = 0x3F
POISON = {
    "MALLOC_PERTURB_": str(_FREED_BYTE),
    # glibc fills no block of its thread cache, and hands large ones back to the system.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mmap_max=0",
    "MallocScribble": "1",  # macOS
    "PYTHONMALLOC": "malloc",
}


class _Layout(NamedTuple):
    description: str
    base: str = "copy"  # the path that loads it, if the backend has that one


# Each has its rewrite in formats/layouts.py.
_LAYOUTS = {
    "inline": _Layout("all constants lie inside the flatbuffer or the ONNX file"),
    "trailing": _Layout("all constants lie after the flatbuffer"),
    "constant-buffer": _Layout("constants lie in the legacy constant_buffer"),
    "segment": _Layout("constants lie in a segment after the flatbuffer", "no-copy"),
    "ptd": _Layout("constants lie in a .ptd file", "no-copy"),
    "external": _Layout("constants lie in a file of external data"),
    "no-reuse": _Layout("the memory plan gives each tensor a place of its own"),
    "merged": _Layout("equal constants share one buffer"),
    "split": _Layout("no two tensors share a buffer"),
    "least-aligned": _Layout("constants have the least alignment allowed", "no-copy"),
}

_FEEDING_SCRIPT = f"""

def load(path, load=load):
    run, fed = load(path), np.load(path + {FED_SUFFIX!r})
    constants = [fed[f"0_{{at}}"] for at in range(sum(key.startswith("0_") for key in fed))]
    return lambda inputs: run([*inputs, *constants])
"""

_SCRUBBING_SCRIPT = """

def load(path, load=load):
    import shutil, tempfile

    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE, folder, dirs_exist_ok=True)
        run = load(str(Path(folder, Path(path).name)))
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            with file.open("r+b") as stream:
                stream.write(b"\\x7b" * file.stat().st_size)
    return run
"""

_CACHING_SCRIPT = """

def load(path, load=load):
    import shutil

    shutil.rmtree(path + ".cache", ignore_errors=True)
    Path(path + ".cache").mkdir()
{warming}    return load(path)
"""

_SHARING_SCRIPT = """

def load(path, load=load):
    import gc

    first, second = [load(path)], load(path)

    def run(inputs):
        if first:
            first.pop()([value.copy() for value in inputs])
            gc.collect()
        return second(inputs)

    return run
"""


def with_shared_paths(backend: Backend) -> Backend:
    """A path that the backend defines itself under the same name stays."""
    own = {name: path for name, path in backend.paths.items() if not path.caches}
    first = next(iter(own.values()))
    shared: dict[str, ImportPath] = {}
    for name, layout in _LAYOUTS.items():
        formats = tuple(key for key, format in FORMATS.items() if name in format.layouts)
        if set(formats) & set(backend.formats) and name not in backend.conversions:
            base = own.get(layout.base, first)
            shared[name] = replace(base, description=layout.description, formats=formats, layout=name)
    for path in [path for path in own.values() if path.copies][:1]:
        shared["scrubbed"] = replace(
            path,
            load=partial(_load_and_scrub, path.load),
            description="the source is overwritten and deleted after a load that claims to copy",
            script=path.script + _SCRUBBING_SCRIPT,
        )
    for path in [path for path in backend.paths.values() if path.caches][:1]:
        for name, warm in (("cold", False), ("warm", True)):
            state = "filled by an earlier load" if warm else "empty at first"
            shared[f"cache-{name}"] = replace(
                path,
                load=partial(_load_with_cache, path.load, warm),
                description=f"{path.description}, {state}",
                script=path.script + _CACHING_SCRIPT.format(warming="    load(path)\n" * warm),
            )
    shared["poisoned"] = replace(
        first,
        load=partial(_load_if_poisoned, first.load),
        description="new and freed heap memory is filled with a pattern",
        environment=POISON,
    )
    base = own.get("no-copy", first)
    shared["shared"] = replace(
        base,
        load=partial(_load_if_poisoned, partial(_Sharing, base.load)),
        description="two sessions use the constants, and the first is destroyed, with poisoned memory",
        script=base.script + _SHARING_SCRIPT,
        environment=POISON,
    )
    shared["as-inputs"] = replace(
        first,
        load=partial(_Feeding, first.load),
        description="float and quantised constants are fed as inputs",
        script=first.script + _FEEDING_SCRIPT,
        layout="as-inputs",
        kernels="as-inputs",
    )
    if backend.is_npm:  # no pattern reaches WebAssembly's own heap
        del shared["poisoned"]
        shared["shared"] = replace(
            shared["shared"],
            load=partial(_Sharing, base.load),
            description="two sessions are loaded, and the first is destroyed",
            environment={},
        )
    added = {name: replace(path, is_default=False) for name, path in shared.items() if name not in own}
    added |= {name: path for name, path in thread_paths(backend, own).items() if name not in own}
    return replace(backend, paths=own | added)


def _load_if_poisoned(load: Loader, source: Source) -> Session:
    """With another allocator the path would pass, and have tested nothing."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(256))
    is_filled = ctypes.string_at(block, 256) in (bytes([~_FREED_BYTE & 0xFF]) * 256, b"\xaa" * 256)
    libc.free(block)
    if not is_filled:
        raise Refusal("this process's allocator does not fill memory on request")
    return load(source)


class _Sharing(Session):
    """The first session runs once, since a runtime may prepare its weights only then."""

    def __init__(self, load: Loader, source: Source) -> None:
        self._first = [load(source)]
        self._second = load(source)
        self.take_facts(self._second)

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        if self._first:
            try:
                self._first[0].run([value.copy() for value in inputs], subgraph)
            finally:
                self._first.pop().close()
                gc.collect()
        return self._second.run(inputs, subgraph)

    def close(self) -> None:
        for session in (*self._first, self._second):
            session.close()


def _load_and_scrub(load: Loader, source: Source) -> Session:
    """Works on copies, since a stateful model is loaded again."""
    original = Path(source.path)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(original.parent, folder, dirs_exist_ok=True)
        copies = list(filter(Path.is_file, Path(folder).rglob("*")))
        session = load(replace(source, path=os.path.join(folder, original.name)))
        for copy in filter(os.path.exists, copies):
            # In place and at full length, so that a mapping shows wrong values and does not fault.
            with open(copy, "r+b") as file:
                for left in range(os.path.getsize(copy), 0, -(2**20)):
                    file.write(b"\x7b" * min(left, 2**20))
    return session


def _load_with_cache(load: Loader, warm: bool, source: Source) -> Session:
    shutil.rmtree(source.cache, ignore_errors=True)
    os.mkdir(source.cache)
    if warm:
        load(source).close()
    was_filled = bool(os.listdir(source.cache))
    session = load(source)
    if warm and not was_filled:
        session.notes = (*session.notes, "cached nothing for this model")
    return session


class _Feeding(Session):
    def __init__(self, load: Loader, source: Source) -> None:
        self._session = load(source)
        self.take_facts(self._session)
        self._constants: dict[int, list[NDArray[Any]]] = {}
        with np.load(source.path + FED_SUFFIX) as fed:
            for key in fed:  # stored in order
                self._constants.setdefault(int(key.partition("_")[0]), []).append(fed[key])

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        return self._session.run([*inputs, *self._constants.get(subgraph, ())], subgraph)

    def close(self) -> None:
        self._session.close()
