"""An image file as 8-bit pixels in the layout of a model's input."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Tensor
from .recorded import require_memory

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow recognises these but has no decoder for them. For PostScript it would run Ghostscript.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_FIRST_FRAME_IS_ALL = ("MPO", "PSD")  # their further frames are a camera's previews, or layers
_BYTES_PER_PIXEL = 4  # in Pillow's memory
_HEAD_BYTES = 2**16


@cache
def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


def is_image(path: Path) -> bool:
    """Whether it has the suffix of a format that Pillow reads, or opens as one that has a signature."""
    from PIL import Image

    if Image.registered_extensions().get(path.suffix.lower()) in ("MPO", *_formats()):
        return True
    signed = [name for name in _formats() if Image.OPEN[name][1]]
    with contextlib.suppress(UsageError, OSError), _opened(path, signed):
        return True
    return False


@contextlib.contextmanager
def _opened(path: Path, formats: list[str]) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    path.stat()
    if not path.is_file():
        raise UsageError("not a regular file")
    try:
        # Its warning about large images gives way to the memory limit.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as file:
            yield file
    except UsageError:
        raise
    except UnidentifiedImageError:
        raise UsageError("not a readable image: it is in no format that Pillow knows") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise UsageError(f"not a readable image: {error}") from None


def channel_axis(tensor: Tensor) -> int:
    """Returns -3 or -1."""
    sizes = (tensor.shape_signature or tensor.shape)[-3:]
    if len(tensor.shape) not in (3, 4) or (sizes[0] in _MODES) == (sizes[2] in _MODES):
        raise UsageError(f"it holds pixels, and {tensor.describe()} has no one axis of 1, 3 or 4 channels")
    return -3 if sizes[0] in _MODES else -1


def load_image(path: Path, tensor: Tensor, memory_bytes: float) -> tuple[Array, str]:
    """Returns the pixels in the tensor's layout, red first, and a sentence on what was done to them."""
    from PIL import Image, ImageOps

    axis, sizes = channel_axis(tensor), list((tensor.shape_signature or tensor.shape)[-3:])
    channels, (height, width) = sizes.pop(axis), sizes
    steps = [f"read as {_MODES[channels]}"]
    with _opened(path, _formats()) as file:
        pixel_bytes = file.width * file.height * _BYTES_PER_PIXEL
        require_memory(f"an image of {file.width}x{file.height}", pixel_bytes, memory_bytes)
        if _is_deep(file, path):
            raise UsageError(
                "its channels have more than 8 bits, such as 16-bit colour, and their range is not known;"
                " save it with 8 bits, or as an array of the values that the model takes"
            )
        if (frames := getattr(file, "n_frames", 1)) > 1 and file.format not in _FIRST_FRAME_IS_ALL:
            raise UsageError(f"it has {frames} frames; save each as an image of its own")
        image = ImageOps.exif_transpose(file)
        if image.has_transparency_data and channels != 4:
            # Dropping the alpha would show the hidden colours, which are often all black.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            steps.append("with white behind any transparency")
        image = image.convert(_MODES[channels])
    target = (width if width > 0 else image.width, height if height > 0 else image.height)
    if target != image.size:
        steps.append(f"resized to {target[0]}x{target[1]}")
    pixels = np.asarray(image.resize(target, Image.Resampling.BILINEAR)).reshape(*target[::-1], channels)
    pixels = np.moveaxis(pixels, -1, axis)
    return pixels[None] if len(tensor.shape) == 4 else pixels, ", ".join(steps)


def _is_deep(file: Any, path: Path) -> bool:
    """Whether a channel has more than 8 bits. In colour, Pillow narrows those and keeps no common record."""
    if file.mode.startswith(("I", "F")):
        return True
    if file.format == "TIFF":
        return bool(np.max(file.tag_v2.get(258, 1)) > 8)  # BitsPerSample
    if file.format == "PNG":
        return ";16" in file.tile[0][3]
    if file.format == "PPM":
        decoder, *_, settings = file.tile[0]
        return bool(decoder != "raw" and file.mode != "1" and settings[-1] > 255)  # the largest value
    with path.open("rb") as content:
        head = content.read(_HEAD_BYTES)
    if file.format == "JPEG2000":  # the first component's depth less one, in the SIZ segment
        return any(depth[0] & 0x7F > 7 for depth in re.findall(rb"(?s)\xff\x4f\xff\x51.{38}(.)", head)[:1])
    if file.format == "AVIF":  # high_bitdepth, in the av1C box
        return any(flags[0] & 0x40 for flags in re.findall(rb"(?s)av1C..(.)", head)[:1])
    return bool(file.format == "SGI" and head[3] > 1)  # the bytes of a channel
