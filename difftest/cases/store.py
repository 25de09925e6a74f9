"""Cases in files: a reproducer's inputs, and the failing cases that the next run tries first.

A sequence is one .npz file. Its last case is stored as `input_0`.., as in a user's own samples.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..atomic import write_file
from ..errors import UsageError
from ..formats.graph import Array, Graph
from ..formats.storage import dtype_name, numpy_dtype
from .array_files import arrays_in, open_archive
from .case import Case, Origin
from .recorded import naming

FORMAT = 1


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """Returns `arrays` as an .npz file. bfloat16 is widened to float32, since .npy cannot name it."""
    portable = {
        key: value.astype(np.float32) if value.dtype.kind == "V" else value for key, value in arrays.items()
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:  # NumPy's writer reserves some keys
        for key, value in portable.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)
    return file.getvalue()


def key_prefix(stored: int) -> str:
    return f"earlier{stored}_" if stored else ""


def cases_bytes(cases: Sequence[Case]) -> bytes:
    """Returns a sequence of cases as an .npz file.

    Its `plan` array has a row for each run: the stored case's number, its subgraph, `fresh` and `extreme`.
    """
    numbers = {case: number for number, case in enumerate(dict.fromkeys(reversed(cases)))}
    arrays = {
        f"{key_prefix(number)}input_{position}": value
        for case, number in numbers.items()
        for position, value in enumerate(case.inputs)
    }
    arrays.update({f"output_{position}": value for position, value in enumerate(cases[-1].expected or ())})
    plan = [(numbers[case], case.subgraph, case.fresh, case.extreme) for case in cases]
    return npz_bytes({**arrays, "format": np.array(FORMAT), "plan": np.array(plan, np.int64)})


def load_cases(path: Path, graph: Graph) -> list[Case]:
    with naming(path), open_archive(path) as archive:
        arrays = {key: array.read() for key, array in arrays_in(archive).items()}
    try:
        if arrays["format"] != FORMAT:
            raise ValueError(f"its format is {arrays['format']}, and this release reads {FORMAT}")
        rows = [tuple(row) for row in arrays["plan"].tolist()]
        cases = {row: _case(arrays, graph, path, *row) for row in set(rows)}
        if not rows or not cases[rows[0]].fresh:
            raise ValueError("it does not start with a fresh case")
        return [cases[row] for row in rows]
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path}: not a readable case file: {cause}") from None


def _case(
    arrays: Mapping[str, Array],
    graph: Graph,
    path: Path,
    stored: int,
    subgraph: int,
    fresh: int,
    extreme: int,
) -> Case:
    inputs = []
    for position, tensor in enumerate(graph.subgraphs[subgraph].input_tensors):
        value, dtype = arrays[f"{key_prefix(stored)}input_{position}"], numpy_dtype(tensor.dtype)
        value = value.astype(dtype) if dtype.kind == "V" else value
        if dtype_name(value) != dtype_name(np.empty(0, dtype)):
            raise ValueError(f"input {position} is {value.dtype}, not {tensor.dtype}")
        inputs.append(value)
    count = 0 if stored else sum(key.startswith("output_") for key in arrays)
    expected = tuple(arrays[f"output_{position}"] for position in range(count)) or None
    return Case(
        tuple(inputs), subgraph, bool(fresh), Origin.REMEMBERED, 0, expected, path.name, bool(extreme)
    )


def remembered_folder(out: Path, model_hash: str) -> Path:
    return out / "remembered" / model_hash[:16]


def remember(out: Path, model_hash: str, fingerprint: str, cases: Sequence[Case]) -> None:
    inputs_only = [replace(case, expected=None) for case in cases]
    write_file(remembered_folder(out, model_hash) / f"{fingerprint}.npz", cases_bytes(inputs_only))


def recall(out: Path, model_hash: str, graph: Graph) -> tuple[list[Case], list[str]]:
    """Returns the remembered cases, and a warning for each file that cannot be read."""
    cases, warnings = [], []
    for path in sorted(remembered_folder(out, model_hash).glob("*.npz")):
        try:
            cases += load_cases(path, graph)
        except UsageError as error:
            warnings.append(f"a remembered case was not run: {error}")
    return cases, warnings
