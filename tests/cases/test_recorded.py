import io
import random
import zipfile

import numpy as np
import pytest

from difftest.cases.case import Origin
from difftest.cases.recorded import recorded_beside
from difftest.errors import UsageError
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from tests.samples import load_samples

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3)


def identity(dtype="float32", shape=X.shape):
    model = ModelBuilder()
    model.output(model.input(shape, dtype))
    return model.graph()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.io.npz"


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(int), X.ravel(), X[0]])
def test_lossless_differences_are_mended(path, array):
    np.savez(path, input_0=array, output_0=array)
    (case,) = load_samples(path, identity()).cases
    assert (case.origin, case.source) == (Origin.RECORDED, str(path))
    for loaded in (*case.inputs, *case.expected):
        assert (loaded.dtype, loaded.shape, loaded.flags.c_contiguous) == (X.dtype, X.shape, True)
        assert loaded.tobytes() == X.tobytes()


def test_dynamic_sizes_and_strings(path):
    np.savez(path, input_0=np.array(["é", "b"]))
    (case,) = load_samples(path, identity("string", (-1,))).cases
    assert case.inputs[0].tolist() == ["é".encode(), b"b"] and case.expected is None


@pytest.mark.parametrize(
    ("dtype", "arrays", "cause"),
    [
        ("float32", {"x": X}, '"x" is not understood'),
        ("float32", {"input_1": X}, "2 inputs, and the model has 1"),
        ("float32", {"input_0": X, "note": X}, '"note" is not understood'),
        ("float32", {"input_0": X.reshape(1, 3, 2)}, "dimension 1"),
        ("float32", {"input_0": X.astype(float) + 1e39}, "cannot hold 1e"),
        ("uint8", {"input_0": -X.astype(np.int16)}, "cannot hold -1"),
        ("int4", {"input_0": X * 2}, "cannot hold 8"),
        ("float32", {"input_0": X.astype(object)}, "pickled"),
    ],
)
def test_misfits(path, dtype, arrays, cause):
    np.savez(path, **arrays)
    with pytest.raises(UsageError, match=f"net.io.npz: .*{cause}"):
        load_samples(path, identity(dtype))


def test_missing_and_oversized_files(path):
    with pytest.raises(UsageError, match="no such file"):
        load_samples(path, identity())
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("input_0.npy", header.getvalue())
    with pytest.raises(UsageError, match=r"cut short: its header declares float32\[1099511627776\]"):
        load_samples(path, identity())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_is_refused_or_harmless(path, save):
    save(path, input_0=X)
    sound, generator = path.read_bytes(), random.Random(0)
    for position in range(len(sound)):
        path.write_bytes(sound[:position] + generator.randbytes(1) + sound[position + 1 :])
        try:
            assert np.array_equal(load_samples(path, identity()).cases[0].inputs[0], X)
        except UsageError as error:
            assert str(path) in str(error)


def test_recorded_beside(path):
    assert recorded_beside(path.with_name("net.tflite")) is None
    path.touch()
    assert recorded_beside(path.with_name("net.tflite")) == path


def test_real_recordings(corpus):
    models = [model for model in corpus.glob("circle/*.circle") if recorded_beside(model)]
    assert models
    for model in models:
        assert load_samples(recorded_beside(model), read_model(model)).cases[0].expected
