from pathlib import Path

import numpy as np
import pytest

from difftest.cases.recorded_search import load_all, recorded_files
from difftest.errors import UsageError
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.options import Options

X = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def model(tmp_path):
    builder = ModelBuilder("circle")
    builder.output(builder.op("NEG", [builder.input([-1, 2])]))
    return builder.save(tmp_path / "net.circle")


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def cases(model, *data):
    return load_all(model, read_model(model), Options(data=data)).cases


def write_raw(model, **changes):
    files = {"input0": X.tobytes(), "output0": (-X).tobytes(), "output0.shape": b"3,2"} | changes
    for suffix, content in files.items():
        Path(f"{model}.{suffix}").write_bytes(content)
    return {Path(f"{model}.{suffix}") for suffix in files}


@pytest.mark.parametrize("shape", [b"3,2", b"\xef\xbb\xbf3, 2,\r\n"])
@pytest.mark.parametrize("data", [[], ["net.circle.input0"], ["net.circle.input"], ["."]])
def test_raw_files_are_one_case_however_they_are_named(model, data, shape):
    files = write_raw(model, **{"output0.shape": shape})
    data = [str(model.parent / name) for name in data]
    (case,) = cases(model, *data)
    assert (case.inputs[0].tolist(), case.expected[0].tolist()) == (X.tolist(), (-X).tolist())
    assert set(recorded_files(model, Options(data=data))) == files


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"input0": bytes(13)}, "input0: it has 13 bytes"),
        ({"input1": b""}, "input1: the model has only 1 inputs"),
        ({"output0.shape": b"3;2"}, "output0.shape: '3;2' is not a list of sizes"),
        (
            {"output0.shape": b"4,2"},
            r"output0: it has 24 bytes, and float32\[4, 2\] of its .shape file takes 32",
        ),
    ],
)
def test_bad_raw_files_are_named(model, changes, cause):
    write_raw(model, **changes)
    with pytest.raises(UsageError, match=cause):
        cases(model)


@pytest.mark.parametrize("raw", [False, True])
def test_hdf5_records_come_in_numeric_order(model, h5py, raw):
    path = model.with_name("data.h5")
    with h5py.File(path, "w") as file:
        for number in range(12):
            value = X + number
            file[f"value/{number}/0"] = value.ravel().view(np.uint8) if raw else value.astype(">f4")
        if raw:
            file["value"].attrs["rawData"] = "1"
    assert [case.inputs[0].tolist() for case in cases(model, path)] == [(X + n).tolist() for n in range(12)]


def test_a_packages_test_is_used_or_said_to_need_h5py(model, h5py, monkeypatch):
    tests = model.parent / "metadata" / "tc"
    tests.mkdir(parents=True)
    (tests.parent / "MANIFEST").write_text('{"models": ["net.circle"]}')
    for name, value in (("input.h5", X), ("expected.h5", -X)):
        with h5py.File(tests / name, "w") as file:
            file["value/0"] = value
    assert [case.expected[0].tolist() for case in cases(model)] == [(-X).tolist()]
    assert recorded_files(model, Options()) == [tests / "input.h5", tests / "expected.h5"]
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "model-difftest[hdf5]" in load_all(model, read_model(model), Options()).gaps[0]
    with pytest.raises(UsageError, match=r"input.h5: .*model-difftest\[hdf5\]"):
        cases(model, tests / "input.h5")


def test_bad_hdf5_files_are_named(model, h5py):
    path = model.with_name("data.h5")
    for place, value, cause in (
        ("other", X, "it has no /value"),
        ("value/1/0", X, "it has no /value/0"),
        ("value/0/0", X.T, "record 0: input_0"),
        ("value/0/0", h5py.ExternalLink("other.h5", "x"), "/value/0/0 is a link"),
    ):
        with h5py.File(path, "w") as file:
            file[place] = value
        with pytest.raises(UsageError, match=f"data.h5: {cause}"):
            cases(model, path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(UsageError, match=r"data\.h5: not a readable HDF5 file"):
        cases(model, path)
