"""A pass needs evidence: what was not checked is never reported as checked."""

import random
from xml.etree import ElementTree

import numpy as np
import pytest

import difftest
from difftest.deadline import Deadline
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.table import definition_of
from difftest.report import html, junit, markdown, terminal
from difftest.report.answer import model_lines
from tests.judge.graphs import chain, with_unknown_operator

OPERATORS = ("TANH", "SIN", "LOGISTIC", "COS", "MUL", "ADD")
CASES, SAMPLES = 5, 3


def check(path, *backends, **options):
    settings = {"cases": CASES, "seed": 1, "paths": "copy", "out": path.parent / "out", "jobs": 1} | options
    return difftest.check(path, backends=list(backends), **settings)


def against_reference(result):
    return next(item for item in result.models[0].comparisons if item.lanes == ("reference:copy", "npu:copy"))


class Healthy:
    """A random model with samples, which passes on a correct backend until something is withheld."""

    def __init__(self, seed, folder, tampering):
        self.random, self.tampering = random.Random(seed), tampering
        self.names = self.random.sample(OPERATORS, self.random.randint(2, 4))
        self.path, self.data = chain(*self.names).save(folder / "net.tflite"), folder / "samples"
        self.data.mkdir()
        for number in range(SAMPLES):
            np.savez(self.data / f"s{number}.npz", input_0=np.full(16, 0.125 + number, np.float32))
        self.seed = seed

    def check(self, on_run="", **options):
        return check(
            self.path, "reference", self.tampering(on_run), data=self.data, seed=self.seed, **options
        )


def without_some_answers(run, monkeypatch):
    refused = run.random.sample(range(SAMPLES, SAMPLES + CASES), run.random.randint(1, CASES))
    count = f"state['n'] = state.get('n', -1) + (len(y) == 1 and len(ops) == {len(run.names)})"
    result = run.check(f"{count}\nif state['n'] in {refused}: raise NotImplementedError('busy')", strict=True)
    comparison = against_reference(result)
    assert (comparison.cases, comparison.refused_cases) == (CASES - len(refused), len(refused))
    assert result.exit_status == 1 and f"refused {len(refused)} case" in "\n".join(
        model_lines(result.models[0])
    )


def without_any_answer(run, monkeypatch):
    result = run.check("raise NotImplementedError('busy')")
    assert result.exit_status == 2 and not against_reference(result).ran
    assert against_reference(result).operators_judged == 0


def without_a_sample(run, monkeypatch):
    number = run.random.randrange(SAMPLES)
    result = run.check(f"if (x[0] == {0.125 + number}).all(): raise NotImplementedError('busy')")
    assert result.exit_status == 2 and f"s{number}.npz" in result.problems[0]
    assert against_reference(result).recorded_cases == SAMPLES - 1


def without_a_kernel(run, monkeypatch):
    name = run.random.choice(run.names)

    operator = next(item for _, item in read_model(run.path).operators() if item.name == name)
    monkeypatch.setattr(definition_of("tflite", operator), "kernel", None)
    result = run.check(strict=True)
    comparison = against_reference(result)
    assert name in comparison.unjudged_operators and comparison.operators_judged < len(run.names)
    assert comparison.verdict != "rounding" and result.exit_status == 1


def without_time(run, monkeypatch):
    """The budget ends at a random one of the points at which a whole check looks at the clock."""
    looks, limit, remaining = [], [np.inf], Deadline.remaining.fget

    def counted(self):
        looks.append(None)
        return 0.0 if len(looks) > limit[0] else remaining(self)

    monkeypatch.setattr(Deadline, "remaining", property(counted))
    whole = against_reference(run.check())
    assert whole.verdict in ("rounding", "identical") and whole.operators_judged == len(run.names)
    limit[0] = int(len(looks) * run.random.random() ** 2 * 0.9)
    looks.clear()
    result = run.check()
    (model,) = result.models
    assert model.verdict == "undecided" and "the budget ran out" in model.reason
    assert result.exit_status == 2 or not any(item.differing_cases for item in model.comparisons)


WITHHOLDINGS = (without_some_answers, without_any_answer, without_a_sample, without_a_kernel, without_time)


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 30))]
)
def test_what_is_withheld_from_a_healthy_run_is_never_reported_as_checked(
    seed, tmp_path, tampering, monkeypatch
):
    WITHHOLDINGS[seed % len(WITHHOLDINGS)](Healthy(seed, tmp_path, tampering), monkeypatch)


