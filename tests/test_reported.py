"""Faults rebuilt from public bug reports, each on the version that has it and on one that does not."""

import os
from pathlib import Path

import pytest

import difftest
from difftest.lanes.discovery import registered_backend
from difftest.reproducer.replay import replay
from tests.runtimes import installed

pytest.importorskip("onnxruntime")


@pytest.fixture
def check(corpus, tmp_path):
    def check(name, *backends, **options):
        (path,) = (item for item in corpus.glob(f"*/{name}.*") if item.suffix not in (".data", ".npz"))
        named = ["reference", *map(installed, backends)]
        out = tmp_path / str(len(os.listdir(tmp_path)))
        return difftest.check(
            path, backends=named, **({"cases": 20, "seed": 1, "out": out} | options)
        ).models[0]

    return check


@pytest.mark.parametrize(
    ("name", "faulty", "operator", "part"),
    [
        ("qdq_linear_resize", "onnxruntime@1.26.0", "Resize", "QuantizeLinear"),
        ("cast_through_float16", "onnxruntime@1.16.3", "Cast", "Cast"),
        ("causal_attention_single_query", "onnxruntime@1.26.0", "Attention", "Attention"),
        ("identity_transpose_matmul_add", "onnxruntime@1.26.0", "MatMul", "Transpose"),
        ("weighted_cross_entropy", "openvino@2025.1.0", "SoftmaxCrossEntropyLoss", "SoftmaxCrossEntropyLoss"),
    ],
)
def test_the_old_version_is_blamed_and_the_new_one_passes(check, name, faulty, operator, part):
    fixed = faulty.partition("@")[0]
    model = check(name, faulty, fixed)
    assert model.verdict == "mismatch"
    assert {lane.rpartition(":")[0] for item in model.findings for lane in item.lanes} == {faulty}
    assert {item.operator.name for item in model.findings} == {operator}
    assert part in [item.name for item in model.findings[0].part or [model.findings[0].operator]]
    assert check(name, fixed).verdict in ("identical", "rounding")


def test_a_plain_session_is_tested_and_the_option_is_named(check):
    (finding,) = check("int4_block_weights_matmul", "onnxruntime").findings
    option = "onnxruntime.session.qdq_matmulnbits_accuracy_level"
    assert (finding.lane, finding.operator.name) == ("onnxruntime:default", "MatMul")
    assert f"{option}=1" in finding.summary
    assert not check("int4_block_weights_matmul", "onnxruntime", backend_options={option: 1}).failed


@pytest.mark.parametrize(
    ("name", "healthy"),
    [("same_type_cast_reciprocal_mul", "opt-none"), ("split_with_external_sizes", "inline")],
)
def test_a_valid_model_that_loads_only_in_another_way_is_a_crash(check, name, healthy):
    model = check(name, "onnxruntime")
    (finding,) = model.findings
    assert model.verdict == "crash" and f"onnxruntime:{healthy} runs" in finding.summary
    assert model.lanes[0].status == "ran" and replay(Path(finding.repro)).now


def test_versions_that_differ_without_an_exact_result_are_both_left_unblamed(check):
    model = check("binary_forest_classifier", "onnxruntime@1.26.0", "onnxruntime")
    (finding,) = model.findings
    assert model.verdict == "mismatch" and finding.lane == "" and "cannot tell which" in finding.summary
    assert replay(Path(finding.repro)).now.lane == ""
    assert "exact" not in (Path(finding.repro) / "README.md").read_text()


def test_versions_that_share_a_defect_say_so(check):
    findings = check("int4_block_weights_matmul", "onnxruntime@1.26.0", "onnxruntime").findings
    assert any("the upgrade changed nothing" in item.summary for item in findings)


@pytest.mark.parametrize(("name", "words"), [("uint8_add_overflow", "Add"), ("relu_of_nan", "nan")])
def test_an_open_result_is_no_rounding(check, name, words):
    model = check(name, "openvino", values="extreme")
    assert model.verdict == "undecided" and words in model.reason and "left open" in model.reason


def test_activations_of_8_bits_are_rounding_where_the_model_asks_for_them(check):
    assert check("four_bit_matmul_int8_compute", "onnxruntime").verdict == "rounding"


def test_saturation_without_vnni_is_blamed_on_the_convolution(check):
    (finding,) = check("qdq_conv_full_range_weights", "onnxruntime@haswell", paths="copy", cases=5).findings
    assert finding.operator.name == "Conv" and "x64quantprecision=1" in finding.summary


def test_a_crash_inside_the_delegate_names_its_node(check):
    model = check("delegated_conv_one_channel", "executorch")
    assert model.verdict == "crash" and "conv" in model.findings[0].operator.name.lower()


def test_hollow_passes_and_false_crashes(check):
    corrupt = check("corrupt", "litert")
    assert corrupt.verdict == "error" and "malformed" in corrupt.reason
    assert check("neg_complex", "litert").verdict == "unsupported"
    assert not check("hybrid_subnormal_scale", "litert").failed


def test_no_runtime_is_blamed_for_a_malformed_model(check):
    if registered_backend("onert").version is None:
        pytest.skip("needs onert")
    model = check("conv_without_options", "onert")
    assert (model.verdict, model.findings) == ("error", ()) and "the model is malformed" in model.reason


def test_exact_names_the_first_operator_of_a_real_model_that_differs(check):
    model = check("kws_ref_model", "litert", exact="litert-ref")
    (finding,) = model.findings
    assert (finding.kind, finding.lane, finding.operator.index) == ("not-exact", "litert:copy", 0)
