"""MediaPipe's custom operators that LiteRT's XNNPACK delegate runs. Their options are C structs of ints."""

from __future__ import annotations

import struct
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Operator, Subgraph
from ..call import Call
from ..exact import Exact, Moved, check_size
from ..graph_builder import GraphBuilder, Value
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels.convolution import transposed_convolution
from ..kernels.products import Weights
from ..kernels.windows import Window
from ..traits import Trait, weighted_sum
from . import OPERATORS
from .generating import image, window
from .linear import window_of

_TRANSPOSED, _POOL, _UNPOOL = "Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"
_PADDINGS = {1: "SAME", 2: "VALID"}
_SAME, _VALID = _PADDINGS
_STRIDED = ("padding", "stride_w", "stride_h")
_FIELDS = {
    _TRANSPOSED: (*_STRIDED, "activation"),
    **dict.fromkeys((_POOL, _UNPOOL), (*_STRIDED, "filter_width", "filter_height", "activation")),
}


def _options(operator: Operator) -> dict[str, int]:
    """A struct that ends early is filled with zeros. What follows these fields is the runtime's to fill."""
    fields = _FIELDS[operator.name]
    numbers = struct.unpack_from(f"<{len(fields)}i", operator.custom_options.ljust(4 * len(fields), b"\0"))
    return dict(zip(fields, numbers, strict=True))


@OPERATORS.objects_to(*_FIELDS)
def _unknown_form(subgraph: Subgraph, operator: Operator) -> str | None:
    options = _options(operator)
    if options["padding"] not in _PADDINGS or min(options["stride_w"], options["stride_h"]) < 1:
        return "its options are not those that MediaPipe writes"
    if options["activation"]:
        return "runtimes disagree on whether it applies its activation"
    if {subgraph.tensors[index].dtype for index in (*operator.operands, *operator.outputs)} != {"float32"}:
        return "the reference interpreter has it only in float32"
    if operator.name != _TRANSPOSED and _pool_size(operator) != (options["stride_h"], options["stride_w"]):
        return "the reference interpreter has it only with strides of its window's size"
    return None


def _pool_size(operator: Operator) -> tuple[int, int]:
    options = _options(operator)
    return options["filter_height"], options["filter_width"]


def _window(call: Call, extents: tuple[int, ...], size: tuple[int, ...]) -> Window:
    options = _options(call.operator)
    operator = replace(call.operator, options={**options, "padding": _PADDINGS[options["padding"]]})
    return window_of(replace(call, operator=operator), extents, size)


def _image(call: Call, position: int = 0) -> Array:
    x = call.stored(position)
    if x.ndim != 4 or not x.size:
        raise UndefinedError(f"{list(x.shape)} is no image")
    return x


@OPERATORS.define(_TRANSPOSED, traits=Trait.CUSTOM, inputs=values.GROWS, sums=weighted_sum())
def _transposed_convolution(call: Call) -> Exact:
    """Several sizes of result give the same input, so the declared one counts where it is among them."""
    x, weights, options = _image(call), _image(call, 1), _options(call.operator)
    size, extents = weights.shape[1:3], call.output().shape[1:3]
    if weights.shape[3] != x.shape[3] or call.stored(2).shape != weights.shape[:1]:
        raise UndefinedError(f"its weights and its bias do not fit {list(x.shape)}")
    if len(extents) != 2 or _window(call, extents, size).positions(extents) != list(x.shape[1:3]):
        extents = tuple(
            extent * stride if options["padding"] == _SAME else (extent - 1) * stride + taps
            for extent, stride, taps in zip(
                x.shape[1:3], (options["stride_h"], options["stride_w"]), size, strict=True
            )
        )
    sliding = _window(call, extents, size)
    return transposed_convolution(sliding, extents, call.real(0), Weights(weights), call.real(2))


