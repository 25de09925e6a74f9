"""The custom operator that ends a detector: it decodes boxes, and suppresses those that overlap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from ...errors import UndefinedError
from ...formats.graph import Array, Operator, Subgraph
from ..arithmetic import FP32, Arithmetic
from ..call import Call
from ..exact import Exact, check_size
from ..graph_builder import GraphBuilder
from ..inputs import values
from ..inputs.domain import Domain
from ..kernels.boxes import suppress
from ..kernels.choices import any_top_k
from ..traits import Trait
from . import OPERATORS

_NAME = "TFLite_Detection_PostProcess"
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_NEEDED = ("max_detections", "num_classes", "nms_score_threshold", "nms_iou_threshold", *_SCALES)
_OPTIONAL = ("max_classes_per_detection", "detections_per_class", "use_regular_nms")
_WHOLE = ("max_detections", "num_classes", *_OPTIONAL)
_COUNT = 3  # the place of the number of detections among its outputs


def _options(operator: Operator) -> dict[str, Any]:
    try:
        options = dict(flexbuffers.Loads(operator.custom_options))
        for name in (*_NEEDED, *(name for name in _OPTIONAL if name in options)):
            options[name] = (int if name in _WHOLE else float)(options[name])
    except Exception:  # the reader raises many types on damaged bytes
        raise UndefinedError(f"its options are not a map of {', '.join(_NEEDED)}") from None
    return options


def _unknown_option(subgraph: Subgraph, operator: Operator) -> str | None:
    """Names that start with an underscore are the converter's notes to itself."""
    try:
        others = {name for name in _options(operator) if not name.startswith("_")} - {*_NEEDED, *_OPTIONAL}
    except UndefinedError:  # the kernel says so
        return None
    return f'the reference interpreter lacks its option "{min(others)}"' if others else None


def _rows_per_detection(options: dict[str, Any]) -> tuple[int, int]:
    """Returns how far apart the detections lie in the results, and how many rows each fills."""
    if options.get("use_regular_nms"):
        return 1, 1
    stride = int(options.get("max_classes_per_detection", 1))
    return stride, min(stride, int(options["num_classes"]))


def _is_unwritten(options: dict[str, Any], rows: int, count: float) -> Array:
    stride, filled = _rows_per_detection(options)
    detection, rank = np.divmod(np.arange(rows), max(stride, 1))
    return np.asarray((detection >= count) | (rank >= filled))


def _unwritten(operator: Operator, results: Mapping[int, Array]) -> dict[int, Array]:
    if _COUNT not in results or results[_COUNT].size != 1:
        return {}
    try:
        options, count = _options(operator), float(results[_COUNT].item())
    except UndefinedError:
        return {}
    return {
        place: _is_unwritten(options, value.shape[1], count).reshape(-1, *[1] * (value.ndim - 2))
        for place, value in results.items()
        if place != _COUNT and value.ndim > 1
    }


def _boxes(call: Call, options: dict[str, Any]) -> tuple[Array, Array]:
    """Returns the corners, as [boxes, low or high, axis], and how many roundings of 1 each may be off."""
    codes, anchors = call.real(0)[0, :, :4] / [options[name] for name in _SCALES], call.real(2)
    shift, half = codes[:, :2] * anchors[:, 2:], np.exp(codes[:, 2:]) * anchors[:, 2:] / 2
    if not (half >= 0).all():
        raise UndefinedError("a box has a negative size")
    centre = shift + anchors[:, :2]
    sizes = 8 * (np.abs(shift) + np.abs(anchors[:, :2])) + (12 + 6 * np.abs(codes[:, 2:])) * half
    return np.stack([centre - half, centre + half], 1), sizes


def _chosen(options: dict[str, Any], corners: Array, slack: Array, scores: Array) -> list[tuple[int, int]]:
    """Returns each detection's box and class, best first. `scores` is [boxes, classes]."""
    threshold, overlap = (float(np.float32(options[name])) for name in _NEEDED[2:4])

    def kept(own: Array, most: int) -> list[int]:
        return suppress(corners, own, own >= threshold, most, overlap, slack)

    if not options.get("use_regular_nms"):
        return [
            (box, int(scores[box].argmax())) for box in kept(scores.max(axis=1), options["max_detections"])
        ]
    most = options.get("detections_per_class", 100)
    found = [(box, kind) for kind, own in enumerate(scores.T) for box in kept(own, most)]
    return sorted(found, key=lambda item: -scores[item])[: options["max_detections"]]


