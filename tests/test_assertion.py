import pytest
from hypothesis import given

import difftest
from tests.scripts import add_model, write_script


def test_it_returns_the_result_or_raises_with_the_diff(tmp_path):
    model = add_model(tmp_path / "a.tflite")
    options = {"cases": 2, "seed": 3, "jobs": 1, "out": tmp_path / "out"}
    assert (
        difftest.assert_equivalent(model, backends=["reference"], **options).models[0].verdict == "identical"
    )
    faulty = write_script(
        tmp_path, "faulty", "def load_no_copy(path):\n return lambda xs: [y + 1 for y in litert(path)(xs)]"
    )
    with pytest.raises(AssertionError, match=r"(?s)bytes differ.*difftest replay.*seed 3"):
        difftest.assert_equivalent(model, backends=[faulty], **options)
    with pytest.raises(AssertionError, match="nothing to compare it with"):
        difftest.assert_equivalent(model, backends=["reference"], paths="copy", **options)
    with pytest.raises(AssertionError, match="no such file"):
        difftest.assert_equivalent(tmp_path / "lost.tflite", backends=["reference"], **options)


@given(difftest.strategies.tensors("float32", (2, 3), low=0, high=1))
def test_the_strategies_are_public(array):
    assert array.shape == (2, 3) and 0 <= array.min() <= array.max() <= 1
