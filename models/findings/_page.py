"""Writes docs/findings.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from . import Defect

_RUNTIMES = {
    "executorch": "ExecuTorch",
    "litert": "LiteRT",
    "onert": "onert",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "tflm": "TFLite Micro",
}
_HEAD = """\
# Defects found in real runtimes

{count} defects in {runtimes} runtimes, on Linux x86-64. Variants of one cause count once; the grouping
and the causes are model-labelled. Each was checked against the operator's documented meaning, and shows in a
script that needs only NumPy and the runtime. None has been reported to its makers, who document a few.
Runtimes choose their kernels by the CPU; a case that needs one kind says so, and is not run on another.

    python3 dev.py findings NAME --out DIR     # rebuilds and reruns one, and keeps its reproducer
    python3 dev.py findings                    # all of them; with --page it rewrites this page
    difftest hunt --backend onert $(python3 dev.py findings --known)

The models are in [models/findings](../models/findings).
"""


def page(defects: Sequence[Defect], versions: Mapping[str, str]) -> str:
    """`versions` are by backend."""

    def runtime(item: Defect) -> str:
        return f"{_RUNTIMES[item.backend.partition('-')[0]]} {versions[item.backend]}"

    sections = []
    for title, group in groupby(sorted(defects, key=lambda item: runtime(item).lower()), runtime):
        rows = [
            " | ".join(
                cell.replace("|", "\\|")
                for cell in (f"`{item.name}`", item.cause, _case(item), item.expected, item.got)
            )
            for item in group
        ]
        lines = ["Name | Cause | Smallest case | Expected | Got", *rows]
        table = [f"| {line} |" for line in lines]
        sections.append("\n".join([f"## {title}", "", table[0], "|---|---|---|---|---|", *table[1:], ""]))
    return "\n".join([_HEAD.format(count=len(defects), runtimes=len(sections)), *sections])


def _case(item: Defect) -> str:
    return f"{item.case}; on a CPU with {item.processor.name}" if item.processor.name else item.case
