"""Finds a model's recorded cases: those that `--data` names, and those stored beside the model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import ModelError, UsageError
from ..formats.bundles import bundle_of, models_in
from ..formats.containers import is_package, package_models
from ..formats.files import mapped
from ..formats.graph import Graph
from ..formats.pte import bundle
from .case import Case, Origin
from .data_folders import Contents, Owners, contents_of, files_of
from .hdf5_files import NEEDS_H5PY, has_h5py, is_hdf5, load_hdf5
from .raw_files import load_raw, raw_prefix
from .recorded import fit_entry, naming, recorded_beside
from .recording import Header, load_recording, read_header
from .samples import Recorded, is_sample, is_test_data, load_samples

_TEST_INPUT = Path("metadata", "tc", "input.h5")


def recorded_files(
    model: str | os.PathLike[str], data: Sequence[str], run: Collection[str] | None = None
) -> list[Path]:
    """Returns every file that the model's recorded cases, or their gaps, depend on.

    Some of them may not exist. This never raises.
    """
    owners = Owners(Path(model).absolute(), run)
    named = [_contents(item, owners) for item in data]
    sources = [*(source for item in named for source in item.sources), *_beside(owners.model)]
    files = [file for source in sources for file in files_of(source)]
    files += [file for item in named for file in item.unread]
    return list(dict.fromkeys(file for file in files if not os.path.isdir(file)))


def load_named(
    model: Path,
    graph: Graph,
    data: Sequence[str],
    pixels: str | None = None,
    run: Collection[str] | None = None,
) -> Recorded:
    """Loads the inputs that `--data` names, for a command that has no verdict. There a gap is an error."""
    loader = _Loader(Owners(model.absolute(), run), graph, pixels)
    loader.load_named(data)
    found = loader.result()
    if found.gaps:
        raise UsageError(found.gaps[0])
    return found


def load_all(
    model: Path,
    graph: Graph,
    data: Sequence[str],
    pixels: str | None = None,
    run: Collection[str] | None = None,
) -> Recorded:
    """`run` has the paths of the run's models. A file that is meant for another of them is no gap."""
    loader = _Loader(Owners(model.absolute(), run), graph, pixels)
    loader.load_named(data)
    loader.load_stored()
    found = loader.result()
    found.gaps += loader.lacking_outputs
    return found


def _contents(item: str, owners: Owners) -> Contents:
    path = Path(item).absolute()
    return contents_of(path, owners) if os.path.isdir(path) and not is_test_data(path) else Contents([path])


def _beside(model: Path) -> list[Path]:
    packages = [folder for folder in (model, *model.parents[:3]) if is_package(folder)]
    found: list[Path | None] = []
    with contextlib.suppress(ModelError):
        for package in packages[:1]:
            models = package_models(package)
            if len(models) == 1 and model in (package, models[0]):  # several models are a pipeline
                model, found = models[0], [package / _TEST_INPUT]
        if (holder := bundle_of(model)) and len(models_in(holder)) == 1:
            model = holder
    found = [recorded_beside(model), Path(f"{model}.input0"), *found]
    # ONNX's test data names no model, so it belongs to one that is alone in its folder.
    sets = sorted(filter(is_test_data, model.parent.glob("test_data_set_*")))
    if sets and list(model.parent.glob("*.onnx")) == [model]:
        found += sets
    return [path for path in found if path and os.path.lexists(path)]


