"""How an ExecuTorch program appears as a Graph.

A method is a subgraph and an instruction an operator, in their order: jumps stay jumps, and a tensor may
be written more than once. A scalar that is computed, or is an input or output, is a primitive tensor.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from ..graph import Array, Constant, Tensor

# Operators that are no kernel calls.
MOVE = "move"
JUMP = "jump_false"  # goes on `options["skip"]` operators later, or earlier, unless its input is true
VIEW = "view"  # no instruction: a tensor planned on top of another, from its element `options["start"]`
DELEGATE = "executorch_call_delegate"

SCALAR_TYPE = "scalar_type"  # in the `extras` of an opaque tensor that can be written back: its code

ET_VIEW = "executorch_prim::et_view"
COPY_INDEX = "executorch_prim::et_copy_index"


class In(NamedTuple):
    """In a kernel's `options["args"]`: the operator's input at this position."""

    position: int


class Out(NamedTuple):
    position: int


class Listed(NamedTuple):
    kind: str  # the schema's name, such as IntList
    items: tuple[Any, ...]  # literals, In, or None


class Tail(StrEnum):
    """In `options["tail"]`: how a kernel's outputs follow its arguments."""

    OUTS = "outs"  # each one, then the return value: the one output, or a list of them
    LISTS = "lists"  # a list of them, twice
    LIST = "list"
    ONCE = "once"  # primitive and in-place operators
    NONE = "none"


class Delegate(NamedTuple):
    """In `options["delegate"]`."""

    name: str
    blob: Constant
    compile_specs: tuple[tuple[str, Constant], ...]
    scratch: tuple[tuple[Placement, int], ...] = ()

    def __repr__(self) -> str:
        return f"{self.name} of {len(self.blob.raw)} bytes"


class Placement(NamedTuple):
    """In a tensor's `extras["placement"]`, which is None where the caller owns the memory.

    It counts only while the subgraph has `extras["arenas"]`, the arenas' sizes from arena 0, which is unused.
    """

    arena: int
    offset: int


# The nodes of an XNNPACK delegate are operators too, with the names and the fields of its schema. Their
# `number` is that of the call. A copy stands wherever the program and the delegate see a tensor differently.
COPY = "XNNCopy"
PARTITION = "partition"  # the option that holds the call which a node came from
NEWER_FIELDS = "newer_fields"  # the file sets fields of it that our schema lacks
LIMITS = "limits"  # of its result
DYNAMIC = "dynamic"  # its first operand is rounded to 8 bits, with one scale for that many last axes


class Blocks(NamedTuple):
    """In `extras["blocks"]` of a tensor that holds two weights of 4 bits in each byte. Level 8 is zero."""

    depth: int
    scales: Array  # by channel and block
    length: int  # of a block, or 0 for one scale for each channel


@dataclass(frozen=True, eq=False)
class Partition:
    """A delegate call as its file has it, so that it can be written back unchanged."""

    delegate: Delegate
    size: int  # in operators
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def __repr__(self) -> str:
        return self.delegate.name
