"""Known causes in LiteRT's GPU kernels."""

import numpy as np

from .entry import Entry, Shows, Workaround
from .signatures import dies_while_loading, ignores_activation
from .symptom import Symptom

# These kernels' source is closed. Where only one form of a cause has been seen, another result rules
# nothing out.


def _repeats_first_slice_of_constant(s: Symptom) -> bool | None:
    constants = {at: value for at, value in enumerate(s.values) if s.tensor(at).constant and value.ndim}
    first = {at: np.broadcast_to(value[:1], value.shape) for at, value in constants.items()}
    return s.acts_as(s.with_operands(first)) or None


def _sums_along_other_axis(s: Symptom) -> bool | None:
    """The GPU gives every tensor four axes, so the other axis may be one of length 1."""
    x, axis = s.values[0][..., None], s.values[1]
    variants = (s.with_operands({0: x, 1: np.full_like(axis, other)}) for other in range(x.ndim))
    return any(s.gives(variant.results[0][..., 0]) for variant in variants) or None


def _operand_stays_zero(s: Symptom) -> bool:
    wrong = [place for place in s.wrong_outputs if s.body.outputs[place] in s.operator.operands]
    return wrong == s.wrong_outputs and not any(s.violation.actual[place].any() for place in wrong)


def _later_parts_stay_zero(s: Symptom) -> bool | None:
    first = [value.size for value in s.values].index(0)
    later = {at: np.zeros_like(value) for at, value in enumerate(s.values) if at > first}
    return s.acts_as(s.with_operands(later), s.giving(0)) or None


def _ignores_strides(s: Symptom) -> bool | None:
    _, height, width, _ = s.results[0].shape
    corner = s.with_operands({0: s.values[0][:, :height, :width]})
    return s.acts_as(corner.with_options(stride_w=1, stride_h=1)) or None


def _reads_first_element(s: Symptom) -> bool | None:
    x = s.values[0]
    return s.acts_as(s.with_operands({0: np.where(np.arange(x.size) == 0, x, np.zeros_like(x))})) or None


