"""Turns a sample's numbers into a tensor's. What they mean follows from their type, the tensor and the
options, and never from the numbers themselves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Graph, Tensor
from ..formats.storage import holds_floats, integer_range, is_float, numpy_dtype
from ..ops.exact import Exact
from ..ops.rounding import is_quantized, scale_and_zero, to_stored
from ..options import PIXEL_SCALINGS, Options
from .case import Case, Origin
from .images import channel_axis
from .overrides import shape_misfit
from .recorded import fit_all, require_memory

# By `--pixels`: what is subtracted from a value of 0 to 255, and what that is then divided by.
_SCALINGS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "unit": ((0,), (255,)),
    "signed": ((127.5,), (127.5,)),
    "raw": ((0,), (1,)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
_PIXELS_FLAG = f"--pixels {'|'.join(PIXEL_SCALINGS)}"
_NEAR_STEPS = 2  # converters round a scale and a zero point, as in 1/128 for 1/127.5


def require_scaling(tensor: Tensor, options: Options) -> None:
    """Raises UsageError unless it is clear what an image's pixels are to this input."""
    if options.pixels:
        return
    if tensor.dtype != "uint8":
        raise UsageError(f"it is an image, so say how the model wants it scaled: {_PIXELS_FLAG}")
    if not is_quantized(tensor) or options.numbers:
        return
    ends, (scale, zero) = np.array([[0], [255]]), scale_and_zero(tensor, 1)
    reals = (ends - zero) * scale
    plain = ((ends - less) / by for less, by in _SCALINGS.values() if len(less) == 1)
    if not any((np.abs(reals - usual) <= _NEAR_STEPS * scale).all() for usual in plain):
        raise UsageError(
            f"it is an image, and the input's stored values stand for {reals.min():.3g} to {reals.max():.3g},"
            f" which is no usual range of pixels; say how the model wants it scaled: {_PIXELS_FLAG}, or"
            " --numbers stored if pixels are its stored values"
        )


