"""Which fields of an XNNPACK node we know the meaning of. With any other set, it is left unjudged."""

from __future__ import annotations

import math

from ...formats.graph import Operator, Subgraph
from ...formats.pte.terms import DYNAMIC, LIMITS, NEWER_FIELDS
from ...formats.pte.xnnpack_schema import NODES
from . import OPERATORS

# Flags. Each means something to some nodes only.
TRANSPOSED, LEGACY_COORDINATES, ALIGNED_CORNERS, KEEPS_AXES = 0x1, 0x4, 0x8, 0x40
_FLAGS = {
    "XNNFullyConnected": TRANSPOSED,
    "XNNBatchMatrixMultiply": TRANSPOSED,
    "XNNStaticResizeBilinear2D": LEGACY_COORDINATES | ALIGNED_CORNERS,
    **dict.fromkeys(("XNNGlobalAvgPooling2d", "XNNAvgPooling2d", "XNNMaxPooling2d"), KEEPS_AXES),
}
_CONVOLUTIONS = ("XNNConv2d", "XNNDepthwiseConv2d", "XNNConvTranspose2d")
_PRODUCTS = (*_CONVOLUTIONS, "XNNFullyConnected", "XNNBatchMatrixMultiply")
_LIMITED = (
    *_PRODUCTS,
    *("XNNAdd", "XNNSubtract", "XNNMultiply", "XNNDiv", "XNNMinimum", "XNNMaximum", "XNNPReLU"),
    *("XNNClamp", "XNNMaxPooling2d", "XNNAvgPooling2d", "XNNGlobalAvgPooling2d"),
)


@OPERATORS.objects_to(*NODES)
def _has_other_fields(subgraph: Subgraph, operator: Operator) -> str | None:
    name, options = operator.name, operator.options
    if NEWER_FIELDS in options:
        return "it has fields of a newer schema than the reference interpreter knows"
    if flags := options.get("flags", 0) & ~_FLAGS.get(name, 0):
        return f"the reference interpreter lacks its flags {flags:#x}"
    if name not in _LIMITED and options.get(LIMITS, (-math.inf, math.inf)) != (-math.inf, math.inf):
        return "nothing says whether it applies its limits"
    if name not in _PRODUCTS and options.get(DYNAMIC):
        return "the reference interpreter lacks its form for an operand that is quantised at run time"
    return None
