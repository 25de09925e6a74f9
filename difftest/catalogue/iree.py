"""Known causes in IREE and its importer for ONNX."""

import numpy as np

from .entry import Entry
from .signatures import exponential_leaves_range, ignores, norms
from .symptom import Symptom


def _subtracts_own_term(s: Symptom) -> bool | None:
    inclusive = s.with_options(exclusive=0).results[0].astype(np.float64)
    size = np.abs(inclusive).max() + s.largest
    is_rounded = s.is_within(4 * np.finfo(s.dtype).eps, size)
    sums = (s.actual().astype(np.float64) + s.real()).astype(s.dtype)
    return bool(is_rounded and ((sums - s.values[0]) == s.actual()).all())


def _takes_bytes_as_signed(s: Symptom) -> bool | None:
    x, *divisor = (value.view(np.int8).astype(np.float64) for value in s.values)
    return s.gives((np.trunc(x / divisor[0]) if divisor else abs(x)).astype(np.int64))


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
        "iree-atan-is-coarse",
        "iree",
        "Atan is off by up to 2e-6, where OpenCL's limit of 5 ULP allows 3e-7",
        "Atan",
        lambda s: s.dtype == "float32",
        signature=lambda s: s.is_within(2.5e-6, of=1),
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
        "iree-det-does-not-pivot",
        "iree",
        "Det divides by a pivot of 0, since it exchanges no rows",
        "Det",
        lambda s: not s.values[0][..., 0, 0].all(),
        signature=lambda s: np.isnan(s.got).all() or None,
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
        "iree-float16-asinh-overflows",
        "iree",
        "Asinh squares its operand, which overflows in float16",
        "Asinh",
        lambda s: s.dtype == "float16" and (abs(s.where_wrong()) > 255).all(),
        signature=lambda s: np.isinf(s.got),
    ),
    Entry(
        "iree-fused-matmul-ignores-alpha",
        "iree",
        "com.microsoft's FusedMatMul ignores `alpha`",
        "FusedMatMul",
        lambda s: s.option("alpha", 1) != 1,
        signature=ignores("alpha"),
    ),
    Entry(
        "iree-log-sum-exp-overflows",
        "iree",
        "ReduceLogSumExp does not subtract the maximum first",
        "ReduceLogSumExp",
        lambda s: abs(s.wanted) > 9,
        signature=lambda s: np.isinf(s.got).all() and exponential_leaves_range(s),
    ),
    Entry(
        "iree-lp-normalization-of-zeros",
        "iree",
        "LpNormalization divides by a norm of 0, where ONNX says that the result is 0",
        "LpNormalization",
        lambda s: not norms(s).all(),
        signature=lambda s: np.isnan(s.got) & (s.where_wrong() == 0),
    ),
    Entry(
        "iree-softplus-has-a-threshold",
        "iree",
        "Softplus gives its operand above 20, as PyTorch's does, which shows in float64",
        "Softplus",
        lambda s: s.where_wrong() > 20,
        signature=lambda s: s.got == s.where_wrong(),
    ),
    Entry(
        "iree-uint8-is-signed",
        "iree",
        "Abs and Div take uint8 for int8",
        "Abs|Div",
        lambda s: s.dtype == "uint8",
        signature=_takes_bytes_as_signed,
    ),
)
