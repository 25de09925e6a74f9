"""Decides whether a conversion is at fault, and says where and why."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..cases.case import Case
from ..conversion_results import Advice
from ..formats.graph import Array, Site
from ..formats.storage import holds_floats
from ..judge.naming import name_operator, operator_ref
from ..judge.tolerance import Tolerance
from ..lanes.lane_id import LaneId
from .alarms import Culprit, first_culprit
from .causes import Causes
from .figures import Figures
from .flow import WHOLE, Node, is_real
from .layers import Layer, Layers
from .losses import decibels
from .measurement import Measurement, Total
from .mending import FOLDED_SUMS
from .pairing import Pairing

_LISTED_OPERATORS = 64


@dataclass(frozen=True, eq=False)
class Flaw:
    """What is wrong with a conversion."""

    detail: str  # completes "the converted model ..."
    cases: Sequence[Case]
    on_samples: bool = False
    remark: str = ""
    site: Site | None = None  # in the converted model
    node: Node | None = None  # in the source
    layer: Total | None = None
    also_at: Sequence[Site] = ()
    part: Sequence[Site] = ()  # the layer's operators
    values: tuple[Array, Array] | None = None  # the layer's result in the source, and as converted
    lane: LaneId | None = None  # that has shown it, if the reference has not
    is_structural: bool = True  # keeping layers in float would not mend it

    def blames(self, total: Total) -> bool:
        return total is self.layer if self.values else total.node == self.node


def in_training(pairing: Pairing, cases: Sequence[Case]) -> Flaw | None:
    """Returns the flaw of a model that has a training operator which its source lacks."""
    source = pairing.source_graph
    site = next((site for site, operator in pairing.graph.operators() if operator.in_training), None)
    if site is None or not cases or (source and any(item.in_training for _, item in source.operators())):
        return None
    detail = f"differs from its source at {name_operator(operator_ref(pairing.graph, site))}"
    return Flaw(detail, cases, remark="cause: it was exported in training mode", site=site)


def flaw_of(groups: Sequence[Measurement], tolerance: Tolerance) -> Flaw | None:
    """Returns the first flaw of the model's structure or of a layer. The limits on outputs come later."""
    for measured in groups:
        if measured.failure:
            cases, error = measured.failure
            shapes = [list(value.shape) for value in cases[-1].inputs]
            others = (case for item in groups for case in item.cases if case.subgraph == cases[-1].subgraph)
            good = [[list(value.shape) for value in case.inputs] for case in others]
            cause = "the cause is not known"
            if good and shapes not in good:
                works, fails = (" and ".join(map(str, item[:3])) for item in (good[0], shapes))
                cause = f"cause: a size was frozen at export: it agrees on {works}, and not on {fails}"
            return Flaw(str(error), cases, measured.on_samples, cause)
    culprits = filter(
        None, (first_culprit(item, tolerance) for item in groups if not _is_tolerated(item, tolerance))
    )
    if culprit := min(culprits, key=_place, default=None):
        return _of_layer(culprit, tolerance)
    for measured in groups:
        if measured.wrong_if_open:
            case, lane = measured.wrong_if_open
            remark = "the format leaves one of its results open, where the source's is defined"
            return Flaw(
                f"differs from its source as {lane} runs it", [case], measured.on_samples, remark, lane=lane
            )
    return next((flaw for measured in groups for flaw in _of_nans(measured)), None)


def _place(culprit: Culprit) -> tuple[int, int]:
    signature = culprit.total.signature
    return signature.subgraph, list(signature.source.nodes).index(culprit.total.key)


def _is_tolerated(measured: Measurement, tolerance: Tolerance) -> bool:
    figures = (item for lane, own in measured.figures.items() if lane.is_reference for item in own.values())
    return tolerance.atol is not None and all(item.largest_error <= tolerance.atol for item in figures)


def _of_layer(culprit: Culprit, tolerance: Tolerance) -> Flaw:
    total, layers, loss = culprit.total, culprit.layers, culprit.total.loss
    layer, converted = layers.layers[total.key], total.signature.converted
    cause = Causes(layers, layer).first()
    key, tensor = (cause.node, cause.tensor) if cause else (None, None)
    node, index, where = layers.main_node(layer), converted.main(layer.inside), ""
    computing = [at for at in layer.nodes if layers.nodes[at].computes and is_real(layers.own[at])]
    weighted = [at for at in computing if layers.nodes[at].has_weights]
    if key is not None:
        node = layers.nodes[key]
    elif len(computing) > 1 and len(weighted) != 1:
        start = weighted[0] if weighted else computing[0]
        if not 0 < len(weighted) <= FOLDED_SUMS:
            start, index = _where_they_part(layers, layer, start)
            node = layers.nodes[start]
        where = f"between {named(layers.nodes[start])} and its {_operator_name(layers.nodes[layer.key])}"
    where = where or f"at {named(node)}"
    ratio = f"signal-to-noise ratio {loss.local.sqnr:.1f} dB"
    if not total.is_real:
        detail = f"differs from its source {where}: its integer results differ"
    elif loss.overflowed:
        share = loss.overflowed / loss.elements
        detail = f"differs from its source {where}: {share:.1%} of its values are not finite"
    elif loss.local.signal and not culprit.limit.is_beyond_rounding:
        detail = f"loses too much accuracy {where}: {ratio}; the minimum is {tolerance.least_layer_sqnr:g} dB"
    elif loss.local.signal and loss.local.noise > culprit.limit.noise:
        own = decibels(loss.local.signal, max(loss.explained, loss.floor / 100))
        detail = f"differs from its source {where}: {ratio}, where rounding alone gives {own:.0f} dB"
    else:
        detail = f"differs from its source {where}: an element is out by {loss.peak:.3g}"
    return Flaw(
        detail,
        culprit.measured.cases,
        culprit.measured.on_samples,
        f"cause: {cause.text}" if cause else "the cause is not known",
        converted.site(index if tensor is None else tensor),
        node,
        total,
        [item.site for item in culprit.others if item.site],
        list(dict.fromkeys(filter(None, map(converted.site, layer.inside[:_LISTED_OPERATORS])))),
        (layers.own[total.key], layers.given(total.key)),
        is_structural=culprit.limit.is_beyond_rounding and not loss.overflowed,
    )


