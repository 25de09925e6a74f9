"""Each stage of the judge alone: observe, judge, reduce, blame, and the verdict."""

import contextlib
import dataclasses
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from difftest.cases.case import Case
from difftest.cases.schedule import Schedule
from difftest.deadline import Deadline, OutOfTime
from difftest.formats.graph import Site
from difftest.formats.model import Model, open_model
from difftest.judge import causes
from difftest.judge.blame import blames
from difftest.judge.check import Blame, Check, Fault
from difftest.judge.checks.bounds import Bounds
from difftest.judge.checks.failure import Failures, violation_of
from difftest.judge.checks.table import CHECKS
from difftest.judge.gaps import conclusion
from difftest.judge.judgement import NOT_REACHED
from difftest.judge.lane_pairs import LanePairs
from difftest.judge.observations import Trial
from difftest.judge.observe import Pace, observe
from difftest.judge.pipeline import Records, examine
from difftest.judge.reduce import reductions
from difftest.judge.run_judge import RunJudge
from difftest.judge.verdicts import Verdicts
from difftest.judge.violation import Counterexample, Violation
from difftest.lanes.lane_id import LaneId
from difftest.lanes.outcome import Failure, FailureKind, Outcome
from difftest.lanes.pool import Pool, scratch_folder
from difftest.options import Options
from difftest.reproducer.folder import BY_NAME
from difftest.reproducer.replay import replay
from difftest.results import Kind, Reason
from difftest.runner.run import backends_for
from tests.judge.graphs import chain

NPU = LaneId("npu:copy")
WRONG_TANH = "y = [value + 0.25 * (maker == 'TANH') for value, maker in zip(y, made_by)]"


@pytest.fixture
def observed(tmp_path):
    """Runs the first stage, and keeps the lanes alive for the later ones."""
    with contextlib.ExitStack() as stack:

        def run(builder, backend):
            path = builder.save(tmp_path / "net.tflite")
            options = Options(backends=["reference", backend], paths="copy", cases=6, out=tmp_path / "out")
            scratch, model = stack.enter_context(scratch_folder()), open_model(path)
            pool = stack.enter_context(Pool(scratch, 1))
            lanes = LanePairs(backends_for(options, scratch), options, model, pool)
            schedule = Schedule(path, model.graph, model.sha256(), options, 1)
            seen = observe(lanes, schedule, pool, options, Pace())
            return SimpleNamespace(seen=seen, pool=pool, options=options, shrink=schedule.shrink)

        yield run


def test_a_lane_id_knows_its_parts():
    name = LaneId("litert@/opt/a:b/env:no-copy")
    assert (name.backend, name.plain_backend, name.path) == ("litert@/opt/a:b/env", "litert", "no-copy")
    assert name.is_runtime and not LaneId("reference:copy").is_runtime and not LaneId("expected").is_runtime


def test_observing_counts_runs_refusals_and_differences_and_is_frozen(observed, tampering):
    body = "state['n'] = state.get('n', 0) + 1\nif state['n'] == 3: raise NotImplementedError\ny[0] += 1"
    seen = observed(chain("RELU"), tampering(body)).seen
    record, (pair,) = seen.lanes[NPU], seen.pairs
    assert (record.runs, record.refused_cases, record.pending) == (5, 1, "")
    assert (pair.pair.lanes, sum(pair.compared), pair.differing) == (("reference:copy", NPU), 5, 5)
    for value, field in ((seen, "generated"), (record, "runs"), (pair, "differing")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, field, 0)


def test_judging_gives_each_operator_a_result(observed, tampering):
    run = observed(chain("NEG", "ABS", "TANH"), tampering(WRONG_TANH))
    record = run.seen.lanes[NPU]
    with contextlib.closing(RunJudge(record.model, record.lane, record.tolerance, run.pool)) as judge:
        (judgement,) = judge.judge(run.seen.first)
        (without_cases,) = judge.judge([])
    assert [item.site for item in judgement.wrong] == [Site(0, 2)]
    assert [judgement.shares[Site(0, at)] > 1 for at in range(3)] == [False, False, True]
    assert not without_cases.shares and list(without_cases.unjudged.values()) == [NOT_REACHED] * 3


def test_judging_holds_the_given_outputs_to_their_bounds(observed, tampering):
    record = observed(chain("TANH"), tampering()).seen.lanes[NPU]
    x = np.linspace(-1, 1, 16, dtype=np.float32)
    with contextlib.closing(RunJudge(record.model, record.lane, record.tolerance)) as judge:
        for error, wrong in ((0, []), (1e-3, [(5,)])):
            y = np.tanh(x) + np.float32(error) * (np.arange(16) == 5)
            (judgement,) = judge.judge([Trial((Case((x,)),), {NPU: [Outcome((y,))]})])
            assert [item.at_outputs.evidence.element for item in judgement.wrong] == wrong


