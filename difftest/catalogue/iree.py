"""Known causes in IREE and its importer for ONNX."""

import numpy as np

from .entry import Entry
from .signatures import ignores
from .symptom import Symptom


def _subtracts_own_term(s: Symptom) -> bool | None:
    inclusive = s.with_options(exclusive=0).results[0].astype(np.float64)
    size = np.abs(inclusive).max() + s.largest
    is_rounded = s.is_within(4 * np.finfo(s.dtype).eps, size)
    sums = (s.actual().astype(np.float64) + s.real()).astype(s.dtype)
    return bool(is_rounded and ((sums - s.values[0]) == s.actual()).all())


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "iree-asinh-cancels",
        "iree",
        "Asinh is computed as log(x + sqrt(x * x + 1)), which cancels for a negative x",
        "Asinh",
        lambda s: s.dtype == "float32" and (s.where_wrong() < -1).all(),
        signature=lambda s: s.gives(np.log((x := s.values[0]) + np.sqrt(x * x + 1))) or None,
    ),
    Entry(
        "iree-depth-to-space-crd",
        "iree",
        "DepthToSpace in the mode CRD puts elements in the wrong places",
        "DepthToSpace",
        lambda s: s.option("mode") == "CRD",
        signature=lambda s: np.array_equal(np.sort(s.actual(), None), np.sort(s.values[0], None)),
    ),
    Entry(
        "iree-exclusive-cumsum-cancels",
        "iree",
        "An exclusive CumSum is the inclusive one less the element, so a large element wipes out the sum",
        "CumSum",
        lambda s: s.option("exclusive") and not s.is_integer,
        signature=_subtracts_own_term,
    ),
    Entry(
        "iree-fused-matmul-ignores-alpha",
        "iree",
        "com.microsoft's FusedMatMul ignores `alpha`",
        "FusedMatMul",
        lambda s: s.option("alpha", 1) != 1,
        signature=ignores("alpha"),
    ),
)
