"""Crops, regions, windows as columns, determinants and short-time spectra."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from difftest.errors import UndefinedError, UnsupportedError
from difftest.formats.files import model_bytes
from difftest.hunt.generation import generate
from difftest.ops.choices import steering
from difftest.ops.interpreter import Interpreter
from tests.ops.onnx.written import Written, check, f32, i64

SQUARE = f32([[[[1, 2], [3, 4]]]])
CROP = """y = Resize<mode = "%s", extrapolation_value = -1.0,
    coordinate_transformation_mode = "tf_crop_and_resize">"""
LARGEST = Written(
    16, 'y = RoiAlign<mode = "max", sampling_ratio = 1>(x, r, i)', x=SQUARE, r=f32([[0, 0, 2, 2]]), i=i64([0])
)


def crop(mode, start, end, count):
    row, region = f32([[0, 10, 20, 30, 40]]), f32([0, start, 1, end])
    return Written(13, CROP % mode + '(x, r, "", n)', x=row, r=region, n=i64([1, count]))


def noise(dtype, *shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


@pytest.mark.parametrize(
    ("model", "right"),
    [
        (crop("linear", 0.25, 0.5, 3), [[10, 15, 20]]),
        (crop("linear", 0.25, 0.5, 1), [[15]]),
        (crop("linear", 1.25, 0.5, 4), [[-1, 40, 30, 20]]),
        (crop("nearest", -0.2, 0.4, 3), [[-1, 0, 20]]),
        (LARGEST, [[[[1]]]]),
        (Written(9, "y = EyeLike<k = 1, dtype = 7>(x)", x=np.zeros((2, 3), "f4")), [[0, 1, 0], [0, 0, 1]]),
        (Written(11, "y = Det(x)", x=SQUARE), [[-2]]),
        (Written(11, "y = Det(x)", x=f32([[0, 2, 0], [0, 0, 3], [4, 0, 0]])), 24),
        (Written(11, "y = Det(x)", x=f32([[0, 1], [0, 2]])), 0),
        (
            Written(
                18,
                "y = Col2Im<pads = [0, 1, 0, 0]>(x, n, b)",
                x=f32([[[1, 2, 3], [10, 20, 30]]]),
                n=i64([1, 3]),
                b=i64([1, 2]),
            ),
            [[[[12, 23, 30]]]],
        ),
        (
            Written(
                19,
                "y = DeformConv(x, w, o, b, m)",
                x=SQUARE,
                w=f32([[[[2]]]]),
                o=f32([[[[0.5, 0], [0, 0.5]], [[0, -0.5], [-9, 0]]]]),
                b=f32([100]),
                m=f32([[[[1, 3], [1, 1]]]]),
            ),
            [[[[104, 109], [100, 104]]]],
        ),
        (
            Written(17, 's = STFT(x, n, "", n) y = Identity(s)', x=f32([[1, 2, 3, 5]]), n=i64(2)),
            [[[[3, 0], [-1, 0]], [[8, 0], [-2, 0]]]],
        ),
    ],
    ids=repr,
)
def test_right_values(model, right):
    check(model, right)


def test_a_spectrum_without_a_frame_length_takes_the_whole_signal():
    assert Written(17, "y = STFT(x, n)", x=f32([[[1], [2]]]), n=i64(1)).run().tolist() == [
        [[[3, 0], [-1, 0]]]
    ]


def test_a_crop_applies_to_an_axis_that_keeps_its_size():
    assert crop("linear", 0, 0.5, 5).run().tolist() == [[0, 5, 10, 15, 20]]


def test_dilated_blocks_fold_along_three_axes():
    x, nodes = f32([[[1], [2], [3], [4]]]), "y = Col2Im<dilations = [1, 1, 2]>(x, n, b)"
    assert Written(18, nodes, x=x, n=i64([1, 1, 3]), b=i64([1, 1, 2])).run().ravel().tolist() == [
        1,
        0,
        2,
        3,
        0,
        4,
    ]


def test_only_a_coordinate_at_the_edge_may_be_extrapolated():
    expected = crop("linear", 0, 1.5, 4).expected()
    assert expected.violations(f32([[-1] * 4])).tolist() == [[True, True, False, False]]


def test_a_crop_by_scales_is_not_judged():
    with pytest.raises(UnsupportedError, match="cropped region"):
        Written(13, CROP % "linear" + "(x, r, s)", x=f32([1, 2]), r=f32([0, 0.5]), s=f32([2])).run()


@pytest.mark.parametrize(("value", "is_right"), [(1, True), (2.5, True), (1.1, False), (2.75, False)])
def test_the_largest_of_a_region_has_two_meanings(value, is_right):
    actual = f32([[[[value]]]])
    assert LARGEST.expected([actual]).violations(actual).any() != is_right


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("name", ["Det", "Col2Im", "DeformConv"])
def test_a_tenth_too_much_is_outside_the_bound(name, dtype):
    operands = {
        "Det": {"x": noise(dtype, 20, 3, 3)},
        "Col2Im": {"x": noise(dtype, 1, 4, 9), "n": i64([4, 4]), "b": i64([2, 2])},
        "DeformConv": {
            "x": noise(dtype, 1, 2, 6, 6),
            "w": noise(dtype, 3, 2, 3, 3),
            "o": noise(dtype, 1, 18, 4, 4),
        },
    }[name]
    expected = Written(19, f"y = {name}({', '.join(operands)})", **operands).expected()
    assert not expected.violations(expected.stored).any()
    assert expected.violations((1.1 * expected.exact).astype(dtype)).mean() > 0.25


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Written(18, "y = Col2Im(x, n, n)", x=noise("f4", 1, 4, 2), n=i64([2, 2])), "does not hold 1 blocks"),
        (Written(19, "y = DeformConv(x, x, x)", x=SQUARE), "offsets"),
        (crop("linear", 0, np.nan, 2), "roi"),
    ],
    ids=repr,
)
def test_calls_without_a_right_answer(model, cause):
    with pytest.raises(UndefinedError, match=cause):
        model.run()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Det", "Col2Im", "DeformConv", "RoiAlign"])
def test_onnx_runtime_is_within_the_bound_of_generated_uses(name):
    runtime, random, compared = pytest.importorskip("onnxruntime"), Random(name), 0
    for _ in range(60):
        graph = generate("onnx", [(name, "float32")], steering(random, Counter())).graph
        ports = graph.subgraphs[0].input_tensors
        if name == "DeformConv" and len(ports[0].shape) != 4:  # which ONNX Runtime lacks
            continue
        dilations = graph.subgraphs[0].operators[0].options.get("dilations", ())
        if name == "Col2Im" and len(dilations) > 2:  # which it gets wrong
            continue
        inputs = [
            np.abs(noise(port.dtype, *port.shape))
            if port.dtype == "int64"
            else 2 * noise(port.dtype, *port.shape, seed=at)
            for at, port in enumerate(ports)
        ]
        if name == "RoiAlign":
            inputs[1:] = [np.sort(np.abs(value)) if value.ndim == 2 else value for value in inputs[1:]]
        actual = runtime.InferenceSession(model_bytes(graph)).run(
            None, {port.name: x for port, x in zip(ports, inputs, strict=True)}
        )

        def execute(step, actual=actual):
            (expected,) = step.expect(observed=actual)
            assert not expected.violations(actual[0]).any(), step.operator.options
            assert expected.violations(actual[0] * 1.01).any() or not actual[0].any()
            return actual

        Interpreter(graph).run(inputs, execute=execute)
        compared += 1
    assert compared >= 10
