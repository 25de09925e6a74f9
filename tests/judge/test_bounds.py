import numpy as np
import pytest

from difftest.formats.tflite.builder import ModelBuilder, quantized
from models.build import loop
from tests.judge.graphs import chain, dense, quantizer, weights, with_unknown_operator


def blamed(model):
    return [(item.kind, item.lane, item.operator and item.operator.name) for item in model.findings]


def test_a_wrong_kernel_is_found_though_the_outputs_agree(judged, twisted):
    backend = twisted("when=lambda node: node.name == 'EXP', result=lambda call: call.y * 1.01")
    model = judged(chain("EXP", "ZEROS_LIKE"), backend)
    assert model.comparisons[0].differing_cases == 0
    assert (model.verdict, blamed(model)) == ("mismatch", [("wrong-value", "npu:copy", "EXP")])


@pytest.mark.parametrize("step", ["FLOOR", "ROUND", "SIGN"])
def test_a_step_that_flips_on_an_allowed_error_is_rounding(judged, step):
    builder = ModelBuilder()
    whole = builder.op("ROUND", [builder.op("ABS", [builder.input([256])])])
    root = builder.op("SQRT", [whole])
    nearly = builder.op("FULLY_CONNECTED", [root, np.diag(np.full(256, 0.1, np.float32)), None], [1, 256])
    back = builder.op("MUL", [builder.op("SQUARE", [nearly]), np.float32(100)])
    builder.output(
        builder.op(step, [builder.op("SUB", [back, whole])]) if step == "SIGN" else builder.op(step, [back])
    )
    model = judged(builder, "litert", "litert-ref")
    assert model.verdict in ("identical", "rounding")
    assert not model.findings


def test_a_flip_that_only_fusion_causes_is_rounding(judged, tampering):
    builder = ModelBuilder()
    tenth = builder.op("MUL", [builder.input([64]), np.float32(0.1)])
    builder.output(builder.op("FLOOR", [builder.op("MUL", [tenth, np.float32(10)])]))
    # Skips the rounding between the two products.
    fused = tampering(
        "if len(ops) == 3: y = [np.floor(x[0].astype('f8') * np.float32(0.1).item() * 10).astype('f4')]"
    )
    model = judged(builder, fused, cases=30)
    assert model.comparisons[0].differing_cases > 0
    assert model.verdict == "rounding"


def test_a_bad_fusion_is_blamed_on_the_operator_that_does_the_work(judged, tampering):
    backend = tampering("if 'MUL ADD' in ' '.join(ops): y[0] += 0.5")
    model = judged(chain("ABS", "NEG", "MUL", "ADD", "NEG"), backend)
    (finding,) = model.findings
    assert [item.name for item in finding.part] == ["MUL", "ADD"]
    assert (finding.operator.index, finding.operator.name) == (2, "MUL")


def test_an_operator_inside_a_loop_is_replayed(judged, tampering):
    body = loop().graph().subgraphs[2]
    name = next(op.name for op in body.operators if op.name != "ADD")
    model = judged(loop(), tampering(f"if ops == [{name!r}]: y[0] = y[0] + 1"))
    (finding,) = model.findings
    assert (finding.operator.subgraph, finding.operator.name) == (2, name)


def test_rounded_weights_in_a_long_sum_are_found_by_sparse_inputs(judged, tampering):
    operands = "interpreter._get_ops_details()[0]['inputs']"
    on_load = f"if ops == ['FULLY_CONNECTED']: w, b = map(interpreter.get_tensor, {operands}[1:])"
    backend = tampering("y = [x[0] @ w.astype('f2').astype('f4').T + b]", on_load)
    model = judged(dense(8192), backend, cases=2, ranges={"0": (1, 2)})
    assert blamed(model) == [("wrong-value", "npu:copy", "FULLY_CONNECTED")]


def test_truncation_is_found_although_it_stays_within_a_step(judged, tampering, standalone):
    backend = tampering("y = [np.trunc(x[0] / np.float32(0.1)).clip(-128, 127).astype('i1')]")
    model = judged(quantizer(), backend)
    (finding,) = model.findings
    assert finding.operator.name == "QUANTIZE"
    assert abs(finding.evidence.actual - finding.evidence.exact) < 1
    assert standalone(finding.repro).returncode == 1


