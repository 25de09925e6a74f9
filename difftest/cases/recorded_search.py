"""Finds a model's recorded cases: those that `--data` names, and those stored beside the model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

from ..errors import DifftestError, ModelError, UsageError
from ..formats.containers import is_package, package_models
from ..formats.files import mapped
from ..formats.graph import Graph
from ..formats.model import open_model
from ..formats.pte import bundle
from ..formats.search import walk
from .case import Case, Origin
from .hdf5_files import NEEDS_H5PY, expected_beside, has_h5py, is_hdf5, load_hdf5
from .raw_files import load_raw, raw_files, raw_prefix
from .recorded import fit_entry, naming, recorded_beside
from .recording import Header, content_hash, load_recording, read_header
from .samples import Recorded, is_sample, is_test_data, load_samples

_TEST_INPUT = Path("metadata", "tc", "input.h5")


def recorded_files(model: str | os.PathLike[str], data: Sequence[str]) -> list[Path]:
    """Returns every file that the model's recorded cases may be read from.

    Some of them may not exist. This never raises.
    """
    search = _Search(Path(model))
    files: list[Path | None] = []
    for source in search.named(data) + search.beside():
        prefix = raw_prefix(source)
        files += [source, expected_beside(source)] if prefix is None else list(raw_files(prefix))
        files += source.glob("*.pb") if is_test_data(source) else ()
    return list(dict.fromkeys(file for file in files if file and not os.path.isdir(file)))


def load_named(model: Path, graph: Graph, data: Sequence[str], pixels: str | None = None) -> Recorded:
    """Loads the cases that `--data` names. At least some of them must belong to this model."""
    search = _Search(model, pixels)
    return search.load(search.named(data), graph, data)


def load_all(model: Path, graph: Graph, data: Sequence[str], pixels: str | None = None) -> Recorded:
    search = _Search(model, pixels)
    named = search.named(data)
    found = search.load(named, graph, data)
    found.cases += bundled_cases(model, graph)
    seen = set(map(_identity, named))
    for source in search.beside():
        if _identity(source) in seen:
            continue
        if is_hdf5(source) and not has_h5py():  # only a warning: the user did not ask for this file
            found.warnings.append(f"{source} was not compared: {NEEDS_H5PY}")
            continue
        more = search.load([source], graph, [str(source)])
        found.cases += more.cases
        found.warnings += more.warnings
    return found


class _Search:
    def __init__(self, model: Path, pixels: str | None = None) -> None:
        self._model, self._pixels = model.absolute(), pixels
        self._left_out: list[Path] = []  # files in a folder of samples that are none

    @cached_property
    def _hash(self) -> str:
        try:
            return content_hash(open_model(self._model))
        except (OSError, ModelError):  # the code that reads the model reports the error
            return ""

    def named(self, data: Sequence[str]) -> list[Path]:
        sources = []
        for item in data:
            path = Path(item).absolute()
            sources += self._in_folder(path) if os.path.isdir(path) and not is_test_data(path) else [path]
        return list({_identity(source): source for source in sources}.values())

    def beside(self) -> list[Path]:
        model = self._model
        packages = [folder for folder in (model, *model.parents[:3]) if is_package(folder)]
        tests = []
        with contextlib.suppress(ModelError):
            for package in packages[:1]:
                models = package_models(package)
                if len(models) == 1 and model in (package, models[0]):  # several models are a pipeline
                    model, tests = models[0], [package / _TEST_INPUT]
        found = [recorded_beside(model), Path(f"{model}.input0"), *tests]
        # ONNX's test data names no model, so it belongs to one that is alone in its folder.
        sets = (
            sorted(filter(is_test_data, model.parent.glob("test_data_set_*")))
            if model.suffix == ".onnx"
            else []
        )
        is_alone = bool(sets) and len(list(model.parent.glob("*.onnx"))) == 1
        return [path for path in found if path and os.path.isfile(path)] + sets * is_alone

    def _in_folder(self, top: Path) -> list[Path]:
        """Finds the model's files in a folder: recordings by the model's hash, other files by its name.

        A folder with no file of either kind, for any model, holds samples.
        """
        for test in (top / _TEST_INPUT, top / _TEST_INPUT.name):
            if os.path.isfile(test):
                return [test]
        name, stem = self._model.name, self._model.stem
        plain = (f"{stem}.io.npz", f"{stem}.npz", f"{stem}.h5", f"{stem}.input.h5", f"{name}.input.h5")
        ours, namesakes = [], []
        others, is_by_model = [], False
        for folder, children, names in walk(top):
            others += [Path(folder, child) for child in children if is_test_data(Path(folder, child))]
            children[:] = [child for child in children if not is_test_data(Path(folder, child))]
            for file in names:
                others.append(path := Path(folder, file))
                is_by_model |= file.endswith((".io.npz", ".input0", ".h5"))
                if file.lower().endswith(".npz") and (header := _header_if_any(path)):
                    is_by_model = True
                    if header.sha256 == self._hash:
                        ours.append(path)
                    elif header.model == name:
                        namesakes.append(path)
                elif file in (*plain, f"{name}.input0"):
                    ours.append(path)
                elif file.endswith(".npz") and f"-{self._hash[:8]}-" in file:
                    ours.append(path)  # a damaged recording, which must not go unnoticed
        if ours or namesakes or is_by_model:
            return ours or namesakes
        self._left_out += [path for path in others if not is_sample(path) and not path.name.startswith(".")]
        return [path for path in others if is_sample(path) and not path.name.startswith(".")]

    def load(self, sources: Sequence[Path], graph: Graph, data: Sequence[str]) -> Recorded:
        found, foreign, notes = Recorded(), [], dict[str, list[Path]]()
        for source in sources:
            if (prefix := raw_prefix(source)) is not None:
                found.cases.append(load_raw(prefix, graph))
            elif is_hdf5(source):
                found.cases += load_hdf5(source, graph)
            elif (is_sample(source) and source.suffix.lower() != ".npz") or not (
                header := read_header(source)
            ):
                samples = load_samples(source, graph, self._pixels)
                found.cases += samples.cases
                for note in samples.warnings:
                    notes.setdefault(note, []).append(source)
            elif header.sha256 != self._hash:
                foreign.append(self._about_foreign(source, header))
            else:
                found.cases += load_recording(source, graph)
                if header.problem:
                    found.warnings.append(f"{source} is incomplete: {header.problem}")
        if data and not found.cases:
            raise UsageError(
                foreign[0]
                if foreign
                else f"{data[0]}: the folder holds no recording of this model, and no samples"
            )
        found.warnings += [f"{message}, and was not used" for message in foreign]
        if self._left_out:
            notes["it is no sample, and was not used"], self._left_out = self._left_out, []
        found.warnings += [
            f"{first}{f' and {len(rest)} more' * bool(rest)}: {note}"
            for note, (first, *rest) in notes.items()
        ]
        return found

    def _about_foreign(self, source: Path, header: Header) -> str:
        which = "another version of this model" if header.model == self._model.name else "another model"
        facts = f"{header.model[:100]}, sha256 {header.sha256[:12]}, not {self._hash[:12]}"
        return f"{source}: it is a recording of {which} ({facts})"


def _identity(source: Path) -> str:
    prefix = raw_prefix(source)
    return os.path.realpath(source if prefix is None else f"{prefix}input0")


def _header_if_any(path: Path) -> Header | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _cached_header(path, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2**16)
def _cached_header(path: Path, *_version: int) -> Header | None:
    """Returns a recording's header without its cases, or None.

    It is cached because every model in a run looks at every recording in the data folder.
    """
    try:
        header = read_header(path)
    except DifftestError:
        return None
    return header and replace(header, cases=())


def bundled_cases(path: Path, graph: Graph) -> list[Case]:
    """Returns the cases in an ExecuTorch bundle, or an empty list for any other file.

    The cases of one method run in sequence, without a reload between them.
    """
    if graph.format != "pte" or not path.is_file() or mapped(path)[4:8] != bundle.IDENTIFIER:
        return []
    numbers = {signature.key: signature.subgraph for signature in graph.signatures}
    cases: list[Case] = []
    with naming(path):
        for method, inputs, outputs in bundle.cases_in(path):
            if method not in numbers:
                raise UsageError(f'it has a case for the method "{method}", which its program lacks')
            number = numbers[method]
            fitted, expected = fit_entry(inputs, outputs, graph.subgraphs[number])
            fresh = not graph.is_stateful or not cases or cases[-1].subgraph != number
            cases.append(
                Case(fitted, number, fresh, Origin.RECORDED, len(cases), expected, f"{len(cases)} of {path}")
            )
    return cases
