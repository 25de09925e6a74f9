"""Each layer is held to its own arithmetic, an alarm needs an effect, and a cause needs a test."""

import numpy as np
import pytest

from difftest.build import ModelBuilder, quantized
from tests.conversion.nets import Net, mlp, normal


def second(change):
    return lambda at, weights: np.ascontiguousarray(change(weights)) if at == 1 else weights


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_rounding_alone_passes(compare, bits):
    assert compare(mlp(bits), mlp(), [normal(16, 32)])[0].verdict == ("rounding" if bits else "identical")


@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize(
    ("fault", "node", "cause"),
    [
        ({"change": second(np.transpose)}, "dense1", "cause: a transposed weight"),
        (
            {"change": second(lambda weights: weights * -3)},
            "dense1",
            "cause: a scale: its result is -3.00 times",
        ),
        ({"change": second(lambda weights: normal(32, 32, seed=9))}, "dense1", "cause: other constants"),
        ({"activation": ["Tanh", None, None]}, "act1", "cause: the Tanh was dropped"),
        ({"activation": ["Tanh", "Sigmoid", None]}, "act1", "the cause is not known"),
    ],
)
def test_a_fault_is_blamed_on_its_node_with_a_cause_that_was_tested(compare, bits, fault, node, cause):
    source = mlp(change=lambda at, weights: weights * 2)
    change = fault.get("change", lambda at, weights: weights)
    comparison, found = compare(
        mlp(bits, **fault | {"change": lambda at, weights: change(at, weights * 2)}), source
    )
    assert found.blame.named_as.node == node and cause in comparison.reason
    assert [layer.node for layer in comparison.layers if layer.is_blamed] == [node]


def test_an_error_of_a_hundredth_fails_in_float32_and_is_lost_in_four_bits(compare):
    change = second(lambda weights: weights * 1.01)
    assert compare(mlp(change=change), mlp())[0].verdict == "mismatch"
    assert compare(mlp(4, change=change), mlp())[0].verdict == "rounding"
    assert compare(mlp(change=change), mlp(), min_layer_sqnr=30)[0].verdict == "rounding"


def test_two_broken_layers_are_both_found(compare):
    found = compare(
        mlp(layers=6, change=lambda at, weights: weights.T.copy() if at in (1, 4) else weights), mlp(layers=6)
    )[1]
    assert (found.blame.site.position, [site.position for site in found.blame.also_at]) == (2, [8])


@pytest.mark.parametrize("spread", [0.05, 1.0])
@pytest.mark.parametrize("bits", [None, 8, 4])
def test_a_scaling_that_the_next_weights_undo_is_healthy(compare, spread, bits):
    def smoothed(factors, bits):
        net = Net()
        value = net.op("Mul", [net.op("Tanh", [net.input([16, 32])]), normal(32, seed=5) / factors])
        return net.ending(net.dense("dense", value, normal(32, 32) * factors[:, None], bits))

    factors = np.exp(normal(32, seed=7) * np.float32(spread / 2))
    comparison, _ = compare(smoothed(factors, bits), smoothed(np.ones(32, np.float32), None))
    assert comparison.verdict == "rounding"


@pytest.mark.parametrize("size", [0.003, 0.03, 0.3])
@pytest.mark.parametrize("fuses", [False, True])
def test_a_bias_that_is_lost_in_the_rounding_may_be_fused_or_split_off(compare, size, fuses):
    def biased(is_fused, bits):
        net, bias = Net(), normal(32, seed=3) * np.float32(size)
        operands = [net.input([8, 32]), net.rounded(normal(32, 32) / 6, bits)]
        value = (
            net.op("Gemm", [*operands, bias])
            if is_fused
            else net.op("Add", [net.op("MatMul", operands), bias])
        )
        return net.ending(net.op("Tanh", [value]))

    assert compare(biased(fuses, 4), biased(not fuses, None))[0].verdict == "rounding"


@pytest.mark.parametrize("size", [0.003, 0.01, 0.03, 0.1, 0.3])
@pytest.mark.parametrize("fuses", [False, True])
def test_a_bias_may_be_fused_or_split_off_before_a_quantiser(compare, size, fuses):
    def biased(is_fused, bits):
        net, bias = Net(), normal(32, seed=3) * np.float32(size)
        rounded = (lambda value: net.requantized(value, 5)) if bits else (lambda value: value)
        operands = [net.input([8, 32]), net.rounded(normal(32, 32) / 6, bits)]
        if is_fused:
            value = net.op("Gemm", [*operands, bias])
        else:
            value = net.op("Add", [rounded(net.op("MatMul", operands)), bias])
        return net.ending(net.op("Tanh", [rounded(value)]))

    assert compare(biased(fuses, 8), biased(not fuses, None))[0].verdict == "rounding"


def coarse_onnx(weights, is_quantized):
    net = Net()
    value = net.dense("dense", net.input([16, 32]), weights.T.copy(), 8 if is_quantized else None)
    return net.ending(net.requantized(value, 25) if is_quantized else value)


