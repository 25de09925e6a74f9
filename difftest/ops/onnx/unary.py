"""Functions of one element, activations and casts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...formats.graph import Array, Operator, Subgraph
from ...formats.onnx.terms import DTYPES, TYPE_CODES
from ...formats.storage import PACKED_BITS, is_float
from ..arithmetic import FP32, OF_DTYPE, Arithmetic
from ..call import Call
from ..exact import Exact, Moved
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, values
from ..inputs.domain import Domain
from ..kernels import activations, binary, conversion, unary
from ..kernels.integers import is_integer
from ..traits import Trait
from . import OPERATORS
from .generating import FLOATS, INTEGERS, NUMBERS, RANKS, SIGNED, stated

_PLAIN: dict[str, Callable[[Array], Exact]] = {
    "Abs": unary.absolute,
    "Acos": lambda x: unary.inverse_trigonometric(np.arccos(x)),
    "Acosh": lambda x: unary.inverse_hyperbolic(np.arccosh(x)),
    "Asin": lambda x: unary.inverse_trigonometric(np.arcsin(x)),
    "Asinh": lambda x: unary.inverse_hyperbolic(np.arcsinh(x)),
    "Atan": lambda x: unary.inverse_trigonometric(np.arctan(x)),
    "Atanh": unary.atanh,
    "BitwiseNot": lambda x: Exact(~x),
    "Ceil": unary.ceil,
    "Cos": unary.cos,
    "Cosh": lambda x: unary.hyperbolic(x, np.cosh(x)),
    "Erf": unary.erf,
    "Exp": unary.exp,
    "Expm1": unary.expm1,
    "Floor": unary.floor,
    "HardSwish": lambda x: _with_float32_constants(activations.hard_swish(x), x),
    "IsNaN": lambda x: Exact(np.isnan(x)),
    "Log": unary.log,
    "Log1p": unary.log1p,
    "Mish": activations.mish,
    "Neg": unary.negative,
    "Not": lambda x: Exact(np.logical_not(x)),
    "Reciprocal": lambda x: binary.divide(np.ones_like(x), x),
    "Relu": lambda x: activations.clamp(x, 0, None),
    "Round": unary.round_half_even,
    "Sigmoid": activations.logistic,
    "Sign": unary.sign,
    "Sin": unary.sin,
    "Sinh": lambda x: unary.hyperbolic(x, np.sinh(x)),
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Sqrt": unary.sqrt,
    "Tan": unary.tan,
    "Tanh": activations.tanh,
}


def _plain(kernel: Callable[[Array], Exact], call: Call) -> Exact:
    return kernel(call.real(0))


for _name, _kernel in _PLAIN.items():
    OPERATORS.define(_name, traits=Trait.POINTWISE)(partial(_plain, _kernel))


OPERATORS.declare("Abs", inputs=values.GROWS)
OPERATORS.declare("Acos", "Asin", inputs=values.within(Domain(-1, 1)))
OPERATORS.declare("Acosh", inputs=values.within(Domain(low=1)))
OPERATORS.declare("Atanh", inputs=values.within(Domain(-values.NEARLY_ONE, values.NEARLY_ONE)))
OPERATORS.declare("Cosh", "Exp", "Sinh", inputs=values.EXPONENT)
OPERATORS.declare("Log", inputs=values.POSITIVE)
OPERATORS.declare("Neg", inputs=values.NEGATION)
OPERATORS.declare("Reciprocal", inputs=values.RECIPROCAL)
OPERATORS.declare("Relu", traits=Trait.CLAMPS)
OPERATORS.declare("Sqrt", inputs=values.NOT_NEGATIVE)


@OPERATORS.generator("Log", "Sqrt", "Reciprocal", schemes=FLOATS)
@OPERATORS.generator("Log1p", schemes=FLOATS, least_opset=29)
def _generate_of_positive(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(RANKS, low=0.1)])


def _factor(call: Call, name: str, default: float) -> float:
    """Attributes are float32, and so are their defaults."""
    return float(np.float32(call.option(name, default)))


def _with_factors(call: Call, kernel: Callable[..., Exact], **defaults: float) -> Exact:
    """ONNX's own definitions cast the attributes to the tensor's type, which kernels may or may not do."""
    factors = [_factor(call, name, default) for name, default in defaults.items()]
    rounded = OF_DTYPE[call.output().dtype].round(np.array(factors)).tolist()
    result = kernel(call.real(0), *factors)
    return result if rounded == factors else conversion.either(result, kernel(call.real(0), *rounded))


@OPERATORS.objects_to("Erf", "Shrink")
def _needs_floats(subgraph: Subgraph, operator: Operator) -> str | None:
    dtype = subgraph.tensors[operator.outputs[0]].dtype
    return None if is_float(dtype) else f"ONNX does not say how its result is rounded to {dtype}"


@OPERATORS.define("IsInf")
def _is_infinite(call: Call) -> Exact:
    x = call.real(0)
    negative, positive = (bool(call.option(f"detect_{sign}", 1)) for sign in ("negative", "positive"))
    return Exact(np.isneginf(x) & negative | np.isposinf(x) & positive)


@OPERATORS.generator("IsNaN", schemes=FLOATS)
@OPERATORS.generator("IsInf", schemes=FLOATS, least_opset=20)
def _generate_classification(graph: GraphBuilder, name: str) -> None:
    options = stated(graph, detect_negative=(0,), detect_positive=(0,)) if name == "IsInf" else {}
    graph.op(name, [graph.take(RANKS)], "bool", **options)


@OPERATORS.generator("Acos", "Asin", "Atanh", "Acosh", schemes=FLOATS)
def _generate_inverse(graph: GraphBuilder, name: str) -> None:
    low, high = (1.0, 9.0) if name == "Acosh" else (-0.9, 0.9)
    graph.op(name, [graph.operand(graph.shape(RANKS), low=low, high=high, constant=False)])


@OPERATORS.define("Clip", traits=Trait.CLAMPS | Trait.POINTWISE)
def _clip(call: Call) -> Exact:
    """The upper limit wins over the lower. Those left out are the type's largest finite values.

    Before opset 11 they are attributes, whose type is float32.
    """
    x = call.real(0)
    if call.operator.version < 11:
        widest: tuple[float, float] = call.option("min", -FP32.largest), call.option("max", FP32.largest)
    elif is_integer(x):
        widest = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        largest = OF_DTYPE[call.output().dtype].largest
        widest = -largest, largest
    low, high = (call.real(place).item() if call.has(place) else widest[place - 1] for place in (1, 2))
    result = activations.clamp(x, low, high)
    return replace(result, undefined=result.undefined | np.isnan(result.value))


@OPERATORS.define("LeakyRelu", traits=Trait.POINTWISE)
def _leaky_relu(call: Call) -> Exact:
    return _with_factors(call, activations.leaky_relu, alpha=0.01)


@OPERATORS.define("ThresholdedRelu")
def _thresholded_relu(call: Call) -> Exact:
    x = call.real(0)
    return _beyond(call, _factor(call, "alpha", 1), lambda limit: np.where(x > limit, x, 0.0))


@OPERATORS.define("Shrink")
def _shrink(call: Call) -> Exact:
    x, bias = call.real(0), _factor(call, "bias", 0)
    result = _beyond(
        call,
        _factor(call, "lambd", 0.5),
        lambda limit: np.where(x < -limit, x + bias, np.where(x > limit, x - bias, 0.0)),
    )
    return conversion.either(result, replace(result, bound=lambda arithmetic: arithmetic.unit * abs(bias)))


def _beyond(call: Call, limit: float, function: Callable[[Array], Array]) -> Exact:
    """A kernel may round the limit to the tensor's type, and compare NaN with it either way round."""
    exact = np.asarray(limit)
    rounded = OF_DTYPE[call.output().dtype].round(exact)
    undefined = np.isnan(call.real(0))
    return conversion.either(Exact(function(exact), undefined=undefined), Exact(function(rounded)))


