"""The outputs' figures, the user's limits on them, and the advice."""

import json
from dataclasses import replace

import numpy as np
import pytest

import difftest
from difftest.ops.interpreter import Interpreter
from difftest.report.conversion import conversion_lines
from difftest.reproducer.replay import replay
from tests.conversion.nets import Net, mlp, normal

SAMPLE = normal(64, 32, seed=11)


def divergence(converted, source):
    logits = [Interpreter(net.graph()).run([SAMPLE])[0].astype(float) for net in (source, converted)]
    p, q = (np.exp(item) / np.exp(item).sum(axis=1, keepdims=True) for item in logits)
    return np.sum(p * np.log(p / q), axis=1).mean(), np.mean(p.argmax(axis=1) == q.argmax(axis=1))


def test_logits_get_top1_and_kl_and_an_embedding_only_a_cosine(compare):
    nets = mlp(4, rows=64), mlp(rows=64)
    (figures,) = compare(*nets, [SAMPLE])[0].figures
    assert (figures.kl_divergence, figures.top1_agreement) == pytest.approx(divergence(*nets), rel=1e-3)
    nets = (mlp(bits, name="embedding") for bits in (4, None))
    comparison, _ = compare(*nets, max_kl=1)
    assert comparison.figures[0].kl_divergence is None and 0.9 < comparison.figures[0].cosine < 1
    assert comparison.verdict == "undecided" and "--max-kl was not checked" in comparison.reason


def test_the_limits_decide_on_either_side_of_the_figures(compare):
    nets = mlp(4, rows=64), mlp(rows=64)
    kl, top1 = divergence(*nets)
    for limits, fails in [
        *(({"max_kl": kl * factor}, factor < 1) for factor in (0.99, 1.01)),
        *(({"min_top1": top1 + step}, step > 0) for step in (0, 0.001)),
    ]:
        assert compare(*nets, [SAMPLE], **limits)[0].verdict.failed == fails


def encoder(bits=None, zeroes_padding=False, cached=False):
    net = Net()
    tokens, mask = (net.input([1, 8], "int64", name) for name in ("input_ids", "attention_mask"))
    value = net.dense(
        "dense", net.op("Gather", [normal(50, 32), tokens], None, "float32"), normal(32, 32), bits
    )
    kept = net.op("Cast", [net.op("Unsqueeze", [mask, np.int64([2])])], None, "float32", to=1)
    for at in range(4 if cached else 0):
        net.ending(net.op("Tanh", [value]), f"present.{at}.key")
    return net.ending(net.op("Mul", [value, kept]) if zeroes_padding else value, "last_hidden_state")


def test_padded_positions_are_left_out(compare):
    sample = np.arange(8)[None], np.int64([[1, 1, 1, 0, 0, 0, 0, 0]])
    comparison, _ = compare(encoder(8, zeroes_padding=True), encoder(), [sample])
    assert comparison.verdict == "rounding" and comparison.figures[0].sqnr_db > 40


def test_main_outputs_come_first_and_caches_take_one_line(compare):
    lines = conversion_lines(compare(encoder(8, cached=True), encoder(cached=True))[0])
    assert (
        "last_hidden_state" in lines[1] and "caches (4)" in lines[2] and "present" not in "".join(lines[3:])
    )


def test_a_sample_needs_only_its_token_ids_under_the_name_in_the_source(tmp_path):
    pytest.importorskip("onnx")
    converted = encoder(8)
    converted.tensors[:2] = [
        replace(item, name=f"args_{at}") for at, item in enumerate(converted.tensors[:2])
    ]
    files = converted.save(tmp_path / "int8.onnx"), encoder().save(tmp_path / "source.onnx")
    options = {"backends": ["reference"], "cases": 0, "out": tmp_path / "out"}
    result = difftest.check(files[0], against=files[1], data={"input_ids": np.arange(8)}, **options)
    assert result.passed and result.models[0].comparisons[-1].recorded_cases == 1


@pytest.mark.parametrize("layers", [5, 90])
def test_the_advice_follows_the_effect_and_foretells_the_result(compare, layers):
    best = layers // 2 + 1

    def net(bits):
        return mlp(bits, layers, lambda at, weights: np.linalg.qr(weights)[0], "Identity", 64)

    bits = [3 if at == best else 8 for at in range(layers)]
    comparison, _ = compare(net(bits), net(None), [SAMPLE], advises=True)
    first = comparison.advice.layers[0]
    assert comparison.keep_in_float[0] == first.node == f"dense{best}"
    bits[best] = None
    assert first.loss_with_earlier == pytest.approx(divergence(net(bits), net(None))[0], rel=0.3)
    assert first.added_bytes == 32 * 32 * 3 - 32 * 4
    assert json.loads(conversion_lines(comparison)[-1].partition("=")[2]) == list(
        comparison.keep_in_float[:5]
    )


def test_a_noisy_layer_with_little_effect_is_not_advised_first(compare):
    def branches(quiet, loud):
        net = Net()
        value = net.input([64, 32])
        small = net.dense("quiet", value, normal(32, 32) / 100, quiet)
        return net.ending(net.op("Add", [small, net.dense("loud", value, normal(32, 32, seed=1), loud)]))

    comparison, _ = compare(branches(4, 6), branches(None, None), [SAMPLE], advises=True)
    assert min(comparison.layers, key=lambda layer: layer.local_sqnr_db).node == "quiet"
    assert comparison.keep_in_float[0] == "loud"


def test_a_runtime_has_figures_of_its_own_and_is_held_to_the_limits(tmp_path):
    """ONNX Runtime's own settings round the activations of a 4-bit product to 8 bits."""
    pytest.importorskip("onnxruntime")

    def product(is_packed):
        net, levels = Net(), np.random.default_rng(0).integers(16, size=(32, 64), dtype=np.uint8)
        value = net.input([16, 64])
        if not is_packed:
            return net.ending(
                net.op("MatMul", [value, np.ascontiguousarray(levels.T.astype(np.float32) - 8)])
            )
        operands = [
            value,
            (levels[:, ::2] | levels[:, 1::2] << 4).reshape(32, 2, 16),
            np.ones(64, np.float32),
        ]
        options = {"K": 64, "N": 32, "bits": 4, "block_size": 32, "accuracy_level": 4}
        return net.ending(net.op("com.microsoft.MatMulNBits", operands, **options))

    files = [product(is_packed).save(tmp_path / f"{is_packed}.onnx") for is_packed in (True, False)]
    options = {"backends": ["onnxruntime"], "cases": 2, "seed": 1, "out": tmp_path / "out"}
    (model,) = difftest.check(files[0], against=files[1], min_sqnr=80, **options).models
    (comparison,) = (item for item in model.comparisons if item.figures)
    ratios = {item.lane.partition(":")[0]: item.sqnr_db for item in comparison.figures}
    assert ratios["onnxruntime"] < 80 < ratios["reference"]
    (finding,) = model.findings
    assert finding.lane == "converted" and "as onnxruntime:" in finding.summary
    assert replay(tmp_path / finding.repro).now is not None
