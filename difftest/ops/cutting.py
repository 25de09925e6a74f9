"""Cuts some operators out of a model, as a model of their own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..formats.graph import ABSENT, Array, Graph, Operator, Site, Subgraph, Tensor
from ..formats.storage import as_constant, is_handle
from ..formats.subgraphs import with_callees
from .table import traits_of
from .traits import Trait


@dataclass(frozen=True, eq=False)
class Part:
    graph: Graph
    subgraph: int  # of the original
    positions: tuple[int, ...]  # of its first subgraph's operators in that subgraph
    inputs: tuple[int, ...]  # the original's tensors that it takes
    outputs: tuple[int, ...]  # and gives
    subgraphs: tuple[int, ...]  # the original's number of each of its subgraphs

    def origin(self, site: Site) -> Site:
        """Where one of its operators stands in the original."""
        position = self.positions[site.position] if site.subgraph == 0 else site.position
        return Site(self.subgraphs[site.subgraph], position)


def keeps_state(format: str, operator: Operator) -> bool:
    """Whether it writes to the variable tensors among its inputs."""
    return operator.is_custom or Trait.RECURRENT in traits_of(format, operator)


def derived_constants(format: str, subgraph: Subgraph) -> set[int]:
    """Tensors that only unpack a constant. Runtimes treat them as weights, so a part should too."""
    found: set[int] = set()

    def is_known(index: int) -> bool:
        """What comes of a constant that the reference cannot read must be tapped instead."""
        tensor = subgraph.tensors[index]
        return index in found or (tensor.constant is not None and not tensor.opaque)

    for operator in subgraph.operators:
        if Trait.UNPACKS in traits_of(format, operator) and all(map(is_known, operator.operands)):
            found.update(operator.outputs)
    return found


def cut(
    graph: Graph,
    subgraph: int,
    positions: Iterable[int],
    shapes: Mapping[int, tuple[int, ...]] = {},
    frozen: Mapping[int, Array] = {},
    outputs: Sequence[int] | None = None,
) -> Part:
    """`shapes` fixes tensors' shapes, and `frozen` turns what would be inputs into constants.

    By default the outputs are as few as can be, since exposing a tensor can keep a runtime from fusing.
    """
    body = graph.subgraphs[subgraph]
    chosen = _with_handles(body, {at for at in positions if not _steers(body, body.operators[at])})
    operators = [body.operators[position] for position in chosen]
    written = [index for operator in operators for index in operator.outputs]
    read = list(dict.fromkeys(index for operator in operators for index in operator.operands))
    incoming, unread = _ends(operators)
    if outputs is None:
        outputs = [index for index in dict.fromkeys(written) if index in body.outputs or index in unread]
        outputs = [index for index in outputs if not is_handle(body.tensors[index].dtype)]
    state = {
        index
        for operator in operators
        if keeps_state(graph.format, operator)
        for index in operator.operands
        if body.tensors[index].is_variable
    }
    inputs = [
        index
        for index in read
        if index in incoming
        and index not in frozen
        and (index in body.inputs or (index not in state and _needs_feeding(graph, body.tensors[index])))
    ]

    def tensor(index: int) -> Tensor:
        original = body.tensors[index]
        made = replace(original, is_variable=index in state)
        if index in inputs:
            made = replace(made, constant=None, is_primitive=False)
        elif index in frozen and index in incoming:
            value = frozen[index]
            stored = as_constant(value, original.dtype)
            return replace(
                made, shape=value.shape, shape_signature=None, is_ranked=True, constant=stored, dim_order=()
            )
        elif original.is_variable and index not in state:  # only written here
            made = replace(made, constant=None)
        if index in shapes and made.constant is None:
            made = replace(made, shape=shapes[index], shape_signature=None, is_ranked=True)
        return made

    unnumbered = [replace(operator, number=None) for operator in operators]
    whole, kept = with_callees(graph, _subgraph_of(unnumbered, tensor, inputs, outputs))
    return Part(whole, subgraph, chosen, tuple(inputs), tuple(outputs), (subgraph, *kept))


def excerpt(
    graph: Graph, subgraph: int, positions: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
) -> Part:
    """Returns some operators with their tensors and numbers unchanged, for the reference alone to run."""
    body = graph.subgraphs[subgraph]
    operators = [replace(body.operators[at], number=graph.number(Site(subgraph, at))) for at in positions]
    whole, kept = with_callees(graph, _subgraph_of(operators, body.tensors.__getitem__, inputs, outputs))
    return Part(whole, subgraph, tuple(positions), tuple(inputs), tuple(outputs), (subgraph, *kept))


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """Joins models of one subgraph each. Their inputs follow each other, and so do their outputs."""
    tensors: list[Tensor] = []
    operators: list[Operator] = []
    inputs: list[int] = []
    outputs: list[int] = []
    for place, (body,) in enumerate(graph.subgraphs for graph in graphs):
        numbers = {index: len(tensors) + index for index in range(len(body.tensors))}
        tensors += [replace(tensor, name=f"{tensor.name}_{place}") for tensor in body.tensors]
        operators += [_renumbered(operator, numbers) for operator in body.operators]
        inputs += [numbers[index] for index in body.inputs]
        outputs += [numbers[index] for index in body.outputs]
    joined = Subgraph("main", tuple(tensors), tuple(operators), tuple(inputs), tuple(outputs))
    return replace(graphs[0], subgraphs=(joined,))


def _subgraph_of(
    operators: Sequence[Operator],
    tensor: Callable[[int], Tensor],
    inputs: Sequence[int],
    outputs: Sequence[int],
) -> Subgraph:
    used = dict.fromkeys(
        index
        for role in ("inputs", "outputs", "intermediates")
        for operator in operators
        for index in getattr(operator, role)
        if index != ABSENT
    ) | dict.fromkeys(inputs)
    numbers = {index: number for number, index in enumerate(used)}
    return Subgraph(
        "main",
        tuple(map(tensor, numbers)),
        tuple(_renumbered(operator, numbers) for operator in operators),
        tuple(numbers[index] for index in inputs),
        tuple(numbers[index] for index in outputs),
    )


def _renumbered(operator: Operator, numbers: Mapping[int, int]) -> Operator:
    def each(indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(ABSENT if index == ABSENT else numbers[index] for index in indices)

    return replace(
        operator,
        inputs=each(operator.inputs),
        outputs=each(operator.outputs),
        intermediates=each(operator.intermediates),
    )


def is_frozen(tensor: Tensor, index: int, derived: Collection[int]) -> bool:
    """Whether a part takes it as a constant. A scalar input would be held to one value anyway."""
    return index in derived or tensor.is_primitive


def _steers(body: Subgraph, operator: Operator) -> bool:
    """A jump or a loop's counter. Without them a part runs each of its operators once."""
    counts = any(body.tensors[index].is_primitive and index in operator.inputs for index in operator.outputs)
    return counts or operator.is_jump


def _ends(operators: Sequence[Operator]) -> tuple[set[int], set[int]]:
    """The tensors that are read before any write, and those that are not read after their last."""
    incoming: set[int] = set()
    written: set[int] = set()
    unread: set[int] = set()
    for operator in operators:
        incoming.update(index for index in operator.operands if index not in written)
        unread.difference_update(operator.operands)
        written.update(operator.outputs)
        unread.update(operator.outputs)
    return incoming, unread


def _needs_feeding(graph: Graph, tensor: Tensor) -> bool:
    """Only ONNX wants a source even for a tensor without elements."""
    return tensor.is_variable or (tensor.constant is None and (tensor.size > 0 or graph.format == "onnx"))


def _with_handles(body: Subgraph, positions: set[int]) -> tuple[int, ...]:
    """A resource or a sequence cannot be an input, so the operators that make it come along."""
    for position in reversed(range(max(positions, default=0))):
        made = [index for index in body.operators[position].outputs if is_handle(body.tensors[index].dtype)]
        if made and any(index in body.operators[later].inputs for later in positions for index in made):
            positions.add(position)
    return tuple(sorted(positions))