def _scaled_elu(x: Array, alpha: float, scale: float = 1, input_scale: float = 1) -> Exact:
    return activations.scaled_elu(x, np.array(alpha), np.array(scale), np.array(input_scale))


@OPERATORS.define("Elu", traits=Trait.POINTWISE)
def _elu(call: Call) -> Exact:
    return _with_factors(call, _scaled_elu, alpha=1)


@OPERATORS.define("Selu", traits=Trait.POINTWISE)
def _selu(call: Call) -> Exact:
    return _with_factors(call, _scaled_elu, alpha=1.67326319, gamma=1.05070102)


@OPERATORS.define("Celu", traits=Trait.POINTWISE)
def _celu(call: Call) -> Exact:
    """It is defined by a minimum and a maximum, which may drop a NaN."""
    result = _with_factors(call, lambda x, alpha: _scaled_elu(x, alpha, 1, 1 / alpha), alpha=1)
    return replace(result, undefined=np.isnan(call.real(0)))


@OPERATORS.define("HardSigmoid", traits=Trait.POINTWISE)
def _hard_sigmoid(call: Call) -> Exact:
    return _with_factors(call, activations.hard_sigmoid, alpha=0.2, beta=0.5)


@OPERATORS.define("Swish", traits=Trait.POINTWISE)
def _swish(call: Call) -> Exact:
    return _with_factors(call, activations.swish, alpha=1)


