import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from difftest.errors import UsageError
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.records import from_plain, to_plain
from difftest.report.text import evidence_line
from difftest.reproducer.replay import replay
from difftest.results import Evidence
from models.build import xnnpack_cos
from tests.judge.graphs import chain

RARE = "if ops[0] == 'NEG': y[0] = np.where(x[0] == 123.25, 0, y[0])"
FROM_EXP = "'EXP' in ops and op != 'TANH'"  # the results of EXP and of what follows it


@pytest.mark.slow
def test_one_cause_is_one_finding_with_one_fingerprint(judged, twisted):
    backend = twisted("when=lambda node: node.name == 'TANH', result=lambda call: call.y * 1.01")
    runs = [judged(chain("TANH", "NEG", "TANH"), backend, seed=seed).findings for seed in (1, 2)]
    (first,), (second,) = runs
    assert first.fingerprint == second.fingerprint
    assert (first.operator.index, [item.index for item in first.also_at]) == (0, [2])


def test_two_causes_are_two_findings(judged, twisted):
    backend = twisted("when=lambda node: node.name in ('TANH', 'EXP'), result=lambda call: call.y * 1.01")
    model = judged(chain("TANH", "EXP"), backend)
    assert [item.operator.name for item in model.findings] == ["EXP", "TANH"]
    first, second = (
        abs(at.evidence.actual - at.evidence.exact) / at.evidence.allowed for at in model.findings
    )
    assert first > second
    assert len({item.fingerprint for item in model.findings}) == 2


def test_a_fault_in_every_output_is_one_finding(judged, tampering):
    assert len(judged(chain("TANH", "EXP", "NEG"), tampering("y[0] += 1")).findings) == 1


@pytest.mark.parametrize(
    ("code", "kind", "operator"),
    [
        ("y, state['last'] = state.get('last', y), y", "unstable", None),
        (
            "state['n'] = state.get('n', 0) + 1\nif state['n'] > 9 and 'EXP' in ops: y[0] += 1",
            "unstable",
            "EXP",
        ),
        ("if 'EXP' in ops: x[0] += 1", "changed-input", "EXP"),
        ("open(path, 'ab').write(b'0')", "changed-model", None),
        ("if 'EXP' in ops: os.abort()", "crash", "EXP"),
        ("os.abort()", "crash", None),
        ("if 'EXP' in ops: raise RuntimeError('no')", "error", "EXP"),
        (f"y = [v[None] if {FROM_EXP} else v for v, op in zip(y, made_by)]", "wrong-shape", "EXP"),
        (f"y = [v.astype('f8') if {FROM_EXP} else v for v, op in zip(y, made_by)]", "wrong-dtype", "EXP"),
    ],
)
def test_each_kind_is_localised_and_reproduces(judged, tampering, standalone, code, kind, operator):
    (finding,) = judged(chain("TANH", "EXP", "NEG"), tampering(code)).findings
    assert (finding.kind, finding.operator and finding.operator.name) == (kind, operator)
    assert replay(Path(finding.repro)).now.kind == kind
    assert standalone(finding.repro).returncode != 0
    tampering("")
    assert replay(Path(finding.repro)).now is None
    assert standalone(finding.repro).returncode == 0


@pytest.mark.parametrize("change", ["v[None]", "v.astype('f8')"])
@pytest.mark.parametrize("has_taps", [True, False])
def test_a_result_that_is_misshapen_only_as_an_output_is_no_fault_of_the_model(
    judged, tampering, change, has_taps
):
    code = f"y = [{change} if op == 'EXP' else v for v, op in zip(y, made_by)]"
    refusal = "" if has_taps else "if len(made_by) > 1: raise NotImplementedError"
    rest = ["NEG"] if has_taps else ["SIN", "NEG"] * 40
    model = judged(chain("TANH", "EXP", *rest), tampering(f"{refusal}\n{code}"))
    assert not model.findings
    is_judged = has_taps or change == "v[None]"  # whose values can be put in the right shape
    assert ("EXP" not in model.comparisons[-1].unjudged_operators) == is_judged


def long_after_weights():
    builder = ModelBuilder()
    weights = builder.op("DEQUANTIZE", [np.full(4, 2, np.float16)], [4], "float32")
    y = builder.op("MUL", [builder.op("TANH", [builder.input([4])]), weights])
    for _ in range(80):
        y = builder.op("MUL", [y, np.full(4, 1.01, np.float32)])
    builder.output(y)
    return builder


