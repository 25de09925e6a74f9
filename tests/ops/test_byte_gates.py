"""The integer LSTM whose gates keep their products in 8 bits."""

import numpy as np

from difftest.ops.interpreter import Interpreter
from models.findings.litert_layers import lstm_with_byte_gates
from tests.ops.harness import as_read, assert_litert_within_bounds

CASES = [[np.full((1, 1), level, np.int8)] for level in (100, 100, -60, 20)]


def test_the_second_step_sees_the_first_ones_output():
    """Two mirrored cells normalise to 1 and -1, so each gate is a curve at one of these."""
    oracle, opened = Interpreter(as_read(lstm_with_byte_gates(64))), 1 / (1 + np.exp(-1))
    first = opened * np.tanh(1)
    second = (1 - opened) * first + opened * np.tanh(1)
    hidden = np.array([(1 - opened) * np.tanh(first), opened * np.tanh(second)])
    results = [oracle.run(inputs)[0].item() for inputs in CASES[:2]]
    assert results == np.rint(hidden * 127 / 32 * 128).clip(max=127).tolist()


def test_litert_is_within_bounds_while_its_output_gate_has_no_feedback():
    assert_litert_within_bounds(lstm_with_byte_gates(0), *CASES, kernel_sets=["litert"])