@OPERATORS.define("Gelu", traits=Trait.POINTWISE)
def _gelu(call: Call) -> Exact:
    x, approximate = call.real(0), call.option("approximate") == "tanh"
    result = activations.gelu(x, approximate)
    return _with_float32_constants(result, x) if approximate else result


_ATTRIBUTES: dict[str, dict[str, tuple[Any, ...]]] = {
    "Elu": {"alpha": (0.5, 2.0, -1.0)},
    "Selu": {"alpha": (0.5, 2.0), "gamma": (1.0, 3.0)},
    "LeakyRelu": {"alpha": (0.2, 0.0, 1.5, -0.5)},
    "HardSigmoid": {"alpha": (1 / 6, 1.0, -0.5), "beta": (0.0, 0.6)},
    "Celu": {"alpha": (0.5, 2.0)},
    "Swish": {"alpha": (1.702, 0.5)},
    "ThresholdedRelu": {"alpha": (0.0, 0.5, -1.0)},
    "Shrink": {"lambd": (0.0, 1.5), "bias": (0.5, -1.0)},
    "Gelu": {"approximate": ("none", "tanh")},
}


def activate(graph: GraphBuilder, name: str, value: Value) -> Value:
    if name != "Clip":
        return graph.op(name, [value], value.tensor.dtype, **stated(graph, **_ATTRIBUTES.get(name, {})))
    limits = [(0, 6), (1, None), (None, 1), (None, None), (2, 2), (3, 1)]
    limits += [(-1, 1), (-3, -1)] * (value.tensor.dtype != "uint8")
    chosen = graph.option("limits", limits)
    if graph.opset < 11:
        given = {key: float(end) for key, end in zip(("min", "max"), chosen, strict=True) if end is not None}
        return graph.op(name, [value], value.tensor.dtype, **given)
    ends = [None if end is None else graph.given(np.asarray(end, value.tensor.dtype)) for end in chosen]
    return graph.op(name, [value, *ends], value.tensor.dtype)


@OPERATORS.generator(
    "Atan", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "HardSigmoid", "LeakyRelu", schemes=FLOATS
)
@OPERATORS.generator("Clip", schemes=FLOATS, least_opset=7)
@OPERATORS.generator("Relu", "Round", "Selu", "Sigmoid", "Sin", "Softplus", "Tanh", schemes=FLOATS)
@OPERATORS.generator("Abs", "Sign", schemes=NUMBERS)
@OPERATORS.generator("Neg", schemes=(*FLOATS, *SIGNED))
@OPERATORS.generator("Not", schemes=("bool",))
@OPERATORS.generator("Clip", schemes=INTEGERS, least_opset=12)
@OPERATORS.generator("Relu", schemes=SIGNED, least_opset=14)
@OPERATORS.generator("HardSwish", schemes=FLOATS, least_opset=14)
@OPERATORS.generator("BitwiseNot", schemes=INTEGERS, least_opset=18)
@OPERATORS.generator("Gelu", schemes=FLOATS, least_opset=20)
@OPERATORS.generator("Asinh", "Cosh", "Sinh", "Softsign", "Tan", "Shrink", "ThresholdedRelu", schemes=FLOATS)
@OPERATORS.generator("Celu", schemes=("float32",), least_opset=12)
@OPERATORS.generator("Mish", schemes=FLOATS, least_opset=18)
@OPERATORS.generator("Swish", schemes=FLOATS, least_opset=24)
@OPERATORS.generator("Expm1", schemes=FLOATS, least_opset=29)
def _generate_unary(graph: GraphBuilder, name: str) -> None:
    activate(graph, name, graph.take(RANKS))


