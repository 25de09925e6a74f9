"""Cross entropy and negative log likelihood."""

from __future__ import annotations

import numpy as np

from ...errors import UndefinedError
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder
from ..inputs import sizes, values
from ..inputs.domain import NOT_ZERO, Domain
from ..inputs.use import Use
from ..kernels.indexing import check_indices
from ..kernels.rearranged import rearranged
from ..kernels.softmax import log_softmax
from ..kernels.tracking import Estimate, Tracker, tracked
from . import OPERATORS
from .generating import FLOATS, stated

_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")


@sizes.rule(1, indices=True)
def _valid_labels(use: Use) -> dict[int, Domain]:
    return {1: sizes.index_into(use.shape(0), 1)}


@OPERATORS.define(*_LOSSES, inputs=_valid_labels | values.within(Domain(low=NOT_ZERO), 2))
def _loss(call: Call) -> list[Exact]:
    scores, labels, reduction = call.real(0), call.stored(1), call.option("reduction", "mean")
    if scores.ndim < 2 or labels.shape != (len(scores), *scores.shape[2:]) or not scores.shape[1]:
        raise UndefinedError(f"labels of {list(labels.shape)} do not fit {list(scores.shape)}")
    if reduction not in ("none", "sum", "mean"):
        raise UndefinedError(f"it has no reduction {reduction}")
    logs = Exact(scores)
    if call.operator.name == _LOSSES[0]:
        logs = rearranged(log_softmax(np.moveaxis(scores, 1, -1)), lambda part: np.moveaxis(part, -1, 1))
    counts = labels != call.option("ignore_index", None)
    classes = np.where(counts, labels, 0)
    check_indices(classes, scores.shape[1])
    with OPERANDS_MUST_FIT:
        weights = Estimate(np.where(counts, call.real(2)[classes] if call.has(2) else 1.0, 0.0))
    picked = rearranged(
        logs, lambda part: np.where(counts, np.take_along_axis(part, classes[:, None], 1)[:, 0], 0)
    )

    def run(arithmetic: Arithmetic | None) -> list[Estimate]:
        tracker, axes = Tracker(arithmetic), tuple(range(labels.ndim))
        loss = tracker.multiply(tracker.of(picked), Estimate(-weights.value))
        if reduction != "none":
            loss = tracker.total(loss, axes, None)
        return [tracker.divide(loss, tracker.total(weights, axes, None)) if reduction == "mean" else loss]

    return [*tracked(run), logs][: call.output_count]


@OPERATORS.generator(*_LOSSES, schemes=FLOATS, least_opset=13)
def _generate_loss(graph: GraphBuilder, name: str) -> None:
    scores = graph.take(range(2, 5))
    batch, classes, *rest = scores.shape
    labels = np.floor(graph.random((batch, *rest), 0, classes)).astype(
        graph.option("labels", ("int64", "int32"))
    )
    operands = [
        scores,
        graph.given(labels),
        *([graph.operand([classes], low=0.1)] if graph.flag("weights") else []),
    ]
    outs = [""] * (1 + (name == _LOSSES[0] and graph.flag("logarithms")))
    graph.emit(name, operands, outs, **stated(graph, reduction=("none", "sum"), ignore_index=(1,)))
