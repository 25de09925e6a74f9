"""ONNX Runtime's fused float operators, composed from the kernels of their parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import ABSENT, Array, Operator, Subgraph, Tensor
from ...formats.onnx.terms import is_of_onnxruntime
from ...formats.storage import dtype_name
from ..arithmetic import FP16, FP32, Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Output, noisy
from ..graph_builder import GraphBuilder
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels import activations, normalization
from ..kernels.following import clamped, followed
from ..kernels.indexing import check_indices
from ..kernels.products import Weights, scaled_matmul
from ..kernels.rearranged import rearranged
from ..kernels.summation import Terms, sum_error
from ..traits import Trait, matrix_product, weighted_sum
from . import OPERATORS
from .generating import image, stated
from .linear import convolve, filters_for
from .schemas import takes

WINDOW = "auto_pad dilations group kernel_shape pads strides"
_HALVES = ("float32", "float16")
_STEEPEST_GELU = 1.13
# The parameters of each activation in their order, and from those its steepest slope.
_ACTIVATIONS: dict[str, tuple[tuple[str, ...], Callable[..., float]]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"), ((), lambda: 1.0)),
    **dict.fromkeys(("LeakyRelu", "Elu"), (("alpha",), lambda alpha: max(abs(alpha), 1.0))),
    "HardSigmoid": (("alpha", "beta"), lambda alpha, beta: abs(alpha)),
    "HardSwish": ((), lambda: 1.5),
    "Selu": (("alpha", "gamma"), lambda alpha, gamma: max(abs(alpha), 1.0) * abs(gamma)),
}


def standard(
    call: Call, name: str, operands: Sequence[Array | None], opset: int = 21, **options: Any
) -> Exact:
    """Returns the first result of a standard operator on real operands."""
    tensors = tuple(Tensor("", dtype_name(item), item.shape) for item in operands if item is not None)
    numbers = iter(range(len(tensors)))
    inputs = tuple(ABSENT if item is None else next(numbers) for item in operands)
    operator = Operator(name, inputs, (inputs[-1] if name == "Where" else 0,), options, version=opset)
    kernel = OPERATORS[name].kernel
    assert kernel is not None
    result = kernel(Call(operator, Subgraph("", tensors, (operator,), (), ()), operands, call.machine))
    first = result[0] if isinstance(result, Sequence) else result
    return first if isinstance(first, Exact) else Exact(first.value, undefined=first.undefined)


def _added(*terms: Array | None) -> Exact:
    given = [term for term in terms if term is not None]
    with OPERANDS_MUST_FIT:
        total, size = (reduce(np.add, items) for items in (given, [np.abs(term) for term in given]))
    return Exact(total, lambda arithmetic: max(len(given) - 2, 0) * arithmetic.unit * size)


def _activated(call: Call, result: Exact, parameters: Sequence[float]) -> Exact:
    name = call.option("activation", "")
    if not name:
        return result
    if name == "Clip" and len(parameters) == 2:
        return clamped(result, *parameters)
    if name not in _ACTIVATIONS or len(parameters) < len(_ACTIVATIONS[name][0]):
        raise UnsupportedError(f"the reference interpreter lacks the fused activation {name}")
    names, slope = _ACTIVATIONS[name]
    options = dict(zip(names, parameters, strict=False))
    if name == "Relu":
        return clamped(result, 0, None)
    return followed(result, lambda x: standard(call, name, [x], 21, **options), slope(**options))


@OPERATORS.define(
    "com.microsoft.FusedConv",
    objection=takes(f"{WINDOW} activation activation_params", range(4)),
    sums=weighted_sum(channel_axis=1),
)
def _fused_conv(call: Call) -> Exact:
    result = convolve(call, call.real(0), call.stored(1), call.optional(2))
    if call.has(3):  # the sum may start from this term, and then rounds it with each product
        term, count = call.real(3), call.stored(1)[0].size
        if term.shape != result.value.shape:
            raise UndefinedError(f"it cannot add {list(term.shape)} to {list(result.value.shape)}")
        nothing = np.zeros(term.shape)
        start = noisy(lambda item: sum_error(Terms(count, nothing, nothing, nothing), item, start=term))
        result = followed(result, lambda x: Exact(x + term, start), 1.0)
    return _activated(call, result, call.option("activation_params", ()))


def _generated_activation(graph: GraphBuilder, *more: str) -> tuple[str, list[float]]:
    name = graph.option("activation", ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", *more))
    return name, {"LeakyRelu": [0.1], "HardSigmoid": [0.2, 0.5], "Clip": [-1.0, 6.0]}.get(name, [])


@OPERATORS.generator("com.microsoft.FusedConv", schemes=("float32",))
def _generate_fused_conv(graph: GraphBuilder, name: str) -> None:
    value, (activation, parameters) = image(graph), _generated_activation(graph, "Clip")
    shape, options = filters_for(graph, value)
    operands = [value, *map(graph.operand, [shape, shape[:1]][: 1 + graph.flag("bias")])]
    graph.op(
        name,
        operands,
        activation=activation,
        **options,
        **({"activation_params": parameters} if parameters else {}),
    )


_GEMM_PARAMETERS = ("activation_alpha", "activation_beta", "activation_gamma")


@OPERATORS.define(
    "com.microsoft.FusedGemm",
    objection=takes(" ".join(("alpha beta transA transB activation", *_GEMM_PARAMETERS)), range(3)),
    sums=matrix_product(transposed="transA"),
)
def _fused_gemm(call: Call) -> Exact:
    options = call.operator.options
    result = standard(call, "Gemm", [call.real(0), call.real(1), call.optional(2)], **options)
    names, _ = _ACTIVATIONS.get(call.option("activation", ""), ((), None))
    keys = [f"activation_{name}" for name in names]
    return _activated(call, result, [options[key] for key in keys if key in options])


@OPERATORS.generator("com.microsoft.FusedGemm", schemes=("float32",))
def _generate_fused_gemm(graph: GraphBuilder, name: str) -> None:
    left, columns, (activation, parameters) = graph.take(2), graph.size(), _generated_activation(graph)
    options = stated(graph, alpha=(0.5,), transB=(1,)) | dict(zip(_GEMM_PARAMETERS, parameters, strict=False))
    right = graph.operand((left.shape[1], columns)[:: -1 if "transB" in options else 1])
    graph.op(name, [left, right, graph.operand([columns])], activation=activation, **options)


@OPERATORS.define(
    "com.microsoft.FusedMatMul",
    objection=takes("alpha transA transB transBatchA transBatchB", range(2)),
    sums=matrix_product(transposed="transA"),
)
def _fused_matmul(call: Call) -> Exact:
    """A vector is one row on the left and one column on the right, and is never transposed."""

    def rows(position: int, letter: str) -> Array:
        """With the terms of each sum along the last axis."""
        value = call.real(position)
        if not value.ndim:
            raise UndefinedError("it cannot multiply a scalar")
        if value.ndim == 1:
            return value[None]
        value = np.moveaxis(value, 0, -2) if call.option(f"transBatch{letter}") else value
        return value.swapaxes(-1, -2) if bool(call.option(f"trans{letter}")) != bool(position) else value

    result = scaled_matmul(rows(0, "A"), Weights(rows(1, "B")), call.option("alpha", 1.0), None, 1.0)
    added = tuple(position - 2 for position in (0, 1) if call.stored(position).ndim == 1)
    return rearranged(result, lambda part: part.squeeze(added)) if added else result


@OPERATORS.generator("com.microsoft.FusedMatMul", schemes=("float32",))
def _generate_fused_matmul(graph: GraphBuilder, name: str) -> None:
    left, options = graph.take(range(2, 5)), stated(graph, alpha=(0.125,), transA=(1,), transB=(1,))
    matrix = (left.shape[-2 if "transA" in options else -1], graph.size())[
        :: -1 if "transB" in options else 1
    ]
    graph.op(name, [left, graph.operand((*left.shape[:-2] * graph.flag("batched"), *matrix))], **options)


@OPERATORS.define(
    *(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu")),
    objection=takes("", range(2)),
    traits=Trait.POINTWISE,
)
def _gelu(call: Call) -> Exact:
    is_fast = call.operator.name.endswith("FastGelu")
    if not call.has(1):
        return activations.gelu(call.real(0), is_fast)
    return followed(
        _added(call.real(0), call.real(1)), lambda x: activations.gelu(x, is_fast), _STEEPEST_GELU
    )


@OPERATORS.define("com.microsoft.QuickGelu", objection=takes("alpha", [0]), traits=Trait.POINTWISE)
def _quick_gelu(call: Call) -> Exact:
    return activations.swish(call.real(0), call.option("alpha", float(np.float32(1.702))))


@OPERATORS.generator(
    *(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")), schemes=_HALVES
)
def _generate_gelu(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    has_bias = name.endswith("BiasGelu") or (name.endswith("FastGelu") and graph.flag("bias"))
    options = stated(graph, alpha=(1.0,)) if name.endswith("QuickGelu") else {}
    graph.op(name, [value, *([graph.operand(value.shape[-1:])] if has_bias else [])], **options)


def _normalized(total: Exact, gamma: Array, beta: Array | None, epsilon: float, centres: bool) -> Exact:
    """Normalises a rounded sum along its last axis. The variance may be the mean square less the mean's."""
    x = total.value
    if not x.ndim or gamma.shape != x.shape[-1:]:
        raise UndefinedError(f"factors of {list(gamma.shape)} do not fit {list(x.shape)}")

    def moments_in(lane: Arithmetic) -> Arithmetic:
        """Kernels on GPUs sum float16 in itself, but none sums bfloat16."""
        return FP32 if lane.digits < FP16.digits else lane

    if centres:
        offset = np.zeros(()) if beta is None else beta
        result = normalization.standardize(x, (x.ndim - 1,), gamma, offset, epsilon, True, moments_in)
    else:
        result = normalization.rms_normalize(x, gamma, None, epsilon, moments_in)

    def mean(terms: Array) -> Array:
        return np.asarray(terms.mean(axis=-1, keepdims=True))

    def bound(arithmetic: Arithmetic) -> Array:
        """The deviation is a seminorm, so the sum's errors move it by no more than their own."""
        assert total.bound is not None and result.bound is not None
        error = total.bound(arithmetic) + arithmetic.unit * np.abs(x) + arithmetic.tiny
        centred = x - mean(x) * centres
        deviation, drift = np.sqrt(mean(centred**2) + epsilon), np.sqrt(mean(error**2))
        moved = (error + mean(error) * centres + np.abs(centred) * drift / deviation) / (deviation - drift)
        return np.where(drift < deviation, result.bound(arithmetic) + np.abs(gamma) * moved, np.inf)

    return replace(result, bound=bound)


