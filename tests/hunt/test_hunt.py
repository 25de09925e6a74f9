import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from difftest.cli.main import main
from difftest.errors import InternalError
from difftest.formats.files import model_bytes, parse_model, read_model
from difftest.hunt.emptying import with_empty_axis
from difftest.hunt.generation import generate, targets_for
from difftest.hunt.selection import Selection
from difftest.hunt.state import BackendState, key_of
from difftest.hunt.steering import Steering
from difftest.lanes.discovery import registered_backend
from difftest.ops.choices import replaying, steering
from difftest.results import Defect, Finding, Kind, Result, Verdict
from tests.nightly.nights import rename_findings
from tests.runtimes import installed
from tests.scripts import write_script

FAULTY_MUL = """
FORMATS = ("tflite",)


def load(path):
    from ai_edge_litert.interpreter import Interpreter

    run, ops = litert(path), [op["op_name"] for op in Interpreter(path)._get_ops_details()]
    return lambda inputs: [y + np.float32(1) if "MUL" in ops and y.dtype == "f4" else y for y in run(inputs)]
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hunt(backend, *more):
    """Untried float32 operators come first, so a very short hunt is enough."""
    flags = ["--backend", str(backend), "--time", "0.001", "--seed", "1", "--jobs", "1", "--out", "out"]
    status = main(["hunt", *flags, *more])
    return status, Result.from_json(json.loads(Path("out/report.json").read_text()))


def test_a_fault_is_found_once_kept_small_and_then_known_or_fixed(tmp_path):
    script = write_script(tmp_path, "npu", FAULTY_MUL)
    status, result = hunt(script, "--ops", "mul")
    (model,) = result.models
    (finding,) = model.findings
    assert (status, finding.lane, finding.operator.name) == (1, "npu:copy", "MUL")
    assert max(tensor.size for tensor in read_model(model.path).tensors()) <= 2
    assert main(["replay", finding.repro]) == 1
    assert "MUL" in Path("out/index.html").read_text().partition('id="coverage"')[2]

    status, resumed = hunt(script, "--ops", "mul", "--known", finding.fingerprint)
    assert (status, resumed.hunt.models) == (0, result.hunt.models + 1)
    assert [item.known for model in resumed.models for item in model.findings] == ["no reason given"]

    status, mended = hunt(write_script(tmp_path, "npu", 'FORMATS = ("tflite",)'), "--ops", "mul")
    assert status == 0 and not any(model.findings for model in mended.models)


@pytest.mark.slow
def test_a_resumed_hunt_notices_a_fix_and_a_refusal_that_no_version_shows(tmp_path):
    body = """
    FORMATS = ("tflite",)

    def load(path):
        offset, run = np.float32(Path(__file__).with_name("offset").read_text()), litert(path)
        return lambda inputs: [y + offset if y.dtype == "f4" else y for y in run(inputs)]
    """
    script, offset = write_script(tmp_path, "npu", body), tmp_path / "offset"
    offset.write_text("1")
    status, first = hunt(script, "--ops", "NEG", "--cases", "2")
    assert status == 1 and first.hunt.coverage[0].findings
    offset.write_text("0")
    status, fixed = hunt(script, "--ops", "NEG", "--cases", "2")
    assert status == 0 and not any(cell.findings for cell in fixed.hunt.coverage)
    assert sum(cell.ran + cell.refused for cell in fixed.hunt.coverage) == 2
    offset.write_text("no number")
    status, refusing = hunt(script, "--ops", "NEG", "--cases", "2")
    assert (status, refusing.models) == (2, ())


@pytest.mark.slow
def test_a_finding_goes_on_under_its_new_fingerprint_and_without_its_reproducer(tmp_path, monkeypatch):
    script = write_script(tmp_path, "npu", FAULTY_MUL)
    (before,) = hunt(script, "--ops", "MUL")[1].models
    old, new = before.findings[0].fingerprint, "0123456789ab"
    shutil.rmtree("out/remembered")
    shutil.rmtree(before.findings[0].repro)
    (restored,) = (model for model in hunt(script, "--ops", "MUL")[1].models if model.findings)
    assert restored.path == before.path and main(["replay", restored.findings[0].repro]) == 1

    rename_findings(monkeypatch, lambda finding: [new])
    monkeypatch.setattr("difftest.hunt.run.code_digest", lambda: "the next release")
    status, result = hunt(script, "--ops", "MUL", "--known", old)
    (after,) = (model for model in result.models if model.findings)
    assert (status, after.path, after.findings[0].fingerprint) == (0, before.path, new)
    assert {item for cell in result.hunt.coverage for item in cell.findings} == {new}


def test_a_cause_that_only_may_be_in_the_catalogue_is_a_new_one():
    plain = Finding(Kind.WRONG_VALUE, "npu:copy", None, "it is wrong", "0123456789ab")
    listed = replace(plain, defect=Defect("npu-add", "", "defect", ""))
    guessed = replace(plain, defect=replace(listed.defect, is_certain=False))
    assert key_of(guessed) == key_of(plain) != key_of(listed)


def test_a_backend_that_refuses_everything_is_no_pass(tmp_path):
    status, result = hunt(
        write_script(tmp_path, "npu", "def load(path): raise ValueError('no')"), "--ops", "ADD"
    )
    assert (status, result.models) == (2, ())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ops", "ADDD"], "did you mean ADD"),
        (["--formats", "gguf"], "unknown format gguf"),
        (["--formats", "pte"], "no model can be made for litert"),
        (["--time", "0"], "above 0"),
        (["--data", "x.npz"], "makes its own"),
    ],
)
def test_bad_usage_is_explained(capsys, flags, message):
    assert main(["hunt", "--backend", "litert", *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_damaged_state_is_named_and_kept(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/hunt.json").write_text("{")
    assert main(["hunt", "--backend", "litert", "--out", "out"]) == 2
    assert "hunt.json: it is damaged" in capsys.readouterr().err
    assert (tmp_path / "out/hunt.json").read_text() == "{"


def test_the_rolls_make_the_same_model_again():
    targets = [("ADD", "qint8"), ("MUL", "qint8")]
    first = generate("tflite", targets, steering(Random(1), Counter()))
    assert model_bytes(generate("tflite", targets, replaying(first.numbers)).graph) == model_bytes(
        first.graph
    )


def test_steering_tries_everything_once_and_gives_up_what_is_refused():
    guide, tried = Steering(BackendState(""), {"tflite": targets_for("tflite", ["ADD", "SUB"])}), []
    while (attempt := guide.next_attempt(Random(len(tried)))) and len(tried) < 500:
        tried.append(attempt.targets[0])
        guide.learn(
            attempt, Verdict.IDENTICAL if tried[-1] == ("ADD", "float32") else Verdict.UNSUPPORTED, ()
        )
    everything = set(tried)
    assert len(everything) >= 12 and set(tried[: len(everything)]) == everything
    assert set(tried[-50:]) == {("ADD", "float32")}


@pytest.mark.slow
def test_a_suite_tracks_what_its_hunt_finds(tmp_path):
    write_script(tmp_path, "npu", FAULTY_MUL)
    Path("suite.toml").write_text(
        'seed = 1\njobs = 1\n[hunt]\ntime = 0.001\nbackends = ["npu.py"]\nops = ["MUL"]\n'
    )

    def statuses():
        status = main(["nightly", "--suite", "suite.toml", "--out", "out"])
        result = Result.from_json(json.loads(Path("out/report.json").read_text()))
        assert result.hunt.coverage
        return status, [item.status for item in result.history.findings]

    assert statuses() == (1, ["new"])
    write_script(tmp_path, "npu", 'FORMATS = ("tflite",)')
    assert statuses() == (0, ["fixed"])


@pytest.mark.slow
def test_a_script_is_not_blamed_for_dying_on_a_format_that_is_not_its_own(tmp_path):
    body = """
    def load(path):
        return litert(path) if path.endswith(".tflite") else os.abort()
    """
    script = write_script(tmp_path, "npu", body)
    for _ in range(4):
        _, result = hunt(script, "--ops", "ADD")
    assert result.hunt.verdicts["npu"]["unsupported"] and not any(model.findings for model in result.models)


@pytest.mark.parametrize("format", ["tflite", "pte"])
def test_a_model_can_be_given_an_empty_axis(format):
    target = {"tflite": "TANH", "pte": "aten::tanh"}[format], "float32"
    graph = with_empty_axis(generate(format, [target], steering(Random(1), Counter())).graph, Random(1))
    body = parse_model(model_bytes(graph)).subgraphs[0]
    assert 0 in body.input_tensors[0].shape
    assert body.output_tensors[0].shape == body.input_tensors[0].shape


STATED = 'FORMATS, OPERATORS, DTYPES = ("tflite",), ["ADD", "abs", "TANH"], ["float32", "int8"]\n'


def test_a_hunt_keeps_to_what_a_script_takes_and_counts_every_operator(tmp_path, capsys):
    script = write_script(tmp_path, "npu", f'{STATED}VERSION = "2.1-rc1"')
    _, result = hunt(script, "--skip-ops", "TANH")
    assert result.versions["npu"] == "2.1-rc1" and result.hunt.operators == {
        "npu": {"tflite": ("ABS", "ADD")}
    }
    total = len({name for pattern, _ in targets_for("tflite") for name in pattern.split("+")})
    counts = f"1 ran (in 1 combination with a dtype), 0 refused, 1 not yet tried, {total - 2} left out"
    assert f"npu, tflite: of {total} operators, {counts}" in capsys.readouterr().out


def test_a_dtype_stands_for_its_quantized_form_too():
    backend = replace(registered_backend("litert"), dtypes=("int8", "float32"))
    targets = Selection(["ADD"], skipped_dtypes=["float32"]).targets("tflite", backend)
    assert "qint8" in {scheme for _, scheme in targets} <= {"int8", "qint8"}
    assert not Selection(skipped_operators=["cast"]).admits([("ADD", "int8"), ("CAST", "int8")], backend)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--dtypes", "flaot32"], "did you mean float32"), (["--ops", "MUL"], "leave nothing to generate")],
)
def test_a_selection_of_nothing_is_an_error(tmp_path, capsys, flags, message):
    assert main(["hunt", "--backend", str(write_script(tmp_path, "npu", STATED)), *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_findings_that_differ_only_in_type_are_listed_as_one_cause(tmp_path, capsys):
    script = write_script(
        tmp_path, "npu", FAULTY_MUL.replace("np.float32(1)", "1").replace('== "f4"', '!= "?"')
    )
    _, result = hunt(script, "--ops", "mul", "--dtypes", "float32,int32", "--time", "8")
    first, second = (finding for model in result.models for finding in model.findings)
    closing = " ".join(capsys.readouterr().out.rpartition("new causes: ")[2].split())
    assert (
        closing.startswith(f"1 {first.fingerprint}") and f"probably the same: {second.fingerprint}" in closing
    )


@pytest.mark.slow
def test_one_model_is_kept_for_a_cause_in_the_catalogue():
    flags = ["--ops", "ScatterElements", "--paths", "copy", "--time", "8", "--known", "opencv-*"]
    _, result = hunt(installed("opencv"), *flags)
    causes = [finding.listed_cause for model in result.models for finding in model.findings]
    assert causes.count("opencv-scatter-elements-negative-axis") == 1
    assert sum(bool(cell.findings) for cell in result.hunt.coverage) > 1


def test_a_failure_of_difftest_while_a_model_is_shrunk_keeps_the_finding(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise InternalError("difftest itself failed")

    monkeypatch.setattr("difftest.hunt.shrinking.CaseSource", fail)
    status, result = hunt(write_script(tmp_path, "npu", FAULTY_MUL), "--ops", "mul")
    assert status == 1 and result.models[0].findings[0].operator.name == "MUL"
