"""Finds a model's recorded cases: those that `--data` names, and those stored beside the model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..deadline import Deadline
from ..errors import ModelError, UsageError
from ..formats.bundles import bundle_of, models_in
from ..formats.containers import is_package, package_models
from ..formats.files import mapped
from ..formats.graph import Graph
from ..formats.pte import bundle
from ..options import Options
from ..processes.spill import Store
from .case import Case, Origin
from .data_folders import Contents, Owners, contents_of, files_of
from .file_kinds import FileKind, is_test_data, kind_of
from .hdf5_files import NEEDS_H5PY, has_h5py, load_hdf5
from .raw_files import load_raw, raw_prefix
from .recorded import fit_entry, naming, recorded_beside
from .recording import Header, load_recording, read_header
from .sample_values import Converter
from .samples import SampleFile

_TEST_INPUT = Path("metadata", "tc", "input.h5")
_KINDS = "an .npy or .npz file, an image, HDF5, ONE's raw PREFIX.input0, or a folder of those"
_MOST_NAMED = 20  # of the stray files in a folder


@dataclass
class Recorded:
    cases: list[Case]
    warnings: list[str]
    gaps: list[str]  # a sentence on each sample that is not run or compared


def recorded_files(
    model: str | os.PathLike[str], options: Options, run: Collection[str] | None = None
) -> list[Path]:
    """Returns every file that the model's recorded cases, or their gaps, depend on.

    Some of them may not exist. This never raises.
    """
    owners = Owners(Path(model).absolute(), run, options)
    named = [_contents(item, owners) for item in options.data]
    sources = [*(source for item in named for source in item.sources), *_beside(owners.model, options)]
    files = [file for source in sources for file in files_of(source)]
    files += [file for item in named for file in item.unread]
    return list(dict.fromkeys(file for file in files if not os.path.isdir(file)))


def load_named(model: Path, graph: Graph, options: Options, run: Collection[str] | None = None) -> Recorded:
    """Loads the inputs that `--data` names, for a command that has no verdict. There a gap is an error."""
    loader = _Loader(Owners(model.absolute(), run, options), graph, options, Deadline())
    loader.load_named()
    found = loader.result()
    if found.gaps:
        raise UsageError(found.gaps[0])
    return found


def load_all(
    model: Path,
    graph: Graph,
    options: Options,
    run: Collection[str] | None = None,
    deadline: Deadline | None = None,
) -> Recorded:
    """`run` has the paths of the run's models. A file that is meant for another of them is no gap."""
    loader = _Loader(Owners(model.absolute(), run, options), graph, options, deadline or Deadline())
    loader.load_named()
    loader.load_stored()
    found = loader.result()
    found.gaps += loader.lacking_outputs
    return found


def _contents(item: str, owners: Owners) -> Contents:
    path = Path(item).absolute()
    return contents_of(path, owners) if os.path.isdir(path) and not is_test_data(path) else Contents([path])


def _beside(model: Path, options: Options) -> list[Path]:
    packages = [folder for folder in (model, *model.parents[:3]) if is_package(folder)]
    found: list[Path | None] = []
    with contextlib.suppress(ModelError):
        for package in packages[:1]:
            models = package_models(package)
            if len(models) == 1 and model in (package, models[0]):  # several models are a pipeline
                model, found = models[0], [package / _TEST_INPUT]
        if (holder := bundle_of(model)) and len(models_in(holder, options.memory_limit)) == 1:
            model = holder
    found = [recorded_beside(model), Path(f"{model}.input0"), *found]
    # ONNX's test data names no model, so it belongs to one that is alone in its folder.
    sets = sorted(filter(is_test_data, model.parent.glob("test_data_set_*")))
    if sets and list(model.parent.glob("*.onnx")) == [model]:
        found += sets
    return [path for path in found if path and os.path.lexists(path)]


