"""What a sample's numbers mean follows from its type, the model and the options."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from difftest.cli.main import main
from difftest.errors import UsageError
from difftest.formats.graph import Quantization
from difftest.formats.tflite.builder import ModelBuilder
from tests.samples import load_samples

SHAPE = (1, 2, 2, 3)
COLOUR = (255, 0, 51)
PIXELS = np.full(SHAPE, COLOUR, np.uint8)
UNIT_INT8 = {"dtype": "int8", "scale": 1 / 255, "zero_point": -128}
HALVES = {"dtype": "int8", "scale": 0.5, "zero_point": 1}


def identity(shape=SHAPE, dtype="float32", scale=None, zero_point=0):
    quantization = scale and Quantization(np.array([scale], np.float32), np.array([zero_point]))
    model = ModelBuilder()
    model.output(model.input(shape, dtype, quantization, "x"))
    return model


@pytest.fixture
def read(tmp_path):
    """Saves an array or an image, and gives the first pixel that the model gets, with the warnings."""

    def read(sample, model, name="s.png", **options):
        if isinstance(sample, np.ndarray):
            np.save(tmp_path / (name := "s.npy"), sample)
        elif isinstance(sample, bytes):
            (tmp_path / name).write_bytes(sample)
        else:
            sample.save(tmp_path / name)
        found = load_samples(tmp_path / name, model.graph(), **options)
        value = found.cases[0].inputs[0]
        return (value[0, 0, 0] if value.shape[-1] != 2 else value[0, :, 0, 0]).tolist(), " ".join(
            found.warnings
        )

    return read


@pytest.mark.parametrize("sample", [PIXELS, Image.fromarray(PIXELS[0])], ids=["array", "image"])
@pytest.mark.parametrize(
    ("tensor", "options", "pixel"),
    [
        ({}, {"pixels": "unit"}, [1, 0, 0.2]),
        ({}, {"pixels": "signed", "bgr": True}, [-0.6, -1, 1]),
        ({}, {"pixels": "imagenet", "bgr": True}, [-0.9156, -2.0357, 2.2489]),
        (UNIT_INT8, {"pixels": "unit"}, [127, -128, -77]),
        ({"dtype": "uint8"}, {"bgr": True}, [51, 0, 255]),
        ({"dtype": "uint8", "scale": 1 / 128, "zero_point": 128}, {}, [255, 0, 51]),
        ({"dtype": "uint8", "scale": 0.1, "zero_point": 5}, {"pixels": "unit"}, [15, 5, 7]),
        ({"dtype": "uint8", "scale": 0.1, "zero_point": 5}, {"numbers": "stored"}, [255, 0, 51]),
    ],
)
def test_an_array_of_pixels_is_read_as_an_image_is(read, sample, tensor, options, pixel):
    assert read(sample, identity(**tensor), **options)[0] == pytest.approx(pixel, abs=1e-4)


def test_channels_may_come_first(read):
    pixel, warnings = read(PIXELS.transpose(0, 3, 1, 2), identity((1, 3, 2, 2)), pixels="imagenet", bgr=True)
    assert pixel == pytest.approx([-0.9156, -2.0357, 2.2489], abs=1e-4) and "scaled as imagenet" in warnings


def test_an_image_needs_its_scaling_if_the_quantiser_has_no_usual_range(read):
    with pytest.raises(UsageError, match=r"s\.png: .*stand for -0\.5 to 25.*--pixels.*--numbers stored"):
        read(Image.fromarray(PIXELS[0]), identity(dtype="uint8", scale=0.1, zero_point=5))


def test_pixel_options_that_are_missing_or_idle_are_warned_of(read):
    assert "if they are pixels, --pixels" in read(PIXELS, identity())[1]
    pixel, warnings = read(PIXELS.astype(np.float32), identity(), pixels="unit")
    assert pixel == list(COLOUR) and "it has none" in warnings


@pytest.mark.parametrize("dtype", ["uint8", "int64", "bool"])
@pytest.mark.parametrize("number", [1, 200])
def test_other_integers_for_a_quantised_input_need_an_option_whatever_their_values(read, dtype, number):
    with pytest.raises(UsageError, match=r"s\.npy: .*may be real or stored.*--numbers"):
        read(np.full(SHAPE, number, dtype), identity(**HALVES))


@pytest.mark.parametrize(
    ("dtype", "numbers", "stored"),
    [("f4", None, 7), ("f4", "stored", 3), ("i8", "real", 7), ("i8", "stored", 3), ("i1", "real", 3)],
)
def test_whole_numbers_go_by_their_type_and_the_option(read, dtype, numbers, stored):
    assert read(np.full(SHAPE, 3, dtype), identity(**HALVES), numbers=numbers)[0] == [stored] * 3


def test_int8_is_not_taken_for_uint8_even_where_it_fits(read):
    with pytest.raises(UsageError, match="shift by 128"):
        read(np.ones(SHAPE, np.int8), identity(dtype="uint8"))
    assert read(np.ones(SHAPE, np.int8), identity(dtype="uint8"), numbers="stored")[0] == [1, 1, 1]


def test_hdf5_follows_the_same_rules(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "s.h5", "w") as file:
        file["value/0/0"] = np.full(SHAPE, 3, np.float32)
    assert load_samples(tmp_path / "s.h5", identity(**HALVES).graph()).cases[0].inputs[0].max() == 7


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "L"])
def test_transparency_gets_a_white_background_unless_the_model_takes_alpha(read, mode):
    image = Image.new(mode, (2, 2))
    if not mode.endswith("A"):
        image.info["transparency"] = (0, 0, 0) if mode == "RGB" else 0
    pixel, warnings = read(image, identity(dtype="uint8"))
    assert pixel == [255] * 3 and "transparency" in warnings
    assert read(image, identity((1, 2, 2, 4), "uint8"))[0] == [0] * 4


def deep_png():
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + zlib.compress(bytes(7)), b"IEND"]))


def deep_tiff():
    tags = {256: 1, 257: 1, 258: 16, 262: 2, 273: 8, 277: 3, 279: 6}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I6xH", 14, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "sample",
    [deep_png(), deep_tiff(), b"P6 1 1 65535\n" + bytes(6), Image.new("I;16", (2, 2))],
    ids=["png", "tiff", "ppm", "grey"],
)
def test_16_bits_are_not_narrowed(read, sample):
    with pytest.raises(UsageError, match=r"s\.png: .*16-bit"):
        read(sample, identity(), pixels="unit")


@pytest.mark.parametrize("suffix", ["tga", "pcx", "pnm", "sgi", "jp2", "dds", "tiff", "qoi"])
def test_every_format_of_pillow_is_an_image(read, suffix):
    assert read(Image.fromarray(PIXELS[0]), identity(dtype="uint8"), f"s.{suffix}")[0] == list(COLOUR)


def test_a_file_is_known_by_its_content_or_is_said_to_be_unknown(read):
    assert read(b"P6 1 1 255\n" + bytes(COLOUR), identity(dtype="uint8"), "frame")[0] == list(COLOUR)
    with pytest.raises(UsageError, match=r"s\.wav: it is no kind of sample"):
        read(b"RIFF", identity(), "s.wav")
    with pytest.raises(UsageError, match=r"s\.png: not a readable image"):
        read(deep_png()[:20], identity())


def test_a_single_run_takes_the_options(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    np.save(data := tmp_path / "s.npy", PIXELS)
    model = identity().save(tmp_path / "net.tflite")
    assert main(["run", "--model", str(model), "--data", str(data), "--pixels", "unit", "--bgr"]) == 0
    assert "[0.2 0.  1. " in capsys.readouterr().out
