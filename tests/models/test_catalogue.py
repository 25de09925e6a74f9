import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest import build
from difftest.catalogue.matching import entries
from models.findings import showings
from models.findings.__main__ import PAGE, rerun
from models.findings._page import page
from tests.runtimes import installed
from tests.scripts import write_script

COS = "litert-cos-of-large-argument"


def test_each_entry_has_a_model_and_a_row():
    assert showings().keys() == entries().keys()
    assert PAGE.read_text() == page(list(showings().values()))
    for entry in entries().values():
        re.compile(entry.operators)
        assert not entry.same_as or not entries()[entry.same_as].same_as


@pytest.mark.parametrize(
    "name", [COS, "litert-embedding-int4-odd-rows", "onnxruntime-float-data-is-quantized"]
)
def test_an_entry_shows_and_its_workaround_passes(tmp_path, name):
    installed(entries()[name].backend)
    defect = rerun(showings()[name], tmp_path).defect
    assert (defect.name, defect.is_certain) == (name, True)


def test_a_finding_that_only_may_be_an_entry_is_known_by_its_fingerprint_alone(tmp_path):
    item = showings()["litert-lstm-without-activation"]

    def check(key):
        return build.check_model(*item.make(), out=tmp_path, known={key: "ours"}, **item.settings)

    by_name = check(item.entry.name)
    (finding,) = by_name.models[0].findings
    assert (finding.defect.name, finding.defect.is_certain) == (item.entry.name, False)
    assert not by_name.passed and check(finding.fingerprint).passed


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["openvino", "tflm"])
def test_trailing_constants_are_one_entry_on_any_model(tmp_path, backend):
    """OpenVINO's error is predicted. TFLite Micro's values are not, so its workaround has to prove them."""
    options = {"backends": ["reference", installed(backend)], "paths": "copy,trailing", "out": tmp_path}
    for operator in ("ADD", "MUL"):
        model = build.ModelBuilder()
        model.output(model.op(operator, [model.input([2]), np.array([3, 5], np.float32)]))
        result = build.check_model(
            model, [np.ones(2, np.float32)], known={f"{backend}-trailing-constants": "ours"}, **options
        )
        assert result.models[0].findings and result.passed


def test_a_workaround_that_does_not_help_rules_its_entry_out(tmp_path):
    body = """
    def load(path):
        return lambda inputs: [np.full((1, 1), 999, np.float32)]
    """
    item = showings()["tflm-trailing-constants"]
    backends = ["reference", str(write_script(tmp_path, "tflm", body))]
    options = {"backends": backends, "paths": "trailing", "known": {"*": "all"}, "out": tmp_path}
    result = build.check_model(*item.make(), **options)
    (finding,) = result.models[0].findings
    assert finding.defect is None and not result.passed


def cosine(tmp_path, backend="litert", **options):
    model = build.ModelBuilder()
    model.output(model.op("COS", [model.input([2])]))
    settings = {"backends": ["reference", backend], "paths": "copy", "out": tmp_path / "out"}
    return build.check_model(model, [np.array([1e10, 0], np.float32)], **settings, **options)


def test_a_listed_cause_fails_the_run_unless_it_is_known_by_name(tmp_path):
    assert not cosine(tmp_path).passed and not cosine(tmp_path, known={"litert-exp-of-nan": "other"}).passed
    assert cosine(tmp_path, known={COS: "ours"}).passed and cosine(tmp_path, known={"litert-*": "all"}).passed


OFF_FOR_SMALL = """
def load(path):
    from ai_edge_litert.interpreter import Interpreter

    runtime = Interpreter(path)
    runtime.allocate_tensors()

    def run(inputs):
        runtime.set_tensor(runtime.get_input_details()[0]["index"], inputs[0])
        runtime.invoke()
        small = (np.abs(inputs[0]) < 1e4) & (inputs[0] != 0)
        return [runtime.get_tensor(runtime.get_output_details()[0]["index"]) + np.float32(ERROR) * small]

    return run
"""


def test_another_fault_in_the_same_kernel_is_new(tmp_path):
    for error, name in (("0", COS), ("0.01", None)):  # the user's case shows only the listed fault
        script = write_script(tmp_path, "litert", OFF_FOR_SMALL.replace("ERROR", error))
        result = cosine(tmp_path / error, str(script), known={COS: "ours"})
        (finding,) = result.models[0].findings
        assert (finding.defect and finding.defect.name, result.passed) == (name, bool(name))


@pytest.mark.parametrize(("runtime", "name"), [("litert", COS), ("/opt/npu/run", None)])
def test_a_script_shares_the_catalogue_of_the_runtime_that_it_names(tmp_path, runtime, name):
    body = f"RUNTIME, ERROR = {runtime!r}, 0\n{OFF_FOR_SMALL}"
    (finding,) = cosine(tmp_path, str(write_script(tmp_path, "npu", body))).models[0].findings
    assert (finding.defect and finding.defect.name) == name


@pytest.mark.slow
def test_a_hunt_tells_new_causes_from_listed_ones(tmp_path):
    flags = [
        "--backend",
        "litert",
        "--ops",
        "EXP",
        "--values",
        "extreme",
        "--time",
        "4",
        "--seed",
        "1",
        "--jobs",
        "1",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "difftest", "hunt", *flags, "--out", tmp_path], capture_output=True, text=True
    )
    assert (
        re.search("causes in the catalogue: .*litert-exp-of-nan", done.stdout)
        and "new causes:" in done.stdout
    )
    assert "Causes in the catalogue" in (tmp_path / "index.html").read_text()


@pytest.mark.slow
def test_the_nightly_suite_of_the_catalogue_runs(tmp_path):
    root = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-m", "models.findings", "litert-c*", "--suite", tmp_path], cwd=root, check=True
    )
    command = [sys.executable, "-m", "difftest", "nightly", "--suite", "suite.toml", "--out", "out"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    tracked = json.loads((tmp_path / "out/report.json").read_text())["history"]["findings"]
    assert COS in {item["finding"]["defect"]["name"] for item in tracked}


@pytest.mark.parametrize(
    ("file", "backend", "name"),
    [
        ("qdq_conv_full_range_weights", "onnxruntime@haswell", "onnxruntime-pairs-of-products-saturate"),
        ("int4_block_weights_matmul", "onnxruntime", "onnxruntime-float-data-is-quantized"),
    ],
)
def test_a_reported_model_names_its_entry_and_passes_with_the_workaround(
    corpus, tmp_path, file, backend, name
):
    path, options = corpus / "reported" / f"{file}.onnx", {"cases": 5, "seed": 1, "out": tmp_path}
    options["backends"] = ["reference", installed(backend)]
    (finding,) = difftest.check(path, **options).models[0].findings
    assert (finding.defect.name, finding.defect.is_certain) == (name, True)
    key, value = re.search(r"--backend-option ([^=]+)=(\w+)", finding.defect.workaround).groups()
    assert difftest.check(path, backend_options={key: value}, **options).passed


def test_weights_of_7_bits_do_not_saturate(tmp_path):
    backend, model = installed("onnxruntime@haswell"), build.OnnxBuilder()
    model.output(
        model.op(
            "MatMulInteger", [model.input([1, 2], "uint8"), np.full((2, 1), 64, np.int8)], [1, 1], "int32"
        )
    )
    assert build.check_model(
        model, [[[255, 255]]], backends=["reference", backend], paths="copy", out=tmp_path
    ).passed
