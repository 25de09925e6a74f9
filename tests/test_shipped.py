"""The kinds of model that people deploy, and the input files that they have."""

import json
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from PIL import Image

import difftest
from difftest import build
from difftest.cases.generation import case_source
from difftest.formats.files import read_model
from tests.runtimes import installed
from tests.samples import load_samples
from tests.scripts import add_model

ONNX = "bert_fused bert_int4 bert_fp16 cnn_qlinear grouped_attention llama llama_int4 lstm lstm_int8"


def check(path, tmp_path, backend, **options):
    settings = {"backends": ["reference", installed(backend)], "cases": 4, "seed": 1, "out": tmp_path / "out"}
    return difftest.check(path, **settings | options).models


@pytest.mark.parametrize(
    "name",
    [*(f"{name}.onnx" for name in ONNX.split()), "fused_conv.ort", "cnn_xnnpack.pte", "cnn_xnnpack_int8.pte"],
)
def test_every_operator_is_judged(corpus, tmp_path, name):
    backend = "executorch" if name.endswith(".pte") else "onnxruntime"
    known = {"onnxruntime-pairs-of-products-saturate": "this CPU has no VNNI"}
    (model,) = check(corpus / "shipped" / name, tmp_path, backend, paths="copy", known=known)
    (comparison,) = model.comparisons
    assert model.findings or model.verdict in ("identical", "rounding")
    assert not model.failed and comparison.operators_judged == comparison.operators_total


def test_a_fault_in_the_delegate_is_reduced_to_its_node(corpus, tmp_path):
    (path,) = corpus.glob("*/executorch_exp_xnnpack.pte")
    (finding,) = check(path, tmp_path, "executorch", values="extreme", cases=40)[0].findings
    names = [item.name for item in read_model(f"{finding.repro}/model.pte").subgraphs[0].operators]
    assert finding.operator.name == "XNNExp" and [name for name in names if name != "XNNCopy"] == ["XNNExp"]


def test_a_language_model_gets_a_prefill_and_decode_steps(corpus):
    pytest.importorskip("onnx")
    source = iter(
        case_source(
            read_model(corpus / "shipped/llama.onnx"), seed=1, values="ordinary", ranges={}, shapes={}
        )
    )
    cases = [next(source).inputs for _ in range(20)]
    for tokens, mask, positions, keys, _ in cases:
        assert 0 <= tokens.min() <= tokens.max() < 128 and mask.any(axis=1).all()
        assert mask.shape[1] == keys.shape[2] + tokens.shape[1] and positions.shape == tokens.shape
    assert {(bool(keys.size), tokens.shape[1] == 1) for tokens, _, _, keys, _ in cases} >= {
        (False, False),
        (True, True),
    }


def test_a_vela_model_is_opaque_and_no_error(corpus, tmp_path):
    (model,) = check(corpus / "shipped/kws_vela.tflite", tmp_path, "litert")
    assert model.verdict == "unsupported" and "ethos-u" in model.reason


def test_a_vela_model_runs_on_a_command_against_its_source(corpus, tmp_path):
    source, runner = (
        corpus / "tflite/kws_ref_model.tflite",
        Path(__file__).parents[1] / "examples/litert_runner.py",
    )
    run = ["{python}", str(runner), str(source), "{num_inputs}", "{input_prefix}", "{output_prefix}"]
    (tmp_path / "npu.toml").write_text(f'format = 1\nformats = ["tflite"]\nrun = {json.dumps(run)}\n')
    options = {
        "backends": [tmp_path / "npu.toml"],
        "paths": "copy",
        "cases": 2,
        "seed": 1,
        "out": tmp_path,
    }
    result = difftest.check(corpus / "shipped/kws_vela.tflite", against=source, **options)
    assert result.passed and any(
        item.ran and item.baseline.endswith(":against") for item in result.models[0].comparisons
    )


def test_unsorted_nodes_are_read_with_a_warning(corpus, tmp_path):
    (model,) = check(corpus / "faults/unsorted_nodes.onnx", tmp_path, "onnxruntime")
    assert model.verdict in ("identical", "rounding") and model.warnings