def _epsilon(call: Call) -> float:
    return float(call.option("epsilon", float(np.float32(1e-12))))


@OPERATORS.define(
    "com.microsoft.SkipLayerNormalization",
    "com.microsoft.SkipSimplifiedLayerNormalization",
    objection=takes("epsilon", range(5), 4),
    unwritten=lambda operator, results: {1: True, 2: True},  # the moments
)
def _skip_layer_norm(call: Call) -> list[Exact]:
    if {1, 2} & set(call.operator.output_places or range(call.output_count)):
        raise UnsupportedError("its moments are for training, and kernels leave them unwritten")
    centres = "Simplified" not in call.operator.name
    total = _added(call.real(0), call.real(1), call.optional(4 if centres else 3))
    result = _normalized(total, call.real(2), call.optional(3) if centres else None, _epsilon(call), centres)
    return [result, total, total, total][: call.output_count]


@OPERATORS.generator(
    "com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization", schemes=_HALVES
)
def _generate_skip_layer_norm(graph: GraphBuilder, name: str) -> None:
    value, most = graph.take(3), 2 if "Simplified" in name else 3
    factors = [graph.operand(value.shape[-1:]) for _ in range(graph.option("factors", range(1, most + 1)))]
    places = graph.option("outputs", ((0,), (0, 3)))
    operands = [value, graph.operand(value.shape), *factors]
    graph.emit(
        name, operands, [""] * len(places), output_places=places, epsilon=graph.option("epsilon", (1e-5, 0.5))
    )


