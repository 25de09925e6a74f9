"""The judge saves work only where that changes no verdict."""

import numpy as np
import pytest

from difftest.formats.tflite.builder import ModelBuilder
from difftest.judge.bytediff import agree_to
from difftest.judge.stretches import Stretch
from difftest.judge.tapped_run import TappedRun
from tests.judge.graphs import chain

WRONG_TANH = "y = [value + 1 if maker == 'TANH' else value for value, maker in zip(y, made_by)]"


def test_equal_bytes_on_a_second_backend_are_not_measured_again(judged, tampering, monkeypatch):
    measure, calls = Stretch.measure, []
    monkeypatch.setattr(Stretch, "measure", lambda *given: calls.append(given) or measure(*given))
    first, second = tampering(name="first"), tampering(name="second")
    judged(chain("TANH", "EXP"), first)
    alone = len(calls)
    both = judged(chain("TANH", "EXP"), first, second)
    assert 0 < alone == len(calls) - alone
    assert {item.operators_judged for item in both.comparisons} == {2}


@pytest.mark.parametrize("step", [1, -1])
def test_a_healthy_backend_does_not_vouch_for_one_with_other_bytes(judged, tampering, step):
    backends = [tampering(name="healthy"), tampering(WRONG_TANH, name="npu")]
    model = judged(chain("EXP", "TANH"), *backends[::step])
    assert [(item.lane, item.operator.name) for item in model.findings] == [("npu:copy", "TANH")]


@pytest.mark.parametrize(
    ("other", "agrees"),
    [([1, -3.0001], True), ([1.001, -3], False), ([1, np.nan], False), ([1, -np.inf], False), ([1], False)],
)
def test_a_large_case_is_settled_only_by_outputs_that_are_near_the_references(other, agrees):
    assert agree_to(1e-4, [np.float32([1, -3])], [np.float32(other)]) is agrees


def test_an_infinite_output_or_another_integer_settles_no_large_case():
    assert not agree_to(1e-4, [np.float32([1, np.inf])], [np.float32([2, np.inf])])
    assert not agree_to(1e-4, [np.int32([10**8])], [np.int32([10**8 + 1])])


def test_a_fault_in_one_element_of_a_wide_tensor_is_shrunk_to_that_place(judged, tampering):
    model = ModelBuilder()
    model.output(model.op("TANH", [model.input([50_000])]))
    (finding,) = judged(model, tampering("y[0][31_000] *= 2"), cases=3).findings
    assert np.flatnonzero(np.load(f"{finding.repro}/inputs.npz")["input_0"]).tolist() == [31_000]


def test_the_fusions_of_like_wrong_layers_are_tried_once(judged, tampering, monkeypatch):
    explaining, calls = TappedRun._explaining, []

    def counted(run, *given):
        calls.extend([given] if run._pool else [])
        return explaining(run, *given)

    monkeypatch.setattr(TappedRun, "_explaining", counted)
    model = ModelBuilder()
    x = model.op("ABS", [model.input([8])])
    model.output(*(model.op("TANH", [x]) for _ in range(3)))
    (finding,) = judged(model, tampering(WRONG_TANH)).findings
    assert (finding.operator.name, len(finding.also_at), len(calls)) == ("TANH", 2, 1)
