"""Known causes in LiteRT.js. Each leaves stray memory in an output."""

from .entry import Entry, Shows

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
        ".*",
        lambda s: s.fails,
        Shows.FAILURE,
        signature=lambda s: s.says("(?s)only printed its failure.*Failed to invoke"),
    ),
    Entry(
        "litert-web-reduction-of-no-axes",
        "litert-web",
        "A reduction over no axes does not write its output",
        "SUM|MEAN|REDUCE_.*",
        lambda s: not s.values[1].size,
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: s.says("Failed to set custom allocation") if s.fails else None,
    ),
)