@pytest.mark.parametrize("is_wrong_within", [False, True])
def test_weights_that_are_wrong_alone_are_blamed_only_if_the_model_is_wrong(
    judged, tampering, is_wrong_within
):
    builder = long_after_weights()
    where = "'DEQUANTIZE' in ops" if is_wrong_within else "ops == ['DEQUANTIZE']"
    model = judged(
        builder, tampering(f"if len(y) > 1: raise NotImplementedError\nif {where}: y = [y[0] * 0]")
    )
    assert [item.operator.name for item in model.findings] == ["DEQUANTIZE"] * is_wrong_within
    assert model.verdict == ("mismatch" if is_wrong_within else "rounding")


def test_slightly_wrong_weights_are_blamed_in_a_stretch_that_is_too_long_to_show_them(judged, twisted):
    builder = long_after_weights()
    wrong = "when=lambda node: node.name == 'DEQUANTIZE', result=lambda call: call.y * 1.000001"
    untapped = "session=lambda run: lambda inputs: run(inputs)[:1]"
    (finding,) = judged(builder, twisted(f"{wrong}, {untapped}")).findings
    assert finding.operator.name == "DEQUANTIZE"


def test_a_fault_after_a_misshapen_tap_is_blamed(judged, tampering):
    code = "y = [v[None] if op == 'EXP' else v + (op == 'NEG') * (len(ops) > 2) for v, op in zip(y, made_by)]"
    (finding,) = judged(chain("EXP", "TANH", "NEG"), tampering(code)).findings
    assert (finding.kind, finding.operator.name) == ("wrong-value", "NEG")


def test_a_wrong_shape_that_reaches_the_outputs_is_blamed_without_taps(judged, tampering):
    backend = tampering("if len(y) > 1: raise NotImplementedError\nif 'EXP' in ops: y = [y[0][None]]")
    (finding,) = judged(chain("TANH", "EXP", *["SIN", "NEG"] * 40), backend).findings
    assert (finding.kind, finding.operator.name) == ("wrong-shape", "EXP")


def test_an_error_whose_message_grows_with_each_run_is_one_finding(judged, tampering):
    code = "state['said'] = state.get('said', '') + 'It failed. '\n"
    backend = tampering(code + "if 'EXP' in ops: raise RuntimeError(state['said'])")
    (finding,) = judged(chain("TANH", "EXP"), backend).findings
    assert (finding.kind, finding.operator.name) == ("error", "EXP")


def test_a_clean_error_on_an_undefined_case_is_no_crash(judged, tampering):
    backend = tampering("if ops[0] == 'SQRT' and (x[0] < 0).any(): raise ValueError('negative')")
    assert not judged(chain("SQRT"), backend, ranges={"0": (-1, 100)}).findings


def test_a_reproducer_is_minimal_and_works_when_moved(judged, standalone, tmp_path):
    (finding,) = judged(xnnpack_cos(), "litert", paths="copy,no-copy").findings
    assert finding.lanes == ("litert:copy", "litert:no-copy")
    moved = Path(shutil.move(finding.repro, tmp_path / "else where"))
    (tmp_path / "net.tflite").unlink()
    assert [op.name for _, op in read_model(moved / "model.tflite").operators()] == ["COS"]
    assert np.count_nonzero(np.load(moved / "inputs.npz")["input_0"]) == 1
    assert "expected" in standalone(moved).stderr
    assert replay(moved).now.evidence == finding.evidence
    assert replay(moved, "litert-builtin").now is None
    assert "COS" in (moved / "README.md").read_text()


def test_a_reproducer_carries_its_script(judged, tampering, standalone):
    backend = tampering("y[0] += 1")
    (finding,) = judged(chain("NEG"), backend).findings
    Path(backend).unlink()
    assert replay(Path(finding.repro)).now is not None
    assert "expected" in standalone(finding.repro).stderr