def test_declared_precision_and_bounds_are_honoured_and_shown(judged, tampering):
    half = tampering("y = [np.tanh(x[0].astype('f2')).astype('f4')]")
    assert judged(chain("TANH"), half).verdict == "mismatch"
    declared = judged(chain("TANH"), half, precision={"npu": "fp16"})
    assert (declared.verdict, declared.lanes[1].precision) == ("rounding", "fp16")
    widened = judged(chain("TANH"), half, bounds={"TANH": 0.01})
    assert (widened.verdict, widened.bounds) == ("rounding", {"TANH": 0.01})
    wrong = tampering("y[0] *= 1.05")
    assert judged(chain("TANH"), wrong, precision={"npu": "fp16"}).verdict == "mismatch"


def test_an_operator_that_the_reference_lacks_is_undecided(judged):
    model = judged(with_unknown_operator(), "litert")
    assert model.verdict == "undecided"
    assert "operator 1, FAKE_QUANT" in model.reason
    assert [margin.share is None for margin in model.lanes[1].margins] == [False, True, False]


def test_the_others_are_still_judged_beside_it(judged, tampering):
    model = judged(with_unknown_operator(), tampering("if ops[-1] == 'EXP': y[0] *= 1.001"))
    assert blamed(model) == [("wrong-value", "npu:copy", "EXP")]


def test_it_is_compared_between_lanes_under_the_tolerance(judged, tampering):
    backend = tampering("if ops == ['FAKE_QUANT']: y[0] += 0.01")
    model = judged(with_unknown_operator(), "litert-builtin", backend)
    assert blamed(model) == [("wrong-value", "", "FAKE_QUANT")]
    outvoted = judged(with_unknown_operator(), backend, "litert-builtin", "litert-ref")
    assert blamed(outvoted) == [("wrong-value", "npu:copy", "FAKE_QUANT")]
    assert judged(with_unknown_operator(), "litert-builtin", backend, atol=0.02).verdict == "undecided"


def test_a_lane_that_refuses_parts_is_judged_by_its_taps(judged, tampering):
    on_load = "if len(ops) < 2: raise RuntimeError('whole models only')"
    assert judged(chain("TANH", "EXP"), tampering("", on_load)).verdict == "rounding"
    assert judged(chain("TANH", "EXP"), tampering("y[0] *= 1.01", on_load)).verdict == "mismatch"


@pytest.mark.slow
def test_a_deep_model_without_taps_or_parts_is_undecided_or_wrong_but_never_rounding(judged, tampering):
    on_load = "if len(ops) < 40 or len(made_by) > 1: raise RuntimeError('this model only')"
    deep = chain(*["TANH", "ADD"] * 20)
    assert judged(deep, tampering("", on_load)).verdict == "undecided"
    assert judged(deep, tampering("y[0] *= 1.01", on_load)).verdict == "mismatch"


def test_undefined_results_are_held_against_no_backend(judged, tampering):
    backend = tampering("y[0] = np.nan_to_num(y[0], nan=7)")
    partly = judged(chain("SQRT", "RELU"), backend, ranges={"0": (-1, 1)})
    assert partly.verdict == "undecided" and "gives 7.0, and the reference nan" in partly.reason
    assert partly.comparisons[0].undefined_elements > 0
    wholly = judged(chain("SQRT", "RELU"), backend, ranges={"0": (-2, -1)})
    assert wholly.verdict == "undecided" and "is left open" in wholly.reason
    agreeing = judged(chain("SQRT", "RELU"), tampering("pass"), ranges={"0": (-2, -1)})
    assert (
        agreeing.verdict == "undecided" and "every output is undefined: operator 0, SQRT" in agreeing.reason
    )


@pytest.mark.parametrize("name", ["COS", "EXP"])
def test_extreme_values_are_judged_in_full(judged, name):
    model = judged(chain(name, size=32), "litert", "litert-builtin", values="extreme", cases=40)
    assert blamed(model) == [("wrong-value", "litert:copy", name)]
    assert model.findings[0].lanes == ("litert:copy",)


@pytest.mark.parametrize(("error", "verdict"), [(5e-5, "rounding"), (1e-2, "mismatch")])
def test_recorded_outputs_get_the_tolerance_added(judged, tmp_path, error, verdict):
    value = weights(16)
    np.savez(tmp_path / "net.io.npz", input_0=value, output_0=np.tanh(np.abs(value)) + np.float32(error))
    model = judged(chain("ABS", "TANH"), "litert", cases=2)
    assert [item.verdict for item in model.comparisons if item.baseline == "expected"] == [verdict] * 2
    assert [item.lane for item in model.findings] == ["expected"] * (verdict == "mismatch")