def _packed(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


@OPERATORS.generator(_TRANSPOSED, schemes=("float32",), only_format="tflite")
def _generate_transposed_convolution(graph: GraphBuilder, name: str) -> None:
    x, size, units = image(graph), window(graph), graph.size(1, 17)
    stride_h, stride_w = (graph.choices.between(1, min(taps, 3)) for taps in size)
    factors = [graph.operand(shape, constant=True) for shape in ([units, *size, x.shape[3]], [units])]
    padding = graph.option("padding", (_VALID, _SAME))
    graph.op(name, [x, *factors], custom_options=_packed(padding, stride_w, stride_h))


def _places(indices: Array, size: tuple[int, int]) -> Array:
    """Returns each index's place within its window, counted column by column, or -1 if it is outside.

    XNNPACK stores that count as an integer's bits. MediaPipe's own kernel and LiteRT's GPU store a float,
    whose whole part counts row by row.
    """
    (height, width), bits = size, indices.view(np.int32)
    is_float = (indices >= np.finfo(np.float32).tiny) & (indices < height * width)
    rows, columns = np.divmod(np.where(is_float, indices, 0).astype(np.int32), width)
    places = np.where(is_float, columns * height + rows, bits)
    return np.where((places >= 0) & (places < height * width), places, -1)


@OPERATORS.define(_POOL, traits=Trait.CUSTOM | Trait.CHOOSES)
def _pool_with_indices(call: Call) -> list[Moved]:
    """The indices are in XNNPACK's form, unless the lane has given right ones in another.

    Padding repeats the nearest element. Of equal elements, any may be taken.
    """
    x = _image(call)
    sliding = _window(call, x.shape[1:3], _pool_size(call.operator))
    if 0 in sliding.positions(x.shape[1:3]):
        raise UndefinedError(f"its window does not fit {list(x.shape)}")
    check_size((len(x), *np.add(x.shape[1:3], sliding.size), x.shape[3]))
    padded = np.pad(x, [(0, 0), *sliding.padding, (0, 0)], "edge")
    patches = np.moveaxis(replace(sliding, padding=((0, 0), (0, 0))).slide(padded), (3, 4), (-1, -2))
    patches = patches.reshape(*patches.shape[:4], -1)
    largest, indices = patches.max(axis=-1), patches.argmax(axis=-1).astype(np.int32).view(np.float32)
    if (seen := call.seen(1, indices.shape)) is not None:
        chosen = _places(seen, _pool_size(call.operator))
        is_right = (chosen >= 0) & (np.take_along_axis(patches, chosen[..., None], -1)[..., 0] == largest)
        indices = np.where(is_right, seen, indices)
    return [Moved(item, np.isnan(largest)) for item in (largest, indices)]


@sizes.rule(1, indices=True)
def _valid_indices(use: Use) -> dict[int, Domain]:
    """Where the indices are an input, they are 0, which alone means the same to every runtime."""
    return {1: Domain(options=(np.zeros(int(np.prod(use.shape(1))), np.float32),), structural=True)}


@OPERATORS.define(_UNPOOL, traits=Trait.CUSTOM, inputs=_valid_indices)
def _unpool(call: Call) -> Moved:
    x, (height, width) = _image(call), _pool_size(call.operator)
    places = _places(call.stored(1), (height, width))
    if places.shape != x.shape or places.min() < 0:
        raise UndefinedError("its indices do not fit its values and its window")
    shape = (len(x), x.shape[1] * height, x.shape[2] * width, x.shape[3])
    check_size(shape)
    if call.output().shape not in ((), shape) and not call.output().dynamic_axes:
        raise UnsupportedError("nothing says which part of its windows a result of another size holds")
    within = np.arange(height * width).reshape(width, height).T[:, None, :, None]
    is_chosen = places[:, :, None, :, None] == within
    return Moved(np.where(is_chosen, x[:, :, None, :, None], np.float32(0)).reshape(shape))


def _pool_options(size: tuple[int, int], padding: int = _VALID) -> bytes:
    return _packed(padding, *size[::-1], *size[::-1], 0)


def _generated_pool(graph: GraphBuilder, size: tuple[int, int], may_pad: bool) -> list[Value]:
    x = graph.take(4, least=3, fits=lambda value: value.sample.size <= 8192)
    padding = graph.option("padding", (_VALID, _SAME)) if may_pad else _VALID
    return graph.emit(_POOL, [x], ["", ""], custom_options=_pool_options(size, padding))


@OPERATORS.generator(_POOL, _UNPOOL, schemes=("float32",), only_format="tflite")
def _generate_pools(graph: GraphBuilder, name: str) -> None:
    size = graph.option("window", ((2, 2), (3, 3), (2, 3), (3, 1)))
    largest, indices = _generated_pool(graph, size, may_pad=name == _POOL)
    if name == _UNPOOL:
        x = graph.operand(largest.shape, constant=False) if graph.flag("other values") else largest
        graph.op(name, [x, indices], custom_options=_pool_options(size))