@OPERATORS.define(
    _NAME,
    traits=Trait.CHOOSES | Trait.CUSTOM,
    inputs=values.within(Domain(most=8), 0),
    objection=_unknown_option,
    unwritten=_unwritten,
)
def _detection(call: Call) -> list[Exact]:
    """Rows that no detection fills may hold anything. The fast form gives a box a row for each best class."""
    options, codes, scores = _options(call.operator), call.stored(0), call.real(1)
    count, classes = len(call.stored(2)), options["num_classes"]
    per_detection = options.get("max_classes_per_detection", 1)
    most = options["max_detections"] * per_detection
    fits = codes.ndim == scores.ndim == 3 and codes.shape[:2] == scores.shape[:2] == (1, count)
    if not (fits and codes.shape[2] >= 4 and call.stored(2).shape[1:] == (4,) and classes > 0):
        raise UndefinedError("its boxes, scores and anchors do not fit each other")
    if (
        scores.shape[2] - classes not in (0, 1)
        or per_detection < 1
        or not 0 < options["nms_iou_threshold"] <= 1
    ):
        raise UndefinedError("its number of classes or its threshold is invalid")
    check_size([most, 4])
    corners, sizes = _boxes(call, options)
    scores = FP32.round(scores[0, :, -classes:])
    chosen = _chosen(options, corners, FP32.unit * sizes.max(axis=1), scores)
    boxes, kinds = np.array(chosen, np.intp).reshape(-1, 2).T
    is_free, (_, filled) = _is_unwritten(options, most, len(chosen)), _rows_per_detection(options)
    if filled > 1 and chosen:  # classes of equal score come in any order
        shown = call.seen(1, (1, most))
        taken = (
            None if shown is None else np.nan_to_num(shown[0, ~is_free]).astype(np.intp).reshape(-1, filled)
        )
        ranked = any_top_k(scores[boxes], filled, True, True, taken)[1]
        boxes, kinds, is_tied = (
            boxes.repeat(filled),
            ranked.value.reshape(-1),
            np.reshape(ranked.undefined, -1),
        )
    else:
        is_tied = np.zeros(1, bool)

    def spread(rows: Array) -> Array:
        whole = np.zeros((1, most, *rows.shape[1:]))
        whole[0, ~is_free] = rows
        return whole

    def result(place: int, rows: Array, roundings: Array) -> Exact:
        value, free = spread(rows), is_free.reshape(-1, *[1] * (rows.ndim - 1))
        seen = call.seen(place, value.shape)

        def bound(arithmetic: Arithmetic) -> Array:
            return np.where(free, np.inf if seen is None else 0.0, arithmetic.unit * spread(roundings))

        return Exact(value if seen is None else np.where(free, seen, value), bound)

    return [
        result(0, corners[boxes].reshape(-1, 4), np.tile(sizes[boxes], 2)),
        replace(result(1, kinds, 0.0 * kinds), undefined=spread(is_tied) > 0),
        result(2, scores[boxes, kinds], 2 * np.abs(scores[boxes, kinds])),
        Exact(np.array([float(len(chosen))])),
    ]


@OPERATORS.generator(_NAME, schemes=("float32",), only_format="tflite")
def _generate_detection(graph: GraphBuilder, name: str) -> None:
    count, classes = graph.size(4, 33), graph.size(1, 5)
    options = dict(zip(_SCALES, (10.0, 10.0, 5.0, 5.0), strict=True)) | {
        "max_detections": graph.size(1, 5),
        "max_classes_per_detection": graph.option("classes per detection", (1, 1, 2, 3)),
        "num_classes": classes,
        "nms_score_threshold": graph.option("least score", (-1e9, 0.3125)),
        "nms_iou_threshold": graph.option("overlap", (0.6, 0.2)),
        "use_regular_nms": graph.flag("regular"),
        "detections_per_class": graph.size(1, 5),
    }
    codes = graph.operand([1, count, 4], low=-2, high=2, constant=False)
    scores = graph.operand([1, count, classes + graph.flag("background")], constant=False)
    anchors = graph.operand([count, 4], low=0.1, high=0.9, constant=True)
    graph.emit(
        name, [codes, scores, anchors], ["float32"] * 4, custom_options=bytes(flexbuffers.Dumps(options))
    )
