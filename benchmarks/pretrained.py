"""ResNet-18, DistilBERT and MiniLM through real exporters and quantisers, healthy and with planted faults"""

from __future__ import annotations

import json
import multiprocessing
import os
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import difftest
from difftest.options import Options
from difftest.results import ModelResult

from . import Ratio
from ._exporters import converted_by, exporters
from ._planting import plant

SEED_VARIABLE = "DIFFTEST_SEED"  # repeats an earlier draw of the faults
_FAULTS = 60
_RUINED = "resnet18-int4-by-channel.tflite"  # LiteRT gives it the source's class on none of the 12 crops

Conversion = tuple[Path, Path, Path]  # the file, its source and the folder of its samples


def _checked(file: Path, conversion: Conversion, scratch: str) -> ModelResult:
    backends = ["reference", f"torch@{exporters()}"]
    options = {"paths": "copy", "cases": 0, "seed": 1, "no_advice": True, "out": Path(scratch, "out")}
    return difftest.check(
        file, against=conversion[1], data=conversion[2], backends=backends, **options
    ).models[0]


def _passes(conversion: Conversion) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        model = _checked(conversion[0], conversion, scratch)
    if model.verdict not in ("identical", "rounding"):
        print(
            f"  {conversion[0].name}: {model.findings[0].summary if model.findings else model.reason}",
            flush=True,
        )
    return model.verdict in ("identical", "rounding")


def _is_found(conversion: Conversion, seed: tuple[int, int]) -> tuple[bool, bool]:
    """Returns whether a planted fault fails the check, and whether its own node is blamed."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, conversion[0].name)
        kind, wanted = plant(conversion[0], file, np.random.default_rng(seed))
        model = _checked(file, conversion, scratch)
    found = [item for item in model.findings if item.lane == "converted"]
    # One node of the source may be many operators. A stretch of several nodes does not count.
    named = [
        at
        for item in found
        for at in (item.operator, *(item.part if " between " not in item.summary else ()))
    ]
    is_blamed = any(item and (item.index, item.name) == wanted for item in named)
    if not is_blamed:
        said = (
            f"{found[0].operator and found[0].operator.index}, {found[0].summary}" if found else model.reason
        )
        print(f"  {seed[1]}: {file.name}, {kind} at {wanted}: {model.verdict}: {said}", flush=True)
    return bool(found), is_blamed


def measure() -> Iterator[Ratio]:
    folder = converted_by("_pretrained.py")
    listed = [tuple(folder / name for name in row) for row in json.loads((folder / "index.json").read_text())]
    for failure in sorted(folder.glob("*.failure")):
        print(f"  {failure.stem} was not made: {failure.read_text()[:200]}")
    made = [(file, source, samples) for file, source, samples in listed if file.exists()]
    seed = int(os.environ.get(SEED_VARIABLE) or secrets.randbelow(10**6))
    print(f"  {SEED_VARIABLE}={seed}", flush=True)
    with ProcessPoolExecutor(Options().job_count, multiprocessing.get_context("spawn")) as pool:
        ruined = [item for item in made if item[0].name == _RUINED]
        made = [item for item in made if item not in ruined]
        for passed in pool.map(_passes, ruined):
            yield Ratio("a model that its quantiser has ruined fails", float(not passed), at_least=1)
        passes = list(pool.map(_passes, made))
        yield Ratio(f"healthy conversions that pass, of {len(made)}", sum(passes) / len(made), at_least=1)
        healthy = [item for item, is_healthy in zip(made, passes, strict=True) if is_healthy]
        chosen = [
            healthy[at] for at in np.resize(np.random.default_rng(seed).permutation(len(healthy)), _FAULTS)
        ]
        found, blamed = zip(*pool.map(_is_found, chosen, [(seed, at) for at in range(_FAULTS)]), strict=True)
    yield Ratio(f"faults that fail, of {_FAULTS}", sum(found) / _FAULTS, at_least=0.95)
    yield Ratio("faults that are blamed on their node", sum(blamed) / _FAULTS, at_least=0.9)
