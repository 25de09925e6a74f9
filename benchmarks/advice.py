"""the layers advised for SmolLM2-135M in 4 bits, against the best ones on another text"""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import difftest

from . import NotRunError, Ratio
from ._exporters import converted_by, run_script

_SCRIPT, _KEPT = "_language_model.py", 5


def _timed(folder: Path, no_advice: bool) -> tuple[float, Sequence[str]]:
    """Returns how long a check takes, and its advice."""
    files = {"against": folder / "float" / "model.onnx", "data": folder / "sample.npz"}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        options = {"backends": ["onnxruntime"], "cases": 0, "seed": 1, "no_advice": no_advice, "out": out}
        (model,) = difftest.check(folder / "int4.onnx", **files, **options).models
    if model.verdict not in ("identical", "rounding"):
        raise NotRunError(f"the check gave {model.verdict}: {model.reason or model.findings[0].summary}")
    return time.perf_counter() - started, [name for item in model.comparisons for name in item.keep_in_float]


def measure() -> Iterator[Ratio]:
    folder = converted_by(_SCRIPT)
    (plain, _), (advised, names) = (_timed(folder, no_advice) for no_advice in (True, False))
    print(f"  {plain:.0f} s without advice, and {advised:.0f} s with it")
    yield Ratio("time with advice, over that without", advised / plain, under=5)
    singles = json.loads((folder / "singles.json").read_text())
    choices = {"none": [], "best": sorted(singles, key=singles.get)[:_KEPT], "advised": list(names[:_KEPT])}
    found = {}
    for choice, kept in choices.items():
        found[choice] = float(run_script(_SCRIPT, folder, json.dumps(kept)).split()[-1])
        print(f"  {choice}: KL divergence {found[choice]:.4f} {kept}", flush=True)
    falls = [found["none"] - found[choice] for choice in ("advised", "best")]
    yield Ratio("fall in KL divergence, over that of the best five layers", falls[0] / falls[1], at_least=0.9)