@OPERATORS.define(
    "SimplifiedLayerNormalization", objection=takes("axis epsilon stash_type", range(2)), traits=Trait.ROWWISE
)
def _simplified_layer_norm(call: Call) -> Output:
    kernel = OPERATORS["RMSNormalization"].kernel
    assert kernel is not None
    results = kernel(call)
    assert isinstance(results, Sequence)
    return results[0]


@OPERATORS.objects_to("LayerNormalization")
def _early_layer_norm(subgraph: Subgraph, operator: Operator) -> str | None:
    """Before ONNX had this operator, no schema of its package says what it takes."""
    is_early = is_of_onnxruntime(operator.name, operator.version)
    return takes("axis epsilon stash_type", range(3), 3)(subgraph, operator) if is_early else None


@OPERATORS.generator("SimplifiedLayerNormalization", schemes=_HALVES)
def _generate_simplified_layer_norm(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value, graph.operand(value.shape[-1:])], axis=-1, **stated(graph, epsilon=(1e-3, 0.5)))


@sizes.rule(0, 1, 7, 8, indices=True)
def _valid_ids(use: Use) -> dict[int, Domain]:
    tables = {0: 2, 8: 3, 1: 4}
    return {at: sizes.index_into(use.shape(table), 0) for at, table in tables.items() if use.has(at)} | {
        7: values.MASK
    }


