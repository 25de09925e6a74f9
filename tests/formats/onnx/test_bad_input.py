import contextlib
import random
import signal
import sys

import pytest

from difftest.errors import ModelError, UnsupportedError
from difftest.formats.files import model_bytes, parse_model, read_model
from difftest.formats.onnx import inference
from difftest.report.inventory import inventory
from tests.formats.onnx import samples
from tests.formats.onnx.samples import as_ort, node, onnx, port, saved


def pointing_at(folder, **entries):
    """A model in folder/model, with good data both beside it and in `folder`."""
    path = saved(samples.dense(), folder / "model" / "net.onnx", "weights.bin")
    (folder / "outside.bin").write_bytes(samples.WEIGHTS.tobytes())
    (path.parent / "link.bin").symlink_to(folder / "outside.bin")
    (path.parent / "up").symlink_to(folder)
    (path.parent / "short.bin").write_bytes(bytes(100))
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    "location", ["../outside.bin", "{}/outside.bin", "link.bin", "up/outside.bin", "..\\outside.bin"]
)
def test_external_data_outside_the_folder_is_refused_and_named(location, tmp_path):
    location = location.format(tmp_path)
    with pytest.raises(ModelError, match="leaves the model's folder") as caught:
        read_model(pointing_at(tmp_path, location=location))
    assert location in str(caught.value)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "gone.bin: no such file"),
        ({"location": "short.bin"}, "short.bin is truncated"),
        ({"location": "."}, "not a regular file"),
        ({"location": "a\0b"}, "leaves"),
        ({"offset": "8"}, "weights.bin is truncated"),
        ({"offset": "-8"}, "no number"),
        ({"length": "8"}, 'tensor "w"'),
    ],
)
def test_missing_or_short_external_data_is_named(entries, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        read_model(pointing_at(tmp_path, **entries))


def test_a_cycle_is_named():
    nodes = [node("Add", ["x", "y"], ["a"]), node("Neg", ["a"], ["y"])]
    with pytest.raises(ModelError, match="cyclic"):
        parse_model(samples.model(samples.graph(nodes, [port("x")], [port("y")])).SerializeToString())


def test_a_function_that_calls_itself_stays_a_call():
    proto = samples.calling(samples.function("Again", node("Again", ["in"], ["out"], domain="local")))
    assert [item.name for _, item in parse_model(proto.SerializeToString()).operators()] == ["local.Again"]


def test_a_truncated_file_is_an_error(tmp_path):
    data = samples.dense().SerializeToString()
    whole = data.rindex(b"\x42\x09\x0a\x05local")  # less its unused last opset, it is still a model
    ort = as_ort(saved(samples.dense(), tmp_path / "net.onnx")).read_bytes()
    for part in [data[:size] for size in range(whole)] + [ort[:size] for size in range(0, len(ort) - 16, 23)]:
        with pytest.raises(ModelError):
            parse_model(part)


@pytest.mark.parametrize("make", [samples.dense, samples.branching, samples.doubling])
@pytest.mark.parametrize("is_ort", [False, True])
def test_a_mutated_file_is_read_or_refused(make, is_ort, tmp_path):
    path = saved(make(), tmp_path / "net.onnx")
    original, chance, read = (as_ort(path) if is_ort else path).read_bytes(), random.Random(1), 0
    for _ in range(count := 120):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        with contextlib.suppress(ModelError):
            graph = parse_model(bytes(data))
            read += 1
            inventory("net", len(data), graph, everything=True)
            with contextlib.suppress(UnsupportedError):
                model_bytes(graph)
    assert 0 < read < count


def test_inference_goes_on_after_its_process_has_died():
    def type_of_result():
        return parse_model(samples.dense().SerializeToString()).subgraphs[0].tensors[3].describe()

    assert type_of_result() == "float32[?,8]"
    inference._SERVICE.child._process.send_signal(signal.SIGSEGV)
    assert type_of_result() == "float32[?,8]"


def test_a_model_that_always_kills_inference_is_read_without_it(monkeypatch, tmp_path):
    (tmp_path / "onnx.py").write_text("import os\nos._exit(139)")
    inference._SERVICE.close()
    monkeypatch.syspath_prepend(tmp_path)
    assert parse_model(samples.dense().SerializeToString()).subgraphs[0].tensors[3].dtype == "unknown"


def test_without_the_extra_the_message_names_it(monkeypatch, tmp_path):
    path = saved(samples.dense(), tmp_path / "net.onnx")
    files = [path, as_ort(path)]
    monkeypatch.setitem(sys.modules, "onnx", None)
    for file in files:
        with pytest.raises(ModelError, match=r"pip install 'model-difftest\[onnx\]'"):
            read_model(file)
