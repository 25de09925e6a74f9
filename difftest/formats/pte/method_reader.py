"""Turns one execution plan into a subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ...errors import ModelError
from ..graph import RANDOM_OPTIONS, Constant, Operator, Subgraph, Tensor
from ..storage import as_constant, dtype_name
from ..validation import item_at
from .flat import Table
from .memory import check_plan, lies_on, with_views_and_state
from .schema import LITERAL_LISTS, PRIMITIVES
from .terms import COPY_INDEX, DELEGATE, ET_VIEW, JUMP, MOVE, Delegate, In, Listed, Out, Tail
from .xnnpack_reader import with_nodes

_RANDOM = (
    *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm"),
    *("bernoulli", "multinomial", "normal", "uniform", "exponential", "poisson"),
)
_DROPOUTS = ("native_dropout", "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_BATCH_NORMS = (
    "batch_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
)


class Program(Protocol):
    def tensor(self, table: Table, index: int) -> Tensor: ...

    def delegate(self, table: Table, scratch: Sequence[Table]) -> Delegate: ...

    def named_data(self) -> dict[str, Constant]: ...


def primitive(value: bool | int | float | str | None, name: str) -> Tensor:
    """None is an empty tensor."""
    array = (
        np.zeros(0, bool) if value is None else np.array(value.encode() if isinstance(value, str) else value)
    )
    dtype = dtype_name(array)
    return Tensor(name, dtype, array.shape, constant=as_constant(array, dtype), is_primitive=True)


class MethodReader:
    """Tensors keep the indices of their values. Literals and lists leave empty tensors in their places."""

    def __init__(self, plan: Table, program: Program) -> None:
        self._plan = plan
        self._program = program
        self._values = [value.val for value in plan.values]
        self._tensors = [
            program.tensor(value, index) if value.kind == "Tensor" else _UNUSED
            for index, value in enumerate(self._values)
        ]
        self._instructions: list[Table] = []
        for chain in plan.chains:
            instructions = [item.instr_args for item in chain.instructions]
            for jump in (item for item in instructions if item.kind == "JumpFalseCall"):
                item_at(range(len(instructions) + 1), jump.destination_instruction, "instruction")
                jump.destination_instruction += len(self._instructions)
            self._instructions += instructions
        self._defined = set(plan.inputs)  # so far, in the order of the instructions
        self._read: set[int] = set()

    def subgraph(self) -> Subgraph:
        for index in (*self._plan.inputs, *self._plan.outputs, *self._scalars_written()):
            self._tensor_at(index)
        operators = [
            replace(operator, number=number)
            for number, instruction in enumerate(self._instructions)
            if (operator := self._operator(instruction))
        ]
        container = self._plan.container_meta_type
        extras = {
            "arenas": self._plan.non_const_buffer_sizes,
            "input_count": len(self._plan.inputs),
            "containers": container and (container.encoded_inp_str, container.encoded_out_str),
        }
        body = Subgraph(
            self._plan.name,
            tuple(self._tensors),
            tuple(operators),
            self._plan.inputs,
            self._plan.outputs,
            extras,
        )
        check_plan(body)
        body = with_nodes(with_views_and_state(body, len(self._instructions)), self._program.named_data())
        return _with_relative_jumps(body, len(self._instructions))

    def _value(self, index: int) -> Table:
        value: Table = item_at(self._values, index, "value")
        return value

    def _tensor_at(self, index: int) -> int:
        """Makes a primitive tensor of a scalar."""
        value = self._value(index)
        if self._tensors[index] is _UNUSED:
            if value.kind != "Null" and value.kind not in PRIMITIVES:
                raise ModelError(f"value {index} is a {value.kind}, where a tensor or a scalar must be")
            self._tensors[index] = primitive(_literal(value), f"%{index}")
        return index

    def _scalars_written(self) -> list[int]:
        found = []
        for instruction in self._instructions:
            if instruction.kind == "MoveCall":
                found.append(instruction.move_to)
            elif instruction.kind == "KernelCall" and self._gives_scalar(instruction):
                found.append(instruction.args[-1])
        return found

    def _gives_scalar(self, call: Table) -> bool:
        name = item_at(self._plan.operators, call.op_index, "operator").name
        return bool(call.args) and name != COPY_INDEX and self._value(call.args[-1]).kind in PRIMITIVES

    def _operator(self, instruction: Table) -> Operator | None:
        if instruction.kind == "KernelCall":
            operator = self._kernel(instruction)
        elif instruction.kind == "DelegateCall":
            operator = self._delegate(instruction)
        elif instruction.kind == "MoveCall":
            operator = Operator(MOVE, (self._tensor_at(instruction.move_from),), (instruction.move_to,))
        elif instruction.kind == "JumpFalseCall":
            condition = self._tensor_at(instruction.cond_value_index)
            operator = Operator(JUMP, (condition,), (), {"skip": instruction.destination_instruction})
        else:  # freeing changes no value
            return None
        views = [self._tensors[index] for index in operator.inputs if self._is_unwritten(index)]
        unread = self._defined - self._read if views else ()
        self._read.update(operator.inputs)
        self._read.update(at for at in unread if any(lies_on(view, self._tensors[at]) for view in views))
        self._defined.update(operator.outputs)
        return operator

    def _kernel(self, call: Table) -> Operator:
        kernel = item_at(self._plan.operators, call.op_index, "operator")
        count, outputs, tail = self._results(kernel.name, call.args)
        inputs: list[int] = []

        def argument(index: int, may_be_list: bool = True) -> Any:
            value = self._value(index)
            if self._tensors[index] is not _UNUSED:
                inputs.append(index)
                return In(len(inputs) - 1)
            if not value.kind.endswith("List"):
                return _literal(value)
            if not may_be_list:
                raise ModelError(f"value {index} is a list within a list")
            if value.kind in LITERAL_LISTS:
                return Listed(value.kind, value.items)
            optional = value.kind == "OptionalTensorList"
            return Listed(
                value.kind,
                tuple(None if optional and at == -1 else argument(at, False) for at in value.items),
            )

        skipped = int(kernel.name == COPY_INDEX)
        args = (Out(0),) * skipped + tuple(map(argument, call.args[skipped:count]))
        options = {"overload": kernel.overload, "args": args, "tail": tail}
        name = kernel.name.removeprefix("aten::").removesuffix("_")
        return Operator(
            kernel.name,
            tuple(inputs),
            tuple(map(self._tensor_at, outputs)),
            options,
            RANDOM_OPTIONS if name in _RANDOM else "",
            in_training=_is_training(name, kernel.overload, args),
        )

    def _results(self, name: str, args: tuple[int, ...]) -> tuple[int, tuple[int, ...], Tail]:
        """How many arguments come before the outputs, the outputs, and how they are given."""
        if name == COPY_INDEX or not args or self._value(args[-1]).kind == "Null":
            return len(args), args[:1] if name == COPY_INDEX else (), Tail.NONE
        last, rest = self._value(args[-1]), args[:-1]
        is_list = last.kind == "TensorList"
        outputs = last.items if is_list else args[-1:]
        in_place = name.endswith("_") and not name.endswith("__")
        if not is_list and (last.kind != "Tensor" or in_place or name == ET_VIEW):
            return len(rest), outputs, Tail.ONCE
        if is_list and rest and vars(self._value(rest[-1])) == vars(last):
            return len(rest) - 1, outputs, Tail.LISTS
        if outputs and rest[-len(outputs) :] == outputs:
            return len(rest) - len(outputs), outputs, Tail.OUTS
        return len(rest), outputs, Tail.LIST if is_list else Tail.ONCE

    def _delegate(self, call: Table) -> Operator:
        """The file does not say where its inputs end. Outputs come last, and have no value before it."""
        args = tuple(map(self._tensor_at, call.args))
        count = len(args)
        while count and self._is_unwritten(args[count - 1]):
            count -= 1
        delegate = self._program.delegate(
            item_at(self._plan.delegates, call.delegate_index, "delegate"), call.scratch
        )
        # A value is made just before the instruction that first writes it; views and state are older.
        while count < len(args) - 1 and args[count] + 1 != args[count + 1]:
            count += 1
        while count < len(args) - 1 and self._is_view(args[count]):
            count += 1
        return Operator(DELEGATE, args[:count], args[count:], {"delegate": delegate})

    def _is_unwritten(self, index: int) -> bool:
        return index not in self._defined and self._tensors[index].constant is None

    def _is_view(self, index: int) -> bool:
        """Whether it is planned on a tensor that nothing has read yet, and which so is still needed."""
        unread = self._defined - self._read - set(self._plan.outputs)
        return any(lies_on(self._tensors[index], self._tensors[at]) for at in unread)


_UNUSED = Tensor("", "bool", (0,))


def _is_training(name: str, overload: str, args: tuple[Any, ...]) -> bool:
    if name in _DROPOUTS and len(args) >= 3:
        _, ratio, train = args[:3]
        return train is not False and ratio != 0  # None means that it trains
    # Without running statistics it is an instance normalisation, which inference has too.
    if name in _BATCH_NORMS and len(args) >= 6 and not overload.startswith("no_stats"):
        return args[3] is not None and args[5] is not False
    return False


def _literal(value: Table) -> Any:
    return None if value.kind == "Null" else getattr(value, PRIMITIVES[value.kind])


def _with_relative_jumps(body: Subgraph, count: int) -> Subgraph:
    """Views stand before the instruction that reads them, and have its number."""
    places, place = [0] * (count + 1), len(body.operators)
    for number in reversed(range(count + 1)):
        while place and (body.operators[place - 1].number or 0) >= number:
            place -= 1
        places[number] = place
    operators = (
        replace(item, options={"skip": places[item.options["skip"]] - at}) if item.name == JUMP else item
        for at, item in enumerate(body.operators)
    )
    return replace(body, operators=tuple(operators))
