"""Known causes in LiteRT.js. Each leaves stray memory in an output, which nothing can predict."""

import numpy as np

from .entry import Entry
from .symptom import Symptom


def _has_gap_in_axes(s: Symptom) -> bool:
    return bool((np.diff(np.sort(s.values[1] % s.values[0].ndim)) > 1).any())


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "litert-web-constant-output-is-not-written",
        "litert-web",
        "An output that is known before the first run is not written",
        ".*",
        lambda s: s.name in ("SHAPE", "RANK") or all(item.constant for item in s.operands),
    ),
    Entry(
        "litert-web-failed-run-raises-nothing",
        "litert-web",
        "A kernel's refusal during a run, as of axes with a gap, is only printed, and the run returns",
        "REVERSE_V2",
        _has_gap_in_axes,
    ),
    Entry(
        "litert-web-reduction-of-no-axes",
        "litert-web",
        "A reduction over no axes does not write its output",
        "SUM|MEAN|REDUCE_.*",
        lambda s: not s.values[1].size,
    ),
)
