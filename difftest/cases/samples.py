"""Samples as users have them: .npy, .npz, images and ONNX's test data. Each conversion is noted."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Entry, Graph, Tensor
from ..formats.onnx.terms import package
from ..formats.storage import holds_floats, integer_range, is_float, numpy_dtype
from ..formats.validation import MAX_TENSOR_BYTES
from ..ops.exact import Exact
from ..ops.rounding import is_quantized, scale_and_zero, to_stored
from . import images, language
from .case import Case, Origin
from .overrides import input_names, shape_misfit
from .recorded import fit_entry, naming, read_arrays, read_npy
from .store import load_cases, npz_bytes

_TEST_DATA = re.compile(r"test_data_set_\d+")


@dataclass
class Recorded:
    cases: list[Case] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # a sentence on each sample that is not run or compared


def is_test_data(path: Path) -> bool:
    return bool(_TEST_DATA.fullmatch(path.name)) and path.is_dir()


def is_sample(path: Path) -> bool:
    return is_test_data(path) or (
        path.suffix.lower() in (".npy", ".npz", *images.SUFFIXES) and not path.is_dir()
    )


def load_samples(path: Path, graph: Graph, pixels: str | None = None) -> Recorded:
    """Loads cases for an entry that they fit: one whose outputs fit too, then `forward`, then the first."""
    is_image = path.suffix.lower() in images.SUFFIXES
    if is_test_data(path):
        arrays = _test_data(path)
    elif path.suffix.lower() == ".npy":
        arrays = {"input_0": read_npy(path)}
    else:
        arrays = {} if is_image else read_arrays(path)
    if "plan" in arrays and "format" in arrays:
        if arrays["plan"].ndim == 2 and len(arrays["plan"]) > 1:
            return Recorded(_sequence(path, graph))
        del arrays["plan"], arrays["format"]
    found: list[tuple[bool, bool, Recorded]] = []
    misfits = []
    with naming(path):
        for entry in graph.entries:
            body = graph.subgraphs[entry.subgraph]
            try:
                loaded = _Sample(path, graph, entry).load(arrays, pixels if is_image else None, is_image)
            except UsageError as error:
                misfits.append(error)
                continue
            shapes = (value.shape for value in loaded.cases[0].expected or ())
            found.append(
                (any(map(shape_misfit, body.output_tensors, shapes)), entry.key != "forward", loaded)
            )
        if not found:
            raise misfits[0]
    return min(found, key=lambda item: item[:2])[2]


def _sequence(path: Path, graph: Graph) -> list[Case]:
    """Loads a reproducer's inputs whole, since its last case may need the state that the others leave."""
    cases = []
    for number, case in enumerate(load_cases(path, graph)):
        with naming(path):
            if all(entry.subgraph != case.subgraph for entry in graph.entries):
                raise UsageError(f"case {number} is for a signature that the model lacks")
            inputs, expected = fit_entry(case.inputs, case.expected or (), graph.subgraphs[case.subgraph])
        source = f"{number} of {path}"
        cases.append(replace(case, inputs=inputs, expected=expected, origin=Origin.RECORDED, source=source))
    return cases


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


def _test_data(folder: Path) -> dict[str, Array]:
    """A tensor's own name says no more than its file's, since the files are in the model's order."""
    arrays = {}
    for file in sorted(folder.glob("*.pb")):
        with naming(file):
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
            arrays[file.stem] = value.astype(str) if value.dtype.hasobject else value
    return arrays


