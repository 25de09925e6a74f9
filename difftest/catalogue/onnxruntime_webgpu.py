"""Known causes in ONNX Runtime's WebGPU provider."""

import numpy as np

from .entry import Entry, Shows, Standing, Workaround
from .signatures import exponential_leaves_range

_POSITIONS = 9  # among the operands of GroupQueryAttention

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "onnxruntime-webgpu-attention-ignores-positions",
        "onnxruntime-webgpu",
        "GroupQueryAttention ignores `position_ids`, and rotates by the place in the cache",
        "GroupQueryAttention",
        lambda s: s.option("do_rotary") and s.has(_POSITIONS),
        signature=lambda s: s.acts_as(s.with_operator(inputs=s.operator.inputs[:_POSITIONS])) or None,
        workaround=Workaround(backend="onnxruntime"),
    ),
    Entry(
        "onnxruntime-webgpu-float16-cubic-resize",
        "onnxruntime-webgpu",
        "The shader for a cubic Resize does not compile in float16",
        "Resize",
        lambda s: s.dtype == "float16",
        Shows.FAILURE,
        signature=lambda s: s.says('Invalid ShaderModule "ResizeBiCubic'),
    ),
    Entry(
        "onnxruntime-webgpu-float16-thresholded-relu",
        "onnxruntime-webgpu",
        "The shader for ThresholdedRelu does not compile in float16",
        "ThresholdedRelu",
        lambda s: s.dtype == "float16",
        Shows.FAILURE,
        signature=lambda s: s.says('Invalid ShaderModule "ThresholdedRelu'),
    ),
    Entry(
        "onnxruntime-webgpu-gemm-fused-with-any-transpose",
        "onnxruntime-webgpu",
        "The optimiser fuses a Gemm with a Transpose that keeps the axes' order, as if it swapped them",
        "Transpose",
        lambda s: s.beside("Gemm") and tuple(s.option("perm")) == (0, 1),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_options(perm=(1, 0))) or None,
        workaround=Workaround(backend="onnxruntime"),
    ),
    Entry(
        "onnxruntime-webgpu-integer-gemm-aborts",
        "onnxruntime-webgpu",
        "A Gemm whose addend is a scalar aborts, in floats too",
        "Gemm",
        lambda s: not s.tensor(2).shape,
        Shows.FAILURE,
        signature=lambda s: s.says("terminate called without an active exception"),
    ),
    Entry(
        "onnxruntime-webgpu-layer-norm-cancellation",
        "onnxruntime-webgpu",
        "The variance is probably the mean square less the squared mean, which cancels",
        "(Layer|Instance|Group|SkipLayer)Normalization",
        lambda s: (s.real().std(axis=-1) < abs(s.real().mean(axis=-1)) / 4).any(),
    ),
    Entry(
        "onnxruntime-webgpu-log-sum-exp-overflows",
        "onnxruntime-webgpu",
        "The maximum is not subtracted before the exponential",
        "ReduceLogSumExp",
        lambda s: s.largest > 8,
        signature=lambda s: exponential_leaves_range(s) or (None if np.all(s.wanted < -8) else False),
        workaround=Workaround(backend="onnxruntime"),
    ),
    Entry(
        "onnxruntime-webgpu-product-with-vector",
        "onnxruntime-webgpu",
        "MatMul does not handle an operand of rank 1",
        "MatMul",
        lambda s: 1 in (s.values[0].ndim, s.values[1].ndim),
        Shows.VALUES | Shows.FAILURE,
        workaround=Workaround(backend="onnxruntime"),
    ),
    Entry(
        "onnxruntime-webgpu-reduce-l2-over-no-axes",
        "onnxruntime-webgpu",
        "With `noop_with_empty_axes`, the input is copied, where ONNX still squares it and takes the root",
        "Reduce(L1|L2|SumSquare|LogSum)",
        lambda s: s.option("noop_with_empty_axes"),
        signature=lambda s: s.gives(s.values[0]),
        standing=Standing.UNUSUAL,
    ),
    Entry(
        "onnxruntime-webgpu-where-of-booleans",
        "onnxruntime-webgpu",
        "The shader for a Where that broadcasts does not compile for booleans",
        "Where",
        lambda s: s.result.dtype == "bool",
        Shows.FAILURE,
        signature=lambda s: s.says('Invalid ShaderModule "Where'),
    ),
)
