"""Known causes in LiteRT's GPU kernels."""

import numpy as np

from .entry import Entry, Shows, Workaround

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "litert-gpu-cast-through-float16-is-skipped",
        "litert-gpu",
        "Between two casts, a float16 tensor keeps its float32 digits",
        "CAST",
        lambda s: s.result.dtype == "float16" and s.beside("CAST") and s.is_within(1e-3),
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
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-cumsum-along-first-axis",
        "litert-gpu",
        "CUMSUM of a tensor of rank 1 to 3 probably runs along another axis",
        "CUMSUM",
        lambda s: s.rank < 4,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-dense-drops-bias",
        "litert-gpu",
        "With weights that are no constant, FULLY_CONNECTED leaves out its bias",
        "FULLY_CONNECTED",
        lambda s: s.tensor(1).constant is None and s.has(2) and s.values[2].any(),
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
        lambda s: s.tensor(1).constant is None and s.says("SIGSEGV"),
        Shows.FAILURE,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-empty-tensor",
        "litert-gpu",
        "Loading divides by zero on a tensor without elements",
        ".*",
        lambda s: s.says("SIGFPE") and not all(item.size for item in (*s.operands, s.result)),
        Shows.FAILURE,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-fused-output-is-not-written",
        "litert-gpu",
        "An output that another operator reads too is probably fused into its reader, and never written",
        ".*",
        lambda s: (
            any(index in s.graph.subgraphs[0].outputs for index in s.operator.operands) and (s.got == 0)
        ),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-group-norm-of-rank-2",
        "litert-gpu",
        "Loading dies on some composites that it knows by name, `odml.group_norm` and attention among them",
        "STABLEHLO_COMPOSITE",
        lambda s: str(s.option("name")).startswith("odml.") and s.says("SIGSEGV"),
        Shows.FAILURE,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-one-operand-twice",
        "litert-gpu",
        "A check ends the process when an operator has one tensor as two of its operands",
        ".*",
        lambda s: len(set(s.operator.operands)) < len(s.operator.operands) and s.says("already a consumer"),
        Shows.FAILURE,
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-parts-after-an-empty-one-are-lost",
        "litert-gpu",
        "CONCATENATION with an empty operand leaves later parts unwritten",
        "CONCATENATION",
        lambda s: not all(item.size for item in s.operands),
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
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-gpu-quantized-operand-of-lower-rank",
        "litert-gpu",
        "A quantised input that is broadcast from a lower rank is read as zeros",
        "ADD|SUB|MUL|DIV|M(AX|IN)IMUM|SQUARED_DIFFERENCE|(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: (
            s.is_quantized and any(item.constant is None and len(item.shape) < s.rank for item in s.operands)
        ),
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
        lambda s: s.activation != "NONE" and (s.result.quantization or np.isin(s.wanted, (-1, 0, 1, 6))),
        workaround=Workaround(backend="litert"),
    ),
)
