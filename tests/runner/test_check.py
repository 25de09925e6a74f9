"""`difftest.check`, on real backends."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest

import difftest
from difftest import Result, UsageError
from difftest.formats.tflite.builder import ModelBuilder
from difftest.runner import model as model_check
from tests.formats import samples
from tests.scripts import WEIGHTS, add_model, counter_model, notes_of, write_script


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(model, **options):
    return difftest.check(
        model, **{"backends": ["reference", "litert"], "cases": 4, "seed": 1, "jobs": 1} | options
    )


def verdicts(model):
    return {(item.baseline, item.candidate): item.verdict for item in model.comparisons}


def one_operator(path, name, shape, dtype="float32", *constants, format="tflite", **options):
    model = ModelBuilder(format)
    model.output(model.op(name, [model.input(shape, dtype), *constants], **options))
    return model.save(path)


def two_signatures(path):
    model = ModelBuilder()
    model.output(model.op("ADD", [model.input([4], name="x"), WEIGHTS]))
    other = model.subgraph("other")
    other.output(other.op("NEG", [other.input([2], name="b")]))
    model.signature("add")
    model.signature("negate", other)
    return model.save(path)


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """One run over many kinds of model, by file stem."""
    folder = tmp_path_factory.mktemp("zoo")
    add_model(folder / "circle.circle", "circle")
    add_model(folder / "disguised.tflite", "circle")
    add_model(folder / "dynamic.tflite", shape=(-1, 4))
    two_signatures(folder / "signatures.tflite")
    counter_model(folder / "stateful.tflite")
    one_operator(folder / "scalar.tflite", "ADD", [], "float32", np.array(1.5, np.float32))
    one_operator(folder / "empty.tflite", "NEG", [0, 3])
    one_operator(folder / "strings.tflite", "GATHER", [3], "string", np.array([2, 0, 1], np.int32))
    one_operator(folder / "bfloat16.tflite", "RESHAPE", [4], "bfloat16", np.array([4], np.int32))
    one_operator(folder / "norm.circle", "RMS_NORM", [1, 4], "float32", WEIGHTS, format="circle", epsilon=0.1)
    one_operator(folder / "flat.tflite", "MINIMUM", [4], "float32", np.full(4, -1e30, np.float32))
    model = ModelBuilder()
    model.output(model.op("NEG", [model.constant(WEIGHTS)]))
    model.save(folder / "inputless.tflite")
    (folder / "both.tflite").write_bytes(samples.changed((samples.X, "buffer", 1)))
    for name, error in (("recorded", 0), ("misrecorded", 1)):
        add_model(folder / f"{name}.tflite")
        np.savez(folder / f"{name}.io.npz", input_0=WEIGHTS, output_0=2 * WEIGHTS + error)
    result = check(folder, cases=6, out=tmp_path_factory.mktemp("out"))
    return {os.path.basename(model.path).split(".")[0]: model for model in result.models}


@pytest.mark.parametrize(
    "name", ["circle", "disguised", "dynamic", "signatures", "stateful", "scalar", "empty", "strings"]
)
def test_every_lane_runs_every_case(zoo, name):
    assert verdicts(zoo[name]) == {
        ("reference:copy", "reference:no-copy"): "identical",
        ("litert:copy", "litert:no-copy"): "identical",
        ("litert:copy", "litert:default"): "identical",
        ("reference:copy", "litert:copy"): "identical",
    }
    assert {item.cases for item in zoo[name].comparisons} == {6}


def test_a_model_without_inputs_is_compared(zoo):
    assert set(verdicts(zoo["inputless"]).values()) == {"identical"}
    assert not zoo["inputless"].warnings


def test_bfloat16_is_compared_where_a_lane_takes_it(zoo):
    assert zoo["bfloat16"].verdict == "identical" and zoo["bfloat16"].comparisons[0].cases == 6


def test_circle_is_known_by_content_and_repacked_for_litert(zoo):
    assert zoo["disguised"].format == "circle"
    assert [lane.notes for lane in zoo["disguised"].lanes if lane.name == "litert:copy"] == [
        ("ran the model repacked as tflite",)
    ]


@pytest.mark.parametrize(("name", "cause"), [("norm", "RMS_NORM"), ("both", "also has constant data")])
def test_litert_refuses_with_its_reason(zoo, name, cause):
    own, *others = zoo[name].comparisons
    assert (zoo[name].verdict, own.verdict, len(others)) == ("unsupported", "identical", 3)
    assert all(item.verdict == "unsupported" and cause in item.reason for item in others)


def test_outputs_that_never_vary_get_a_warning(zoo):
    assert "never varied over 6 cases" in zoo["flat"].warnings[0]
    assert not zoo["circle"].warnings


def test_recorded_outputs_beside_a_model_are_a_lane(zoo):
    assert verdicts(zoo["recorded"])["expected", "litert:copy"] == "identical"
    assert {item.recorded_cases for item in zoo["recorded"].comparisons} == {1}
    assert zoo["misrecorded"].verdict == "mismatch"


def test_exit_status_rules(zoo):
    good, partial, wrong = zoo["circle"], zoo["norm"], zoo["misrecorded"]
    unreadable = replace(good, verdict=difftest.Verdict.ERROR, comparisons=(), lanes=())
    assert Result(1, (good, partial)).exit_status == 2  # no runtime ran one of the models
    assert Result(1, (good, unreadable)).exit_status == 2
    assert Result(1, (wrong, unreadable)).exit_status == 1
    assert Result(1, (good,), strict=True).exit_status == 0
    assert Result(1, (good, partial), strict=True).exit_status == 1
    assert Result(1, (partial,), named_backends=("reference", "litert")).exit_status == 2
    assert Result(1, (good,), named_backends=("reference", "litert")).exit_status == 0
    assert Result(1, (good,), named_backends=("reference", "npu")).exit_status == 2


def test_results_survive_json(zoo):
    result = Result(1, tuple(zoo.values()))
    assert Result.from_json(json.loads(json.dumps(result.to_json(), allow_nan=False))) == result


def test_one_flipped_bit_of_a_weight_is_found_to_the_byte(tmp_path):
    body = """
        def load_no_copy(path):
            content = bytearray(Path(path).read_bytes())
            content[content.index(np.float32(3.75).tobytes())] ^= 1
            return litert(content=bytes(content))
    """
    np.savez("zeros.npz", input_0=np.zeros(4, np.float32))
    script = write_script(tmp_path, "flip", body)
    result = check(add_model(tmp_path / "add.tflite"), backends=script, data="zeros.npz", cases=0)
    [model] = result.models
    [comparison], [finding] = model.comparisons, model.findings
    assert (result.exit_status, model.verdict, finding.lane) == (1, "mismatch", "flip:no-copy")
    assert (comparison.cases, comparison.recorded_cases) == (0, 1)
    [diff] = comparison.outputs
    assert (diff.first_offset, diff.element, diff.bytes_differing, diff.bytes_total) == (8, (2,), 1, 16)
    assert (diff.baseline.hex, diff.candidate.hex) == ("00 00 70 40", "01 00 70 40")
    assert (diff.max_ulp, diff.max_abs) == (1, 2**-22)


def test_a_dying_lane_is_a_crash_and_the_rest_goes_on(tmp_path):
    body = """
        def load_no_copy(path):
            if np.float32(3.75).tobytes() in Path(path).read_bytes():
                print("about to fall", file=sys.stderr)
                ctypes.string_at(0)
            return litert(path)
    """
    files = [add_model(tmp_path / "a.tflite"), one_operator(tmp_path / "b.tflite", "NEG", [4])]
    result = check(files, backends=["reference", write_script(tmp_path, "frail", body)])
    crashed, healthy = result.models
    assert (result.exit_status, crashed.verdict, healthy.verdict) == (1, "crash", "identical")
    [finding] = crashed.findings
    assert (finding.lane, finding.signal) == ("frail:no-copy", "SIGSEGV") and "about to fall" in finding.log
    assert verdicts(crashed)["reference:copy", "frail:copy"] == "identical"


@pytest.mark.parametrize(
    ("change", "kind"),
    [("outputs * 2", "wrong-shape"), ("[]", "wrong-shape"), ("[outputs[0].astype('f8')]", "wrong-dtype")],
)
def test_outputs_of_the_wrong_number_or_type_are_a_mismatch(tmp_path, change, kind):
    body = f"""
        def load_no_copy(path):
            run = litert(path)
            return lambda inputs: (lambda outputs: {change})(run(inputs))
    """
    [model] = check(add_model(tmp_path / "a.tflite"), backends=write_script(tmp_path, "odd", body)).models
    assert model.verdict == "mismatch"
    assert [(item.lane, item.kind in (kind, "path-mismatch")) for item in model.findings] == [
        ("odd:no-copy", True)
    ]


def test_a_script_that_writes_to_its_model_never_reaches_the_users_file(tmp_path):
    body = """
        def load_no_copy(path):
            with open(path, "ab") as file:
                file.write(b"scribble")
            return litert(path)
    """
    file = add_model(tmp_path / "models" / "add.tflite")
    before = file.read_bytes()
    [model] = check(file, backends=write_script(tmp_path, "vandal", body)).models
    assert [(item.kind, item.lane) for item in model.findings] == [("changed-model", "vandal:no-copy")]
    assert file.read_bytes() == before and os.listdir(file.parent) == ["add.tflite"]


SPY = """
    def load(path):
        def run(inputs):
            note(Path(path).stem, inputs[0].tolist())
            return inputs

        return run

    def load_no_copy(path):
        return lambda inputs: inputs
