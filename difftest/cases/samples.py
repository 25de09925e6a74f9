"""Samples as users have them: .npy, .npz, images and ONNX's test data. Each conversion is noted."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Entry, Graph, Tensor
from ..formats.onnx.terms import package
from ..formats.validation import MAX_TENSOR_BYTES
from ..ops.rounding import is_quantized
from ..options import Options
from . import images, language
from .array_files import LazyArray, arrays_in, npy_array, open_archive
from .case import Case, Origin
from .file_kinds import FileKind
from .overrides import input_names, shape_misfit
from .recorded import fit_entry, naming, require_memory
from .sample_values import Converter, require_scaling
from .store import load_cases, npz_bytes

_RECORD_BYTES = 512  # that stay in memory for each case and lane, however small its tensors are

Sample = tuple[list[Array], list[Array]]  # inputs and outputs


class SampleFile:
    """Yields cases for an entry that they fit: one whose outputs fit too, then `forward`, then the first."""

    def __init__(self, path: Path, kind: FileKind, graph: Graph, options: Options) -> None:
        self._path, self._kind, self._graph, self._options = path, kind, graph, options
        self._converter: Converter | None = None

    @property
    def notes(self) -> list[str]:
        """What was done to the cases that have been read."""
        return self._converter.notes if self._converter else []

    def __iter__(self) -> Iterator[Case]:
        with contextlib.ExitStack() as files:
            with naming(self._path):
                arrays = self._arrays(files)
            options = self._options
            if "plan" in arrays and "format" in arrays:  # a reproducer's, whose pixels are already scaled
                if len(arrays["plan"].shape) == 2 and arrays["plan"].shape[0] > 1:
                    yield from self._sequence(arrays)
                    return
                del arrays["plan"], arrays["format"]
                options = replace(options, pixels=None, bgr=False)
            with naming(self._path):
                self._converter, cases = self._for_best_entry(arrays, options)
                yield from cases

    def _arrays(self, files: contextlib.ExitStack) -> dict[str, LazyArray]:
        if self._kind is FileKind.TEST_DATA:
            return _test_data(self._path, self._options.memory_bytes())
        if self._kind is FileKind.NPY:
            return {"input_0": npy_array(self._path)}
        return arrays_in(files.enter_context(open_archive(self._path))) if self._kind is FileKind.NPZ else {}

    def _for_best_entry(
        self, arrays: Mapping[str, LazyArray], options: Options
    ) -> tuple[Converter, Iterator[Case]]:
        """Goes by the first case."""
        found, misfits = [], []
        for entry in self._graph.entries:
            reader = _EntryReader(self._path, self._graph, entry, options)
            cases = reader.of_image() if self._kind is FileKind.IMAGE else reader.of_arrays(arrays)
            try:
                first = next(cases)
            except UsageError as error:
                misfits.append(error)
                continue
            shapes = (value.shape for value in first.expected or ())
            is_misfit = any(map(shape_misfit, self._graph.subgraphs[entry.subgraph].output_tensors, shapes))
            found.append(((is_misfit, entry.key != "forward"), (reader.converter, chain([first], cases))))
        if not found:
            raise misfits[0]
        return min(found, key=lambda item: item[0])[1]

    def _sequence(self, arrays: Mapping[str, LazyArray]) -> Iterator[Case]:
        """Loads a reproducer's inputs whole, since its last case may need the state that the others leave."""
        path, graph = self._path, self._graph
        with naming(path):
            require_memory(
                "its sequence", sum(item.nbytes for item in arrays.values()), self._options.memory_bytes()
            )
        for number, case in enumerate(load_cases(path, graph)):
            with naming(path):
                if all(entry.subgraph != case.subgraph for entry in graph.entries):
                    raise UsageError(f"case {number} is for a signature that the model lacks")
                inputs, expected = fit_entry(case.inputs, case.expected or (), graph.subgraphs[case.subgraph])
            source = f"{number} of {path}"
            yield replace(case, inputs=inputs, expected=expected, origin=Origin.RECORDED, source=source)


