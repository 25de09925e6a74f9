"""Correct algorithms pass the tests of a float result's errors, and small systematic faults do not."""

import numpy as np
import pytest

from benchmarks.margins import DTYPES, expected, margins
from difftest.ops.kernels.attention import Scoring, attend
from difftest.ops.kernels.convolution import convolution
from difftest.ops.kernels.products import Weights, matmul
from difftest.ops.kernels.softmax import softmax
from difftest.ops.kernels.tracking import Estimate, Tracker, tracked
from difftest.ops.kernels.windows import Window

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(32, 4096)).astype("f2"), (RANDOM.normal(size=(64, 4096)) / 64).astype("f2")


@pytest.mark.parametrize("width", [64, pytest.param(4096, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_correct_algorithms_pass(dtype, width):
    found = list(margins(dtype, width))
    assert len(found) > 50
    assert [(name, data) for name, data, margin in found if margin < 1] == []


def test_weights_rounded_to_float16_are_caught_in_a_float32_sum_of_4096_terms():
    x, weights = (RANDOM.normal(size=shape).astype("f4") for shape in ([1, 4096], [8, 4096]))
    own = expected(matmul(x.astype("f8"), Weights(weights)), "float32")
    assert not own.violations(x @ weights.T).any()
    assert own.violations(x @ weights.astype("f2").astype("f4").T).any()


def test_they_are_caught_in_a_convolution_that_may_use_tiles_too():
    x, weights = (RANDOM.normal(size=shape).astype("f4") for shape in ([1, 8, 8, 456], [8, 3, 3, 456]))
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    right, wrong = (
        convolution(window, x.astype("f8"), Weights(own), None) for own in (weights, weights.astype("f2"))
    )
    assert expected(right, "float32").violations(wrong.value.astype("f4")).any()


def in_one_channel(exact, allowed):
    return exact + 0.8 * allowed * (np.arange(64) == 5) * (-1.0) ** np.arange(32)[:, None]


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (
            lambda exact, allowed: exact + np.clip(exact / 10, -0.9 * allowed, 0.9 * allowed),
            "gain is too high",
        ),
        (lambda exact, allowed: exact - 0.4 * allowed, "mean error is too low"),
        (
            lambda exact, allowed: exact + 0.8 * allowed * RANDOM.choice([-1, 1], exact.shape),
            "typical error is",
        ),
        (in_one_channel, "typical error in a row or channel"),
    ],
)
def test_errors_that_each_element_may_have_are_too_large_together(fault, says):
    own = expected(matmul(X.astype("f8"), Weights(WEIGHTS)), "float16")
    actual = fault(own.exact, own.allowed)
    assert (np.abs(actual - own.exact) < own.allowed).all()
    assert own.violations(actual).any() and says in own.limits(actual)[1]


def test_an_exponential_near_the_least_normal_number_may_lose_its_flushed_part():
    own = expected(softmax(np.array([-85.13682, 0.0])), "float32")
    assert not own.violations(np.float32([2.0**-123, 1])).any()
    assert own.violations(np.float32([2.0**-121, 1])).any()


def test_equal_results_count_once():
    own = expected(matmul(X[:1].repeat(500, 0).astype("f8"), Weights(WEIGHTS[:1])), "float16")
    assert not own.violations(own.exact + 0.9 * own.allowed).any()


def test_scores_may_all_be_rounded_as_far_as_a_large_mask_takes_them():
    query, key, value = (RANDOM.normal(size=(1, 1, count, 8)).astype("f4") for count in (500, 3, 3))
    scores = query @ key.swapaxes(2, 3) + np.float32(-10000)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    operands, scoring = (
        [Estimate(item.astype("f8")) for item in (query, key, value)],
        Scoring(1.0, 0, (-10000.0,)),
    )
    (result,) = tracked(lambda arithmetic: [attend(Tracker(arithmetic), *operands, scoring).output])
    assert not expected(result, "float32").violations(weights / weights.sum(-1, keepdims=True) @ value).any()
