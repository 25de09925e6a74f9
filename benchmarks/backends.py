"""each installed backend's verdicts against the reference over the corpus, as the table in the docs"""

# DIFFTEST_BACKENDS chooses backends, as in `tflm,onert`. DIFFTEST_BACKENDS_OUT keeps reports and reproducers.

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

import difftest
from difftest.atomic import write_file
from difftest.lanes.discovery import REFERENCE, registered_backends
from difftest.report import json_report
from difftest.results import ModelResult, Verdict, worst

from . import Ratio, corpus_path

CASES, SEED = 10, 1
FOLDERS = ("tflite", "circle", "pte")
VERDICTS = [verdict for verdict in Verdict if verdict is not Verdict.ERROR]


def measure() -> Iterator[Ratio]:
    chosen = list(filter(None, os.environ.get("DIFFTEST_BACKENDS", "").split(",")))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(os.environ.get("DIFFTEST_BACKENDS_OUT") or scratch)
        for backend in registered_backends():
            formats = {*backend.formats, *(["circle"] if "tflite" in backend.formats else [])}
            folders = [corpus_path(name) for name in FOLDERS if name in formats]
            is_chosen = (
                backend.name in chosen if chosen else backend.name != REFERENCE and not backend.needs_gpu
            )
            if not (is_chosen and backend.version and folders):
                continue
            result = difftest.check(
                folders, backends=[REFERENCE, backend.name], cases=CASES, seed=SEED, out=out / backend.name
            )
            write_file(out / f"{backend.name}.json", json_report.render(result))
            counts = Counter(_verdict(model, backend.name) for model in result.models)
            rows.append([f"`{backend.name}`", backend.version, *(counts[verdict] for verdict in VERDICTS)])
            compared = sum(count for verdict, count in counts.items() if verdict.compared)
            yield Ratio(f"{backend.name}: undecided", counts[Verdict.UNDECIDED] / max(compared, 1))
    print(tabulate(rows, ["Backend", "Version", *VERDICTS], "github", disable_numparse=True))


def _verdict(model: ModelResult, backend: str) -> Verdict:
    """Of the backend itself: a wrong recording is not held against it."""
    return worst(item.verdict for item in model.comparisons_of(backend) if item.baseline != "expected")
