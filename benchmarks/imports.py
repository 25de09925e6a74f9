"""private memory that an import adds, over the size of its 256 MB of constants"""

from __future__ import annotations

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from difftest_interpreters.litert import LITERT_BUILTIN
from difftest_interpreters.reference.backend import REFERENCE

from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.lanes.backend import Source
from difftest.lanes.staging import interfaces

from . import NotRunError, Ratio

# XNNPACK repacks weights on either path, so LiteRT is measured with its own kernels.
BACKENDS = {"reference": REFERENCE, "litert-builtin": LITERT_BUILTIN}
LAYERS, WIDTH, SMALL_WIDTH = 16, 2048, 8
CONSTANT_BYTES = LAYERS * WIDTH * WIDTH * 4
STATUS = Path("/proc/self/status")


def measure() -> Iterator[Ratio]:
    if not STATUS.exists():
        raise NotRunError("it reads private memory from Linux's /proc")
    with tempfile.TemporaryDirectory() as folder:
        small = _dense_layers(SMALL_WIDTH).save(Path(folder, "small.tflite"))
        large = _dense_layers(WIDTH).save(Path(folder, "large.tflite"))
        for backend in BACKENDS:
            for path in ("copy", "no-copy"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                    growth = fresh_process.submit(_growth, backend, path, small, large).result()
                for moment, added in growth.items():
                    name, share = f"{backend}:{path} {moment}", added / CONSTANT_BYTES
                    # The copy path's target shows that the measurement can see a copy.
                    yield (
                        Ratio(name, share, at_least=0.95)
                        if path == "copy"
                        else Ratio(name, share, under=0.05)
                    )


def _dense_layers(width: int) -> ModelBuilder:
    rng, model = np.random.default_rng(0), ModelBuilder()
    x = model.input([1, width])
    for _ in range(LAYERS):
        weights = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        x = model.op("FULLY_CONNECTED", [x, weights, None])
    model.output(x)
    return model


def _growth(backend: str, path: str, small: Path, large: Path) -> dict[str, int]:
    load = BACKENDS[backend].paths[path].load
    # A small model first, so that importing the runtime's code is not counted.
    load(_source(small)).run([np.ones((1, SMALL_WIDTH), np.float32)])
    source = _source(large)
    before = _private_bytes()
    session = load(source)
    loaded = _private_bytes()
    session.run([np.ones((1, WIDTH), np.float32)])
    return {"after load": loaded - before, "after a run": _private_bytes() - before}


def _source(path: Path) -> Source:
    return Source(str(path), interfaces(read_model(path)))


def _private_bytes() -> int:
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return 1024 * sum(int(fields[name].split()[0]) for name in ("RssAnon", "VmSwap"))
