"""What ONNX's operator documents forbid, and its checker lets through.

No runtime can be right or wrong about such a model. Departures that exporters make and runtimes put up
with, such as a scalar for Unsqueeze's axes, are not listed here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..graph import ABSENT, Graph, Operator, Subgraph, Tensor
from ..storage import constant_value, is_float, numpy_dtype

T = TypeVar("T")

_OPSETS = range(7, 30)  # earlier ones give some operators other operands, and a later one may allow more
_FLOOR_MOD_OF_FLOATS = 28  # the opset that allows it
_MOST_VALUES = 2**16  # of a constant whose values are looked at

_WINDOWED = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
# By operator: the operands that must have one axis, with their places.
_VECTORS: dict[str, dict[str, int]] = {
    "Slice": {"starts": 1, "ends": 2, "axes": 3, "steps": 4},
    "Reshape": {"shape": 1},
    "Tile": {"repeats": 1},
    "TopK": {"K": 1},
    "Split": {"split": 1},
    "ConstantOfShape": {"input": 0},
    "Compress": {"condition": 1},
    "Conv": {"B": 2},
    "DeformConv": {"B": 3},
    "Col2Im": {"image_shape": 1, "block_shape": 2},
    "Upsample": {"scales": 1},
    **{f"Reduce{name}": {"axes": 1} for name in _REDUCTIONS},
}
# Likewise those that must have one element.
_SINGLES: dict[str, dict[str, int]] = {
    "Clip": {"min": 1, "max": 2},
    "Range": {"start": 0, "limit": 1, "delta": 2},
    "Pad": {"constant_value": 2},
    "CumSum": {"axis": 1},
    "Trilu": {"k": 1},
    "TopK": {"K": 1},
    "OneHot": {"depth": 1},
    "If": {"cond": 0},
    "SequenceAt": {"position": 1},
    "SequenceErase": {"position": 1},
    "SequenceInsert": {"position": 2},
}
# By operator and attribute: the values that any opset allows.
_CHOICES: dict[str, dict[str, tuple[object, ...]]] = {
    "Mod": {"fmod": (0, 1)},
    "BitShift": {"direction": ("LEFT", "RIGHT")},
    "DepthToSpace": {"mode": ("DCR", "CRD")},
    "Gelu": {"approximate": ("none", "tanh")},
    "Pad": {"mode": ("constant", "reflect", "edge", "wrap")},
    "Resize": {
        "mode": ("nearest", "linear", "cubic"),
        "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "coordinate_transformation_mode": (
            *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
            *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
        ),
    },
    "GridSample": {
        "mode": ("linear", "bilinear", "nearest", "cubic", "bicubic"),
        "padding_mode": ("zeros", "border", "reflection"),
    },
    "RoiAlign": {
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    },
    "ConcatFromSequence": {"new_axis": (0, 1)},
    "LpNormalization": {"p": (1, 2)},
    **{name: {"direction": ("forward", "reverse", "bidirectional")} for name in ("RNN", "GRU", "LSTM")},
    **{
        name: {"reduction": ("none", "add", "mul", "max", "min", "mean")}
        for name in ("ScatterElements", "ScatterND")
    },
    **{name: {"auto_pad": ("", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")} for name in _WINDOWED},
}


@dataclass(frozen=True)
class _Node:
    """An operator, with what is certain about its operands."""

    operator: Operator
    body: Subgraph
    certain: Container[int]  # the tensors, besides constants, whose shapes are certain

    def option(self, name: str, default: T) -> T:
        """An attribute of another type than `default` counts as absent. That is the checker's to report."""
        value = self.operator.options.get(name)
        return value if isinstance(value, type(default)) else default

    def integers(self, name: str) -> list[int]:
        return [item for item in self.option(name, tuple[Any, ...]()) if isinstance(item, int)]

    def tensor(self, place: int) -> Tensor | None:
        inputs = self.operator.inputs
        return self.body.tensors[inputs[place]] if place < len(inputs) and inputs[place] != ABSENT else None

    def shape(self, place: int) -> tuple[int, ...] | None:
        """An open size is -1."""
        tensor = self.tensor(place)
        if tensor is None or tensor.opaque or not tensor.is_ranked:
            return None
        is_certain = tensor.constant is not None or self.operator.inputs[place] in self.certain
        return (tensor.shape_signature or tensor.shape) if is_certain else None

    def size(self, place: int, axis: int) -> int | None:
        shape = self.shape(place) or ()
        return shape[axis] if -len(shape) <= axis < len(shape) and shape[axis] >= 0 else None

    def count(self, place: int) -> int | None:
        shape = self.shape(place)
        return None if shape is None or -1 in shape else math.prod(shape)

    def values(self, place: int) -> list[Any]:
        """Returns a small constant's numbers, or none."""
        tensor = self.tensor(place)
        if tensor is None or tensor.constant is None or tensor.opaque or tensor.size > _MOST_VALUES:
            return []
        is_plain = tensor.dtype in ("int32", "int64", "float32", "float64")
        is_whole = is_plain and len(tensor.constant.raw) == tensor.size * numpy_dtype(tensor.dtype).itemsize
        return list(constant_value(tensor).reshape(-1).tolist()) if is_whole else []


