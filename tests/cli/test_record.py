import shutil
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest import check
from difftest.cases.recording import read_header
from difftest.cli.main import main
from difftest.formats.tflite.builder import ModelBuilder
from tests.scripts import add_model, counter_model, write_script

pytest.importorskip("ai_edge_litert")
MODELS = Path(__file__).parents[2] / "models"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)


def record(model, backend, cases, *flags):
    flags = ["--model", model, "--backend", backend, "--cases", cases, "--seed", 1, "--out", "rec", *flags]
    return main(["record", *map(str, flags)])


def compare(model, data="rec"):
    return check(model, data=data, backends=["reference"], paths="copy", cases=0, jobs=1)


def faulty(folder, change):
    """`change` sees `x`, the output `y`, `calls` since the load and `total` calls."""
    body = f"""
    total = 0
    def load(path):
        inner, calls = litert(path), 0
        def run(inputs):
            global total
            nonlocal calls
            (x,), (y,), calls, total = inputs, inner(inputs), calls + 1, total + 1
            {change}
            return [y]
        return run
    """
    return write_script(folder, "device", body)


def test_a_folder_recorded_on_other_kernels_passes_under_other_names(tmp_path):
    counter_model(tmp_path / "counter.tflite")
    for name in ("float_cnn.tflite", "int8_cnn.tflite"):
        shutil.copy(MODELS / name, tmp_path)
    assert record(tmp_path, "litert:no-copy", 12) == 0
    Path("counter.tflite").rename("renamed.tflite")
    result = compare(tmp_path)
    assert result.passed
    assert [model.comparisons[-1].recorded_cases for model in result.models] == [12, 12, 12]
    assert {model.verdict.value for model in result.models} <= {"identical", "rounding"}
    header = read_header(next(Path("rec").glob("int8_cnn-*")))
    assert (header.lane, header.seed, "litert" in header.versions) == ("litert:no-copy", 1, True)


def test_models_in_different_folders_each_record_their_own_sample(tmp_path):
    Path("data").mkdir()
    for name in ("a", "b"):
        add_model(tmp_path / "models" / name / f"{name}.tflite", name=name)
        np.savez(f"data/{name}.npz", **{name: np.ones(4, np.float32)})
    assert record("models", "reference", 0, "--data", "data") == 0
    assert [len(read_header(path).cases) for path in Path("rec").iterdir()] == [1, 1]


def test_one_wrong_case_is_found_among_many_that_differ_more(tmp_path, monkeypatch):
    monkeypatch.setattr("difftest.judge.observations.Trial.room", 1)
    monkeypatch.setattr("difftest.judge.observations.distance", lambda *_: 1.0)
    model = add_model(tmp_path / "add.tflite")
    assert record(model, faulty(tmp_path, "y = y * np.float32(1.5 if total == 17 else 1.000001)"), 30) == 0
    (finding,) = compare(model).models[0].findings
    assert (finding.lane, finding.operator.name) == ("expected", "ADD")


def test_a_wrong_step_inside_a_sequence_is_blamed_and_replays(tmp_path):
    model = counter_model(tmp_path / "counter.tflite")
    assert record(model, faulty(tmp_path, "y = y + np.float32(50 * (total == 2))"), 12) == 0
    (finding,) = compare(model).models[0].findings
    assert finding.lane == "expected"
    assert len(np.load(Path(finding.repro, "inputs.npz"))["plan"]) == 2
    assert main(["replay", finding.repro]) == 1


def test_a_wrong_shape_is_not_mended(tmp_path):
    model = add_model(tmp_path / "add.tflite")
    assert record(model, faulty(tmp_path, "y = y[None]"), 2) == 0
    assert [(item.lane, item.kind) for item in compare(model).models[0].findings] == [
        ("expected", "wrong-shape")
    ]


def test_an_extreme_recording_is_judged_in_full(tmp_path):
    model = add_model(tmp_path / "add.tflite")
    assert record(model, faulty(tmp_path, "y[np.isnan(y)] = 0"), 23, "--values", "extreme") == 0
    assert [item.lane for item in compare(model).models[0].findings] == ["expected"]


@pytest.mark.parametrize(("dtype", "shape"), [("string", [3]), ("bfloat16", [4]), ("float32", [-1, 2])])
def test_unusual_tensors_keep_their_bytes(tmp_path, dtype, shape):
    model = ModelBuilder()
    given = model.input(shape, dtype)
    model.output(model.op("EXPAND_DIMS", [given, np.array(0, np.int32)], [1, *shape]))
    path = model.save(tmp_path / "copy.tflite")
    assert record(path, "reference", 23, "--values", "extreme") == 0
    comparison = compare(path).models[0].comparisons[-1]
    assert (comparison.baseline, comparison.verdict, comparison.recorded_cases) == (
        "expected",
        "identical",
        23,
    )


def test_a_crash_keeps_the_cases_before_it(tmp_path, capsys):
    model = add_model(tmp_path / "add.tflite")
    assert record(model, faulty(tmp_path, "total == 4 and os.abort()"), 9) == 1
    assert "on case 3" in capsys.readouterr().err
    (result,) = compare(model).models
    assert result.comparisons[-1].recorded_cases == 3
    assert any("no outputs" in gap and "SIGABRT" in gap for gap in result.gaps)


def test_a_refusal_writes_nothing(tmp_path, capsys):
    script = write_script(tmp_path, "device", "def load(path): raise ValueError('no such kernel')")
    assert record(add_model(tmp_path / "add.tflite"), script, 3) == 2
    assert "no such kernel" in capsys.readouterr().err
    assert not Path("rec").exists()


def test_other_files_are_never_replaced(tmp_path, capsys):
    model = add_model(tmp_path / "add.tflite")
    np.savez("mine.npz", input_0=np.zeros(4))
    for target in (model, Path("mine.npz")):
        before = target.read_bytes()
        assert record(model, "reference", 1, "--out", target) == 2
        assert target.name in capsys.readouterr().err
        assert target.read_bytes() == before


def test_foreign_missing_and_damaged_recordings_are_errors(tmp_path):
    model = add_model(tmp_path / "add.tflite")
    assert record(model, "reference", 2) == 0
    (file,) = Path("rec").iterdir()
    other, namesake = (add_model(tmp_path / name, name="z") for name in ("other.tflite", "new/add.tflite"))
    assert "a recording of another model (add.tflite" in compare(other, file).models[0].reason
    assert "a recording of another model (add.tflite" in compare(other).models[0].reason
    both = difftest.check([model, other], backends=["reference"], data="rec", cases=0)
    assert "holds no recording of this model" in both.models[1].reason
    assert "another version of this model" in compare(namesake).models[0].reason
    file.write_bytes(file.read_bytes()[:-40])
    assert f"{file.name}: not a readable" in compare(model).models[0].reason
