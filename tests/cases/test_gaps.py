"""Each of the user's samples is run, is left to the model that it is meant for, or is reported."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import difftest
from difftest.cases.case import Case
from difftest.cases.recorded_search import load_all, load_named, recorded_files
from difftest.cases.recording import Header, RecordingWriter
from difftest.cases.store import cases_bytes
from difftest.cli.main import main
from difftest.errors import UsageError
from difftest.formats.model import hash_of, open_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.options import Options
from tests.scripts import WEIGHTS, add_model, counter_model

X = np.arange(4, dtype=np.float32)
NET, OTHER = "a/net.tflite", "b/other.tflite"


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_model(Path(NET))
    add_model(Path(OTHER), name="z")
    Path("data").mkdir()


def write(*names):
    for name in names:
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            {".npz": np.savez, ".npy": np.save}.get(path.suffix, lambda *_: file.write(X.tobytes()))(file, X)


def record(name, model, sha256, outputs=(X + WEIGHTS,), problem=""):
    writer = RecordingWriter()
    writer.add(Case((X,)), outputs)
    with writer.finish(Header(model, sha256, "x:copy", "ordinary", 1, problem=problem)) as file:
        Path("data", name).write_bytes(file.read())


def load(*data, model=NET, run=(NET, OTHER)):
    return load_all(Path(model), open_model(model).graph, Options(data=data or "data"), run)


def sources(found):
    return {case.source.rpartition("/data/")[2] for case in found.cases}


@pytest.mark.parametrize("namesake", ["net.npz", "net.io.npz", "net.tflite.input0"])
def test_a_file_with_the_models_name_hides_no_other(namesake):
    names = {namesake, "s1.npz", "s2.io.npz", "deep/s3.npy", "s4.input0"}
    write(*names)
    record("r.npz", "net.tflite", hash_of(NET))
    assert (sources(load()), load().gaps) == (names | {"r.npz"}, [])


def test_only_a_model_of_the_run_claims_files():
    theirs = {"other.npz", "other.io.npz", "other.tflite.input0", "other/s1.npy"}
    write("net.npz", *theirs)
    record("r.npz", "renamed.tflite", hash_of(OTHER))
    assert (sources(load()), load().gaps) == ({"net.npz"}, [])
    assert recorded_files(NET, Options(data="data"), [NET, OTHER]) == [Path("data/net.npz").absolute()]
    alone = load(run=[NET])
    assert sources(alone) == {"net.npz", *theirs}
    assert "r.npz: it was not run, since it is a recording of another model" in alone.gaps[0]


@pytest.mark.parametrize("data", [["data"], ["data/new.npz", "data/old.npz"]])
def test_an_outdated_recording_is_a_gap(data):
    record("new.npz", "net.tflite", hash_of(NET))
    record("old.npz", "net.tflite", "0" * 64)
    (gap,) = load(*data).gaps
    assert "old.npz" in gap and "another version of this model" in gap


def test_a_recorded_case_without_outputs_is_a_gap_unless_only_inputs_are_wanted():
    record("r.npz", "net.tflite", hash_of(NET), None, "x:copy died of SIGABRT")
    (gap,) = load().gaps
    assert "no outputs to compare: x:copy died of SIGABRT" in gap
    assert len(load_named(Path(NET), open_model(NET).graph, Options(data="data")).cases) == 1


@pytest.mark.parametrize("name", ["input_0.pb", "s2.output0", "s2.input1", "expected.h5"])
def test_part_of_a_sample_is_a_gap(name):
    write("s1.npy", "README", "labels.csv", "about.md", ".DS_Store", "out/finding.json", "out/actual.npz")
    assert (sources(load()), load().gaps) == ({"s1.npy"}, [])
    write(name)
    (gap,) = load().gaps
    assert f"{name}: it was not run" in gap
    with pytest.raises(UsageError, match=name):
        load_named(Path(NET), open_model(NET).graph, Options(data="data"))


def test_stray_files_are_named_and_left_unless_the_user_names_them():
    strays = ["README", "s2.bin", "s3.wav", "weights.h5"]
    write("s1.npy", *strays)
    add_model(Path("data/net.tflite"))
    found = load()
    assert (sources(found), found.gaps) == ({"s1.npy"}, [])
    assert [name for name in [*strays, "net.tflite"] if name in found.warnings[0]] == strays
    for name in strays:
        with pytest.raises(UsageError, match=name):
            load(f"data/{name}")


def test_an_hdf5_file_in_a_folder_is_a_sample_by_its_content():
    h5py = pytest.importorskip("h5py")
    for name, place in (("keras.h5", "model_weights/dense"), ("s.h5", "value/0")):
        with h5py.File(f"data/{name}", "w") as file:
            file[place] = X
    assert sources(load()) == {"s.h5"} and "keras.h5" in load().warnings[0]
    Path("data/s.h5").write_bytes(Path("data/s.h5").read_bytes()[:300])
    with pytest.raises(UsageError, match=r"s\.h5: not a readable HDF5 file"):
        load()


def test_a_gap_leaves_the_run_incomplete():
    write("s1.npy")
    Path("empty").mkdir()
    result = difftest.check(NET, backends=["reference"], data=["data", "empty"], cases=0)
    assert not result.passed and any("empty: the folder holds no samples" in item for item in result.problems)


def test_a_single_run_says_that_it_takes_one_sample(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write("s1.npy", "s2.npy")
    assert main(["run", "--model", NET, "--backend", "reference", "--data", "data"]) == 0
    assert "has 2 cases, and this command runs only the first" in capsys.readouterr().err


def test_a_broken_link_beside_the_model_is_an_error():
    write("s1.npy")
    Path("a/net.io.npz").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"net\.io\.npz: no such file"):
        load()


def test_a_bundle_of_one_model_has_the_sample_beside_it():
    with zipfile.ZipFile("data/one.task", "w") as bundle:
        bundle.write(NET, "net.tflite")
    write("one.io.npz")
    member = Path("data/one.task/net.tflite")
    assert sources(load_all(member, open_model(member).graph, Options())) == {"one.io.npz"}


def test_a_reproducers_whole_sequence_is_run():
    model = counter_model(Path("counter.tflite"))
    Path("data/inputs.npz").write_bytes(cases_bytes([Case((X,)), replace(Case((2 * X,)), fresh=False)]))
    assert [(case.fresh, case.inputs[0][1]) for case in load(model=model).cases] == [(True, 1), (False, 2)]


def test_an_image_of_several_frames_is_an_error():
    builder = ModelBuilder()
    builder.output(builder.input([1, 2, 2, 3], "uint8"))
    first, second = (Image.new("RGB", (2, 2), colour) for colour in ("red", "blue"))
    first.save("data/film.gif", save_all=True, append_images=[second])
    with pytest.raises(UsageError, match=r"film\.gif: it has 2 frames"):
        load(model=builder.save(Path("image.tflite")))
