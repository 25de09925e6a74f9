"""Real models: no false alarm, and the true findings stay found."""

from pathlib import Path

import pytest

import difftest
from difftest.lanes.discovery import registered_backend

# Each checked against the operator's meaning; docs/measurements.md describes them.
TRUE_FINDINGS = {
    "lstm_quantized": ("litert:copy", "LSTM"),
    "unidirectional_sequence_lstm_quantized": ("litert:copy", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    **{f"static_w8_a16_quantized_{name}_einsum": ("litert:copy", "BATCH_MATMUL") for name in "kqv"},
    "tico_reductions": ("litert:copy", "REDUCE_MAX"),
    "micro_s16_fully_connected": ("expected", "FULLY_CONNECTED"),
}
# As the first release gave them. Users hold these in their lists of known findings.
FINGERPRINTS = {
    "lstm_quantized": "1be0577130ca",
    "unidirectional_sequence_lstm_quantized": "79573a903d39",
    **{f"static_w8_a16_quantized_{name}_einsum": "0840e11c077d" for name in "kqv"},
    "tico_reductions": "2b162220fb1f",
    "micro_s16_fully_connected": "4b8645b4990a",
    "blockwise_quantized": "8c6d6197fcc8",
    "keyword_scrambled_8bit": "ef759e8d2b3f",
    "int_ops": "f8b24f9c8e51",
    "executorch_remainder_i32": "f8b24f9c8e51",
    "executorch_state_two_methods": "d01f7c45f353",
    "onert_fc_keep_dims": "67b51db6215a",
    "onert_split_v": "851ddc6ea5b7",
}
PARTLY_CHECKED = {
    "vscode_while_000": "unsupported",  # it has a custom operator
    "micro_div_int64_no_broadcasting": "unsupported",  # LiteRT does not run it
    "tico_instance_norm": "unsupported",  # TFLite has no such operator
    "tico_rms_norm": "unsupported",
    "delegate_compatibility_test": "undecided",  # two cases do not reach its third signature
}
AWKWARD = {
    "error": {"0_subgraphs", "add_shared_tensors"},
    "unsupported": {
        "audio_preprocessor_int8",
        "custom_sinh",
        "empty_model",
        "person_detect",
        "single_conv_no_bias",
        "softplus_flex",
    },
    "crash": {"blockwise_quantized", "keyword_scrambled_8bit"},
    "undecided": {"add_quantized_int8"},
}


def check(folder, out, *backends, **options):
    result = difftest.check(folder, backends=["reference", *backends], seed=1, out=out, **options)
    assert result.models
    models = {Path(model.path).stem: model for model in result.models}
    for name in models.keys() & FINGERPRINTS.keys():
        assert [finding.fingerprint for finding in models[name].findings] == [FINGERPRINTS[name]], name
    return models


@pytest.mark.parametrize(
    ("backend", "patterns"),
    [("executorch", ["pte", "disagreements/executorch_[rs]*"]), ("onert", ["disagreements/onert_*"])],
)
def test_other_runtimes_fail_only_where_they_did_at_the_first_release(corpus, tmp_path, backend, patterns):
    if registered_backend(backend).version is None:
        pytest.skip(f"needs {backend}")
    for name, model in check([corpus / item for item in patterns], tmp_path, backend, cases=20).items():
        assert model.verdict.compared and model.verdict.failed == (name in FINGERPRINTS), name


@pytest.mark.parametrize("folder", ["tflite", "circle"])
def test_healthy_models_pass_and_import_paths_agree(corpus, tmp_path, folder):
    files = sorted((corpus / folder).glob(f"*.{folder}"))
    faulty = [file for file in files if file.stem in TRUE_FINDINGS]  # two cases may miss a fault
    models = check([file for file in files if file not in faulty], tmp_path, "litert", cases=2, jobs=1)
    for name, model in (models | check(faulty, tmp_path, "litert", cases=6, jobs=1)).items():
        blamed = [(finding.lane, finding.operator.name) for finding in model.findings]
        assert blamed == ([TRUE_FINDINGS[name]] if name in TRUE_FINDINGS else []), name
        if name in PARTLY_CHECKED:
            assert model.verdict == PARTLY_CHECKED[name], name
        else:
            assert blamed or model.verdict in ("identical", "rounding"), (name, model.reason)
            assert model.comparisons[0].verdict == "identical", name
            assert model.comparisons[1].differing_cases == 0, name


def test_awkward_models_end_in_a_true_verdict(corpus, tmp_path):
    for name, model in check(corpus / "tflite-awkward", tmp_path, "litert", cases=20).items():
        expected = [verdict for verdict, names in AWKWARD.items() if name in names]
        assert model.verdict in (expected or ["identical", "rounding"]), (name, model.reason)
        assert model.reason or model.findings or not expected, name


def test_int8_mobilenet_is_rounding(corpus, tmp_path):
    (model,) = check(
        corpus / "tflite/mobilenet_v2_q*.tflite", tmp_path, "litert", cases=3, paths="copy"
    ).values()
    assert model.verdict == "rounding"
    assert all(margin.share is not None for margin in model.lanes[1].margins)


def test_xnnpack_is_blamed_on_extreme_values_and_the_builtin_kernels_are_not(corpus, tmp_path):
    models = check(corpus / "disagreements/litert_*", tmp_path, "litert", "litert-builtin", values="extreme")
    for name, model in models.items():
        (finding,) = model.findings
        assert (finding.lanes, finding.operator.name) == (
            ("litert:copy", "litert:no-copy", "litert:default"),
            name[-3:].upper(),
        )
