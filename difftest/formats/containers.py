"""Models that are kept inside something else: an nnpackage folder, or an array in a C source file."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..errors import ModelError
from . import c_array

SUFFIXES = (".cc", ".c", ".cpp", ".h", ".hpp", ".inc")
MANIFEST = Path("metadata", "MANIFEST")


def unpack(path: Path) -> Path | bytes | None:
    """Returns the model file inside an nnpackage, the bytes of a C array, or None for anything else."""
    if is_package(path):
        models = package_models(path)
        if len(models) > 1:
            names = ", ".join(os.path.relpath(model, path) for model in models)
            raise ModelError(f"the nnpackage holds {len(models)} models; name one of {names}")
        return models[0]
    if path.suffix.lower() not in SUFFIXES or not os.path.isfile(path):
        return None
    text = _content(path)
    return None if not text or c_array.is_model(text) else c_array.model_in(text)


def holds_model(source: Path) -> bool:
    """Returns whether a source file has an array that starts like a model, even if the rest is damaged."""
    try:
        return os.path.isfile(source) and c_array.has_model(_content(source))
    except ModelError:
        return False


def is_package(folder: Path) -> bool:
    return os.path.lexists(folder / MANIFEST)


def package_models(folder: Path) -> list[Path]:
    try:
        names = _model_names(folder / MANIFEST)
        return [_inside(folder, name) for name in dict.fromkeys(names)]
    except ModelError as error:
        raise ModelError(f"{MANIFEST}: {error}") from None


def _model_names(path: Path) -> list[str]:
    if not os.path.isfile(path):
        raise ModelError("not a regular file")
    try:
        manifest = json.loads(_content(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"not valid JSON: {error}") from None
    names = manifest.get("models") if isinstance(manifest, dict) else None
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise ModelError('"models" must be a list of one or more file names')
    return names


def _inside(folder: Path, name: str) -> Path:
    shown = repr(name[:200])
    if not name.isprintable():
        raise ModelError(f"{shown} is no file name")
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise ModelError(f"the model {shown} lies outside the package")
    if not os.path.isfile(path):
        raise ModelError(f"the package has no file {shown}")
    return path


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError((error.strerror or str(error)).lower()) from None
