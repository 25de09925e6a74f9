"""The HTML report's charts."""

from __future__ import annotations

import base64
import heapq
import math
import struct
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..conversion_results import LayerLoss
from ..results import Finding, LaneResult, OperatorMargin, OperatorRef, RunSummary
from .conversion import layer_figures
from .magnitudes import share_text
from .overview import Standing
from .wording import line

_FEWEST_SLOTS, _MOST_LABELS, _LONGEST_NAME = 5, 12, 140
_BEST_DECIBELS = 80
# The plot is logarithmic and 100 units high, with the bound 40 from the top. The axis in the style sheet must
# match.
_BOUND_HEIGHT, _DECADE_HEIGHT, _LEAST_HEIGHT = 60, 20, 2
_ABOVE_THE_BARS = -9  # where the dot of a blamed operator or layer stands, so that no bar can hide it
_FEWEST_RUNS, _MOST_RUNS = 14, 60
_INK = bytes((226, 54, 72))


@dataclass(frozen=True)
class Plot:
    """One mark for each operator or layer. The page's script reads `names` and `values` out."""

    paths: dict[str, str]  # SVG path data, by class
    names: list[str]
    values: list[str]
    start: int  # the mark to read out first
    labels: Sequence[str] = ()  # of every mark, if there is room for them

    @property
    def slots(self) -> int:
        return max(len(self.names), _FEWEST_SLOTS)


def blamed_on(lane: LaneResult, findings: Sequence[Finding]) -> list[OperatorRef]:
    own = (finding for finding in findings if lane.name in (finding.lane, *finding.lanes))
    return [item for finding in own for item in (finding.operator, *finding.part, *finding.also_at) if item]


def margin_plot(margins: Sequence[OperatorMargin], blamed: Sequence[OperatorRef] = ()) -> Plot:
    """A fault that needs several operators may leave each within its own bound, so blame has its own mark."""

    def place_of(item: OperatorRef) -> tuple[int, int, str, str]:
        return item.subgraph, item.index, item.name, item.node

    places = {place_of(item): item for item in blamed}
    seen = {place_of(margin.operator) for margin in margins}
    margins = [*margins, *(OperatorMargin(item, None) for place, item in places.items() if place not in seen)]
    paths, values = dict.fromkeys(("blamed", "unjudged", "within", "beyond", "dot"), ""), []
    for at, margin in enumerate(margins):
        is_blamed, share = place_of(margin.operator) in places, _share(margin)
        value = "not judged" if margin.share is None else share_text(share, " of its bound")
        values.append(f"{value}, blamed" if is_blamed else value)
        if is_blamed:
            paths["blamed"] += f"M{at} 100V0"
            paths["dot"] += _dot(at)
        if margin.share is None:
            paths["unjudged"] += f"M{at} 100V0"
        else:
            paths["beyond" if share > 1 or is_blamed else "within"] += f"M{at} 100v-{_height(share)}"
    start = max(range(len(margins)), key=lambda at: (values[at].endswith("blamed"), _share(margins[at])))
    names = [
        line(f"{item.index} {item.name}{item.quoted_node}", _LONGEST_NAME)
        for item in (margin.operator for margin in margins)
    ]
    labels = [margin.operator.name for margin in margins] if len(margins) <= _MOST_LABELS else []
    return Plot({name: path for name, path in paths.items() if path}, names, values, start, labels)


def largest(margins: Sequence[OperatorMargin]) -> list[OperatorMargin]:
    return heapq.nlargest(3, (margin for margin in margins if margin.share), key=_share)


def loss_plot(layers: Sequence[LayerLoss], blamed: Collection[LayerLoss]) -> Plot:
    """Bars for each layer's own noise, a line for the noise so far, and a dash at each layer's limit."""

    def top(sqnr: float) -> int:
        return round(max(0, min(100 - _LEAST_HEIGHT, 100 * sqnr / _BEST_DECIBELS)))

    paths = dict.fromkeys(("culprit", "within", "beyond", "limit", "dot"), "")
    for at, layer in enumerate(layers):
        paths["beyond" if layer in blamed else "within"] += f"M{at} 100V{top(layer.local_sqnr_db)}"
        if layer in blamed:
            paths["culprit"] += f"M{at} 100V0"
            paths["dot"] += _dot(at)
        if layer.limit_db is not None:
            paths["limit"] += f"M{at - 0.5} {top(layer.limit_db)}h1"
    paths["so-far"] = "M" + "L".join(f"{at} {top(layer.sqnr_db)}" for at, layer in enumerate(layers))
    values = [
        ", ".join([*layer_figures(layer), *(["blamed"] if layer in blamed else [])]) for layer in layers
    ]
    start = min(range(len(layers)), key=lambda at: (layers[at] not in blamed, layers[at].local_sqnr_db))
    names = [line(f'{layer.operator} "{layer.node}"', _LONGEST_NAME) for layer in layers]
    return Plot({name: path for name, path in paths.items() if path}, names, values, start)


def _dot(at: int) -> str:
    """A very short line, whose round ends make it a dot however the plot is stretched."""
    return f"M{at} {_ABOVE_THE_BARS}v.1"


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


def standings_of(run: RunSummary) -> dict[str, int]:
    """As the tiles count them: a model whose findings are all known is no mismatch."""
    counts = {verdict: number - run.known.get(verdict, 0) for verdict, number in run.verdicts.items()}
    return counts | {Standing.KNOWN: sum(run.known.values())}


def trend(runs: Sequence[RunSummary]) -> Trend:
    """Lays out a stacked bar for each run, with failures at the bottom, where changes are easiest to see."""
    runs = runs[-_MOST_RUNS:]
    most = max((sum(run.verdicts.values()) for run in runs), default=0)
    standings = [standing for standing in Standing if any(standings_of(run).get(standing) for run in runs)]
    bars = []
    for run in runs:
        counts = standings_of(run)
        present = [standing for standing in standings if counts.get(standing)]
        # One failure among 500 models must still show.
        heights = [max(2.0, 100 * counts[standing] / most) for standing in present]
        scale = 100 / max(100, sum(heights))
        top, segments = 100.0, []
        for standing, height in zip(present, heights, strict=True):
            top -= height * scale
            segments.append(Segment(standing, counts[standing], round(top, 1), round(height * scale, 1)))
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
