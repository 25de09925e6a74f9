import numpy as np
import pytest

from difftest.judge import bytediff
from difftest.judge.bytediff import diff_outputs, distance, equal_in_value, identical


def diff(first, second):
    (found,) = diff_outputs(["y"], ("a", "b"), [first], [second])
    return found


def test_the_first_differing_byte_and_its_element():
    first = np.ones((2, 3), np.float32)
    second = first.copy()
    second.view(np.uint32)[1, 1] ^= 0x100
    found = diff(first, second)
    assert (found.bytes_total, found.bytes_differing, found.first_offset, found.element) == (
        24,
        1,
        17,
        (1, 1),
    )
    assert (found.baseline.hex, found.candidate.hex) == ("00 00 80 3f", "00 01 80 3f")
    assert (found.max_ulp, found.max_abs) == (256, 2.0**-15)
    assert found.picture == ("000", "090")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_ulps_are_counted_across_zero(dtype):
    least = np.array([np.finfo(dtype).smallest_subnormal], dtype)
    assert diff(least, -least).max_ulp == 2


def test_steps_do_not_overflow():
    limits = np.iinfo(np.int64)
    assert diff(np.array(limits.min), np.array(limits.max)).max_steps == 2**64 - 1


def test_signed_zeros_and_nan_payloads_differ_in_bytes_only():
    first, second = np.array([0.0, np.nan]), np.array([-0.0, -np.nan])
    assert not identical([first], [second])
    assert equal_in_value([first], [second])


def test_equal_bytes_in_another_shape_type_or_number_differ():
    value = np.zeros(4, np.int32)
    assert diff(value, value.reshape(2, 2)).candidate.shape == (2, 2)
    assert diff(value, value.view(np.float32)).candidate.dtype == "float32"
    assert diff_outputs(["y"], ("a", "b"), [value], [])[0].candidate.dtype == ""


def test_distance_ignores_scale_and_undefined_elements():
    value = np.array([1, 2, np.nan], np.float32)
    other = np.array([1, 2.2, 5], np.float32)
    assert distance([value], [other]) == pytest.approx(distance([value * 1e6], [other * 1e6]), rel=1e-4)
    assert distance([value], [other], extreme=True) == np.inf


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_blocks_change_no_result(monkeypatch, dtype):
    first = np.arange(90).astype(dtype).reshape(9, 10)
    second = first.copy()
    second[4, 3], second[8, 9] = 100, 88
    whole = diff(first, second), distance([first], [second])
    monkeypatch.setattr(bytediff, "_BLOCK", 7)
    assert (diff(first, second), distance([first], [second])) == whole
    assert not equal_in_value([first[5:]], [second[5:]])