def _with_float32_constants(result: Exact, x: Array) -> Exact:
    """ONNX's own definition has the gate's constants in float32, even for float64 tensors."""

    def bound(arithmetic: Arithmetic) -> Array:
        assert result.bound is not None
        is_moved = (np.abs(x) < 10) & (arithmetic.digits > FP32.digits)  # beyond, the gate is 0 or 1
        return np.asarray(result.bound(arithmetic) + np.where(is_moved, FP32.unit * np.abs(x), 0.0))

    return replace(result, bound=bound)


@OPERATORS.objects_to("Gelu")
def _unknown_approximation(_: Subgraph, operator: Operator) -> str | None:
    form = operator.options.get("approximate", "none")
    return None if form in ("none", "tanh") else f'it has the unknown approximation "{form}"'


@OPERATORS.define("Cast", "CastLike", traits=Trait.CASTS, inputs=values.CONVERSION)
def _cast(call: Call) -> Exact:
    x, dtype = call.real(0), call.output().dtype
    result = conversion.cast(x, dtype)
    if dtype in PACKED_BITS and x.dtype.kind == "f":  # some runtimes round to these types, others truncate
        return replace(result, undefined=result.undefined | (x != np.trunc(x)))
    return result


OPERATORS.declare("Cast", traits=Trait.UNPACKS | Trait.POINTWISE)


@OPERATORS.generator("Cast", schemes=(*NUMBERS, "bool"))
def _generate_cast(graph: GraphBuilder, name: str) -> None:
    dtype = graph.option("to", (*NUMBERS, "bool"))
    graph.op(name, [graph.take(RANKS)], dtype, to=TYPE_CODES[dtype])


@OPERATORS.objects_to("Cast", "CastLike")
def _unknown_cast(subgraph: Subgraph, operator: Operator) -> str | None:
    source, result = (subgraph.tensors[index].dtype for index in (operator.inputs[0], operator.outputs[0]))
    if "string" in (source, result):
        return "ONNX does not say how numbers are written as text"
    if operator.name == "Cast" and DTYPES.get(operator.options["to"]) != result:
        return f"its output is declared as {result}, which is not the type that it casts to"
    return None


@OPERATORS.generator("CastLike", schemes=(*NUMBERS, "bool"), least_opset=15)
def _generate_cast_like(graph: GraphBuilder, name: str) -> None:
    dtype = graph.option("to", (*NUMBERS, "bool"))
    graph.op(name, [graph.take(RANKS), graph.operand((1,), dtype)], dtype)


@OPERATORS.define("Dropout", inputs=flows.IN_ORDER)
def _dropout(call: Call) -> list[Moved]:
    """Before opset 12, the mask has no meaning in inference."""
    x = call.stored(0)
    mask = Moved(np.ones(x.shape, bool), undefined=call.operator.version < 12)
    return [Moved(x), mask][: len(call.operator.outputs)]


@OPERATORS.objects_to("Dropout")
def _training(subgraph: Subgraph, operator: Operator) -> str | None:
    return "in training it is random" if operator.in_training else None


OPERATORS.declare("Log1p", inputs=values.ABOVE_MINUS_ONE)
OPERATORS.declare("Expm1", inputs=values.EXPONENT)


@OPERATORS.generator("Dropout", schemes=FLOATS, least_opset=7)
def _generate_dropout(graph: GraphBuilder, name: str) -> None:
    if graph.opset < 12:
        graph.op(name, [graph.take(RANKS)], **stated(graph, ratio=(0.25,)))
        return
    settings = [np.array(0.25, np.float32), np.array(False)][: graph.option("settings", (0, 1, 2))]
    graph.emit(name, [graph.take(RANKS), *settings], ["", "bool"][: 1 + graph.flag("mask")])
