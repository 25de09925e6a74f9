import numpy as np
import pytest

from difftest.errors import UndefinedError
from difftest.formats.files import parse_model
from difftest.ops.interpreter import Interpreter

parser = pytest.importorskip("onnx.parser")

# Adds `step`, or twice that once past it, while the total is below 10.
LOOP = """
<ir_version: 9, opset_import: ["": 18]>
main (int64 trips, bool go, float[1] step) => (float[1] total, float[N, 1] totals) {
    total, totals = Loop(%s, step) <
        body = body (int64 i, bool going, float[1] old) => (bool more, float[1] new, float[1] row) {
            past = Greater(old, step)
            gain = If(past) <
                then_branch = twice () => (float[1] doubled) { doubled = Add(step, step) },
                else_branch = once () => (float[1] same) { same = Identity(step) }
            >
            new = Add(old, gain)
            ten = Constant <value = float {10}> ()
            below = Less(new, ten)
            more = Squeeze(below)
            row = Identity(new)
        }
    >
}
"""


def run(header, trips, go=True):
    oracle = Interpreter(parse_model(parser.parse_model(LOOP % header).SerializeToString()))
    return oracle.run([np.array(trips), np.array(go), np.float32([2])])


@pytest.mark.parametrize(
    ("header", "trips", "go", "totals"),
    [
        ("trips, go", 2, True, [4, 8]),
        ("trips, go", 9, True, [4, 8, 12]),
        ('"", go', 0, True, [4, 8, 12]),
        ('trips, ""', 3, False, [4, 8, 12]),
        ("trips, go", 9, False, []),
        ("trips, go", -1, True, []),
    ],
)
def test_a_loop_with_a_branch_that_both_capture_an_input(header, trips, go, totals):
    total, scanned = run(header, trips, go)
    assert total.tolist() == (totals[-1:] or [2])
    np.testing.assert_array_equal(scanned, np.float32(totals).reshape(-1, 1), strict=True)


def test_a_body_that_ends_a_loop_without_a_condition_is_undefined():
    with pytest.raises(UndefinedError, match="no condition"):
        run('trips, ""', 9)