class _Loader:
    """Loads each source once, and accounts for every file that gives no case."""

    def __init__(self, owners: Owners, graph: Graph, pixels: str | None) -> None:
        self._owners, self._graph, self._pixels = owners, graph, pixels
        self._cases: list[Case] = []
        self._seen: set[str] = set()
        self._foreign: list[tuple[Path, Header]] = []  # recordings of other models or versions
        # Each sentence, with the files that it is about.
        self._warnings: dict[str, list[Path]] = {}
        self._gaps: dict[str, list[Path]] = {}
        self.lacking_outputs: list[str] = []  # a sentence on each recording that has cases without outputs

    def load_named(self, data: Sequence[str]) -> None:
        """At least some of the cases must belong to this model."""
        for item in data:
            contents = _contents(item, self._owners)
            for source in contents.sources:
                self._load(source)
            for error in contents.unlisted:
                self._gap(Path(error.filename), f"the folder was not read: {str(error.strerror).lower()}")
            for path in contents.unread:
                self._gap(path, "it was not run, since it is no whole sample in a form that --data reads")
            for path in contents.notes:
                self._warnings.setdefault("it is no sample, and was not used", []).append(path)
            if not (contents.sources or contents.serves_others or contents.unread or contents.unlisted):
                self._gap(Path(item), "the folder holds no samples")
        if data and not self._cases:
            self._require_no_foreign()
            raise UsageError(f"{data[0]}: the folder holds no recording of this model, and no samples")
        for source, header in self._foreign:
            if not self._owners.is_recording_of_another(header):
                self._gap(source, f"it was not run, since {self._about_foreign(header)}")
        self._foreign.clear()

    def load_stored(self) -> None:
        """Loads the cases in the model's own file, and those beside it."""
        self._cases += bundled_cases(self._owners.model, self._graph)
        for source in _beside(self._owners.model):
            if is_hdf5(source) and not has_h5py():
                self._gap(source, f"it was not run: {NEEDS_H5PY}")
            else:
                self._load(source)
        self._require_no_foreign()

    def result(self) -> Recorded:
        return Recorded(self._cases, _sentences(self._warnings), _sentences(self._gaps))

    def _gap(self, path: Path, sentence: str) -> None:
        self._gaps.setdefault(sentence, []).append(path)

    def _load(self, source: Path) -> None:
        prefix = raw_prefix(source)
        identity = os.path.realpath(source if prefix is None else f"{prefix}input0")
        if identity in self._seen:
            return
        self._seen.add(identity)
        if prefix is not None:
            self._cases.append(load_raw(prefix, self._graph))
        elif is_hdf5(source):
            self._cases += load_hdf5(source, self._graph)
        elif (is_sample(source) and source.suffix.lower() != ".npz") or not (header := read_header(source)):
            samples = load_samples(source, self._graph, self._pixels)
            self._cases += samples.cases
            for note in samples.warnings:
                self._warnings.setdefault(note, []).append(source)
        elif header.sha256 != self._owners.hash:
            self._foreign.append((source, header))
        else:
            self._load_recording(source, header)

    def _load_recording(self, source: Path, header: Header) -> None:
        self._cases += load_recording(source, self._graph)
        if lacking := sum(run.outputs is None for run in header.cases):
            self.lacking_outputs.append(
                f"{source}: {lacking} of its {len(header.cases)} cases have no outputs to compare:"
                f" {header.problem or 'the recorded lane failed on them'}"
            )
        elif header.problem:
            self._warnings.setdefault(f"it is incomplete: {header.problem}", []).append(source)

    def _require_no_foreign(self) -> None:
        if self._foreign:
            # An outdated recording of this model says more than one of another model.
            source, header = max(self._foreign, key=lambda item: item[1].model == self._owners.model.name)
            raise UsageError(f"{source}: {self._about_foreign(header)}")

    def _about_foreign(self, header: Header) -> str:
        is_namesake = header.model == self._owners.model.name
        which = "another version of this model" if is_namesake else "another model"
        facts = f"{header.model[:100]}, sha256 {header.sha256[:12]}, not {self._owners.hash[:12]}"
        return f"it is a recording of {which} ({facts})"


def _sentences(files: dict[str, list[Path]]) -> list[str]:
    return [
        f"{first} and {len(rest)} more: {text}" if rest else f"{first}: {text}"
        for text, (first, *rest) in files.items()
    ]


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