class _Sample:
    def __init__(self, path: Path, graph: Graph, entry: Entry) -> None:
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
        self._notes: list[str] = []
        self._unquantized: dict[int, Array] = {}  # by the id of the input's tensor

    def load(self, arrays: Mapping[str, Array], pixels: str | None, is_image: bool) -> Recorded:
        outputs: list[Array]
        if is_image:
            if len(self._body.inputs) != 1:
                raise UsageError(f"it is one image, and the model has {len(self._body.inputs)} inputs")
            value, note = images.load_image(self._path, self._body.input_tensors[0], pixels)
            self._notes.append(note)
            inputs, outputs = (
                [self._converted(value, self._body.input_tensors[0], "the image", bool(pixels))],
                [],
            )
        else:
            inputs, outputs = self._in_order(arrays)
        cases, samples = [], self._unstacked(inputs, outputs)
        for number, sample in enumerate(samples):
            fitted, expected = fit_entry(*sample, self._body)
            source = f"{number} of " * (len(samples) > 1) + os.fspath(self._path)
            reals = tuple(
                None if whole is None else whole.reshape(len(samples), *value.shape)[number]
                for value, whole in zip(
                    fitted, map(self._unquantized.get, map(id, self._body.input_tensors)), strict=True
                )
            )
            cases.append(
                Case(fitted, self._subgraph, True, Origin.RECORDED, 0, expected, source, unquantized=reals)
            )
        return Recorded(cases, self._notes)

    def _in_order(self, arrays: Mapping[str, Array]) -> tuple[list[Array], list[Array]]:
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
        if (at := roles.get("tokens", -1)) in given and given[at].ndim == len(
            self._body.input_tensors[at].shape
        ) - 1:
            given[at] = given[at][None]
        made = language.completed(self._graph, self._subgraph, given)
        if len(made) > len(given):
            self._notes.append("the inputs that it lacks were made from its token ids, as for a first prompt")
            keys |= {("input", at): f"input {at}" for at in made}
            arrays = {**arrays, **{f"input {at}": value for at, value in made.items()}}
        sides: list[list[Array]] = []
        for role, tensors in (("input", self._body.input_tensors), ("output", self._body.output_tensors)):
            places = [place for kind, place in keys if kind == role]
            if max(places, default=-1) >= len(tensors):
                raise UsageError(f"it has {max(places) + 1} {role}s, and the model has {len(tensors)}")
            for place, tensor in enumerate(tensors if places or role == "input" else ()):
                if place not in places:
                    raise UsageError(
                        f'{role}_{place} is missing, the {role} "{tensor.name}" of {len(tensors)}'
                    )
            own = [keys[role, place] for place in sorted(places)]
            sides.append(
                [self._converted(arrays[key], item, key) for key, item in zip(own, tensors, strict=False)]
            )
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

    def _converted(self, value: Array, tensor: Tensor, key: str, is_real: bool = False) -> Array:
        if not holds_floats(value):
            return value
        if is_quantized(tensor):
            low, high = integer_range(tensor.dtype)
            if not is_real and ((value == np.rint(value)) & (value >= low) & (value <= high)).all():
                self._notes.append(
                    f"{key} holds only whole numbers, which were taken as stored {tensor.dtype} values"
                )
                return value
            if np.isnan(value).any() or (
                len(scale_and_zero(tensor, 1)[0]) > 1 and shape_misfit(tensor, value.shape)
            ):
                raise UsageError(f"{key} cannot be quantised: it has a NaN, or does not fit the scales")
            scale, zero = scale_and_zero(tensor, value.ndim)
            clipped = np.mean(np.abs(value / scale + zero - (low + high) / 2) > (high - low + 1) / 2)
            self._notes.append(
                f"{key} was quantised to {tensor.dtype}"
                + f", which clipped {clipped:.1%} of it" * bool(clipped)
            )
            self._unquantized[id(tensor)] = value
            return to_stored(Exact(value.astype(np.float64)), tensor)
        if is_float(tensor.dtype) and value.dtype != numpy_dtype(tensor.dtype):
            with np.errstate(over="ignore"):
                rounded = value.astype(numpy_dtype(tensor.dtype))
            if np.array_equal(np.isfinite(rounded), np.isfinite(value)):  # else fitting it names the value
                if not is_real:
                    self._notes.append(f"{key} was converted from {value.dtype} to {tensor.dtype}")
                return rounded
        return value

    def _unstacked(
        self, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> list[tuple[list[Array], list[Array]]]:
        """Samples may be stacked along a new first axis, or along a batch axis that is 1 in the model."""
        pairs = list(zip(inputs, self._body.input_tensors, strict=True))
        whole = [(list(inputs), list(outputs))]
        if not any(shape_misfit(tensor, value.shape) for value, tensor in pairs):
            return whole
        counts = {value.shape[0] if value.ndim else 0 for value in (*inputs, *outputs)}

        def sample(value: Array, tensor: Tensor, number: int) -> Array:
            return (
                value[number : number + 1] if value.ndim == len(tensor.shape) else np.asarray(value[number])
            )

        if (
            len(counts) > 1
            or not min(counts)
            or any(shape_misfit(item, sample(value, item, 0).shape) for value, item in pairs)
        ):
            return whole
        self._notes += [f"it was split into {min(counts)} samples"] * (min(counts) > 1)
        sides = ((inputs, self._body.input_tensors), (outputs, self._body.output_tensors))
        return [
            tuple([sample(*pair, number) for pair in zip(*side, strict=False)] for side in sides)  # type: ignore[misc]
            for number in range(min(counts))
        ]
