from itertools import islice

import ml_dtypes
import numpy as np
import pytest

from difftest.cases.generation import CaseSource
from difftest.formats.storage import dtype_name, integer_range, numpy_dtype
from difftest.formats.tflite.builder import ModelBuilder, quantized

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
KINDS = ["ordinary", "extreme", "luci"]
pytestmark = pytest.mark.filterwarnings("error")


def generated(dtype, shape, count=100, quantization=None, seed=1, **options):
    """Two inputs, each stacked over the cases."""
    model = ModelBuilder()
    model.output(*(model.input(shape, dtype, quantization) for _ in range(2)))
    cases = list(islice(CaseSource(model.graph(), seed=seed, **options), count))
    for array in (array for case in cases for array in case.inputs):
        assert isinstance(array, np.ndarray) and array.shape == shape and array.flags.c_contiguous
        assert dtype_name(array) == ("string" if dtype == "string" else numpy_dtype(dtype).name)
    return [np.stack([case.inputs[position] for case in cases]) for position in range(2)]


@pytest.mark.parametrize("values", KINDS)
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool", "complex64", "complex128", "string"])
def test_every_type_at_every_size(dtype, values):
    generated(dtype, (0, 3), 5, values=values)
    for shape in ((), (3, 7)):
        x, _ = generated(dtype, shape, 30, values=values)
        assert len({item.tobytes() for item in x}) >= (2 if shape == () else 20)
        if dtype in INTEGERS:
            low, high = integer_range(dtype)
            assert low <= x.min() and x.max() <= high
        if dtype in FLOATS and values != "extreme":
            assert np.abs(x.astype(np.float64)).max() <= 1024


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(1,), (5,), (500,)])
def test_ordinary_floats_hold_the_rare_triggers(shape, seed):
    x, y = generated("float32", shape, seed=seed)
    largest = np.abs(x).max(axis=1)
    assert {0, 1, -1, 0.5, -0.5, 2.5} <= set(x.flat)
    assert ((x == 0) & np.signbit(x)).any() and ((x == y) & (x != 0)).any()
    assert (x < 0).all(axis=1).any() and (x > 0).all(axis=1).any() and (largest == 0).any()
    assert largest.max() > 200 and ((largest > 0) & (largest < 1e-3)).any()
    assert np.mean((largest > 0.1) & (largest < 8)) > 0.4
    assert all(np.isin(x[:, end], (1, -1, 0.5)).any() for end in (0, -1))


def test_the_first_cases_are_rich():
    x, _ = generated("float32", (1000,), 3)
    assert len(set(x[0])) > 990 and len(set(x[1])) > 990 and 4 < len(set(x[2])) < 40


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantised_types_use_their_whole_range(dtype):
    low, high = integer_range(dtype)
    x, _ = generated(dtype, (200,), 30, quantized(0.1, 17))
    assert {low, 17, high} <= set(x.flat) and (x == 17).all(axis=1).any()
    assert np.ptp(x[0].astype(int)) > (high - low) * 0.7


@pytest.mark.parametrize("shape", [(1,), (64,)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_extreme_floats_come_early(dtype, shape):
    x, y = (side.astype(np.float64) for side in generated(dtype, shape, 15, values="extreme"))
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    assert np.isnan(x).any() and np.isnan(y).any() and ((x == np.inf) & (y == -np.inf)).any()
    assert {-np.inf, float(info.max), float(info.smallest_subnormal)} <= set(x.flat)
    assert dtype == "float16" or (np.abs(x / 1e10 - 1) < 0.01).any()


@pytest.mark.parametrize("shape", [(1,), (64,)])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_the_least_integer_meets_minus_one(dtype, shape):
    x, y = generated(dtype, shape, 5, values="extreme")
    low, high = integer_range(dtype)
    assert {(low, -1), (-1, low), (high, high)} <= set(zip(x.flat, y.flat, strict=True))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("float32", -3, 3), ("uint8", 100, 200), ("int16", 0, 100), ("int32", 0, 100), ("bool", 0, 1)],
)
def test_luci_is_uniform(dtype, low, high):
    x, _ = generated(dtype, (2000,), 30, values="luci")
    x = x.astype(float)
    assert low <= x.min() < low + 0.01 and high - 0.01 < x.max() <= high
    assert np.abs(x.mean(axis=1) - (low + high) / 2).max() < (high - low) / 20


@pytest.mark.parametrize("values", KINDS)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        *[(dtype, *ends) for dtype in FLOATS for ends in ((0.1, 0.7), (-5000, -3000), (0, 255), (2, 2))],
        ("float32", -3e38, 3e38),
        ("float64", 1e-300, 1e300),
        ("int8", -7, -2),
        ("int32", 5000, 10**6),
        ("int64", -(2.0**63), 2.0**63),
        ("uint64", 2.0**63, 2.0**64),
        ("bool", 1, 1),
    ],
)
def test_a_range_always_holds_and_is_used_in_full(dtype, low, high, values):
    x = generated(dtype, (50,), 30, values=values, ranges={"0": (low, high)})[0].astype(np.float64)
    margin = (high - low) / 10
    assert low <= x.min() <= low + margin and high - margin <= x.max() <= high