def test_a_reproducer_that_cannot_be_run_is_not_called_mended(judged, tampering):
    (finding,) = judged(chain("NEG"), tampering("y[0] += 1")).findings
    folder = Path(finding.repro)
    tampering("", "raise RuntimeError('not today')")
    with pytest.raises(UsageError, match="could not be tested: not today"):
        replay(folder)
    manifest = json.loads((folder / "finding.json").read_text())
    (folder / "finding.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(UsageError, match="format 1 only"):
        replay(folder)


def test_failing_cases_are_remembered_and_counted_apart(judged, tampering, tmp_path):
    np.savez(tmp_path / "rare.npz", input_0=np.full(16, 123.25, np.float32))
    backend = tampering(RARE)
    assert not judged(chain("NEG"), backend).findings
    assert judged(chain("NEG"), backend, data=[tmp_path / "rare.npz"]).findings
    again = judged(chain("NEG"), backend, cases=1, seed=2)
    assert again.verdict == "mismatch"
    assert (again.comparisons[0].cases, again.comparisons[0].remembered_cases) == (1, 1)


def test_a_known_finding_is_reported_but_does_not_fail(judged, tampering):
    backend = tampering("y[0] += 1")
    first = judged(chain("NEG"), backend)
    known = judged(chain("NEG"), backend, known={first.findings[0].fingerprint: "reported"})
    assert (first.failed, known.failed, known.verdict) == (True, False, "mismatch")


def test_garbage_that_differs_on_every_load_is_blamed_as_a_wrong_value(judged, tampering):
    backend = tampering(
        "if ops == ['TANH', 'EXP']: y = [-y[0] - state['junk']]",
        "import time; state['junk'] = np.float32(time.monotonic_ns() % 1000003)",
    )
    builder = ModelBuilder()
    builder.output(builder.op("EXP", [builder.op("TANH", [builder.input([4])])]))
    (finding,) = judged(builder, backend).findings
    assert (finding.kind, finding.operator.name) == ("wrong-value", "EXP")


def test_garbage_that_changes_only_once_is_blamed_as_a_wrong_value(judged, tampering):
    on_load = "load.count = getattr(load, 'count', 0) + 1; state['first'] = load.count == 1"
    on_run = (
        "state['runs'] = state.get('runs', 0) + state['first']\nif 'EXP' in ops: y = [-y[0] - state['runs']]"
    )
    builder = ModelBuilder()
    builder.output(builder.op("EXP", [builder.op("TANH", [builder.input([4])])]))
    (finding,) = judged(builder, tampering(on_run, on_load)).findings
    assert (finding.kind, finding.operator.name) == ("wrong-value", "EXP")


def test_an_error_that_follows_from_a_wrong_shape_is_blamed_on_the_shape(judged, tampering):
    backend = tampering(
        "if ops[:2] == ['TANH', 'EXP']: raise ValueError('EXP got 3 elements')\n"
        "if ops == ['TANH']: y = [y[0][:-1]]"
    )
    builder = ModelBuilder()
    builder.output(builder.op("EXP", [builder.op("TANH", [builder.input([4])])]))
    model = judged(builder, backend)
    (finding,) = model.findings
    assert (model.verdict, finding.kind, finding.operator.name) == ("mismatch", "wrong-shape", "TANH")


def test_a_large_integer_is_shown_and_stored_to_its_last_digit(judged, tampering):
    builder = ModelBuilder()
    zero = builder.op("MUL", [builder.input([1], "int64"), np.int64([0])])
    builder.output(builder.op("ADD", [zero, np.int64([2**53 + 1])]))
    (finding,) = judged(builder, tampering("if 'ADD' in ops: y[0] -= 1")).findings
    stored = from_plain(Evidence, json.loads(json.dumps(to_plain(finding.evidence))))
    assert "exact 9007199254740993   got 9007199254740992" in evidence_line(stored, "npu:copy")


def test_a_reproducer_of_stray_memory_fails_where_that_memory_is_still_zero(judged, tampering, standalone):
    stray = "if ops == ['NEG']: y[0].flat[-1] = 33 if sys.modules.get('difftest') else 0"
    (finding,) = judged(chain("NEG"), tampering(stray, "import sys")).findings
    assert finding.evidence.actual == 33
    assert standalone(finding.repro).returncode != 0


def test_a_plain_model_that_dies_of_an_operators_damage_does_not_clear_the_operator(judged, tampering):
    builder = ModelBuilder()
    builder.output(builder.op("NEG", [builder.input([1], "int32")]))
    code = "if 'NEG' in ops: os.damaged = True\nif x[0].any() and hasattr(os, 'damaged'): os.abort()"
    (finding,) = judged(builder, tampering(code), ranges={"0": (1, 9)}).findings
    assert (finding.kind, finding.operator and finding.operator.name) == ("crash", "NEG")


def test_a_script_repeats_its_runs_for_a_failure_that_comes_later_there(judged, tampering, standalone):
    code = "state['n'] = state.get('n', 0) + 1\nif sys.modules.get('difftest') or state['n'] > 2: os.abort()"
    (finding,) = judged(chain("NEG"), tampering(code, "import sys")).findings
    assert standalone(finding.repro).returncode != 0