def as_files(data: Any, folder: Path) -> list[Any]:
    """Saves a Python caller's samples in `folder`: each an array, a dict, or a tuple of inputs."""

    def is_path(item: object) -> bool:
        return isinstance(item, str | os.PathLike)

    is_one = is_path(data) or isinstance(data, Mapping) or hasattr(data, "__array__")
    items = [data] if is_one or (isinstance(data, tuple) and not all(map(is_path, data))) else data
    if not isinstance(items, Iterable):
        raise UsageError(f"data must be files, arrays or dicts of arrays, not {data!r:.60}")
    files = []
    for number, item in enumerate(items):
        if not is_path(item):
            inputs = item if isinstance(item, tuple) else (item,)
            arrays = (
                item if isinstance(item, Mapping) else {f"input_{at}": one for at, one in enumerate(inputs)}
            )
            try:
                content = npz_bytes({str(key): np.asarray(value) for key, value in arrays.items()})
            except (ValueError, TypeError, RuntimeError) as error:
                raise UsageError(f"data[{number}] is not made of arrays: {error}") from None
            (item := folder / f"data[{number}].npz").write_bytes(content)
        files.append(item)
    return files


def _test_data(folder: Path, memory_bytes: float) -> dict[str, LazyArray]:
    """A tensor's own name says no more than its file's, since the files are in the model's order."""
    arrays, files = {}, sorted(folder.glob("*.pb"))
    require_memory("the sample", sum(file.stat().st_size for file in files if file.is_file()), memory_bytes)
    for file in files:
        with naming(file.name):
            onnx = package()
            if not file.is_file() or file.stat().st_size > MAX_TENSOR_BYTES:
                raise UsageError(f"not a regular file of up to {MAX_TENSOR_BYTES >> 30} GiB")
            content = file.read_bytes()
            try:
                proto = onnx.TensorProto.FromString(content)
                proto.data_location = proto.DEFAULT  # so that it names no other file
                value = onnx.numpy_helper.to_array(proto)
            except Exception as error:  # protobuf and onnx raise many types
                raise UsageError(f"not a readable TensorProto: {error}") from None
            arrays[file.stem] = LazyArray.of(value.astype(str) if value.dtype.hasobject else value)
    return arrays


