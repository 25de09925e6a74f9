"""How many times larger the errors of correct algorithms could be before they are called wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from difftest.formats.graph import Array, Tensor
from difftest.formats.storage import numpy_dtype
from difftest.ops.arithmetic import OF_DTYPE
from difftest.ops.exact import Exact
from difftest.ops.kernels.attention import Scoring, attend
from difftest.ops.kernels.convolution import convolution
from difftest.ops.kernels.normalization import rms_normalize, standardize
from difftest.ops.kernels.products import Weights, matmul
from difftest.ops.kernels.softmax import softmax
from difftest.ops.kernels.tracking import Estimate, Tracker, tracked
from difftest.ops.kernels.windows import Window
from difftest.ops.rounding import Expectation, expectation

from . import Ratio
from . import _algorithms as algorithms

DTYPES = ("float32", "float16", "bfloat16")
_FACTORS = (1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16)
_EPSILON = 2.0**-10
_DATA: dict[str, Callable[[Array], Array]] = {
    "normal": lambda noise: noise,
    "rectified": lambda noise: np.maximum(noise, 0),
    "constant": lambda noise: np.full(noise.shape, 0.7),
    "ramp": lambda noise: np.linspace(-1, 1, noise.size).reshape(noise.shape),
    "two values": lambda noise: np.where(noise > 0, 0.7, -0.3),
    "heavy tails": lambda noise: noise * np.exp(np.roll(noise, 1)) / 4,
}


def expected(result: Exact, dtype: str) -> Expectation:
    with np.errstate(all="ignore"):
        return expectation(result, Tensor("", dtype, result.value.shape), OF_DTYPE[dtype])


def margin(result: Exact, actual: Array) -> float:
    """Returns 0 if `actual` is called wrong as it is."""
    own = expected(result, actual.dtype.name)
    error = actual.astype(np.float64) - own.exact
    failing = (at for at, factor in enumerate(_FACTORS) if own.violations(own.exact + factor * error).any())
    return float((0, *_FACTORS)[next(failing, len(_FACTORS))])


def margins(dtype: str, width: int) -> Iterator[tuple[str, str, float]]:
    """Yields each algorithm with each kind of data. Its sums have `width` terms, and half as many keys."""
    for kind, shaped in _DATA.items():
        random = np.random.default_rng(0)

        def draw(
            *shape: int, own: Callable[[Array], Array] = shaped, random: np.random.Generator = random
        ) -> Array:
            return own(random.normal(size=shape)).astype(numpy_dtype(dtype))

        with np.errstate(all="ignore"):
            for name, result, actual in _pairs(draw, partial(draw, own=np.asarray), width):
                yield name, kind, margin(result, actual)


def _pairs(
    data: Callable[..., Array], noise: Callable[..., Array], width: int
) -> Iterator[tuple[str, Exact, Array]]:
    x = data(8, width)
    dtype, wide, one = x.dtype, x.astype(np.float64), np.ones(())
    weights = noise(16, width) * dtype.type(width**-0.5)
    adders = {"in blocks": algorithms.in_blocks, "pairwise": algorithms.pairwise}
    if width <= OF_DTYPE[dtype.name].longest_sum:
        adders["one by one"] = algorithms.one_by_one
    for order, add in adders.items():
        yield f"dense, {order}", matmul(wide, Weights(weights)), algorithms.dense(add, x, weights)
        yield (
            f"RMS norm, {order}",
            rms_normalize(wide, one, None, _EPSILON),
            algorithms.rms_norm(add, x, _EPSILON),
        )
    normalized = standardize(wide, (1,), one, 0 * one, _EPSILON)
    yield (
        "variance in one pass",
        normalized,
        algorithms.layer_norm_in_one_pass(algorithms.pairwise, x, _EPSILON),
    )
    hybrid = matmul(wide, Weights(weights), hybrid=True)
    yield "rows quantised to 8 bits", hybrid, algorithms.dense_by_quantized_rows(x, weights)
    yield "online softmax", softmax(wide), algorithms.online_softmax(x, max(width // 64, 8))
    head = data(4, 64), data(width // 2, 64), data(width // 2, 64)
    query, key, value = (Estimate(item.astype(np.float64)[None, None]) for item in head)
    (attended,) = tracked(lambda item: [attend(Tracker(item), query, key, value, Scoring()).output])
    yield "online attention", attended, algorithms.online_attention(*head)[None, None]
    channels, window = max(width // 16, 8), Window((3, 3), (1, 1), (1, 1), ((0, 0), (0, 0)))
    image, filters = data(1, 14, 14, channels), noise(8, 3, 3, channels) * dtype.type((9 * channels) ** -0.5)
    convolved = convolution(window, image.astype(np.float64), Weights(filters), None)
    for tile in {"float32": (2, 4, 6), "float16": (2, 4), "bfloat16": (2,)}[dtype.name]:
        yield f"Winograd, tiles of {tile}", convolved, algorithms.winograd(image, filters, tile)


def measure() -> Iterator[Ratio]:
    for dtype in DTYPES:
        least: dict[str, float] = {}
        for width in (64, 768, 4096):
            for name, _, found in margins(dtype, width):
                least[name] = min(found, least.get(name, np.inf))
        yield from (Ratio(f"{dtype}, {name}", found, at_least=1) for name, found in least.items())
