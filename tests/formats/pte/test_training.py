import numpy as np
import pytest

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.pte.builder import ProgramBuilder

X, C = "an input", "a constant"


@pytest.mark.parametrize(
    ("kernel", "args", "randomness"),
    [
        ("native_dropout.out", [X, 0.5, True], "is in training mode, and so random"),
        ("native_dropout.out", [X, 0.5, None], "is in training mode, and so random"),
        ("native_dropout.out", [X, 0.5, False], ""),
        ("native_dropout.out", [X, 0.0, True], ""),
        ("dropout.out", [X, 0.5, True], "is in training mode, and so random"),
        ("_native_batch_norm_legit.out", [X, C, C, C, C, True, 0.1, 1e-5], "is in training mode"),
        ("_native_batch_norm_legit.out", [X, C, C, C, C, False, 0.1, 1e-5], ""),
        ("_native_batch_norm_legit.no_stats_out", [X, C, C, True, 0.1, 1e-5], ""),
        ("rand_like.out", [X, None], "is random"),
    ],
)
def test_training_and_chance_are_recognised(kernel, args, randomness):
    program = ProgramBuilder()
    operands = {X: program.input([2, 2]), C: program.constant(np.ones(2, np.float32))}
    result = program.tensor([2, 2])
    program.call(f"aten::{kernel}", [operands.get(item, item) for item in args], [result])
    program.output(result)
    ((_, operator),) = parse_model(model_bytes(program.graph())).operators()
    assert (operator.randomness, operator.is_unseeded) == (randomness, bool(randomness))