def test_an_ill_typed_operator_is_no_runtimes_fault(judged):
    builder = ModelBuilder()
    value = builder.input([4], "int32")
    builder.output(builder.op("ADD", [value, value], None, "float32"))
    model = judged(builder, "litert")
    assert not model.findings
    assert model.verdict == "undecided"


@pytest.mark.parametrize(
    ("dtype", "height", "source", "target"),
    [
        ("int8", 3, (0.4482756, -128), (0.4482756, -128)),
        ("int8", 3, (0.5, -100), (0.5, 27)),
        ("uint8", 2, (0.01568628, 128), (0.01903268, 125)),
    ],
)
def test_a_mean_that_scales_stored_values_and_adds_an_offset_is_rounding(
    judged, dtype, height, source, target
):
    builder = ModelBuilder()
    x = builder.input([4, height, 1, 8], dtype, quantized(*source))
    axes = np.array([1, 2], np.int32)
    builder.output(builder.op("MEAN", [x, axes], [4, 1, 1, 8], dtype, quantized(*target), keep_dims=True))
    model = judged(builder, "litert-builtin", cases=40, ranges={"0": (source[1], source[1] + 100)})
    assert (model.verdict, blamed(model)) == ("rounding", [])


@pytest.mark.parametrize("values", [[3e38, -3e38], [1e38, 0]])
def test_a_hybrid_kernel_may_overflow_before_it_applies_the_weights_scale(judged, tmp_path, values):
    builder = ModelBuilder()
    filters = builder.constant(np.full((1, 1, 1, 2), 127, np.int8), quantized([1e-3, 1e-3], 0, 3))
    builder.output(
        builder.op("DEPTHWISE_CONV_2D", [builder.input([1, 1, 1, 2]), filters, np.zeros(2, np.float32)])
    )
    np.savez(tmp_path / "case.npz", input_0=np.float32(values).reshape(1, 1, 1, 2))
    model = judged(builder, "litert-builtin", cases=0, data=[tmp_path / "case.npz"], values="extreme")
    assert model.comparisons[0].differing_cases == 1
    assert not model.findings


def test_a_hybrid_kernel_may_round_all_of_a_short_sum_to_zero(judged, tmp_path):
    """One outlier sets the step. In some of 500 channels, both results then have the worst possible error."""
    random, builder = np.random.default_rng(0), ModelBuilder()
    levels = np.tile(np.int8([[50], [-100], [50]]), (1, 1, 1, 500))
    operands = [builder.input([1, 1, 4, 500]), builder.constant(levels, quantized([1e-3] * 500, 0, 3))]
    bias = random.normal(size=500).astype(np.float32)
    builder.output(builder.op("DEPTHWISE_CONV_2D", [*operands, bias], [1, 1, 2, 500], padding="VALID"))
    values = random.choice([-1, 1], (1, 1, 4, 500)) * random.uniform(0.03, 0.05, (1, 1, 4, 500))
    values[0, 0, 0, 0] = 30
    np.savez(tmp_path / "case.npz", input_0=values.astype(np.float32))
    model = judged(builder, "litert-builtin", cases=0, data=[tmp_path / "case.npz"])
    assert model.comparisons[0].differing_cases == 1
    assert not model.findings


def test_an_overflow_that_a_fused_kernel_avoids_in_a_wider_type_is_no_fault(judged, tampering, tmp_path):
    builder = ModelBuilder()
    builder.output(builder.op("SQRT", [builder.op("SQUARE", [builder.input([2])])]))
    np.savez(tmp_path / "case.npz", input_0=np.float32([1e30, 3]))
    options = {"cases": 0, "data": [tmp_path / "case.npz"], "values": "extreme"}
    assert judged(builder, tampering("if len(ops) == 2: y = [abs(x[0])]"), **options).verdict == "undecided"
    wrong = judged(builder, tampering("if len(ops) == 2: y = [abs(x[0]) + 1]"), **options)
    assert blamed(wrong) == [("wrong-value", "npu:copy", "SQRT")]