def test_a_backend_that_is_named_alone_is_judged_unless_only_bytes_are_asked_for(tmp_path, tampering):
    path, script = chain("TANH").save(tmp_path / "net.tflite"), tampering("y[0] *= 0")
    with open(script, "a") as file:
        file.write("\nload_no_copy = load\n")
    judged = check(path, script, paths=None)
    assert judged.exit_status == 1 and judged.models[0].findings[0].lanes == ("npu:copy", "npu:no-copy")
    (comparison,) = check(path, script, paths=None, no_judge=True).models[0].comparisons
    assert (comparison.verdict, comparison.operators_judged) == ("identical", 0)


def test_every_report_calls_a_run_with_nothing_to_judge_incomplete(tmp_path, tampering):
    path = chain("NEG", "SQRT").save(tmp_path / "net.tflite")
    result = check(path, "reference", tampering("y[0][:] = 0"), ranges={"0": (1, 2)})
    assert result.exit_status == 2 and "every output is undefined: operator 1, SQRT" in result.problems[0]
    assert against_reference(result).operators_judged == 1
    assert terminal.closing_lines(result)[-1] == "[TEST INCOMPLETE]"
    assert ElementTree.fromstring(junit.render(result)).get("errors") == "1"
    assert all("incomplete" in page.render(result).lower() for page in (markdown, html))


def test_an_operator_without_a_kernel_is_counted_and_fails_only_under_strict(tmp_path, tampering):
    path = with_unknown_operator().save(tmp_path / "net.tflite")
    result = check(path, "reference", tampering())
    assert (result.exit_status, result.models[0].verdict) == (0, "undecided")
    assert any(
        " 2 of 3 operators " in line and "not judged: FAKE_QUANT" in line
        for line in model_lines(result.models[0])
    )
    assert check(path, tampering(), strict=True).exit_status == 1


def test_nan_against_a_number_is_never_rounding(tmp_path, tampering):
    model = ModelBuilder()
    model.output(model.op("MAXIMUM", [model.input([4]), np.ones(4, np.float32)]))
    np.savez(tmp_path / "nan.npz", input_0=np.array([np.nan, 0, 2, 3], np.float32))
    path, script = model.save(tmp_path / "net.tflite"), tampering("y[0] = np.fmax(x[0], 1)")
    for values in ("ordinary", "extreme"):
        result = check(path, "reference", script, data=tmp_path / "nan.npz", cases=0, values=values)
        assert against_reference(result).verdict in ("undecided", "mismatch")


def test_two_models_that_make_different_things_of_a_nan_differ(tmp_path):
    def saved(name, clamp):
        model = ModelBuilder()
        model.output(clamp(model, model.input([4])))
        return model.save(tmp_path / name)

    zeros = np.zeros(4, np.float32)
    plain = saved("plain.tflite", lambda model, x: model.op("RELU", [x]))
    other = saved(
        "net.tflite",
        lambda model, x: model.op(
            "SELECT", [model.op("GREATER", [x, zeros], None, "bool"), x, zeros], [4], "float32"
        ),
    )
    np.savez(tmp_path / "nan.npz", input_0=np.array([np.nan, -1, 2, 3], np.float32))
    assert check(other, "reference", against=plain).exit_status == 0
    result = check(other, "reference", against=plain, data=tmp_path / "nan.npz")
    assert result.exit_status == 1 and "only one of them gives NaN" in result.models[0].findings[0].summary


def test_two_unrelated_errors_are_two_findings(tmp_path, tampering):
    body = "raise RuntimeError('the queue is full' if x[0].max() > 0 else 'the bus timed out')"
    for name, value in (("high", 60), ("low", -60)):
        np.savez(tmp_path / f"{name}.npz", input_0=np.full(16, value, np.float32))
    data = [tmp_path / "high.npz", tmp_path / "low.npz"]
    result = check(chain("TANH").save(tmp_path / "net.tflite"), tampering(body), data=data, cases=0)
    findings = result.models[0].findings
    assert [item.operator for item in findings] == [None, None]
    assert len({item.fingerprint for item in findings}) == 2


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("ValueError('bad offset')", 1),
        ("NotImplementedError('no')", 0),
        ("OSError('mmap is not supported')", 0),
    ],
)
def test_a_model_that_loads_on_one_path_must_load_on_the_other(tmp_path, tampering, error, status):
    script = tampering()
    with open(script, "a") as file:
        file.write(f"\ndef load_no_copy(path):\n    raise {error}\n")
    result = check(chain("TANH").save(tmp_path / "net.tflite"), script, paths=None)
    assert (result.exit_status, [item.lane for item in result.models[0].findings]) == (
        status,
        ["npu:no-copy"] * status,
    )