class _EntryReader:
    """Reads one file for one entry of the model."""

    def __init__(self, path: Path, graph: Graph, entry: Entry, options: Options) -> None:
        self.converter, self._options = Converter(graph, options), options
        self._path, self._graph, self._subgraph = path, graph, entry.subgraph
        self._body = body = graph.subgraphs[entry.subgraph]
        ports = [
            port for item in graph.signatures if item.subgraph == entry.subgraph for port in item.outputs
        ]
        self._names = {
            "input": [own[:-1] for own in input_names(graph, entry.subgraph)],
            "output": [
                [*(name for name, at in ports if at == index), body.tensors[index].name]
                for index in body.outputs
            ],
        }

    def of_image(self) -> Iterator[Case]:
        if len(self._body.inputs) != 1:
            raise UsageError(f"it is one image, and the model has {len(self._body.inputs)} inputs")
        tensor = self._body.input_tensors[0]
        pixels, note = images.load_image(self._path, tensor, self._options.memory_bytes())
        require_scaling(tensor, self._options)
        self.converter.note(note)
        if is_quantized(tensor) and not self._options.pixels:
            self.converter.note(
                "its pixels were taken as the input's stored values; --pixels scales them instead"
            )
        yield self.converter.inputs([pixels], self._subgraph, os.fspath(self._path))

    def of_arrays(self, arrays: Mapping[str, LazyArray]) -> Iterator[Case]:
        inputs, outputs = self._in_order(arrays)
        count = self._stacked(inputs, outputs)
        samples = self._rows(inputs, outputs, count) if count else [self._whole(inputs, outputs)]
        for number, (given, results) in enumerate(samples):
            source = f"{number} of {self._path}" if count > 1 else os.fspath(self._path)
            case = self.converter.inputs(given, self._subgraph, source)
            yield replace(case, expected=self.converter.outputs(results, self._subgraph))

    def _in_order(self, arrays: Mapping[str, LazyArray]) -> tuple[list[LazyArray], list[LazyArray]]:
        keys: dict[tuple[str, int], str] = {}
        is_numbered = "input_0" in arrays
        for key in arrays:
            if (other := keys.setdefault(self._port_of(key, is_numbered), key)) != key:
                raise UsageError(f"{other} and {key} are the same tensor of the model")
        if not keys:
            raise UsageError("it has no arrays")
        given = {place: arrays[key] for (role, place), key in keys.items() if role == "input"}
        roles = language.roles_of(input_names(self._graph, self._subgraph))
        if (
            len(keys) == 1 and "input_0" in arrays and roles
        ):  # one array is the token ids, wherever they stand
            keys, given = {("input", roles["tokens"]): "input_0"}, {roles["tokens"]: arrays["input_0"]}
        made: dict[int, Array] = {}
        if (at := roles.get("tokens", -1)) in given and len(given) < len(self._body.inputs):
            values = dict(zip(given, self._whole(list(given.values()), [])[0], strict=True))
            if values[at].ndim == len(self._body.input_tensors[at].shape) - 1:
                values[at] = values[at][None]
            made = language.completed(self._graph, self._subgraph, values)
        if len(made) > len(given):
            self.converter.note(
                "the inputs that it lacks were made from its token ids, as for a first prompt"
            )
            keys |= {("input", at): f"input {at}" for at in made}
            arrays = {**arrays, **{f"input {at}": LazyArray.of(value) for at, value in made.items()}}
        sides: list[list[LazyArray]] = []
        for role, tensors in (("input", self._body.input_tensors), ("output", self._body.output_tensors)):
            places = [place for kind, place in keys if kind == role]
            if max(places, default=-1) >= len(tensors):
                raise UsageError(f"it has {max(places) + 1} {role}s, and the model has {len(tensors)}")
            for place, tensor in enumerate(tensors if places or role == "input" else ()):
                if place not in places:
                    raise UsageError(
                        f'{role}_{place} is missing, the {role} "{tensor.name}" of {len(tensors)}'
                    )
            sides.append([arrays[keys[role, place]] for place in sorted(places)])
        return sides[0], sides[1]

    def _port_of(self, key: str, is_numbered: bool) -> tuple[str, int]:
        """Keras calls its first input `input_1`, so that is a position only in a file with `input_0`."""
        numbered = re.fullmatch(r"(input|output|arr)_(0|[1-9][0-9]{0,8})", key)
        if numbered and (numbered[1] == "arr" or is_numbered):
            return "output" if numbered[1] == "output" else "input", int(numbered[2])
        for role, names in self._names.items():
            for place, own in enumerate(names):
                if key in own or (key == role and len(names) == 1):
                    return role, place
        if numbered:
            return numbered[1], int(numbered[2])
        named = ", ".join(own[0] for names in self._names.values() for own in names[:4])
        raise UsageError(
            f'its key "{key}" is not understood: use input_0.., output_0.., arr_0.. or names, as {named}'
        )

    def _stacked(self, inputs: Sequence[LazyArray], outputs: Sequence[LazyArray]) -> int:
        """Counts the samples along a new first axis, or a batch axis that is 1 in the model. May be 0."""
        pairs = list(zip(inputs, self._body.input_tensors, strict=True))
        counts = {array.shape[0] if array.shape else 0 for array in (*inputs, *outputs)}
        if len(counts) > 1 or not any(shape_misfit(tensor, array.shape) for array, tensor in pairs):
            return 0
        fits = not any(shape_misfit(tensor, _row_shape(array, tensor)) for array, tensor in pairs)
        return min(counts) if fits else 0

    def _whole(self, inputs: Sequence[LazyArray], outputs: Sequence[LazyArray]) -> Sample:
        size = sum(array.nbytes for array in (*inputs, *outputs))
        require_memory("the sample", size, self._options.memory_bytes())
        return [array.read() for array in inputs], [array.read() for array in outputs]

    def _rows(
        self, inputs: Sequence[LazyArray], outputs: Sequence[LazyArray], count: int
    ) -> Iterator[Sample]:
        arrays, limit = (*inputs, *outputs), self._options.memory_bytes()
        require_memory("one sample", sum(array.bytes_for_a_row for array in arrays), limit)
        require_memory(f"the list of its {count} samples", count * _RECORD_BYTES, limit)
        size, folder = sum(array.nbytes for array in arrays), tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            raise UsageError(
                f"its samples take {size / 2**20:.0f} MB, and the temporary folder {folder} has"
                f" {free / 2**20:.0f} MB free; make room there, or set TMPDIR to another folder"
            )
        if count > 1:
            self.converter.note(f"it was split into {count} samples")
        tensors = (*self._body.input_tensors, *self._body.output_tensors)
        shapes = list(map(_row_shape, arrays, tensors))
        for rows in zip(*(array.rows() for array in arrays), strict=True):
            values = [row.reshape(shape) for row, shape in zip(rows, shapes, strict=True)]
            yield values[: len(inputs)], values[len(inputs) :]


def _row_shape(array: LazyArray, tensor: Tensor) -> tuple[int, ...]:
    return (1, *array.shape[1:]) if len(array.shape) == len(tensor.shape) else array.shape[1:]