def test_reducing_cuts_the_model_and_keeps_the_error_gross_and_blame_names_what_is_left(observed, tampering):
    run = observed(chain("NEG", "ABS", "TANH"), tampering(WRONG_TANH))
    record, trial = run.seen.lanes[NPU], run.seen.first[-1]
    violation = Bounds(record.lane).violation(record.model, trial.cases)
    *_, reduced = reductions(Bounds.fault_of(record, violation, trial), run.seen, run.shrink)
    assert reduced.example.part == [Site(0, 2)] and reduced.blame == Blame()
    assert np.count_nonzero(reduced.violation.cases[-1].inputs[0]) <= 1 and reduced.violation.severity > 1000
    *_, blamed = blames(reduced, run.seen)
    assert blamed.blame == Blame(Reason.ALONE, Site(0, 2), Site(0, 2))


def test_the_order_of_the_checks_means_nothing(observed, tampering):
    run = observed(chain("NEG", "TANH"), tampering(f"{WRONG_TANH}\nx[0][:] = 3"))
    found = [
        [
            (fault.check.name, fault.blame.site)
            for fault in examine(run.seen, order, run.pool, run.shrink).faults
        ]
        for order in ([check.detect for check in CHECKS], [check.detect for check in CHECKS[::-1]])
    ]
    assert found[0] == found[1] == [("inputs", None), ("bounds", Site(0, 1))]


def test_the_driver_keeps_the_best_result_so_far():
    def improvements():
        yield from (1, 2)
        raise OutOfTime

    assert (Deadline().best(0, improvements()), Deadline().best(0, [])) == (2, 0)


def test_a_verdict_needs_a_record(observed, tampering):
    run = observed(chain("NEG", "TANH"), tampering())
    records = examine(run.seen, [Bounds.detect], run.pool, run.shrink)
    judgement = records.judgements[NPU]
    one_left = replace(judgement, shares={Site(0, 0): 0.0}, unjudged={Site(0, 1): NOT_REACHED})

    def outcome(judgement):
        verdicts = Verdicts(
            run.seen, Records(judgements={NPU: judgement} if judgement else {}), [], run.options
        )
        (comparison,) = verdicts.comparisons()
        verdict, _, gaps = conclusion(verdicts, [comparison])
        return verdict, comparison.operators_judged, bool(gaps)

    assert outcome(judgement) == ("rounding", 2, False)
    assert outcome(one_left) == ("undecided", 1, False)
    assert outcome(replace(judgement, is_finished=False)) == ("undecided", 2, True)
    assert outcome(None) == ("undecided", 0, True)


def test_errors_without_an_operator_share_a_fingerprint_only_if_they_say_the_same(observed, tampering):
    lane = observed(chain("NEG"), tampering()).seen.lanes[NPU].lane
    model, cases = Model(chain("NEG").graph()), (Case((np.zeros(16, np.float32),)),)

    def fingerprints(message):
        violation = violation_of(Failure(FailureKind.ERROR, message), cases)
        fault = Fault(Failures(lane), Counterexample(model, violation), (NPU,), Trial(cases, {}))
        return causes.fingerprints(fault, model.graph, {NPU})

    first, again, other = map(fingerprints, ("arena 12 is full", "arena 4096 is full", "the bus timed out"))
    assert first == again and first[0] != other[0]
    assert first[1] == other[1]  # the one that users have stored


class SameZeros(Check):
    """A check of two lanes, which the bounds would let pass: both must give a zero the same sign."""

    name = "zeros"

    @classmethod
    def detect(cls, seen, pool):
        for record in (item for item in seen.pairs if item.shown):
            (baseline, candidate), trial = seen.records(record.pair), record.shown[1]
            if violation := cls(candidate.lane, other=baseline.lane).violation(seen.model, trial.cases):
                yield cls.fault_of(candidate, violation, trial, other=baseline.lane)

    def test(self, on, cases):
        ours, theirs = on.outputs(cases)[-1], on.outputs(cases, on.other)[-1]
        differ = (ours[0] == theirs[0]) & (np.signbit(ours[0]) != np.signbit(theirs[0]))
        return Violation(Kind.NOT_EXACT, tuple(cases), "", ours, theirs) if differ.any() else None


def test_a_new_check_of_two_lanes_needs_only_its_class_and_its_row(judged, tampering, monkeypatch):
    model, script = chain("NEG", "RELU"), tampering("if 'RELU' in made_by: y[0][y[0] == 0] = -0.0")
    assert judged(model, script).verdict == "rounding"
    monkeypatch.setattr("difftest.runner.model.CHECKS", (*CHECKS, SameZeros))
    monkeypatch.setitem(BY_NAME, SameZeros.name, SameZeros)
    result = judged(model, script)
    (finding,) = result.findings
    assert (result.verdict, finding.lane, finding.operator.name) == ("mismatch", NPU, "RELU")
    assert replay(Path(finding.repro)).now
