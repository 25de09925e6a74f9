"""From a kernel call to a Python function with the arguments of its ATen schema, less the outs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from ...errors import UndefinedError
from ...formats.graph import Array, Operator, Subgraph, Tensor
from ...formats.pte.terms import In, Listed
from ..call import Call
from ..exact import Output
from ..inputs.use import Use
from ..rounding import to_real
from ..table import Facts
from . import OPERATORS

Kernel = Callable[..., Output | Sequence[Output]]
K = TypeVar("K", bound=Kernel)

_OVERLOADS: dict[str, dict[str, Kernel]] = {}


@dataclass(frozen=True, eq=False)
class Operand:
    stored: Array  # may be read-only, and must not be changed
    tensor: Tensor

    @property
    def real(self) -> Array:
        """Floats as float64. Integers and booleans stay as they are."""
        return to_real(self.stored, self.tensor)

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The present one, which may be smaller than the tensor's bound."""
        return self.stored.shape


def aten(*names: str, overloads: Sequence[str] = ("out",), **facts: Unpack[Facts]) -> Callable[[K], K]:
    """Registers `function(call, *args)`. Other overloads of a name may have other functions.

    Tensors arrive as Operands, primitive tensors as Python scalars, and lists as lists.
    """

    def register(function: K) -> K:
        for short in names:
            name = short if "::" in short else f"aten::{short}"
            if name not in _OVERLOADS:
                _OVERLOADS[name] = {}
                OPERATORS.define(name, objection=_unknown_form)(_dispatch)
            OPERATORS.declare(name, **facts)
            assert not _OVERLOADS[name].keys() & set(overloads), f"{name} is defined twice"
            _OVERLOADS[name].update(dict.fromkeys(overloads, function))
        return function

    return register


def arguments_of(use: Use) -> tuple[Any, ...]:
    """For rules on valid inputs, where each argument is also the operand at its own position."""
    arguments: tuple[Any, ...] = use.operator.options["args"]
    return arguments


def listed(argument: int) -> Callable[[Use], list[int]]:
    """Gives the positions of the operands in a list of tensors."""
    return lambda use: [item.position for item in arguments_of(use)[argument].items]


def _unknown_form(subgraph: Subgraph, operator: Operator) -> str | None:
    overload, args = operator.options["overload"], operator.options["args"]
    if overload not in _OVERLOADS[operator.name]:
        return f'the reference interpreter lacks its overload "{overload}"'
    try:
        inspect.signature(_OVERLOADS[operator.name][overload]).bind(None, *args)
    except TypeError:
        return f"the reference interpreter knows no form of it with {len(args)} arguments"
    return None


def _misplaced_argument(function: Kernel, call: Call) -> str | None:
    """A malformed program may have a scalar or None where a tensor must be, or the reverse."""
    bound = inspect.signature(function).bind(None, *call.option("args"))
    for name, item in list(bound.arguments.items())[1:]:
        kinds = str(bound.signature.parameters[name].annotation).split(" | ")
        if not any(_is_of_kind(call.subgraph, call.operator, item, kind) for kind in kinds):
            return name
    return None


def _is_of_kind(subgraph: Subgraph, operator: Operator, item: Any, kind: str) -> bool:
    """`kind` is a part of the annotation of the kernel's parameter."""
    if kind in ("object", "Any"):
        return True
    if item is None or kind == "None":  # a primitive tensor may stand for None too
        return kind in ("None", "Dims") and (item is None or isinstance(item, In))
    if isinstance(item, Listed) or kind.startswith("list"):
        return isinstance(item, Listed) and kind.startswith(("list", "Dims"))
    is_tensor = isinstance(item, In) and not subgraph.tensors[operator.inputs[item.position]].is_primitive
    return kind == "Argument" or is_tensor == (kind == "Operand")


def _dispatch(call: Call) -> Output | Sequence[Output]:
    function = _OVERLOADS[call.operator.name][call.option("overload")]
    try:
        return function(call, *(_argument(call, item) for item in call.option("args")))
    except (AttributeError, TypeError):
        if name := _misplaced_argument(function, call):
            raise UndefinedError(f"its argument {name} is of the wrong kind") from None
        raise


def _argument(call: Call, item: Any) -> Any:
    if isinstance(item, Listed):
        return [_argument(call, member) for member in item.items]
    if not isinstance(item, In):
        return item
    stored, tensor = call.stored(item.position), call.tensor(item.position)
    if not tensor.is_primitive:
        return Operand(stored, tensor)
    value = stored.item() if stored.size else None
    return value.decode() if isinstance(value, bytes) else value


def axis_of(dim: int, rank: int) -> int:
    count = max(rank, 1)
    if not -count <= dim < count:
        raise UndefinedError(f"a tensor of rank {rank} has no dimension {dim}")
    return dim % count


def axes_of(dims: Sequence[int], rank: int) -> tuple[int, ...]:
    axes = tuple(axis_of(dim, rank) for dim in dims)
    if len(set(axes)) < len(axes):
        raise UndefinedError(f"{list(dims)} names a dimension twice")
    return axes if rank else ()


def per_axis(values: Sequence[int], count: int) -> tuple[int, ...]:
    """One value stands for all spatial axes."""
    if len(values) not in (1, count):
        raise UndefinedError(f"{list(values)} does not give one value for each of {count} axes")
    return tuple(values) * (count // len(values))
