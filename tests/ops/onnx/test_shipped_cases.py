"""The operator cases that the onnx package ships."""

import contextlib
import re
from dataclasses import replace

import pytest

from benchmarks.onnx_cases import BEYOND_TOLERANCE, faults_of_claimed, shipped_cases
from difftest.errors import ModelError
from difftest.formats.files import parse_model
from difftest.formats.onnx.terms import OBJECTIONS

pytest.importorskip("onnx")

# Within our bound or spread, but not within their own tolerance.
ROUNDING = re.compile(
    "attention_4d_causal_fp16_expanded"  # each step rounds to float16, unlike in the fused operator
    "|dft_inverse"  # an exact 0 comes out as 1e-6, and atol is 1e-7
    "|dynamicquantizelinear_expanded"  # the rounded quotient is a tie
    "|logsoftmax_small_log_probability_.*_expanded"  # log(1 + tiny) is 0, and atol is 0
    "|bernoulli.*_expanded"  # one draw among many
)


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in shipped_cases()}


def test_no_claimed_case_is_wrong(cases):
    claimed = faults_of_claimed(list(cases.values()))
    excused = {name: BEYOND_TOLERANCE for name in claimed if ROUNDING.search(name)}
    assert {name: fault for name, fault in claimed.items() if fault not in ("", excused.get(name))} == {}
    assert len(claimed) > 0.82 * len(cases)


@pytest.mark.slow
def test_no_case_is_called_invalid(cases):
    errors = {}
    for name, case in cases.items():
        with contextlib.suppress(ModelError):
            errors[name] = parse_model(case.model).extras[OBJECTIONS].error
    assert {name: error for name, error in errors.items() if error} == {}
    assert len(errors) > 0.95 * len(cases)


@pytest.mark.parametrize(
    ("name", "factor", "fault"),
    [
        ("test_add", 1.0001, "our bound"),
        ("test_add", 1.01, "tolerance"),
        ("test_gelu_default_2_expanded", 1.0001, "our spread"),
    ],
)
def test_a_wrong_result_is_noticed(cases, name, factor, fault):
    inputs, (output,) = cases[name].data_sets[0]
    spoilt = replace(cases[name], data_sets=[(inputs, [output * factor])])
    assert fault in faults_of_claimed([spoilt])[name]
