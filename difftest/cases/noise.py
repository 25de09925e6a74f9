"""Random arrays that are the same on every machine.

NumPy promises a stable stream only for a bit generator's raw words, and its exp and log differ between
processors. So everything here is made from those words by exactly rounded arithmetic.
"""

from __future__ import annotations

import hashlib
import struct
from functools import cache

import numpy as np

from ..formats.graph import Array
from .recipes import Fill, Recipe, Sign

_SPAN = 2**14  # words made in one step, and also the number of start offsets in a table


@cache
def _tables() -> Array:
    return np.random.PCG64(0).random_raw((2, 2 * _SPAN))


class Noise:
    """A random source that XORs two slices of fixed random tables with a random word.

    This is faster than any bit generator.
    """

    def __init__(self, *seed: int) -> None:
        self._state = repr(seed).encode()

    def bits(self, count: int, dtype: str | np.dtype[np.generic]) -> Array:
        words = np.empty(-(-count * np.dtype(dtype).itemsize // 8), np.uint64)
        first, second = _tables()
        for start in range(0, len(words), _SPAN):
            self._state = hashlib.blake2b(self._state, digest_size=16).digest()
            word, one, other = struct.unpack("<QII", self._state)
            part = words[start : start + _SPAN]
            np.bitwise_xor(first[one % _SPAN :][: len(part)], second[other % _SPAN :][: len(part)], out=part)
            part ^= np.uint64(word)
        return words.view(dtype)[:count]

    def below(self, count: int, limit: int) -> Array:
        """Returns `count` integers in [0, limit). `limit` may be up to a few thousand."""
        return self.bits(count, "uint16").astype(np.int32) * limit >> 16

    def uniform(self, count: int) -> Array:
        """Returns `count` uniform float32 values in [-1, 1]."""
        values = self.bits(count, "int32").astype(np.float32)
        values *= np.float32(2.0**-31)
        return values

    def bell(self, count: int) -> Array:
        """Returns sums of three uniform values.

        They have variance 1, and are several times faster to make than normally distributed values.
        """
        values = self.bits(count, "int8").astype(np.float32)
        values += self.bits(count, "int8")
        values += np.float32(1)
        values *= np.float32(2.0**-7)
        values += self.uniform(count)
        return values

    def powers_of_two(self, count: int, low: int, high: int) -> Array:
        """Returns powers of two from 2**low to 2**high. Both ends must be normal float32 numbers."""
        fields: Array = (self.below(count, high - low + 1) + (low + 127)) << 23
        return fields.view(np.float32)

    def pattern(self, recipe: Recipe, count: int) -> Array:
        """Returns float32 values with the recipe's distribution and sign, at about unit scale."""
        match recipe.fill:
            case Fill.ZEROS:
                return np.zeros(count, np.float32)
            case Fill.CONSTANT:
                values = np.repeat(self.uniform(1), count)
            case Fill.BELL:
                values = self.bell(count)
            case Fill.SPARSE:
                values = self.uniform(count) * (self.bits(count, "uint8") < 48) + np.float32(0)
            case Fill.RAMP:
                start = self.uniform(1)
                start += np.copysign(np.float32(1), start)
                values = start * (np.float32(0.5) - np.arange(count, dtype=np.float32) / np.float32(count))
            case Fill.MIXED:
                values = self.uniform(count) * self.powers_of_two(count, -12, 0)
            case _:
                values = self.uniform(count)
        if recipe.sign is not Sign.ANY:
            np.abs(values, out=values)
        return -values if recipe.sign is Sign.NEGATIVE else values
