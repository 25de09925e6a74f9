import io
import struct
import tracemalloc
import zipfile

import pytest

from difftest.errors import ModelError
from difftest.formats.model import hash_of, open_model
from difftest.formats.search import find_models
from tests.scripts import add_model


@pytest.fixture
def model(tmp_path):
    return add_model(tmp_path / "add.tflite").read_bytes()


def zipped(*members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def readable(folder, content):
    """By each model that is found in the bundle: whether it can be read."""
    (bundle := folder / "b.task").write_bytes(content)
    found = find_models([str(bundle)], folder / "out")
    return {path.removeprefix(f"{bundle}/"): bool(hash_of(path)) for path in found}


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_member_is_found_however_it_is_named(tmp_path, model):
    names = ["./a.tflite", "/b.tflite", "../c.tflite", "d//e", "f\\g.bin", "a.tflite", "a.tflite"]
    found = readable(tmp_path, zipped(*((name, model) for name in names)))
    plain = ["a.tflite", "a~2.tflite", "a~3.tflite", "b.tflite", "c.tflite", "d/e", "f/g.bin"]
    assert found == dict.fromkeys(plain, True)


def test_metadata_is_no_model(tmp_path, model):
    others = ["__MACOSX/._a.tflite", "._a.tflite", "folder.tflite/", "labels.txt"]
    members = [("a.tflite", model), ("more.zip", zipped(("x.txt", b""))), *((name, b"") for name in others)]
    assert readable(tmp_path, zipped(*members)) == {"a.tflite": True}


def test_each_bad_member_is_an_error_beside_the_good_ones(tmp_path, model):
    deep = model
    for name in ("m.tflite", "d.task", "d.task", "d.task"):
        deep = zipped((name, deep))
    bad = {"./cut.tflite": model[:100], "TF_LITE_DECODE": b"", "junk.task": b"junk", "none.task": zipped()}
    members = [("inner.zip", zipped(("a", model))), ("d.task", deep), *bad.items(), ("torn", model)]
    content = bytearray(zipped(*members))
    content[content.rindex(b"PK\x03\x04")] = 0
    errors = ["cut.tflite", "TF_LITE_DECODE", "junk.task", "none.task", "torn", "/".join(["d.task"] * 4)]
    assert readable(tmp_path, content) == {"inner.zip/a": True} | dict.fromkeys(errors, False)


def test_a_plain_model_may_have_a_bundles_suffix(tmp_path, model):
    assert readable(tmp_path, model) == {str(tmp_path / "b.task"): True}


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_no_more_is_unpacked_than_is_declared_and_allowed(tmp_path, model, method):
    bundle = tmp_path / "b.task"
    bundle.write_bytes(zipped(("a.tflite", model), method=method))
    assert open_model(bundle).content == model
    large = zipped(("a.tflite", model + bytes(2**24)), method=method)
    lying = bytearray(large)
    struct.pack_into("<I", lying, lying.rindex(b"PK\x01\x02") + 24, len(model))
    for content, cause in (
        (large, "takes 16 MB.*--memory-limit to 33"),
        (zipped(("inner.task", large)), "--memory-limit"),
        (lying, "Bad CRC"),
    ):
        bundle.write_bytes(content)
        tracemalloc.start()
        with pytest.raises(ModelError, match=cause):
            open_model(bundle, memory_limit=20)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * 2**20  # LZMA's dictionary takes 8 MB


def test_inner_archives_share_the_limit(tmp_path, model):
    inner = zipped(("a.tflite", model), ("padding", bytes(2**20)))
    (bundle := tmp_path / "b.task").write_bytes(zipped(*((f"{at}.task", inner) for at in range(3))))
    found = [path.removeprefix(f"{bundle}/") for path in find_models([str(bundle)], tmp_path / "out", 5)]
    assert found == ["0.task/a.tflite", "1.task/a.tflite", "2.task"]
    with pytest.raises(ModelError, match="--memory-limit"):
        open_model(bundle / "2.task/a.tflite", memory_limit=5)


def test_a_small_file_that_declares_a_large_model_is_refused_by_default(tmp_path, model):
    content = bytearray(zipped(("a.tflite", model), method=zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 2**30)
    (bundle := tmp_path / "b.task").write_bytes(content)
    with pytest.raises(ModelError, match="takes 1024 MB, and the limit is 512 MB"):
        open_model(bundle)
