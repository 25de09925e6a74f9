"""Writes a Graph as an ExecuTorch program, with a .ptd file if it has external constants."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ..graph import Constant, Graph, Operator, Subgraph, Tensor
from ..storage import constant_value
from . import flat, tensor_file
from .flat import Table
from .memory import placements
from .schema import BOUNDED, DTYPES, EXTERNAL, IN_SEGMENT, LITERAL_LISTS, PRIMITIVES, PROGRAM, STATIC
from .segments import SegmentWriter, padding
from .terms import DELEGATE, JUMP, MOVE, SCALAR_TYPE, VIEW, In, Listed, Out, Placement, Tail
from .xnnpack_writer import with_calls

_HEADER = struct.Struct("<4sI3Q")
_SCALAR_TYPES = {name: code for code, name in DTYPES.items()}
_KINDS = {bool: "Bool", int: "Int", float: "Double", str: "String"}


def write(graph: Graph, format: str, path: Path | None = None) -> list[memoryview]:
    program = _Program(with_calls(graph))
    if program.external:
        if path is None:
            raise UnsupportedError("a program with external constants needs a path, for its .ptd file")
        tensor_file.write(program.external, path.with_suffix(tensor_file.SUFFIX))
    root, body = flat.encode(program.root, PROGRAM)
    end = 8 + _HEADER.size + len(body)
    gap = padding(end)
    header = _HEADER.pack(b"eh00", _HEADER.size, end, end + len(gap), program.segments.size)
    start = struct.pack("<I4s", root + _HEADER.size, b"ET12") + header
    return [memoryview(start), body, gap, *program.segments.pieces]


class _Program:
    def __init__(self, graph: Graph) -> None:
        self.segments = SegmentWriter()
        self.external: dict[str, tensor_file.Entry] = {}
        self._constants: dict[Constant, int] = {}  # with their buffer indices, of which 0 is reserved
        self._initial_values: dict[Constant, int] = {}
        names = {item.subgraph: item.key for item in graph.signatures}
        plans = [
            _Method(self, body).plan(names.get(at, "forward")) for at, body in enumerate(graph.subgraphs)
        ]
        self.root = Table("Program", execution_plan=plans)
        named = graph.extras.get("named_data", {})
        self.root.named_data = [
            Table("NamedData", key=key, segment_index=self.segments.add([value])[0])
            for key, value in named.items()
        ]
        if graph.extras.get("constant_buffer"):
            stored = (Constant(np.zeros(0, np.uint8)), *self._constants)
            self.root.constant_buffer = [Table("Buffer", storage=constant) for constant in stored]
        else:
            self.root.constant_segment = self._segment(self._constants)
        if self._initial_values:
            self.root.mutable_data_segments = [self._segment(self._initial_values)]
        self.root.segments = self.segments.tables

    def _segment(self, constants: Iterable[Constant]) -> Table:
        index, offsets = self.segments.add(list(constants))
        return Table("SubsegmentOffsets", segment_index=index, offsets=[0, *offsets])

    def tensor(self, tensor: Tensor, place: Placement | None) -> Table:
        scalar_type = _SCALAR_TYPES.get(tensor.dtype, tensor.extras.get(SCALAR_TYPE))
        if scalar_type is None:
            raise UnsupportedError(f'tensor "{tensor.name}": the pte format has no type {tensor.dtype}')
        layout = {
            "scalar_type": scalar_type,
            "sizes": tensor.shape,
            "dim_order": tensor.dim_order or tuple(range(len(tensor.shape))),
        }
        dynamism = BOUNDED if tensor.shape_signature else STATIC
        table = Table("Tensor", **layout, allocation_info=_allocation(place), shape_dynamism=dynamism)
        constant = tensor.constant
        if constant is not None and constant.external and not tensor.is_variable:
            entry, name = tensor_file.Entry(constant, Table("TensorLayout", **layout)), tensor.name
            while self.external.setdefault(name, entry) != entry:
                name += "'"
            table.extra_tensor_info = Table("ExtraTensorInfo", fully_qualified_name=name, location=EXTERNAL)
        elif constant is not None:
            numbers = self._initial_values if tensor.is_variable else self._constants
            table.data_buffer_idx = numbers.setdefault(constant, len(numbers) + 1)
        return table


def _allocation(place: Placement | None) -> Table | None:
    if place is None:
        return None
    high, low = divmod(place.offset, 2**32)
    return Table("AllocationDetails", memory_id=place.arena, memory_offset_low=low, memory_offset_high=high)


class _Method:
    def __init__(self, program: _Program, body: Subgraph) -> None:
        self._program = program
        self._body = body
        self._places, self._arenas = placements(body)
        self._values: list[Table] = []
        self._numbers: dict[int, int] = {}  # of the tensors' values
        self._kernels: dict[tuple[str, str], int] = {}
        self._delegates: list[Table] = []

    def plan(self, name: str) -> Table:
        body = self._body
        # In the order of first use, from which the reader tells views and a delegate's outputs.
        inputs = list(map(self._tensor, body.inputs))
        instructions = [self._instruction(position) for position in range(len(body.operators))]
        listed = [Table("Instruction", instr_args=item) for item in instructions if item]
        outputs = list(map(self._tensor, body.outputs))
        is_intact = len(inputs) == body.extras.get("input_count")
        containers = (is_intact and body.extras["containers"]) or ("", "")
        return Table(
            "ExecutionPlan",
            name=name,
            container_meta_type=Table(
                "ContainerMetadata", encoded_inp_str=containers[0], encoded_out_str=containers[1]
            ),
            values=[Table("EValue", val=value) for value in self._values],
            inputs=inputs,
            outputs=outputs,
            chains=[Table("Chain", inputs=inputs, outputs=outputs, instructions=listed)],
            operators=[
                Table("Operator", name=kernel, overload=overload) for kernel, overload in self._kernels
            ],
            delegates=self._delegates,
            non_const_buffer_sizes=self._arenas,
        )

    def _add(self, value: Table) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _tensor(self, index: int) -> int:
        if index not in self._numbers:
            tensor = self._body.tensors[index]
            if not tensor.is_primitive:
                self._numbers[index] = self._add(self._program.tensor(tensor, self._places[index]))
            else:
                value = constant_value(tensor).item() if tensor.size else None
                self._numbers[index] = self._literal(value.decode() if isinstance(value, bytes) else value)
        return self._numbers[index]

    def _literal(self, value: Any) -> int:
        kind = _KINDS.get(type(value))
        return self._add(Table(kind, **{PRIMITIVES[kind]: value}) if kind else Table("Null"))

    def _instruction(self, position: int) -> Table | None:
        operator = self._body.operators[position]
        inputs = list(map(self._tensor, operator.inputs))
        outputs = list(map(self._tensor, operator.outputs))
        if operator.name == VIEW:
            return None
        if operator.name == MOVE:
            return Table("MoveCall", move_from=inputs[0], move_to=outputs[0])
        if operator.name == JUMP:
            before = self._body.operators[: position + operator.options["skip"]]
            target = sum(item.name != VIEW for item in before)
            return Table("JumpFalseCall", cond_value_index=inputs[0], destination_instruction=target)
        if operator.name == DELEGATE:
            return self._delegate(operator, [*inputs, *outputs])
        args = [self._argument(item, inputs, outputs) for item in operator.options["args"]]
        kernel = self._kernels.setdefault((operator.name, operator.options["overload"]), len(self._kernels))
        return Table("KernelCall", op_index=kernel, args=args + self._tail(operator.options["tail"], outputs))

    def _argument(self, item: Any, inputs: list[int], outputs: list[int]) -> int:
        if isinstance(item, In | Out):
            return (inputs if isinstance(item, In) else outputs)[item.position]
        if not isinstance(item, Listed):
            return self._literal(item)
        if item.kind in LITERAL_LISTS:
            return self._add(Table(item.kind, items=item.items))
        items = [-1 if inner is None else self._argument(inner, inputs, outputs) for inner in item.items]
        return self._add(Table(item.kind, items=items))

    def _tail(self, tail: Tail, outputs: list[int]) -> list[int]:
        if tail is Tail.NONE:
            return []
        if tail is Tail.ONCE or (tail is Tail.OUTS and len(outputs) == 1):
            return outputs * (1 if tail is Tail.ONCE else 2)
        listed = self._add(Table("TensorList", items=outputs))
        return {Tail.OUTS: [*outputs, listed], Tail.LISTS: [listed, listed], Tail.LIST: [listed]}[tail]

    def _delegate(self, operator: Operator, args: list[int]) -> Table:
        delegate = operator.options["delegate"]
        segment, _ = self._program.segments.add([delegate.blob])
        self._delegates.append(
            Table(
                "BackendDelegate",
                id=delegate.name,
                processed=Table("BackendDelegateDataReference", location=IN_SEGMENT, index=segment),
                compile_specs=[
                    Table("CompileSpec", key=key, value=value) for key, value in delegate.compile_specs
                ],
            )
        )
        scratch = []
        for place, size in delegate.scratch:
            if not self._body.extras.get("arenas"):
                place = Placement(1, self._arenas[1])
                self._arenas[1] += size + len(padding(size))
            scratch.append(Table("DelegateScratch", allocation=_allocation(place), size=size))
        return Table(
            "DelegateCall", delegate_index=len(self._delegates) - 1, args=args, scratch=scratch or None
        )
