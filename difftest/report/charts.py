"""The HTML report's charts. Their size is bounded, however large the data."""

from __future__ import annotations

import base64
import heapq
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..results import OperatorMargin, RunSummary
from .overview import Standing

_FEWEST_SLOTS, _MOST_LABELS, _MOST_BARS = 5, 12, 120
# The plot is logarithmic and 100 units high, with the bound 40 from the top. The axis in the style sheet must
# match.
_BOUND_HEIGHT, _DECADE_HEIGHT, _LEAST_HEIGHT = 60, 20, 2
_FEWEST_RUNS, _MOST_RUNS = 14, 60
_INK = bytes((226, 54, 72))


@dataclass(frozen=True)
class MarginPlot:
    slots: int
    paths: dict[str, str]  # SVG path data, for "within", "beyond" and "unjudged"
    is_merged: bool  # a bar stands for the worst of several operators
    labels: Sequence[OperatorMargin]  # every operator, if there is room to label them all
    largest: Sequence[OperatorMargin]
    unjudged: Sequence[OperatorMargin]


def margin_plot(margins: Sequence[OperatorMargin]) -> MarginPlot:
    bars = min(len(margins), _MOST_BARS)
    paths = dict.fromkeys(("unjudged", "within", "beyond"), "")
    for place in range(bars):
        group = margins[place * len(margins) // bars : (place + 1) * len(margins) // bars]
        shares = [_share(margin) for margin in group if margin.share is not None]
        if len(shares) < len(group):
            paths["unjudged"] += f"M{place} 100V0"
        if shares:
            paths["beyond" if max(shares) > 1 else "within"] += f"M{place} 100v-{_height(max(shares))}"
    return MarginPlot(
        max(bars, _FEWEST_SLOTS),
        {name: path for name, path in paths.items() if path},
        bars < len(margins),
        margins if bars <= _MOST_LABELS else (),
        heapq.nlargest(3, (margin for margin in margins if margin.share), key=_share),
        [margin for margin in margins if margin.share is None],
    )


def _share(margin: OperatorMargin) -> float:
    share = margin.share or 0.0
    return math.inf if math.isnan(share) else share


def _height(share: float) -> int:
    height = _BOUND_HEIGHT + _DECADE_HEIGHT * math.log10(share) if share > 0 else 0
    return round(min(100, max(_LEAST_HEIGHT, height)))


@dataclass(frozen=True)
class Segment:
    standing: Standing
    models: int
    top: float
    height: float


@dataclass(frozen=True)
class Trend:
    slots: int
    most_models: int
    bars: list[tuple[RunSummary, list[Segment]]]
    standings: list[Standing]


def trend(runs: Sequence[RunSummary]) -> Trend:
    """Lays out a stacked bar for each run, with failures at the bottom, where changes are easiest to see."""
    runs = runs[-_MOST_RUNS:]
    most = max((sum(run.verdicts.values()) for run in runs), default=0)
    standings = [standing for standing in Standing if any(run.verdicts.get(standing) for run in runs)]
    bars = []
    for run in runs:
        present = [standing for standing in standings if run.verdicts.get(standing)]
        # One failure among 500 models must still show.
        heights = [max(2.0, 100 * run.verdicts[standing] / most) for standing in present]
        scale = 100 / max(100, sum(heights))
        top, segments = 100.0, []
        for standing, height in zip(present, heights, strict=True):
            top -= height * scale
            segments.append(
                Segment(standing, run.verdicts[standing], round(top, 1), round(height * scale, 1))
            )
        bars.append((run, segments))
    return Trend(max(len(runs), _FEWEST_RUNS), most, bars, standings)


def picture_address(rows: Sequence[str]) -> str:
    """Returns a PNG data URL with a pixel for each digit.

    Pixels where nothing differs are transparent, so that it suits any background.
    """
    width = max(map(len, rows))
    pixels = b"".join(
        b"\0" + bytes(max(0, "0123456789".find(digit)) for digit in row.ljust(width)) for row in rows
    )
    chunks = (
        (b"IHDR", struct.pack(">IIBBBBB", width, len(rows), 8, 3, 0, 0, 0)),
        (b"PLTE", _INK * 10),
        (b"tRNS", bytes([0, *range(95, 256, 20)])),
        (b"IDAT", zlib.compress(pixels, 9)),
        (b"IEND", b""),
    )
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