def _where_they_part(layers: Layers, layer: Layer, start: int) -> tuple[int, int | None]:
    """Returns each model's first tensor in a stretch that is likely to be wrong.

    That is its first weighted sum. Without any, it is the first of a size that the other model lacks.
    """
    converted = layers.signature.converted
    ours = {at: layers.converted.stored[at].size for at in layer.inside if not converted.nodes[at].recodes}
    if layers.nodes[start].has_weights:
        return start, next(
            (at for at in ours if converted.nodes[at].has_weights), converted.main(layer.inside)
        )
    theirs = {at: layers.own[at].size for at in layer.nodes}
    key = next((at for at, size in theirs.items() if size not in ours.values()), start)
    working = (at for at in ours if converted.nodes[at].computes)
    unlike = (at for at, size in ours.items() if size not in theirs.values())
    return key, next(unlike, next(working, converted.main(layer.inside)))


def _of_nans(measured: Measurement) -> Iterator[Flaw]:
    """A case with a NaN in its inputs asks what each model makes of it."""
    totals = [item for item in measured.totals if item.loss.nans_apart]
    inputs = (value for case in measured.cases for value in case.inputs if holds_floats(value))
    if totals and any((value != value).any() for value in inputs) and nans_apart(measured):
        detail = f"differs from its source at {named(totals[0].node)}: only one of them gives NaN"
        yield Flaw(detail, measured.cases, measured.on_samples, "", totals[0].site, totals[0].node, totals[0])


def nans_apart(measured: Measurement) -> str:
    """Returns the name of an output in which, on the reference, only one of the models has a NaN, or ""."""
    figures = (item for lane, own in measured.figures.items() if lane.is_reference for item in own.values())
    return next((item.port.converted.name or "0" for item in figures if item.nans_apart), "")


def beyond_limits(measured: Measurement, tolerance: Tolerance, advice: Advice | None) -> Flaw | None:
    """Holds the outputs to the user's limits, on the reference and on each runtime."""
    found = partial(Flaw, cases=measured.cases, on_samples=measured.on_samples, is_structural=False)
    for lane, own in measured.figures.items():
        for text in (text for figures in own.values() for text in _shortfalls(figures, tolerance)):
            if not lane.is_reference:
                return found(f"loses too much accuracy as {lane} runs it: {text}", lane=lane)
            worst = min(measured.totals, key=lambda item: item.loss.local.sqnr)
            blamed, remark = worst, f"{named(worst.node)} adds the most noise"
            for best in advice.layers[:1] if advice else ():
                blamed = next((item for item in measured.totals if item.node.label == best.node), worst)
                remark = f"keeping {named(blamed.node)} in float helps the most"
            return found(
                f"loses too much accuracy: {text}",
                remark=remark,
                site=blamed.site,
                node=blamed.node,
                layer=worst,
            )
    return None


def _shortfalls(figures: Figures, tolerance: Tolerance) -> Iterator[str]:
    own = figures.reported("")
    output, least = f'output "{own.name}" has', tolerance.min_sqnr
    if least is not None and figures.is_real and own.sqnr_db < least:
        ratio = f"a signal-to-noise ratio of {own.sqnr_db:.1f} dB" if own.sqnr_db > -math.inf else "no signal"
        yield f"{output} {ratio}; the minimum is {least:g} dB"
    if (
        tolerance.min_top1 is not None
        and own.top1_agreement is not None
        and own.top1_agreement < tolerance.min_top1
    ):
        agreement = f"a top-1 agreement of {own.top1_agreement:.2%}"
        yield f"{output} {agreement}; the minimum is {tolerance.min_top1:.2%}"
    if (
        tolerance.max_kl is not None
        and own.kl_divergence is not None
        and own.kl_divergence > tolerance.max_kl
    ):
        yield f"{output} a KL divergence of {own.kl_divergence:.3g}; the maximum is {tolerance.max_kl:g}"


def named(node: Node) -> str:
    if not node.operator:
        return f'its input "{node.tensor}"'
    if node.operator == WHOLE:
        return f'its output "{node.tensor}"'
    return f"the source's {_operator_name(node)}"


def _operator_name(node: Node) -> str:
    place = f'"{node.name}"' if node.name else f"(operator {node.number})"
    return f"{node.operator} {place} ({node.line})" if node.line else f"{node.operator} {place}"
