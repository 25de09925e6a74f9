"""Large tensors in the main process."""

import os
import sys
import time
import tracemalloc
from itertools import islice

import numpy as np
import psutil
import pytest

import difftest
from difftest.cases.case import Case
from difftest.cases.generation import CaseSource
from difftest.formats.model import open_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.lanes.discovery import resolve
from difftest.lanes.pool import Pool
from difftest.processes import spill
from tests.scripts import WEIGHTS, add_model, write_script

MB = 2**20


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def peak():
    """Gives the most bytes that have been allocated at once."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_what_cannot_fit_is_refused_before_it_is_allocated(tmp_path, peak):
    fixed = add_model(tmp_path / "fixed.tflite", shape=(2**25, 4))
    dynamic = add_model(tmp_path / "dynamic.tflite", shape=(-1, 4))
    for model, options in ((fixed, {}), (dynamic, {"shapes": {"x": (2**23, 4)}, "memory_limit": 1000})):
        [result] = difftest.check(model, backends=["litert"], **options).models
        assert result.verdict == "error" and "raise --memory-limit" in result.reason
    assert peak() < 100 * MB


def test_a_large_input_is_made_in_blocks(tmp_path, peak):
    model = ModelBuilder()
    model.output(model.op("MAXIMUM", [model.input([16 * MB], "int8")] * 2))
    source = CaseSource(open_model(model.save(tmp_path / "large.tflite")).graph, seed=1)
    varied = [bool(np.ptp(case.inputs[0][-MB:])) for case in islice(source, 17)]
    assert varied[0] and not varied[16] and peak() < 8 * 16 * MB


def test_kept_trials_are_not_held_in_memory(tmp_path, peak):
    body = """
        load = lambda path: lambda inputs: [inputs[0] * 2]
        load_no_copy = load
    """
    model = add_model(tmp_path / "large.tflite", shape=(2 * MB, 4))
    script = write_script(tmp_path, "twice", body)
    [result] = difftest.check(model, backends=[script], cases=6, no_judge=True).models
    assert result.verdict == "identical" and peak() < 6 * 32 * MB


@pytest.mark.slow
def test_samples_and_their_outputs_are_not_resident_together(tmp_path):
    model = add_model(tmp_path / "large.tflite", shape=(1, MB // 16, 4))
    samples = np.ones((300, MB // 16, 4), np.float32)
    np.savez(tmp_path / "s.npz", input_0=samples, output_0=samples + WEIGHTS)
    words = ["--model", model, "--backend", "litert", "--data", "s.npz", "--cases", "0"]
    process, most = psutil.Popen([sys.executable, "-m", "difftest", *words]), 0
    while process.poll() is None:
        most = max(most, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0 and most < 250 * MB


def test_large_outputs_arrive_whole_and_leave_the_shared_buffer(tmp_path):
    body = """
        def load(path):
            def run(inputs):
                x, empty = inputs[0], np.zeros(0)
                outputs = [x[:3].astype("i1"), x + 1, empty, x[::-1], empty]
                inputs[0][-1] += len(inputs[0]) > 5
                return outputs

            return run
    """
    [backend] = resolve([str(write_script(tmp_path, "wide", body))], tmp_path)
    values = [np.arange(count, dtype=np.int32) for count in (5, 5 * MB + 1, 3 * MB, 4)]
    with Pool(tmp_path, 1) as pool:
        lane = pool.lane(backend, "copy")
        with lane.open(open_model(add_model(tmp_path / "add.tflite"))) as loaded:
            outcomes = loaded.run([Case((value,)) for value in values])
            assert os.fstat(lane.spawn().buffer.descriptor).st_size <= 16 * MB
    spill.release()
    assert [outcome.changed_inputs for outcome in outcomes] == [(), (0,), (0,), ()]
    for value, outcome in zip(values, outcomes, strict=True):
        head, plus, empty, backwards, _ = outcome.outputs
        assert head.tolist() == [0, 1, 2] and np.array_equal(plus, value + 1) and not empty.size
        assert np.array_equal(backwards[1:], value[-2::-1])