"""


def inputs_seen(folder, models, **options):
    script = write_script(folder, "spy", SPY)
    result = check(models, backends=script, no_judge=True, **options)
    seen = sorted(notes_of(script))
    script.with_suffix(".notes").unlink()
    return result, seen


def test_the_seed_alone_fixes_the_cases_whatever_the_jobs(tmp_path):
    files = [add_model(tmp_path / name) for name in ("a.tflite", "b.tflite")]
    fresh, first = inputs_seen(tmp_path, files, seed=None)
    again, second = inputs_seen(tmp_path, files, seed=fresh.seed, jobs=2)
    assert first == second != inputs_seen(tmp_path, files, seed=fresh.seed + 1)[1]
    assert [model.comparisons for model in fresh.models] == [model.comparisons for model in again.models]


def test_overrides_reach_the_lanes_and_need_fit_only_one_model(tmp_path):
    files = [add_model(tmp_path / f"{name}.tflite", shape=(-1, 4), name=name) for name in "xy"]
    result, seen = inputs_seen(tmp_path, files, ranges={"x": (5, 6)}, shapes={0: (3, 4)})
    values = np.array([value for name, value in seen if name == "x"])
    assert values.shape[1:] == (3, 4) and 5 <= values.min() < values.max() <= 6
    assert result.passed and "no input is called x" in result.models[1].warnings[0]
    with pytest.raises(UsageError, match="no model has an input called z"):
        check(files, ranges={"x": (5, 6)}, shapes={"z": (3, 4)})


def test_only_the_default_number_of_cases_is_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(model_check, "DEFAULT_BUDGET_SECONDS", 1e-9)
    file = add_model(tmp_path / "a.tflite")
    counts = [
        inputs_seen(tmp_path, file, cases=cases, seed=seed)[0].models[0].comparisons[0].cases
        for cases, seed in ((None, None), (None, 1), (37, None))
    ]
    assert 0 < counts[0] < 100 and counts[1:] == [100, 37]


def test_a_script_gets_one_model_for_each_signature(tmp_path):
    body = """
        def load(path):
            run = litert(path)
            return lambda inputs: note(inputs[0].size) or run(inputs)
    """
    script = write_script(tmp_path, "single", body)
    result = check(two_signatures(tmp_path / "two.tflite"), backends=["reference", script], strict=True)
    assert result.passed and verdicts(result.models[0]) == {
        ("reference:copy", "reference:no-copy"): "identical",
        ("reference:copy", "single:copy"): "identical",
    }
    assert {size for [size] in notes_of(script)} == {2, 4}


@pytest.mark.parametrize("options", [{"cases": 0}, {"paths": "copy", "no_judge": True}])
def test_comparing_nothing_is_no_pass(tmp_path, options):
    result = check(add_model(tmp_path / "a.tflite"), backends=write_script(tmp_path, "spy", SPY), **options)
    assert (result.exit_status, result.models[0].verdict) == (2, "unsupported")
    assert len(result.problems) == 1 and "no runtime was tested on it" in result.problems[0]