def coarse_tflite(weights, is_quantized):
    model = ModelBuilder()
    value = model.input([16, 32])
    if is_quantized:
        step = float(np.abs(weights).max() / 127)
        levels = model.constant(np.rint(weights / step).astype(np.int8), quantization=quantized(step))
        value = model.op("QUANTIZE", [value], None, "int8", quantized(5 / 127))
        value = model.op("FULLY_CONNECTED", [value, levels, None], None, "int8", quantized(25 / 127))
        model.output(model.op("DEQUANTIZE", [value], None, "float32"))
    else:
        model.output(model.op("FULLY_CONNECTED", [value, weights, None]))
    return model


@pytest.mark.parametrize("build", [coarse_onnx, coarse_tflite])
def test_a_coarse_quantiser_does_not_hide_wrong_weights(compare, build):
    """The result's rounding gives 25 dB, and the lost weights 14 dB, which is over the minimum."""
    weights, samples = normal(32, 32) / 6, [normal(16, 32, seed=4)]
    source = build(weights, False)
    assert compare(build(weights, True), source, samples)[0].verdict == "rounding"
    comparison, _ = compare(build(weights * (np.arange(32) > 0), True), source, samples)
    assert comparison.verdict == "mismatch" and "cause: other constants" in comparison.reason


def test_a_difference_that_no_output_shows_is_only_noted(compare):
    def shifted(offset):
        net = Net()
        return net.ending(
            net.op("Softmax", [net.op("Add", [net.input([8, 32]), normal(32) + np.float32(offset)])])
        )

    comparison, _ = compare(shifted(0.1), shifted(0))
    assert not comparison.verdict.failed and "did not harm the outputs" in comparison.notes[-1]


def with_range(largest):
    net = Net()
    value = net.dense("dense", net.input([16, 32]), normal(32, 32) / 6)
    return net.ending(net.dense("last", net.requantized(value, largest) if largest else value, normal(32, 8)))


@pytest.mark.parametrize(("largest", "cause"), [(0.3, "cause: clipping"), (300, "cause: too coarse a range")])
def test_calibration_fails_only_on_samples(compare, largest, cause):
    assert cause in compare(with_range(largest), with_range(None), [normal(16, 32)])[0].reason
    comparison, _ = compare(with_range(largest), with_range(None))
    assert comparison.verdict == "rounding" and "calibration was not tested" in comparison.notes[-1]


def test_clipping_counts_although_every_later_range_is_as_narrow(compare):
    def net(largest):
        net = Net()
        value = net.input([16, 32])
        for _ in range(3):
            value = net.op("Mul", [net.requantized(value, largest) if largest else value, np.float32(1.01)])
        return net.ending(value)

    assert 'at its input "t0"' in compare(net(0.3), net(None), [normal(16, 32)])[0].reason


def test_a_quantised_mask_is_named(compare):
    def attending(largest):
        net = Net()
        scores = net.op(
            "Add", [net.dense("scores", net.input([8, 32]), normal(32, 8)), np.float32([0] * 6 + [-1e4] * 2)]
        )
        if largest:
            grid = [np.float32(largest / 255), np.uint8(255)]
            scores = net.op(
                "DequantizeLinear",
                [net.op("QuantizeLinear", [scores, *grid], None, "uint8"), *grid],
                None,
                "float32",
            )
        return net.ending(net.op("Softmax", [scores]))

    assert (
        "an additive mask was quantised"
        in compare(attending(1e4), attending(None), [normal(8, 32)])[0].reason
    )


def test_an_overflow_on_inputs_of_unit_size_fails_without_samples(compare):
    def normalized(dtype):
        net = Net()
        value = net.op(
            "Mul",
            [
                net.op("Cast", [net.input([4, 32])], None, dtype, to={"float16": 10, "float32": 1}[dtype]),
                np.array(300, dtype),
            ],
        )
        squares = net.op("ReduceSum", [net.named("square", "Mul", [value, value]), np.int64([1])])
        return net.ending(net.op("Div", [value, net.op("Sqrt", [squares])]))

    comparison, found = compare(normalized("float16"), normalized("float32"))
    assert found.blame.named_as.node == "square" and "cause: overflow" in comparison.reason


def test_reversed_channels_are_named(compare):
    def convolving(kernel):
        net = Net()
        return net.ending(net.op("Conv", [net.input([1, 3, 8, 8]), np.ascontiguousarray(kernel)]))

    kernel = normal(4, 3, 3, 3)
    assert "the channels are reversed" in compare(convolving(kernel[:, ::-1]), convolving(kernel))[0].reason


def test_large_negative_values_are_no_mask(compare):
    def lowered(offset):
        net = Net()
        return net.ending(net.op("Sub", [net.input([4, 8]), np.float32(offset)]))

    assert compare(lowered(5e4), lowered(2e4))[0].verdict == "mismatch"
