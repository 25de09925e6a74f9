"""The elements of each family of types: their special values, distributions and limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Tensor
from ..formats.storage import integer_range, is_float, numpy_dtype
from ..ops.inputs.domain import Domain
from .noise import Noise
from .recipes import Fill, Recipe, Sign

ORDINARY_FLOAT = 1024.0
ORDINARY_INTEGER = 1024  # a product of three stays within 32 bits


def float_info(dtype: str) -> np.finfo[Any]:
    if dtype != "bfloat16":
        return np.finfo(numpy_dtype(dtype))
    import ml_dtypes  # slow to import

    info: np.finfo[Any] = ml_dtypes.finfo(numpy_dtype(dtype))  # type: ignore[no-untyped-call]
    return info


def repeated(values: Array, count: int) -> Array:
    """Repeats `values` to `count` elements. Faster than np.resize, which loops in Python for each repeat."""
    return np.tile(values.reshape(-1), -(-count // values.size))[:count]


class Elements:
    """Makes flat arrays of one type within one domain."""

    dtype: np.dtype[Any]
    specials: Array
    first_pairs: Sequence[tuple[Any, Any]] = ()

    def spread(self, recipe: Recipe, count: int, noise: Noise) -> Array:
        raise NotImplementedError

    def confine(self, values: Array, noise: Noise) -> Array:
        """Moves the elements that are outside the domain into it."""
        return values

    def blank(self, count: int) -> Array:
        return np.zeros(count, self.dtype)

    @cached_property
    def pairs(self) -> Array:
        """Every pair of special values, as two rows. The pairs most likely to find a fault come first."""
        count = len(self.specials)
        left = np.tile(np.arange(count), count)
        right = (left + np.repeat(np.arange(count), count)) % count
        first = np.array(self.first_pairs, self.dtype).reshape(-1, 2).T
        return np.concatenate([first, self.specials[np.stack([left, right])]], axis=1)


class Floats(Elements):
    def __init__(self, dtype: str, domain: Domain, extreme: bool) -> None:
        self.dtype = numpy_dtype(dtype)
        self._work = np.dtype(np.float64 if dtype == "float64" else np.float32)
        self._domain, self._extreme = domain, extreme
        self._info = info = float_info(dtype)
        largest, subnormal, normal = float(info.max), float(info.smallest_subnormal), float(info.tiny)
        self._most = min(domain.most, largest if extreme else ORDINARY_FLOAT)
        self._bounded = bool(np.any(np.isfinite(domain.low)) or np.any(np.isfinite(domain.high)))
        ceiling = math.inf if extreme else largest
        self._low = self._inward(np.maximum(domain.low, -ceiling), math.inf)
        self._high = self._inward(np.minimum(domain.high, ceiling), -math.inf)
        if domain.given and np.any(self._low > self._high):
            raise UsageError(f"it contains no {dtype} value")
        self._spans = (domain.given or domain.whole) & np.isfinite(domain.low) & np.isfinite(domain.high)
        specials = [0.0, 1.0, -1.0, -0.0, 0.5, -0.5, 2.0, 2.5, -1.5, 6.0, -3.0, 3.0, 1.5, -2.5, -2.0]
        specials = [value for value in specials if abs(value) <= self._most]
        if self._most < ORDINARY_FLOAT and not extreme:
            specials[1:1] = [end for end in (self._most, -self._most) if end not in specials]
        if extreme:
            nan, inf, big = math.nan, math.inf, min(1e10, largest / 2)
            specials = [nan, inf, -inf, big, -big, largest, -largest, subnormal, -subnormal, *specials[:4]]
            specials += [normal, -normal / 2, min(2.0**31, big), -min(2.0**31, big), min(1e20, big), 89, -104]
            self.first_pairs = [(nan, 1), (inf, -inf), (big, nan), (largest, largest), (subnormal, big)]
            self.first_pairs += [(-inf, subnormal), (-largest, inf), (0, 0), (inf, 0), (-big, -largest)]
        if self._bounded:
            low, high = float(np.max(self._low)), float(np.min(self._high))
            edges = [edge for edge in (low, high) if domain.given or abs(edge) <= self._most]
            specials = [value for value in specials if low <= value <= high]
            place = len(specials) if extreme else 1
            finite = [edge for edge in edges if abs(edge) < largest]
            specials[place:place] = finite or [min(max(0, low), high)]
        self.specials = np.array(specials, self.dtype)

    def _inward(self, bound: Array, direction: float) -> Array:
        """Returns the value of this type that is nearest to `bound` on its inner side."""
        near = np.asarray(bound).astype(self.dtype)
        wide = near.astype(np.float64)
        outside = wide < bound if direction > 0 else wide > bound
        return np.where(outside, np.nextafter(near, np.array(direction, self.dtype)), near).astype(self._work)

    def spread(self, recipe: Recipe, count: int, noise: Noise) -> Array:
        values = noise.pattern(recipe, count).astype(self._work, copy=False)
        if self._work == np.float64:
            values *= 1 - np.abs(noise.uniform(count)).astype(np.float64) * 2.0**-24  # fills the mantissa
        reach = 3 if recipe.fill is Fill.BELL else 1
        dense = recipe.fill in (Fill.UNIFORM, Fill.BELL, Fill.RAMP, Fill.CONSTANT)
        if self._extreme and recipe.fill is Fill.MIXED:
            exponents = noise.below(count, self._info.maxexp - self._info.minexp) + self._info.minexp
            # Half of the exponents are in the range where argument reduction and conversion to integers break
            # down.
            middling = np.minimum(noise.below(count, 40), self._info.maxexp - 1)
            values = np.ldexp(values, np.where(noise.below(count, 2), exponents, middling))
        elif self._extreme and recipe.exponent >= 10:
            values *= float(self._info.max) / reach
        elif self._extreme and recipe.exponent <= -12:
            values *= float(self._info.tiny)
        elif self._extreme and recipe.fill is Fill.CONSTANT:
            return np.repeat(self.specials[noise.below(1, len(self.specials))], count)
        elif self._spans.any() and dense and recipe.exponent >= 0 and recipe.sign is Sign.ANY:
            values = np.where(self._spans, self._across(values / reach), values)
        else:
            values *= min(self._domain.unit * 2.0**recipe.exponent, self._most / reach)
        if recipe.fill in (Fill.WHOLE, Fill.HALVES):
            steps = 1 if recipe.fill is Fill.WHOLE else 2
            values = np.rint(values * steps) / steps
        return values.astype(self.dtype, copy=False)

    def _across(self, unit: Array) -> Array:
        low, high = self._low / 2, self._high / 2
        return np.asarray((low + high) + (high - low) * unit)

    def confine(self, values: Array, noise: Noise) -> Array:
        domain = self._domain
        if not (self._bounded or domain.least or domain.whole or domain.most < math.inf):
            return values
        wide = values.astype(self._work)
        if domain.most < math.inf:
            wide = np.clip(wide, -domain.most, domain.most)
        if domain.least:
            wide = np.where(wide == 0, min(1, domain.most), wide)
            wide = np.copysign(np.maximum(np.abs(wide), domain.least), wide)
        if self._bounded:
            low, high = self._low, self._high
            wide = np.where((wide >= low) & (wide <= high), wide, -wide)
            inside = (wide >= low) & (wide <= high)
            if not inside.all():
                wide = np.where(inside, wide, self._inside(wide, noise))
        if domain.whole:
            wide = np.clip(np.rint(wide) + 0, self._low, self._high)
        return wide.astype(self.dtype, copy=False)

    def _inside(self, strays: Array, noise: Noise) -> Array:
        """Returns replacements within the bounds for `strays`, which lie outside them.

        Each is its own magnitude away from the bound nearer to zero, or anywhere inside if that does not fit.
        """
        low, high = self._low, self._high
        size = np.where(np.isfinite(strays), np.abs(strays), 1)
        moved = np.where(np.abs(low) <= np.abs(high), low + size, high - size)
        anywhere = np.nan_to_num(self._across(noise.uniform(len(strays))))
        return np.asarray(np.clip(np.where((moved >= low) & (moved <= high), moved, anywhere), low, high))


class Integers(Elements):
    """Makes integer elements, and booleans as 0 and 1."""

    def __init__(self, tensor: Tensor, domain: Domain, extreme: bool) -> None:
        self.dtype = numpy_dtype(tensor.dtype)
        self._work = np.dtype(np.uint64 if tensor.dtype == "uint64" else np.int64)
        least, most = (0, 1) if tensor.dtype == "bool" else integer_range(tensor.dtype)
        quantization = tensor.quantization
        self._quantized = quantization is not None and len(quantization.scales) > 0
        zero = int(quantization.zero_points[0]) if quantization and self._quantized else 0
        self._zero = zero = min(max(zero, least), most)
        self._extreme, self._nonzero = extreme, domain.least > 0
        reach = domain.most
        if not (self._quantized or extreme or most < 2**16):
            reach = min(reach, ORDINARY_INTEGER)

        def limits(low: float, high: float) -> tuple[int, int]:
            bottom = least if low <= least else most if low >= most else math.ceil(low)
            top = most if high >= most else least if high <= least else math.floor(high)
            if bottom > top and domain.given:
                raise UsageError(f"it contains no {tensor.dtype} value")
            if reach < math.inf and not (math.isfinite(high - low) and (domain.given or domain.structural)):
                centre = min(max(zero, bottom), top)
                bottom, top = max(bottom, centre - math.ceil(reach)), min(top, centre + math.ceil(reach))
            return bottom, max(bottom, top)

        lows, highs = np.broadcast_arrays(np.atleast_1d(domain.low), np.atleast_1d(domain.high))
        table = np.array(list(map(limits, lows.tolist(), highs.tolist())) or [(0, 0)], self._work)
        self._low, self._high = table.T
        low, high = int(self._low.min()), int(self._high.max())
        self._is_whole_type = len(table) == 1 and high - low + 1 == 256**self.dtype.itemsize
        self._centre, self._reach = min(max(zero, low), high), max(high - zero, zero - low)
        # These types and ranges are covered in full, whereas plain integers are kept mostly small.
        self._spans = self._quantized or domain.structural or domain.given or extreme or most < 256
        self._lowest, self._highest = low, high
        specials = [zero, high, low, zero + 1, zero - 1, zero + 2, zero - 2, high - 1, low + 1, 0]
        if extreme:
            powers = (7, 8, 15, 16, 24, 31, 32, 53)
            specials += [
                value for power in powers for value in (2**power + (power in (24, 53)), -(2**power) - 1)
            ]
            pairs = [
                (low, -1),
                (-1, low),
                (high, high),
                (low, low),
                (high, 1),
                (low, 1),
                (0, low),
                (low, high),
            ]
            self.first_pairs = [pair for pair in pairs if low <= min(pair) and max(pair) <= high]
        self.specials = np.array(
            [value for value in dict.fromkeys(specials) if low <= value <= high], self.dtype
        )

    def blank(self, count: int) -> Array:
        return np.full(count, self._centre, self.dtype)

    def spread(self, recipe: Recipe, count: int, noise: Noise) -> Array:
        fill, exponent = recipe.fill, recipe.exponent
        if fill is Fill.ZEROS:
            return self.blank(count)
        if self._spans and exponent >= 0 and recipe.sign is Sign.ANY:
            if fill is Fill.CONSTANT:
                return repeated(self._anywhere(len(self._low), noise), count)
            if fill is Fill.UNIFORM or (fill is Fill.BELL and self._highest - self._lowest < 16):
                return self._anywhere(count, noise)
        if fill in (Fill.WHOLE, Fill.HALVES):
            scale = 2.0 ** max(exponent, 1)
        elif self._spans:
            scale = max(self._reach * 2.0 ** min(exponent, 0) / (3 if fill is Fill.BELL else 1), 1.5)
        else:
            scale = self._reach if exponent >= 10 else max(8 * 2.0**exponent, 1.5)
        if fill is Fill.MIXED and self._spans and self._reach < 2**12:
            recipe = replace(recipe, fill=Fill.BELL)  # twelve octaves would leave mostly zeros
        steps = noise.pattern(recipe, count)
        if self._reach >= 2**22 or abs(self._centre) >= 2**22:
            steps = steps.astype(np.float64)
        steps *= min(scale, self._reach)
        if recipe.sign is not Sign.ANY:
            steps += 0.51 if recipe.sign is Sign.POSITIVE else -0.51
        if self._centre in (self._lowest, self._highest) and recipe.sign is Sign.ANY:
            steps = np.abs(steps) if self._centre == self._lowest else -np.abs(steps)
        np.rint(steps, out=steps)
        steps += self._centre
        # The largest 64-bit integers round up as floats, which would overflow the type.
        top = self._highest if self._highest < 2**53 else math.nextafter(self._highest, 0)
        return np.asarray(np.clip(steps, self._lowest, top, out=steps).astype(self.dtype))

    def _anywhere(self, count: int, noise: Noise) -> Array:
        if self._is_whole_type:
            return noise.bits(count, self.dtype)
        low, words = self._low.view(np.uint64), noise.bits(count, "uint64")
        span = self._high.view(np.uint64) - low + np.uint64(1)
        return np.asarray((low + words % span).view(self._work).astype(self.dtype))

    def confine(self, values: Array, noise: Noise) -> Array:
        if not self._is_whole_type:
            outside = (values < self._low) | (values > self._high)
            if outside.any():
                values = np.where(outside, self._anywhere(len(values), noise), values)
        if self._nonzero:
            above, below = min(self._zero + 1, self._highest), max(self._zero - 1, self._lowest)
            other = np.where(
                self._high > self._zero, above, np.where(self._low < self._zero, below, self._zero)
            )
            values = np.where(values == self._zero, other.astype(self.dtype), values)
        return values


class Complexes(Elements):
    """Makes complex elements. The domain applies to both the real and the imaginary part."""

    def __init__(self, dtype: str, domain: Domain, extreme: bool) -> None:
        self.dtype = numpy_dtype(dtype)
        self._parts = Floats("float32" if dtype == "complex64" else "float64", domain.for_any_size(), extreme)
        parts = self._parts.specials
        real, imaginary = np.tile(parts, 2), np.concatenate([np.zeros_like(parts), np.roll(parts, 1)])
        self.specials = np.stack([real, imaginary], axis=1).view(self.dtype).reshape(-1)

    def spread(self, recipe: Recipe, count: int, noise: Noise) -> Array:
        return self._parts.spread(recipe, 2 * count, noise).view(self.dtype)

    def confine(self, values: Array, noise: Noise) -> Array:
        return self._parts.confine(values.view(self._parts.dtype), noise).view(self.dtype)


class Strings(Elements):
    """Makes string elements. No string ends in a zero byte, because NumPy would drop it."""

    def __init__(self, extreme: bool) -> None:
        specials = [b"", b"a", b" ", b"0", b"A", b"the", b"two words", b"-1.5", "é".encode(), "語".encode()]
        if extreme:
            specials = [b"\xff\xfe", b"a\0b", b"x" * 300, b"\n", b"%s", "\U0001f600".encode(), *specials]
        self.specials = np.array(specials, "S")
        self.dtype = self.specials.dtype

    def spread(self, recipe: Recipe, count: int, noise: Noise) -> Array:
        if recipe.fill is Fill.ZEROS:
            return self.blank(count)
        words = 1 if recipe.fill is Fill.CONSTANT else count
        alphabet, longest = (2, 2) if recipe.fill in (Fill.WHOLE, Fill.HALVES) else (26, 8)
        letters = (noise.below(words * longest, alphabet) + ord("a")).astype(np.uint8).reshape(words, longest)
        letters[np.arange(longest) > noise.below(words, longest)[:, None]] = 0
        return np.resize(letters.view(f"S{longest}").astype(self.dtype), count)


def elements_of(tensor: Tensor, domain: Domain, extreme: bool) -> Elements:
    """Returns the `Elements` for a tensor. Raises UsageError if the user's range has no value of its type."""
    with np.errstate(all="ignore"):
        if is_float(tensor.dtype):
            return Floats(tensor.dtype, domain, extreme)
        if tensor.dtype.startswith("complex"):
            return Complexes(tensor.dtype, domain, extreme)
        return Strings(extreme) if tensor.dtype == "string" else Integers(tensor, domain, extreme)
