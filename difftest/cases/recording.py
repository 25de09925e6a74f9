"""The file that `difftest record` writes: a model's cases with one lane's outputs."""

from __future__ import annotations

import hashlib
import json
import math
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Graph
from ..formats.model import Model
from ..formats.storage import numpy_dtype
from ..formats.zip_members import open_member
from ..records import from_plain, to_plain
from .array_files import LazyArray, member_array, open_archive
from .case import Case, Origin
from .recorded import fit_all, naming, require_memory

FORMAT = 1
_HEADER = "recording.json"
_LARGEST_HEADER = 2**27


@dataclass(frozen=True)
class Run:
    subgraph: int
    fresh: bool
    inputs: int
    outputs: int | None  # None: the lane failed on this case


@dataclass(frozen=True)
class Header:
    model: str  # the file's name
    sha256: str
    lane: str
    values: str
    seed: int
    versions: dict[str, str] = field(default_factory=dict)
    backend_options: dict[str, str] = field(default_factory=dict)
    problem: str = ""  # why the recording holds less than was asked for
    cases: tuple[Run, ...] = ()


def content_hash(model: Model) -> str:
    """Returns a hash that is the same for a model file and for a C array that holds it."""
    return model.sha256() if model.content is None else hashlib.sha256(model.content).hexdigest()


class RecordingWriter:
    """Writes a recording. The added cases wait in a temporary file."""

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (the caller of `finish` closes it)
        self._archive = zipfile.ZipFile(self._file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)

    def add(self, case: Case, outputs: Sequence[Array] | None) -> None:
        for role, values in (("input", case.inputs), ("output", outputs or ())):
            for position, value in enumerate(values):
                with self._archive.open(
                    _member(len(self.runs), role, position), "w", force_zip64=True
                ) as file:
                    # .npy has no name for bfloat16, and widening it would change a NaN's bits.
                    portable = value.view("V2") if value.dtype.name == "bfloat16" else value
                    np.lib.format.write_array(file, portable, allow_pickle=False)
        count = None if outputs is None else len(outputs)
        self.runs.append(Run(int(case.subgraph), bool(case.fresh), len(case.inputs), count))

    def finish(self, header: Header) -> IO[bytes]:
        plain = to_plain(replace(header, cases=tuple(self.runs)))
        self._archive.writestr(_HEADER, json.dumps({"format": FORMAT, **plain}))
        self._archive.close()
        self._file.seek(0)
        return self._file


def read_header(path: Path, memory_bytes: float = math.inf) -> Header | None:
    """Returns a recording's header, or None if the .npz file is not a recording."""
    with naming(path), open_archive(path) as archive:
        return _header(archive, memory_bytes) if _HEADER in archive.namelist() else None


def load_recording(path: Path, header: Header, graph: Graph, memory_bytes: float) -> Iterator[Case]:
    with naming(path), open_archive(path) as archive:
        if not header.cases or not header.cases[0].fresh:
            raise UsageError("it does not start with a fresh case")
        for number, run in enumerate(header.cases):
            if all(entry.subgraph != run.subgraph for entry in graph.entries):
                raise UsageError(f"case {number} is for a signature that the model lacks")
            given = _arrays(archive, number, "input", run.inputs)
            results = _arrays(archive, number, "output", run.outputs or 0)
            require_memory(f"case {number}", sum(item.nbytes for item in given + results), memory_bytes)
            inputs = fit_all(_values(given), graph.subgraphs[run.subgraph].input_tensors, "input")
            # Outputs are not fitted to the model, because a wrong shape or type is a fault to report.
            outputs = None if run.outputs is None else _values(results)
            source, extreme = f"{number} of {path}", header.values == "extreme"
            yield Case(inputs, run.subgraph, run.fresh, Origin.RECORDED, number, outputs, source, extreme)


def _header(archive: zipfile.ZipFile, memory_bytes: float) -> Header:
    member = archive.getinfo(_HEADER)
    if member.file_size > _LARGEST_HEADER:
        raise UsageError(f"its {_HEADER} is too large")
    require_memory(f"its {_HEADER}", member.file_size, memory_bytes)
    with open_member(archive, member) as file:
        data = json.loads(file.read(member.file_size))
    format = data.get("format") if isinstance(data, dict) else None
    if format != FORMAT:
        raise UsageError(f"it is a recording of format {format!r:.20}, and this release reads {FORMAT}")
    return from_plain(Header, data)


def _member(number: int, role: str, position: int) -> str:
    return f"case{number}_{role}_{position}.npy"


def _arrays(archive: zipfile.ZipFile, number: int, role: str, count: int) -> list[LazyArray]:
    arrays = []
    for position in range(count):
        try:
            member = archive.getinfo(_member(number, role, position))
        except KeyError:
            raise UsageError(f"{role} {position} of case {number} is missing") from None
        array = member_array(archive, member)
        if array.dtype.kind not in "biufcS" and array.dtype != np.dtype("V2"):
            raise UsageError(f"{role} {position} of case {number} is {array.dtype}, which no tensor is")
        arrays.append(array)
    return arrays


def _values(arrays: Sequence[LazyArray]) -> tuple[Array, ...]:
    values = (array.read() for array in arrays)
    values = (value.view(numpy_dtype("bfloat16")) if value.dtype.kind == "V" else value for value in values)
    return tuple(np.asarray(value, value.dtype.newbyteorder("="), order="C") for value in values)