def test_a_model_is_judged_up_to_its_random_operator(tmp_path):
    pytest.importorskip("onnx")
    model = build.OnnxBuilder()
    inner = model.op("Tanh", [model.input([4])])
    model.output(model.op("Add", [inner, model.op("RandomNormalLike", [inner])]))
    (result,) = check(model.save(tmp_path / "noise.onnx"), tmp_path, "onnxruntime")
    assert result.verdict == "undecided" and "only up to operator 1" in result.reason


def test_the_models_of_a_task_bundle_are_checked(tmp_path):
    with zipfile.ZipFile(tmp_path / "hand.task", "w") as bundle:
        for name in ("detector", "landmarks"):
            bundle.write(add_model(tmp_path / f"{name}.tflite"), f"{name}.tflite")
    models = check(tmp_path / "hand.task", tmp_path, "litert")
    assert [(model.path.rpartition("/")[2], model.verdict) for model in models] == [
        ("detector.tflite", "identical"),
        ("landmarks.tflite", "identical"),
    ]


def test_weights_in_another_file_are_named_as_the_cause(tmp_path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(add_model(path := tmp_path / "add.tflite").read_bytes())
    (weights,) = (
        tensor for tensor in model.subgraphs[0].tensors if model.buffers[tensor.buffer].data is not None
    )
    weights.buffer, weights.externalBuffer = 0, 1
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    (result,) = check(path, tmp_path, "litert")
    assert "weights are in another file" in result.reason and "--range" not in result.reason


def test_the_model_of_a_litertlm_file_is_checked(tmp_path):
    package = pytest.importorskip("litert_lm_builder")
    builder = package.LitertLmFileBuilder()
    builder.add_tflite_model(str(add_model(tmp_path / "add.tflite")), package.TfLiteModelType.EMBEDDER)
    with (tmp_path / "tiny.litertlm").open("wb") as file:
        builder.build(file)
    assert [model.verdict for model in check(tmp_path / "tiny.litertlm", tmp_path, "litert")] == ["identical"]


@pytest.mark.parametrize(
    ("name", "count"),
    [("img.npy", 1), ("img64.npz", 1), ("img_named.npz", 1), ("imgs", 3), ("test_data_set_0", 1)],
)
def test_samples_are_taken_as_users_have_them(corpus, tmp_path, name, count):
    (model,) = check(
        corpus / "shipped/cnn.onnx",
        tmp_path,
        "onnxruntime",
        data=corpus / "samples" / name,
        cases=0,
        paths="copy",
    )
    assert model.comparisons[0].recorded_cases == count


def test_stacked_samples_and_a_key_that_is_not_understood(tmp_path):
    graph = read_model(add_model(tmp_path / "add.tflite", shape=(1, 4)))
    np.savez(tmp_path / "stack.npz", np.arange(12.0).reshape(3, 4))
    assert [case.inputs[0][0, 0] for case in load_samples(tmp_path / "stack.npz", graph).cases] == [0, 4, 8]
    np.savez(tmp_path / "odd.npz", input_0=np.ones((1, 4)), logits=np.ones((1, 4)))
    with pytest.raises(difftest.UsageError, match='"logits" is not understood'):
        load_samples(tmp_path / "odd.npz", graph)


def test_an_image_needs_its_scaling(tmp_path):
    graph = read_model(add_model(tmp_path / "add.tflite", shape=(1, 2, 2, 4)))
    Image.new("RGB", (5, 5), (255, 0, 51)).save(tmp_path / "red.png")
    with pytest.raises(difftest.UsageError, match="--pixels"):
        load_samples(tmp_path / "red.png", graph)
    (case,) = load_samples(tmp_path / "red.png", graph, pixels="unit").cases
    assert case.inputs[0][0, 1, 1].tolist() == pytest.approx([1, 0, 0.2, 1])


@pytest.mark.parametrize("operator", ["TFLite_Detection_PostProcess", "FULLY_CONNECTED"])
@pytest.mark.slow
def test_generated_models_agree_with_litert(tmp_path, operator):
    from difftest.hunt.run import HuntConfig, run_hunt
    from difftest.hunt.selection import Selection
    from difftest.options import Options
    from difftest.runner.job import Observer

    options = Options(backends=["litert-builtin"], seed=1, jobs=1, out=tmp_path, known={"litert-*": "listed"})
    result = run_hunt(HuntConfig(3, Selection([operator]), []), options, Observer())
    assert result.passed and any(item.operator == operator and item.ran for item in result.hunt.coverage)
