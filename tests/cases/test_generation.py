import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest.cases.expansion import fingerprint
from difftest.cases.generation import CaseSource
from difftest.errors import UnsupportedError, UsageError
from difftest.formats.tflite.builder import ModelBuilder


def adder(shape=(4, 5), dtype="float32"):
    model = ModelBuilder()
    model.output(model.op("ADD", [model.input(shape, dtype, name="a"), model.input(shape, dtype, name="b")]))
    return model


def accumulator():
    model = ModelBuilder()
    state = model.tensor((1,), variable=True)
    model.output(model.op("ADD", [model.input((-1,)), state]))
    other = model.subgraph("other")
    other.output(other.op("NEG", [other.input((2,))]))
    model.signature("add")
    model.signature("negate", other)
    return model.graph()


def take(graph, count=100, seed=1, **options):
    return list(islice(CaseSource(graph, seed=seed, **options), count))


def digest(cases):
    return fingerprint([array for case in cases for array in case.inputs]).hex()


def generate_and_shrink():
    source = CaseSource(adder().graph(), seed=7)
    shrunk = source.shrink(5, lambda cases: (cases[-1].inputs[0] > 100).any())
    return digest([*islice(source, 200), *shrunk])


def test_the_seed_decides_the_cases():
    graph = adder().graph()
    source = CaseSource(graph, seed=1)
    first = list(islice(source, 400))
    assert [case.number for case in first] == list(range(400))
    assert all(case.fresh for case in first)
    assert digest(first[:9]) == digest(islice(source, 9)) != digest(take(graph, 9, seed=2))
    assert len({digest([case]) for case in first}) > 370
    assert digest(source.shrink(333, lambda cases: False)) == digest(first[333:334])


def test_another_process_with_other_constants_and_profile_gets_the_same_cases(tmp_path):
    (tmp_path / "constants.py").write_text(f"NUMBERS = {list(range(101, 900, 7))}")
    script = f"""
import constants, runpy, hypothesis
hypothesis.settings.register_profile("odd", max_examples=1, phases=[], derandomize=True)
hypothesis.settings.load_profile("odd")
print(runpy.run_path({__file__!r})["generate_and_shrink"]())
"""
    environment = os.environ | {"PYTHONHASHSEED": "5", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", script]
    printed = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == generate_and_shrink()
    assert os.listdir(tmp_path) == ["constants.py"]


def test_it_works_in_threads_and_inside_a_given_test_and_leaves_random_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    expected = generate_and_shrink()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    with ThreadPoolExecutor(2) as pool:
        assert [job.result() for job in [pool.submit(generate_and_shrink) for _ in range(2)]] == [
            expected
        ] * 2

    @settings(max_examples=2)
    @given(st.data())
    def inner(data):
        assert generate_and_shrink() == expected
        data.draw(st.integers())

    inner()


def test_stateful_models_get_sequences_with_constant_shapes():
    cases = take(accumulator())
    assert {case.subgraph for case in cases[:2]} == {0, 1}
    numbers = np.cumsum([case.fresh for case in cases])
    sequences = [list(group) for _, group in groupby(cases, lambda case: numbers[case.number])][:-1]
    assert cases[0].fresh and min(map(len, sequences)) >= 2
    shapes = [{case.inputs[0].shape for case in sequence if case.subgraph == 0} for sequence in sequences]
    assert all(len(own) == 1 for own in shapes) and len(set.union(*shapes)) >= 3


def test_shrinking_isolates_one_element():
    source = CaseSource(adder((1, 3, 96, 96)).graph(), seed=1)
    calls = []

    def fails(cases):
        calls.append(digest(cases))
        return (cases[-1].inputs[1] > 1000).any()

    (case,) = source.shrink(5, fails)
    assert len(set(calls)) == len(calls) <= 100
    assert fails([case]) and case.number == 5
    assert [np.count_nonzero(array) for array in case.inputs] == [0, 1]
    calls.clear()
    source.shrink(5, fails, max_calls=3)
    assert len(calls) == 3


def test_shrinking_keeps_the_part_of_a_sequence_that_matters():
    source = CaseSource(accumulator(), seed=1)
    last = next(case.number for case in islice(source, 1, None) if case.fresh) - 1
    shrunk = source.shrink(last, lambda cases: len({case.subgraph for case in cases}) == 2)
    assert [case.fresh for case in shrunk] == [True, False] and shrunk[-1].number == last
    assert not any(case.inputs[0].any() for case in shrunk)


def test_an_error_in_the_predicate_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        CaseSource(adder().graph(), seed=1).shrink(0, lambda cases: 1 / 0)


def test_overrides_match_by_name_and_position():
    graph = adder((-1, 2)).graph()
    source = CaseSource(graph, seed=1, ranges={"1": (2, 3), "c": (0, 1)}, shapes={"a": (6, 2), "2": (1,)})
    assert source.unmatched == {"c", "2"}
    cases = list(islice(source, 30))
    assert all(case.inputs[0].shape == (6, 2) and case.inputs[1].min() >= 2 for case in cases)
    assert cases[0].inputs[1].shape == (6, 2)


@pytest.mark.parametrize(
    ("dtype", "options", "cause"),
    [
        ("int8", {"ranges": {"a": (0, 200)}}, "holds only -128 to 127"),
        ("int8", {"ranges": {"a": (0.2, 0.8)}}, "it contains no int8 value"),
        ("float16", {"ranges": {"a": (0, 1e6)}}, "holds only"),
        ("float32", {"ranges": {"a": (2, 1)}}, "no greater"),
        ("float32", {"ranges": {"a": (np.nan, 1)}}, "a number"),
        ("float32", {"shapes": {"a": (1, 3)}}, "dimension 1 .* is fixed"),
        ("float32", {"shapes": {"a": (2,)}}, "rank"),
        ("float32", {"shapes": {"a": (2**40, 2)}}, "memory limit"),
        ("float32", {"values": "wild"}, "one of"),
    ],
)
def test_bad_overrides(dtype, options, cause):
    with pytest.raises(UsageError, match=cause):
        CaseSource(adder((-1, 2), dtype).graph(), seed=1, **options)


@pytest.mark.parametrize("dtype", ["resource", "variant"])
def test_types_that_cannot_be_generated(dtype):
    with pytest.raises(UnsupportedError, match=dtype):
        CaseSource(adder((), dtype).graph(), seed=1)