_Rule = Callable[[_Node], Iterator[str]]
_RULES: dict[str, list[_Rule]] = {}


def broken_rule(graph: Graph, trusts_shapes: bool) -> str:
    """Returns a sentence on the first operator that breaks a rule, or "".

    Without `trusts_shapes`, only the shapes of inputs and constants count. In a branch only those of
    constants do, since it may be written for shapes other than those that it is known to get.
    """
    main = graph.subgraphs[0]
    certain = range(len(main.tensors)) if trusts_shapes else main.inputs
    for site, operator in graph.operators():
        node = _Node(operator, graph.subgraphs[site.subgraph], () if site.subgraph else certain)
        for rule in _RULES.get(operator.name, ()) if operator.version in _OPSETS else ():
            for problem in rule(node):
                name = f' "{operator.node[:80]}"' if operator.node else ""
                return f"operator {graph.number(site)}, {operator.name}{name}, is invalid: {problem}"
    return ""


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        for name in names:
            _RULES.setdefault(name, []).append(rule)
        return rule

    return register


@_rule(*_VECTORS)
def _vectors(node: _Node) -> Iterator[str]:
    for name, place in _VECTORS[node.operator.name].items():
        if (shape := node.shape(place)) is not None and len(shape) != 1:
            yield f"its {name} must have rank 1, not {len(shape)}"


@_rule(*_SINGLES)
def _singles(node: _Node) -> Iterator[str]:
    for name, place in _SINGLES[node.operator.name].items():
        if (count := node.count(place) or 0) > 1:  # exporters write an empty tensor for "none"
            yield f"its {name} must be one value, not {count}"


@_rule(*_CHOICES)
def _choices(node: _Node) -> Iterator[str]:
    for name, allowed in _CHOICES[node.operator.name].items():
        if (value := node.option(name, allowed[0])) not in allowed:
            yield f"its {name} cannot be {value!r:.40}"


@_rule("Mod")
def _mod(node: _Node) -> Iterator[str]:
    is_of_floats = any(is_float(node.body.tensors[index].dtype) for index in node.operator.operands)
    if is_of_floats and not node.option("fmod", 0) and node.operator.version < _FLOOR_MOD_OF_FLOATS:
        yield f"on floats it needs fmod=1 before opset {_FLOOR_MOD_OF_FLOATS}"


@_rule("Slice")
def _slice(node: _Node) -> Iterator[str]:
    if len({node.count(place) for place in range(1, 5)} - {None, 0}) > 1:
        yield "its starts, ends, axes and steps differ in length"
    if 0 in node.values(4):
        yield "a step is 0"
    if len({len(node.integers(name)) for name in ("starts", "ends", "axes")} - {0}) > 1:
        yield "its starts, ends and axes differ in length"
    yield from _distinct_axes(node.values(3) or node.integers("axes"), node.shape(0))


def _distinct_axes(axes: Sequence[int], shape: Sequence[int] | None) -> Iterator[str]:
    if shape and any(not -len(shape) <= axis < len(shape) for axis in axes):
        yield f"its axes {list(axes)[:8]} do not fit an operand of rank {len(shape)}"
    if len({axis % len(shape) if shape else axis for axis in axes}) < len(axes):
        yield f"its axes {list(axes)[:8]} name one twice"


@_rule("Transpose")
def _transpose(node: _Node) -> Iterator[str]:
    order, shape = node.integers("perm"), node.shape(0)
    if order and sorted(order) != list(range(len(shape or order))):
        yield f"its perm {order[:8]} is no order of its operand's axes"


@_rule("CumSum")
def _cumulative_sum(node: _Node) -> Iterator[str]:
    yield from _distinct_axes(node.values(1), node.shape(0))


@_rule("Reshape")
def _reshape(node: _Node) -> Iterator[str]:
    sizes = node.values(1)
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1:
        yield f"its shape {sizes[:8]} may have one -1, and no other negative size"
    if node.option("allowzero", 0) and {0, -1} <= set(sizes):
        yield "with allowzero, its shape cannot have both 0 and -1"


@_rule("Tile")
def _tile(node: _Node) -> Iterator[str]:
    repeats, shape = node.values(1), node.shape(0)
    if min(repeats, default=0) < 0 or (repeats and shape and len(repeats) != len(shape)):
        yield f"its repeats {repeats[:8]} must give each axis a count of 0 or more"


@_rule("Split")
def _split(node: _Node) -> Iterator[str]:
    sizes, whole = node.values(1) or node.integers("split"), node.size(0, node.option("axis", 0))
    if sizes and (min(sizes) < 0 or whole not in (None, sum(sizes))):
        yield f"its sizes {sizes[:8]} do not add up to its operand's"


