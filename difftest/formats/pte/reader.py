"""Reads a program's constants, wherever they lie, and its methods."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import ModelError
from ..graph import Companion, Constant, Graph, Signature, Tensor
from ..validation import item_at
from . import bundle, flat, tensor_file
from .flat import Table
from .memory import bytes_of
from .method_reader import MethodReader
from .schema import DTYPES, EXTERNAL, IN_SEGMENT, OPAQUE_BYTES, PROGRAM, STATIC
from .segments import header_fields, read_segments
from .terms import SCALAR_TYPE, Delegate, Placement


def read(data: memoryview, format: str, path: Path | None = None) -> Graph:
    if data[4:8] == bundle.IDENTIFIER:
        data = bundle.program_in(data)
    root = flat.decode(data, PROGRAM, "Program")
    program = _Program(data, root, path)
    subgraphs = []
    for plan in root.execution_plan:
        try:
            subgraphs.append(MethodReader(plan, program).subgraph())
        except ModelError as error:
            raise ModelError(f'method "{plan.name}": {error}') from None
    if len({body.name for body in subgraphs}) < len(subgraphs):
        raise ModelError("two methods have the same name")

    def ports(number: int, indices: tuple[int, ...]) -> tuple[tuple[str, int], ...]:
        return tuple((subgraphs[number].tensors[index].name, index) for index in indices)

    signatures = tuple(
        Signature(body.name, at, ports(at, body.inputs), ports(at, body.outputs))
        for at, body in enumerate(subgraphs)
    )
    return Graph(
        "pte",
        tuple(subgraphs),
        signatures,
        companions=(Companion(program.outside.path),) if program.outside else (),
        extras={"constant_buffer": program.is_legacy, "named_data": program.named_data()},
    )


class _Program:
    def __init__(self, data: memoryview, root: Table, path: Path | None) -> None:
        self._root = root
        size, base = header_fields(data, b"eh00", 2) or (0, 0)
        if size > len(data):
            raise ModelError(f"truncated: its header says {size} bytes, and it has {len(data)}")
        self._segments = read_segments(data, base, root.segments)
        self.is_legacy = not (root.constant_segment and root.constant_segment.offsets)
        self._constants: dict[tuple[Constant, int, int], Constant] = {}
        tables = (value.val for plan in root.execution_plan for value in plan.values)
        self._external = {
            name for table in tables if table.kind == "Tensor" and (name := _external_name(table))
        }
        self.outside = tensor_file.find(path, self._external)

    def named_data(self) -> dict[str, Constant]:
        """What delegates look up by name."""
        entries = self.outside.entries if self.outside else {}
        return {key: entry.constant for key, entry in entries.items() if key not in self._external} | {
            item.key: item_at(self._segments, item.segment_index, "segment") for item in self._root.named_data
        }

    def tensor(self, table: Table, index: int) -> Tensor:
        rank, extra = len(table.sizes), table.extra_tensor_info
        order = table.dim_order or tuple(range(rank))
        if (
            sorted(order) != list(range(rank))
            or table.storage_offset
            or any(size < 0 for size in table.sizes)
        ):
            raise ModelError(f"value {index} has a bad shape, dim order or storage offset")
        dtype = DTYPES.get(table.scalar_type, f"scalar type {table.scalar_type}")
        tensor = Tensor(
            extra.fully_qualified_name if extra and extra.fully_qualified_name else f"%{index}",
            dtype,
            table.sizes,
            # The file gives upper bounds, and does not say which dimensions may change.
            None
            if table.shape_dynamism == STATIC or not rank
            else tuple(-1 if n > 1 else n for n in table.sizes),
            opaque="" if table.scalar_type in DTYPES else dtype,
            dim_order=() if order == tuple(range(rank)) else order,
            is_bounded=True,
            extras={"placement": placement_of(table.allocation_info)},
        )
        if table.scalar_type in OPAQUE_BYTES:
            tensor = replace(tensor, extras={**tensor.extras, SCALAR_TYPE: table.scalar_type})
        elif tensor.opaque:
            return tensor
        return replace(tensor, constant=self._data_of(table, tensor))

    def _data_of(self, table: Table, tensor: Tensor) -> Constant | None:
        size = bytes_of(tensor)
        if name := _external_name(table):
            return self._outside(name, table, size)
        if not table.data_buffer_idx:
            return None
        if table.allocation_info:
            which = table.extra_tensor_info.mutable_data_segments_idx if table.extra_tensor_info else 0
            offsets = item_at(self._root.mutable_data_segments, which, "mutable segment")
        elif self.is_legacy:
            whole = item_at(self._root.constant_buffer, table.data_buffer_idx, "constant").storage
            return self._part(whole, 0, size, tensor.name)
        else:
            offsets = self._root.constant_segment
        segment = item_at(self._segments, offsets.segment_index, "segment")
        return self._part(
            segment, item_at(offsets.offsets, table.data_buffer_idx, "constant"), size, tensor.name
        )

    def _outside(self, name: str, table: Table, size: int) -> Constant:
        assert self.outside is not None
        wrong = f"{self.outside.path.name} is not its tensor file"
        if name not in self.outside.entries:
            raise ModelError(f'{wrong}: it lacks "{name}"')
        constant, layout = self.outside.entries[name]
        if layout and (layout.scalar_type, layout.sizes) != (table.scalar_type, table.sizes):
            theirs = f"{DTYPES.get(layout.scalar_type)}{list(layout.sizes)}"
            raise ModelError(
                f'{wrong}: "{name}" is {theirs} there, not {DTYPES.get(table.scalar_type)}{list(table.sizes)}'
            )
        return self._part(constant, 0, size, name)

    def _part(self, whole: Constant, start: int, size: int, name: str) -> Constant:
        if size and start + size > len(whole.raw):
            raise ModelError(
                f'tensor "{name}" needs {size} bytes from {start} of a buffer of {len(whole.raw)}'
            )
        part = replace(whole, raw=whole.raw[start : start + size], offset=(whole.offset or 0) + start)
        return self._constants.setdefault((whole, start, size), part)

    def delegate(self, table: Table, scratch: Sequence[Table]) -> Delegate:
        if table.processed is None:
            raise ModelError(f"delegate {table.id} has no data")
        if table.processed.location == IN_SEGMENT:
            blob = item_at(self._segments, table.processed.index, "segment")
        else:
            blob = item_at(self._root.backend_delegate_data, table.processed.index, "delegate data").data
        spaces = tuple((placed, item.size) for item in scratch if (placed := placement_of(item.allocation)))
        return Delegate(table.id, blob, tuple((spec.key, spec.value) for spec in table.compile_specs), spaces)


def _external_name(table: Table) -> str:
    extra = table.extra_tensor_info
    return str(extra.fully_qualified_name) if extra and extra.location == EXTERNAL else ""


def placement_of(details: Table | None) -> Placement | None:
    if details is None:
        return None
    return Placement(details.memory_id, details.memory_offset_high << 32 | details.memory_offset_low)
