"""LiteRT's options, its weight cache, and its path without memory reuse."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from difftest_interpreters.litert import LITERT, LITERT_BUILTIN

from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.lanes.backend import Refusal, Source
from difftest.lanes.shared_paths import with_shared_paths
from difftest.lanes.staging import interfaces
from tests.scripts import WEIGHTS, add_model

# Takes no operator, and notes its options and that it was offered the model.
DELEGATE = r"""
#include <stdio.h>
static FILE *notes;
static int prepare(void *context, void *self) { fputs("prepared", notes); return fflush(notes); }
static void *delegate[16] = {0, prepare};
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    notes = fopen(values[0], "w");
    for (size_t at = 1; at < count; at++) fprintf(notes, "%s:%s ", keys[at], values[at]);
    return delegate;
}
void tflite_plugin_destroy_delegate(void *self) { fclose(notes); }
"""
ONES = np.ones((1, 64), np.float32)


def load(path, file, backend=LITERT, options=None):
    source = Source(str(file), interfaces(read_model(file)), options or {})
    return with_shared_paths(backend).paths[path].load(source)


def dense(path):
    model = ModelBuilder()
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 64]), np.full((64, 64), 1.5, "f"), None]))
    return model.save(path)


def test_a_warm_load_takes_its_weights_from_the_cache(tmp_path):
    file = dense(tmp_path / "dense.tflite")
    session = load("cache-warm", file)
    assert session.notes == () and session.run([ONES])[0][0, 0] == 96
    session.close()
    [cache] = Path(f"{file}.cache").iterdir()
    cache.write_bytes(cache.read_bytes().replace(np.float32(1.5).tobytes(), np.float32(2).tobytes()))
    stale = LITERT.paths["cache"].load(Source(str(file), interfaces(read_model(file))))
    assert stale.run([ONES])[0][0, 0] == 128
    stale.close()
    assert load("cache-cold", file).run([ONES])[0][0, 0] == 96


def test_the_cache_path_refuses_an_output_whose_size_depends_on_values(tmp_path):
    model = ModelBuilder()
    model.output(model.op("WHERE", [model.input([4], "bool")], [-1, 1], "int64"))
    with pytest.raises(Refusal, match="each output's size"):
        load("cache-cold", model.save(tmp_path / "where.tflite"))


@pytest.mark.parametrize(("path", "kept"), [("no-reuse", True), ("no-copy", False)])
def test_only_no_reuse_keeps_every_tensor(path, kept, tmp_path):
    model = ModelBuilder()
    chain = [model.input([4])]
    for _ in range(6):
        chain.append(model.op("ADD", [chain[-1], WEIGHTS]))
    model.output(chain[-1])
    session = load(path, model.save(tmp_path / "chain.tflite"), LITERT_BUILTIN)
    session.run([np.zeros(4, np.float32)])
    assert np.array_equal(session._native.GetTensor(chain[1], 0), WEIGHTS) == kept


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")
@pytest.mark.parametrize("path", ["copy", "cache-cold"])
def test_threads_are_started(path, tmp_path):
    before = set(Path("/proc/self/task").iterdir())
    session = load(path, dense(tmp_path / "dense.tflite"), options={"threads": "2"})
    assert session.run([ONES])[0][0, 0] == 96
    assert set(Path("/proc/self/task").iterdir()) - before


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_delegate_gets_its_options_and_the_model(tmp_path):
    library, notes, file = tmp_path / "delegate.so", tmp_path / "notes", add_model(tmp_path / "add.tflite")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DELEGATE.encode(), check=True)
    options = {"delegate": str(library), "delegate-options": f"notes={notes}; mode = a=b;"}
    session = load("copy", file, options=options)
    assert session.run([WEIGHTS])[0].tolist() == (2 * WEIGHTS).tolist()
    assert notes.read_text() == "mode:a=b prepared"
    session.close()
    with pytest.raises(Refusal, match="together with a delegate"):
        load("cache-cold", file, options=options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"threads": "0"}, "threads must be a whole number"),
        ({"threads": "many"}, "threads must be a whole number"),
        ({"delegate-options": "a=b"}, "needs the option delegate"),
        ({"delegate": "x.so", "delegate-options": "a"}, "must be KEY=VALUE"),
        ({"delegate": "/no/such.so"}, "such.so"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Delegate.__del__")  # LiteRT trips over a library that did not load
def test_a_bad_option_is_named(options, reason, tmp_path):
    with pytest.raises((Refusal, OSError), match=reason):
        load("copy", add_model(tmp_path / "add.tflite"), options=options)


def test_the_cache_path_refuses_strings_before_it_touches_them(tmp_path):
    model = ModelBuilder()
    model.output(model.op("GATHER", [model.input([3], "string"), np.array([1], np.int32)], [1]))
    with pytest.raises(Refusal, match="no string buffers"):
        load("cache-cold", model.save(tmp_path / "strings.tflite"))


def test_a_type_check_that_waits_for_a_run_time_shape_is_a_refusal(tmp_path):
    model = ModelBuilder()
    found = model.op("WHERE", [model.input([4], "bool")], [-1, 1], "int64")
    source = model.input([2], "int16", quantized(0.5))
    model.output(found, model.op("QUANTIZE", [source], [2], "uint8", quantized(2.0)))
    session = load("copy", model.save(tmp_path / "late.tflite"), LITERT_BUILTIN)
    with pytest.raises(Refusal, match="failed to prepare"):
        session.run([np.ones(4, bool), np.ones(2, np.int16)])


def test_the_cache_path_reads_a_late_refusal_from_the_log(tmp_path):
    model = ModelBuilder()
    model.output(model.op("SIGN", [model.input([2], "int64")]))
    session = load("cache-cold", model.save(tmp_path / "sign.tflite"))
    with pytest.raises(Refusal, match="Unsupported datatype"):
        session.run([np.ones(2, np.int64)])