@OPERATORS.define(
    "com.microsoft.EmbedLayerNormalization",
    objection=takes("epsilon mask_index_type", range(9), 3),
    inputs=_valid_ids,
)
def _embed_layer_norm(call: Call) -> list[Exact]:
    """Its second result counts each sequence's tokens, and so takes the padding to be on the right."""
    words = call.stored(0)
    if words.ndim != 2:
        raise UndefinedError(f"its token ids are {list(words.shape)}")
    positions = call.stored(8) if call.has(8) else np.arange(words.shape[1])
    rows = []
    for ids, table in [(words, 2), (positions, 3), *([(call.stored(1), 4)] if call.has(1) else [])]:
        check_indices(ids, len(np.atleast_1d(call.stored(table))))
        rows.append(call.stored(table)[ids].astype(np.float64))
    total = _added(*rows)
    lengths = (call.stored(7) == 1).sum(axis=-1) if call.has(7) else np.zeros(len(words), int)
    result = _normalized(total, call.real(5), call.real(6), _epsilon(call), centres=True)
    whole = rearranged(total, lambda part: np.broadcast_to(part, result.value.shape))
    return [result, Exact(lengths), whole][: call.output_count]


@OPERATORS.generator("com.microsoft.EmbedLayerNormalization", schemes=("float32",))
def _generate_embed_layer_norm(graph: GraphBuilder, name: str) -> None:
    shape, width = (graph.size(1, 3), graph.size(1, 9)), graph.size(2)
    words, segments, mask = (
        graph.given(np.floor(graph.random(shape, 0, count)).astype(np.int32), constant=False)
        for count in (20, 2, 2)
    )
    tables = [
        graph.operand(size, constant=True) for size in ([20, width], [9, width], [2, width], [width], [width])
    ]
    graph.emit(
        name, [words, segments, *tables, mask], ["", "int32"], epsilon=graph.option("epsilon", (1e-5, 0.5))
    )