@_rule("Pad")
def _pad(node: _Node) -> Iterator[str]:
    shape = node.shape(0)
    axes = node.count(3) if node.tensor(3) else shape and len(shape)
    count = len(node.integers("pads")) or node.count(1)
    if axes and count not in (None, 2 * axes):
        yield f"it has {count} pads for {axes} axes"


@_rule("Gather", "GatherElements", "Scatter", "ScatterElements")
def _indices(node: _Node) -> Iterator[str]:
    if extent := node.size(0, node.option("axis", 0)):
        for index in node.values(1):
            if not -extent <= index < extent:
                yield f"its index {index} is out of range for {extent} elements"


@_rule("TopK")
def _top_k(node: _Node) -> Iterator[str]:
    extent = node.size(0, node.option("axis", -1))
    for count in node.values(1) or [node.option("k", 0)]:
        if count < 0 or (extent is not None and count > extent):
            yield f"its K, {count}, is negative or more than the axis holds"


@_rule("Range")
def _range(node: _Node) -> Iterator[str]:
    if node.values(2) == [0]:
        yield "its delta is 0"


@_rule("OneHot")
def _one_hot(node: _Node) -> Iterator[str]:
    if node.count(2) not in (None, 2):
        yield f"its values must be an off and an on value, not {node.count(2)}"


@_rule("Resize")
def _resize(node: _Node) -> Iterator[str]:
    if node.count(2) and node.count(3):
        yield "it may have scales or sizes, but not both"
    if min(node.values(2 if node.operator.version >= 11 else 1), default=1) <= 0:
        yield "its scales must be positive"
    if node.option("coordinate_transformation_mode", "") == "tf_crop_and_resize" and not node.tensor(1):
        yield "tf_crop_and_resize needs a roi"


@_rule("Upsample")
def _upsample(node: _Node) -> Iterator[str]:
    scales = [*node.values(1), *node.option("scales", tuple[Any, ...]())]
    if any(isinstance(scale, float) and scale < 1 for scale in scales):
        yield "its scales must be at least 1"
    if scales and (shape := node.shape(0)) and len(scales) != len(shape):
        yield f"it has {len(scales)} scales for {len(shape)} axes"


@_rule("EyeLike")
def _eye(node: _Node) -> Iterator[str]:
    if (shape := node.shape(0)) is not None and len(shape) != 2:
        yield f"its operand must have rank 2, not {len(shape)}"


@_rule("Det")
def _determinant(node: _Node) -> Iterator[str]:
    shape = node.shape(0)
    if shape is not None and (len(shape) < 2 or len({*shape[-2:]} - {-1}) > 1):
        yield "its operand must end in a square matrix"


@_rule(*_WINDOWED, "Col2Im", "DeformConv")
def _window(node: _Node) -> Iterator[str]:
    for name in ("strides", "dilations", "kernel_shape"):
        if min(node.integers(name), default=1) < 1:
            yield f"its {name} must be positive"


@_rule("Conv", "DeformConv")
def _convolution(node: _Node) -> Iterator[str]:
    groups, pads = node.option("group", 1), node.integers("pads")
    channels, filters, depth = node.size(0, 1), node.size(1, 0), node.size(1, 1)
    if min(pads, default=0) < 0:
        yield "its pads cannot be negative"
    if any(pads) and node.option("auto_pad", "") not in ("", "NOTSET"):
        yield "it may have pads or auto_pad, but not both"
    if groups < 1 or (filters or 0) % groups:
        yield f"its filters cannot be divided into {groups} groups"
    if channels and depth and channels != depth * groups:
        yield f"its operand has {channels} channels, and its weights are for {depth * groups}"
    biases = node.count(_VECTORS[node.operator.name]["B"])
    if filters and biases not in (None, filters):
        yield f"it has {filters} filters, and {biases} biases"


@_rule("BatchNormalization", "InstanceNormalization")
def _per_channel(node: _Node) -> Iterator[str]:
    if node.option("spatial", 1) and (channels := node.size(0, 1)):
        for count in {node.count(place) for place in range(1, 5)} - {None, channels}:
            yield f"its operand has {channels} channels, and a parameter has {count} values"


@_rule("QuantizeLinear", "DequantizeLinear")
def _quantization(node: _Node) -> Iterator[str]:
    scales, zeros = node.count(1), node.count(2)
    if scales and zeros and scales != zeros:
        yield f"it has {scales} scales, and {zeros} zero points"
    is_per_axis = len(node.shape(1) or ()) == 1 and (scales or 0) > 1 and not node.option("block_size", 0)
    if is_per_axis and (extent := node.size(0, node.option("axis", 1))) not in (None, scales):
        yield f"it has {scales} scales for an axis of {extent}"