class Converter:
    """Makes cases of the samples in one file, and notes what it does to them."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        self._notes: dict[str, None] = {}
        # Of the elements that were quantised, by the note that says so.
        self._elements, self._clipped = Counter[str](), Counter[str]()
        self._saw_pixels = False

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{note}, which clipped {self._clipped[note] / self._elements[note]:.1%} of it"
            if self._clipped[note]
            else note
            for note in self._notes
        ]
        if (self._options.pixels or self._options.bgr) and not self._saw_pixels:
            notes.append("--pixels and --bgr are for images and uint8 arrays of pixels, and it has none")
        return notes

    def inputs(self, arrays: Sequence[Array], subgraph: int, source: str) -> Case:
        tensors, reals = self._graph.subgraphs[subgraph].input_tensors, list[Array | None]()

        def convert(value: Array, tensor: Tensor) -> Array:
            name = f'input "{tensor.name}"'
            may_be_pixels = value.dtype == np.uint8 and (len(tensors) == 1 or self._suits_pixels(tensor))
            if may_be_pixels:
                value = self._as_pixels(value, tensor, name)
            is_real = self._is_real(value, tensor, name, may_be_pixels)
            reals.append(value if is_real else None)
            return self._quantized(value, tensor, name) if is_real else self._rounded(value, tensor, name)

        inputs = fit_all(arrays, tensors, "input", convert)
        return Case(inputs, subgraph, True, Origin.RECORDED, source=source, unquantized=tuple(reals))

    def outputs(self, arrays: Sequence[Array], subgraph: int) -> tuple[Array, ...] | None:
        def convert(value: Array, tensor: Tensor) -> Array:
            name = f'output "{tensor.name}"'
            is_real = self._is_real(value, tensor, name, False)
            return self._quantized(value, tensor, name) if is_real else self._rounded(value, tensor, name)

        tensors = self._graph.subgraphs[subgraph].output_tensors
        return fit_all(arrays, tensors, "output", convert) if arrays else None

    def _suits_pixels(self, tensor: Tensor) -> bool:
        """Of several inputs, those of a low rank and those that cannot be scaled hold masks and the like."""
        can_be_scaled = is_float(tensor.dtype) or is_quantized(tensor)
        return len(tensor.shape) >= 3 and (can_be_scaled or self._options.pixels in (None, "raw"))

    def _as_pixels(self, value: Array, tensor: Tensor, name: str) -> Array:
        """Scaled pixels are floats. The order changes last, since `imagenet` has a mean for each colour."""
        scaling, self._saw_pixels = self._options.pixels, True
        if scaling and (is_float(tensor.dtype) or is_quantized(tensor)):
            value = self._scaled(value, tensor, scaling)
            self.note(f"the pixels of {name} were scaled as {scaling}")
        elif scaling and scaling != "raw":
            raise UsageError(f"--pixels {scaling} gives fractions, and {tensor.describe()} has no scale")
        elif not scaling and is_float(tensor.dtype):
            self.note(f"{name} got uint8 values as they are; if they are pixels, {_PIXELS_FLAG} scales them")
        if self._options.bgr and (channels := value.shape[axis := channel_axis(tensor)]) > 1:
            value = np.take(value, (2, 1, 0, 3)[:channels], axis)
            self.note(f"the pixels of {name} were changed from RGB to BGR")
        return value

    def _scaled(self, value: Array, tensor: Tensor, scaling: str) -> Array:
        require_memory("scaling it", value.size * np.float64().itemsize, self._options.memory_bytes())
        less, by = map(np.array, _SCALINGS[scaling])
        if len(less) > 1:
            if (channels := value.shape[axis := channel_axis(tensor)]) != len(less):
                raise UsageError(
                    f"--pixels {scaling} is for 3 channels, and {tensor.describe()} has {channels}"
                )
            less, by = (np.expand_dims(item, tuple(range(axis + 1, 0))) for item in (less, by))
        scaled: Array = (value - less) / by
        return scaled if is_quantized(tensor) else scaled.astype(numpy_dtype(tensor.dtype))

    def _is_real(self, value: Array, tensor: Tensor, name: str, may_be_pixels: bool) -> bool:
        """Whether the numbers must be quantised. Raises UsageError if they may mean either."""
        stored, said = numpy_dtype(tensor.dtype), self._options.numbers
        if value.dtype.name == stored.name or not (holds_floats(value) or value.dtype.kind in "biu"):
            return False
        if not is_quantized(tensor):
            if {value.dtype.name, stored.name} == {"int8", "uint8"} and said != "stored":
                raise UsageError(
                    f"the model's tensor is {tensor.dtype} without a scale, so the numbers may need a shift"
                    f" by 128; save them as {stored}, or keep them as they are with --numbers stored"
                )
            return False
        if may_be_pixels and self._options.pixels:
            return True
        if said or holds_floats(value):
            return said != "stored"
        pixels = f", or for pixels in --data {_PIXELS_FLAG}" if may_be_pixels else ""
        raise UsageError(
            f"the model's tensor is quantised {tensor.dtype}, so these whole numbers may be real or stored"
            f" values; say which with --numbers real|stored{pixels}"
        )

    def _quantized(self, value: Array, tensor: Tensor, name: str) -> Array:
        require_memory("quantising it", value.size * np.float64().itemsize, self._options.memory_bytes())
        real = value.astype(np.float64)
        if np.isnan(real).any() or (
            len(scale_and_zero(tensor, 1)[0]) > 1 and shape_misfit(tensor, real.shape)
        ):
            raise UsageError("it cannot be quantised: it has a NaN, or does not fit the scales")
        (scale, zero), (low, high) = scale_and_zero(tensor, real.ndim), integer_range(tensor.dtype)
        self.note(
            note := f"{name} was taken as real values, not stored ones, and quantised to {tensor.dtype}"
        )
        self._elements[note] += real.size
        is_clipped = np.abs(real / scale + zero - (low + high) / 2) > (high - low + 1) / 2
        self._clipped[note] += int(np.count_nonzero(is_clipped))
        return to_stored(Exact(real), tensor)

    def _rounded(self, value: Array, tensor: Tensor, name: str) -> Array:
        if not (holds_floats(value) and is_float(tensor.dtype)) or value.dtype == numpy_dtype(tensor.dtype):
            return value
        with np.errstate(over="ignore"):
            rounded = value.astype(numpy_dtype(tensor.dtype))
        if not np.array_equal(np.isfinite(rounded), np.isfinite(value)):
            return value  # fitting it names the element that overflows
        self.note(f"{name} was converted from {value.dtype} to {tensor.dtype}")
        return rounded