def _gives_operand_of_full_rank(s: Symptom) -> bool | None:
    return s.gives_real(*(s.real(at) for at in (0, 1) if s.values[at].ndim == s.rank)) or None


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "litert-gpu-cast-through-float16-is-skipped",
        "litert-gpu",
        "Between two casts, a float16 tensor keeps its float32 digits",
        "CAST",
        lambda s: s.result.dtype == "float16" and s.beside("CAST"),
        signature=lambda s: s.acts_as(s.with_tensor(s.operator.outputs[0], dtype="float32")),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-constant-is-taken-for-channels",
        "litert-gpu",
        "The axes of a constant of rank 1 to 3 are probably laid out otherwise than those of the"
        " other operand",
        "ADD|SUB|MUL|DIV|POW|M(AX|IN)IMUM|SQUARED_DIFFERENCE|FLOOR_(DIV|MOD)|(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?|LOGICAL_.*|ATAN2|PRELU",
        lambda s: (
            any(item.constant and item.size > 1 and len(item.shape) < 4 for item in s.operands)
            and s.result.shape[0] > 1
        ),
        signature=_repeats_first_slice_of_constant,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-cumsum-along-first-axis",
        "litert-gpu",
        "CUMSUM of a tensor of rank 1 to 3 probably runs along another axis",
        "CUMSUM",
        lambda s: s.rank < 4,
        signature=_sums_along_other_axis,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-cumsum-negative-axis",
        "litert-gpu",
        "Loading dies on a CUMSUM whose axis counts from the end",
        "CUMSUM",
        lambda s: s.values[1] < 0,
        Shows.FAILURE,
        signature=lambda s: dies_while_loading(s, "SIGILL"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-dense-drops-bias",
        "litert-gpu",
        "With weights that are no constant, FULLY_CONNECTED leaves out its bias",
        "FULLY_CONNECTED",
        lambda s: s.tensor(1).constant is None and s.has(2) and s.values[2].any(),
        signature=lambda s: s.acts_as(s.with_operands({2: np.zeros_like(s.values[2])})),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-dense-of-a-vector",
        "litert-gpu",
        "FULLY_CONNECTED reads only the first element of an operand of rank 1",
        "FULLY_CONNECTED",
        lambda s: len(s.tensor(0).shape) == 1,
        signature=_reads_first_element,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-dense-of-unflattened-operand",
        "litert-gpu",
        "Quantised FULLY_CONNECTED is wrong if it has to flatten its operand itself",
        "FULLY_CONNECTED",
        lambda s: s.tensor(1).quantization and s.tensor(0).shape[-1] != s.tensor(1).shape[-1],
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-depthwise-with-run-time-weights",
        "litert-gpu",
        "Loading dies on depthwise weights that are no constant",
        "DEPTHWISE_CONV_2D",
        lambda s: s.tensor(1).constant is None,
        Shows.FAILURE,
        signature=lambda s: dies_while_loading(s, "SIGSEGV"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-empty-tensor",
        "litert-gpu",
        "Loading divides by zero on a tensor without elements",
        ".*",
        lambda s: not all(item.size for item in (*s.operands, s.result)),
        Shows.FAILURE,
        signature=lambda s: dies_while_loading(s, "SIGFPE"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-fused-output-is-not-written",
        "litert-gpu",
        "An output that another operator reads too is probably fused into its reader, and never written",
        ".*",
        lambda s: any(index in s.body.outputs for index in s.operator.operands),
        signature=_operand_stays_zero,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-group-norm-of-rank-2",
        "litert-gpu",
        "Loading dies on some composites that it knows by name, `odml.group_norm` and attention among them",
        "STABLEHLO_COMPOSITE",
        lambda s: str(s.option("name")).startswith("odml."),
        Shows.FAILURE,
        signature=lambda s: dies_while_loading(s, "SIGSEGV"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-one-operand-twice",
        "litert-gpu",
        "A check ends the process when an operator has one tensor as two of its operands",
        ".*",
        lambda s: len(set(s.operator.operands)) < len(s.operator.operands),
        Shows.FAILURE,
        signature=lambda s: s.says("already a consumer"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-parts-after-an-empty-one-are-lost",
        "litert-gpu",
        "CONCATENATION with an empty operand leaves later parts unwritten, or all of them",
        "CONCATENATION",
        lambda s: not all(item.size for item in s.operands),
        signature=_later_parts_stay_zero,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-pointwise-convolution-ignores-stride",
        "litert-gpu",
        "A convolution with a quantised window of 1 ignores its strides",
        "CONV_2D",
        lambda s: (
            s.tensor(1).quantization
            and s.tensor(1).shape[1:3] == (1, 1)
            and max(s.option("stride_w"), s.option("stride_h")) > 1
        ),
        signature=_ignores_strides,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-power-of-negative-base",
        "litert-gpu",
        "POW of a negative base is NaN, even for a whole exponent",
        "POW",
        lambda s: s.where_wrong() < 0,
        signature=lambda s: np.isnan(s.got),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-quantized-operand-of-lower-rank",
        "litert-gpu",
        "A quantised input that is broadcast from a lower rank is left out, and the other is copied",
        "ADD|SUB|MUL|DIV|M(AX|IN)IMUM|SQUARED_DIFFERENCE|(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: (
            s.is_quantized and any(item.constant is None and len(item.shape) < s.rank for item in s.operands)
        ),
        signature=_gives_operand_of_full_rank,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-quantized-top-k",
        "litert-gpu",
        "TOPK_V2 of a tensor of rank 1 probably searches along another axis",
        "TOPK_V2",
        lambda s: s.rank < 4,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-select-broadcasts-wrongly",
        "litert-gpu",
        "SELECT_V2 probably lays out operands of unlike ranks along unlike axes",
        "SELECT(_V2)?",
        lambda s: len({len(item.shape) for item in s.operands}) > 1,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-transpose-conv-activation",
        "litert-gpu",
        "The fused activation is ignored",
        "TRANSPOSE_CONV",
        lambda s: s.activation != "NONE",
        signature=ignores_activation,
        workaround=Workaround(backend="litert"),
    ),
)