class _Loader:
    """Loads each source once, and accounts for every file that gives no case."""

    def __init__(self, owners: Owners, graph: Graph, options: Options, deadline: Deadline) -> None:
        self._owners, self._graph, self._options, self._deadline = owners, graph, options, deadline
        self._kept_seconds = deadline.remaining / 2  # for running the cases that have been read
        self._store = Store()
        self._strays: list[Path] = []
        self._cases: list[Case] = []
        self._seen: set[str] = set()
        self._foreign: list[tuple[Path, Header]] = []  # recordings of other models or versions
        # Each sentence, with the files that it is about.
        self._warnings: dict[str, list[Path]] = {}
        self._gaps: dict[str, list[Path]] = {}
        self.lacking_outputs: list[str] = []  # a sentence on each recording that has cases without outputs

    def load_named(self) -> None:
        """At least some of the cases must belong to this model."""
        data = self._options.data
        for item in data:
            contents = _contents(item, self._owners)
            for source in contents.sources:
                self._load(source, self._options)
            for error in contents.unlisted:
                self._gap(Path(error.filename), f"the folder was not read: {str(error.strerror).lower()}")
            for path in contents.unread:
                self._gap(path, "it was not run, since it is only part of a sample")
            self._strays += contents.strays
            if not (contents.sources or contents.serves_others or contents.unread or contents.unlisted):
                self._gap(Path(item), "the folder holds no samples")
        if data and not self._cases:
            self._require_no_foreign()
            empty = f"{data[0]}: the folder holds no recording of this model, and no samples"
            raise UsageError("; ".join([empty, *self._about_strays()]))
        for source, header in self._foreign:
            if not self._owners.is_recording_of_another(header):
                self._gap(source, f"it was not run, since {self._about_foreign(header)}")
        self._foreign.clear()

    def load_stored(self) -> None:
        """Loads the cases in the model's own file, and those beside it."""
        self._cases += bundled_cases(self._owners.model, self._graph)
        options = replace(self._options, pixels=None, bgr=False)  # those describe the files in --data
        for source in _beside(self._owners.model, options):
            if kind_of(source) is FileKind.HDF5 and not has_h5py():
                self._gap(source, f"it was not run: {NEEDS_H5PY}")
            else:
                self._load(source, options)
        self._require_no_foreign()

    def result(self) -> Recorded:
        return Recorded(
            self._cases, _sentences(self._warnings) + self._about_strays(), _sentences(self._gaps)
        )

    def _about_strays(self) -> list[str]:
        names = ", ".join(map(str, self._strays[:_MOST_NAMED]))
        if len(self._strays) > _MOST_NAMED:
            names += f" and {len(self._strays) - _MOST_NAMED} more"
        return [f"{names}: not used, since --data reads no samples from such a file"] if names else []

    def _gap(self, path: Path, sentence: str) -> None:
        self._gaps.setdefault(sentence, []).append(path)

    def _load(self, source: Path, options: Options) -> None:
        prefix, memory_bytes = raw_prefix(source), options.memory_bytes()
        identity = os.path.realpath(source if prefix is None else f"{prefix}input0")
        if identity in self._seen:
            return
        self._seen.add(identity)
        if self._is_out_of_time():
            self._gap(source, "it was not read: the budget ran out first")
        elif prefix is not None:
            self._keep(source, [load_raw(prefix, self._graph, memory_bytes)])
        elif (kind := kind_of(source)) is None:
            with naming(source):
                source.stat()
                if source.is_file():
                    source.open("rb").close()
                raise UsageError(f"it is no kind of sample that --data reads, which takes {_KINDS}")
        elif kind is FileKind.HDF5:
            converter = Converter(self._graph, options)
            self._keep(source, load_hdf5(source, self._graph, converter, memory_bytes))
            self._warn(source, converter.notes)
        elif kind is not FileKind.NPZ or not (header := read_header(source, memory_bytes)):
            samples = SampleFile(source, kind, self._graph, options)
            self._keep(source, samples)
            self._warn(source, samples.notes)
        elif header.sha256 != self._owners.hash:
            self._foreign.append((source, header))
        else:
            self._load_recording(source, header)

    def _is_out_of_time(self) -> bool:
        self._deadline.check()
        return bool(self._cases) and self._deadline.remaining < self._kept_seconds

    def _keep(self, source: Path, cases: Iterable[Case]) -> None:
        """Reads the cases one at a time, and keeps their tensors out of memory."""
        for number, case in enumerate(cases):
            if self._is_out_of_time():
                self._gap(source, f"only its first {number} samples were read: the budget ran out")
                return
            inputs, expected = (
                self._store.keep(case.inputs),
                case.expected and self._store.keep(case.expected),
            )
            reals = tuple(None if item is None else self._store.keep([item])[0] for item in case.unquantized)
            self._cases.append(replace(case, inputs=inputs, expected=expected, unquantized=reals))

    def _warn(self, source: Path, sentences: Sequence[str]) -> None:
        for sentence in sentences:
            self._warnings.setdefault(sentence, []).append(source)

    def _load_recording(self, source: Path, header: Header) -> None:
        self._keep(source, load_recording(source, header, self._graph, self._options.memory_bytes()))
        if lacking := sum(run.outputs is None for run in header.cases):
            self.lacking_outputs.append(
                f"{source}: {lacking} of its {len(header.cases)} cases have no outputs to compare:"
                f" {header.problem or 'the recorded lane failed on them'}"
            )
        elif header.problem:
            self._warn(source, [f"it is incomplete: {header.problem}"])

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
