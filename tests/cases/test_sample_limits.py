"""Samples are held to the memory limit and the budget while they are read."""

import io
import itertools
import tracemalloc
import zipfile

import numpy as np
import pytest
from PIL import Image

from difftest.cases.case import Case
from difftest.cases.recorded_search import load_all
from difftest.cases.recording import Header, RecordingWriter
from difftest.deadline import Deadline
from difftest.errors import UsageError
from difftest.formats.files import read_model
from difftest.formats.model import hash_of
from difftest.options import Options
from tests.scripts import add_model

MB = 2**20
ROW = (1, MB // 16, 4)  # a megabyte of float32


@pytest.fixture
def model(tmp_path):
    return add_model(tmp_path / "net.tflite", shape=ROW)


@pytest.fixture
def load(model):
    """Gives what was loaded, and fails if that took 16 MB at any time."""

    def load(path, graph=None, deadline=None, **options):
        graph = graph or read_model(model)
        tracemalloc.start()
        try:
            return load_all(model, graph, Options(data=path, **options), deadline=deadline)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 16 * MB

    return load


def save(model, name, samples):
    path = model.with_name(name)
    if name == "recording.npz":
        writer = RecordingWriter()
        for sample in samples:
            writer.add(Case((sample,)), [])
        with writer.finish(Header(model.name, hash_of(model), "x:copy", "ordinary", 1)) as file:
            path.write_bytes(file.read())
    elif name == "s.h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update({f"value/{at}/0": sample for at, sample in enumerate(samples)})
    else:
        (np.save if name == "s.npy" else np.savez)(path, np.concatenate(samples))
    return path


NAMES = ["s.npy", "s.npz", "s.h5", "recording.npz"]


@pytest.mark.parametrize("name", NAMES)
def test_samples_are_not_in_memory_together(model, load, name):
    path = save(model, name, [np.full(ROW, number, np.float32) for number in range(24)])
    cases = load(path, memory_limit=10).cases
    assert [(case.inputs[0].min(), case.inputs[0].max()) for case in cases] == [(at, at) for at in range(24)]


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_that_is_too_large_is_refused(model, load, name):
    with pytest.raises(UsageError, match=f"{name}: .*takes 1 MB.*--memory-limit"):
        load(save(model, name, [np.zeros(ROW, np.float32)]), memory_limit=2)


def test_an_image_is_refused_by_its_declared_size(model, load):
    Image.new("1", (4000, 4000)).save(path := model.with_name("wide.png"))
    graph = read_model(add_model(model, shape=(1, 2, 2, 4)))
    with pytest.raises(UsageError, match=r"wide\.png: an image of 4000x4000.*--memory-limit"):
        load(path, graph, memory_limit=200, pixels="unit")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_no_more_is_unpacked_than_the_array_takes(model, load, method):
    np.save(content := io.BytesIO(), np.ones(ROW, np.float32))
    with zipfile.ZipFile(path := model.with_name("s.npz"), "w", method) as archive:
        archive.writestr("x.npy", content.getvalue() + bytes(20 * MB))
    assert load(path).cases[0].inputs[0].all()


def test_the_budget_ends_the_reading_and_the_rest_is_a_gap(model, load, monkeypatch):
    paths = [save(model, name, [np.zeros(ROW, np.float32)] * 6) for name in ("s.npy", "s.npz")]
    monkeypatch.setattr("time.monotonic", itertools.count().__next__)  # each look at the clock takes a second
    found = load(paths, deadline=Deadline(16))
    assert 0 < len(found.cases) < 6
    assert f"s.npy: only its first {len(found.cases)} samples were read: the budget" in found.gaps[0]
    assert "s.npz: it was not read: the budget" in found.gaps[1]
