"""An image file as a model's input."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Tensor
from ..formats.storage import is_float
from ..ops.rounding import is_quantized

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# By `--pixels`: what is subtracted from a value of 0 to 255, and what that is then divided by.
_SCALINGS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "unit": ((0,), (255,)),
    "signed": ((127.5,), (127.5,)),
    "raw": ((0,), (1,)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


def load_image(path: Path, tensor: Tensor, scaling: str | None) -> tuple[Array, str]:
    """Returns the pixels in the tensor's layout, and a sentence on what was done to them."""
    from PIL import Image, ImageOps

    sizes = (tensor.shape_signature or tensor.shape)[-3:]
    if len(tensor.shape) not in (3, 4) or (sizes[0] in _MODES) == (sizes[2] in _MODES):
        raise UsageError(f"it is an image, and {tensor.describe()} has no one axis of 1, 3 or 4 channels")
    is_planar = sizes[0] in _MODES
    channels, (height, width) = (sizes[0], sizes[1:]) if is_planar else (sizes[2], sizes[:2])
    if scaling is None and tensor.dtype != "uint8":
        raise UsageError(
            f"it is an image, so say how the model wants it scaled: --pixels {'|'.join(_SCALINGS)}"
        )
    if scaling and not (is_float(tensor.dtype) or is_quantized(tensor)) and scaling != "raw":
        raise UsageError(f"--pixels {scaling} gives fractions, and {tensor.describe()} has no scale")
    if scaling == "imagenet" and channels != 3:
        raise UsageError(f"--pixels imagenet is for 3 channels, and {tensor.describe()} has {channels}")
    try:
        with Image.open(path) as file:
            if file.mode.startswith(("I", "F")):
                raise UsageError("its pixels have more than 8 bits; save them as an array")
            # A camera's further frames, in MPO, only describe the first.
            if (frames := getattr(file, "n_frames", 1)) > 1 and file.format != "MPO":
                raise UsageError(f"it has {frames} frames; save each as an image of its own")
            image = ImageOps.exif_transpose(file).convert(_MODES[channels])
    except (ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"not a readable image: {error}") from None
    target = (width if width > 0 else image.width, height if height > 0 else image.height)
    note = f"read as {image.mode}" + f", resized to {target[0]}x{target[1]}" * (target != image.size)
    pixels = np.asarray(image.resize(target, Image.Resampling.BILINEAR)).reshape(*target[::-1], channels)
    if scaling:
        pixels, note = (
            (pixels - np.array(_SCALINGS[scaling][0])) / _SCALINGS[scaling][1],
            f"{note}, scaled as {scaling}",
        )
    pixels = np.moveaxis(pixels, -1, 0) if is_planar else pixels
    return pixels[None] if len(tensor.shape) == 4 else pixels, note
