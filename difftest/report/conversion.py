"""Words for the comparison of a converted model with its source."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..conversion_results import Advice, LayerLoss, OutputFigures
from ..results import Comparison, Finding, Kind, backend_of

SHOWN_LAYERS = 5


def decibels(sqnr: float) -> str:
    return f"{sqnr:.1f} dB" if math.isfinite(sqnr) else "exact" if sqnr > 0 else "no signal"


def conversion_lines(comparison: Comparison) -> list[str]:
    """Returns the outputs' figures, and then the advice, or else the layers that lose the most."""
    if not comparison.question:
        return []
    lines = [*output_lines(comparison), *comparison.notes]
    if comparison.advice and comparison.advice.layers:
        lines += _advice_lines(comparison.advice)
    elif comparison.verdict.failed and (worst := _worst_layers(comparison.layers)):
        lines.append("signal-to-noise ratios of the layers that lose the most:")
        lines.append(f"{'its own':>10} {'up to it':>10} {'minimum':>10}   layer")
        for layer in worst:
            ratios = (layer.local_sqnr_db, layer.sqnr_db, layer.limit_db)
            cells = ("" if ratio is None else decibels(ratio) for ratio in ratios)
            lines.append(" ".join(f"{cell:>10}" for cell in cells) + f"   {layer.node}")
    heading = f"against {comparison.source or 'its source'} (matched layers: {len(comparison.layers)})"
    return [heading, *(f"  {line}" for line in lines)]


def output_lines(comparison: Comparison) -> Iterator[str]:
    """Yields a line for each main output on each lane, and one for all the caches."""
    stored = (  # as a report of an earlier release has them
        OutputFigures(item.tensor, "reference", item.sqnr_db, item.cosine, item.top1_agreement)
        for item in comparison.layers
        if item.is_output
    )
    figures = comparison.figures or tuple(stored)
    main = [item for item in figures if not item.is_cache]
    places = {name: place for place, name in enumerate(dict.fromkeys(item.name for item in main))}
    for name, own in groupby(sorted(main, key=lambda item: places[item.name]), lambda item: item.name):
        yield from (f'output "{name}" on {backend_of(item.lane)}: {_figures(item)}' for item in own)
    if caches := [item for item in figures if item.is_cache]:
        worst, names = min(caches, key=lambda item: item.sqnr_db), {item.name for item in caches}
        where = f'"{worst.name}" on {backend_of(worst.lane)}'
        yield f"the worst of the caches ({len(names)}) is {where}: {_figures(worst)}"


def _figures(item: OutputFigures) -> str:
    parts = [] if item.top1_agreement is None else [f"top-1 agreement {item.top1_agreement:.1%}"]
    if item.kl_divergence is not None:
        parts.append(f"KL divergence {item.kl_divergence:.3g}")
    else:
        parts.append(f"cosine {item.cosine:.5f}")
    return ", ".join(
        [*parts, f"signal-to-noise ratio {decibels(item.sqnr_db)}" if item.sqnr_db < math.inf else "exact"]
    )


def _advice_lines(advice: Advice) -> Iterator[str]:
    yield f"layers to keep in float, best first; without any, the {advice.measure} is {advice.loss:.3g}"
    yield f"{'gain':>7} {'adds':>9} {'loss, with those above':>23}   layer"
    for layer in advice.layers[:SHOWN_LAYERS]:
        yield f"{layer.gain:7.1%} {size(layer.added_bytes):>9} {layer.loss_with_earlier:23.3g}   {layer.node}"
    yield pasteable(advice)


def pasteable(advice: Advice) -> str:
    return f"keep_in_float = {json.dumps([layer.node for layer in advice.layers[:SHOWN_LAYERS]])}"


def size(amount: int) -> str:
    return f"{amount / 1e6:.1f} MB" if amount >= 1e5 else f"{amount / 1e3:.1f} kB"


def _worst_layers(layers: Sequence[LayerLoss]) -> list[LayerLoss]:
    lossy = (layer for layer in layers if layer.local_sqnr_db < math.inf)
    return sorted(lossy, key=lambda layer: (not layer.is_blamed, layer.local_sqnr_db))[:SHOWN_LAYERS]


def blamed_layers(layers: Sequence[LayerLoss], findings: Sequence[Finding]) -> list[LayerLoss]:
    """A report of an earlier release marks no layer, so there the findings' nodes tell."""
    nodes = {item.operator.node for item in findings if item.operator and item.kind is Kind.CONVERSION}
    return [layer for layer in layers if layer.is_blamed] or [
        layer for layer in layers if layer.node in nodes
    ]


def layer_figures(layer: LayerLoss) -> Iterator[str]:
    yield f"own signal-to-noise ratio {decibels(layer.local_sqnr_db)}"
    if layer.limit_db is not None:
        yield f"limit {decibels(layer.limit_db)}"
    yield f"so far {decibels(layer.sqnr_db)}"
    yield from (
        f"{share:.1%} {what}"
        for share, what in ((layer.clipped, "clipped"), (layer.overflowed, "overflowed"))
        if share
    )
