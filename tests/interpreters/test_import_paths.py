"""What each import path really does with the file."""

import gc
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from difftest_interpreters.litert import LITERT, LITERT_BUILTIN, LITERT_REF
from difftest_interpreters.reference.backend import REFERENCE

from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.lanes.backend import Refusal, Source
from difftest.lanes.staging import interfaces
from tests.formats import samples
from tests.scripts import WEIGHTS, add_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

BACKENDS = {"reference": REFERENCE, "litert": LITERT, "builtin": LITERT_BUILTIN, "ref": LITERT_REF}
ZEROS = np.zeros(4, np.float32)


def load(backend, import_path, file):
    source = Source(str(file), interfaces(read_model(file)))
    gc.collect()
    assert not mappings(file)
    return backend.paths[import_path].load(source)


def mappings(file):
    """The permissions and addresses of this process's mappings of the file."""
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(file) in line]
    return [(row[1], range(*(int(end, 16) for end in row[0].split("-")))) for row in rows]


def double_weights_in_place(file):
    with file.open("r+b") as stream:
        stream.seek(file.read_bytes().index(WEIGHTS.tobytes()))
        stream.write((2 * WEIGHTS).tobytes())


def constants(session):
    return [tensor.constant.raw for tensor in session.graph.tensors() if tensor.constant is not None]


@pytest.mark.parametrize("name", BACKENDS)
def test_copy_needs_its_file_no_longer(name, tmp_path):
    file = add_model(tmp_path / "add.tflite")
    session = load(BACKENDS[name], "copy", file)
    assert not mappings(file)
    double_weights_in_place(file)
    assert session.run([ZEROS])[0].tolist() == WEIGHTS.tolist()
    file.write_bytes(b"")
    file.unlink()
    assert session.run([ZEROS + 1])[0].tolist() == (WEIGHTS + 1).tolist()


@pytest.mark.parametrize("name", BACKENDS)
def test_no_copy_computes_from_the_mapped_file(name, tmp_path):
    file = add_model(tmp_path / "add.tflite")
    session = load(BACKENDS[name], "no-copy", file)
    assert [permissions[:2] for permissions, _ in mappings(file)] == ["r-"]
    assert session.run([ZEROS])[0].tolist() == WEIGHTS.tolist()
    double_weights_in_place(file)
    assert session.run([ZEROS])[0].tolist() == (2 * WEIGHTS).tolist()


def dense_model(path):
    model = ModelBuilder()
    weights = np.full((512, 512), 1.5, np.float32)
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 512]), weights, None]))
    return model.save(path), weights


def test_reference_constants_are_owned_or_are_views_with_no_lasting_copy(tmp_path):
    file, weights = dense_model(tmp_path / "dense.tflite")
    assert [raw.flags.owndata for raw in constants(load(REFERENCE, "copy", file))] == [True]
    tracemalloc.start()
    try:
        session = load(REFERENCE, "no-copy", file)
        assert session.run([np.ones((1, 512), np.float32)])[0][0, 0] == 768
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < weights.nbytes / 4
    [raw], [(_, addresses)] = constants(session), mappings(file)
    assert raw.ctypes.data in addresses and not raw.flags.writeable


def test_xnnpack_repacks_dense_weights_even_from_a_mapped_file(tmp_path):
    file, weights = dense_model(tmp_path / "dense.tflite")
    session = load(LITERT, "no-copy", file)
    with file.open("r+b") as stream:
        stream.seek(file.read_bytes().index(weights.tobytes()))
        stream.write(bytes(weights.nbytes))
    assert session.run([np.ones((1, 512), np.float32)])[0][0, 0] == 768


@pytest.mark.parametrize("import_path", ["copy", "no-copy"])
def test_litert_refuses_an_input_that_is_also_a_constant(import_path, tmp_path):
    file = tmp_path / "both.tflite"
    file.write_bytes(samples.changed((samples.X, "buffer", 1)))
    with pytest.raises(Refusal, match='input "x" also has constant data'):
        load(LITERT_BUILTIN, import_path, file)


@pytest.mark.parametrize("import_path", ["copy", "no-copy"])
@pytest.mark.parametrize("name", BACKENDS)
def test_the_source_for_reproducers_runs_the_model(name, import_path, tmp_path):
    names = {"Path": Path, "np": np, "OPTIONS": {}}
    exec(BACKENDS[name].paths[import_path].script, names)
    run = names["load"](str(add_model(tmp_path / "add.tflite")))
    assert run([ZEROS])[0].tolist() == WEIGHTS.tolist()
