"""Control flow and resource variables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.tflite.builder import SubgraphBuilder
from ..call import Call
from ..exact import Moved
from ..graph_builder import GraphBuilder, Out, Value, like
from ..inputs import flows
from ..inputs.domain import Domain
from ..inputs.use import ENDS_LOOP, Needs, Use, ValidInputs, both, flags_of
from ..traits import Trait
from . import OPERATORS
from .generating import int32


def _operands(call: Call, start: int = 0) -> list[Array]:
    return [call.stored(position) for position in range(start, len(call.inputs))]


def _truth(condition: Array) -> bool:
    if condition.size != 1:
        raise UndefinedError(f"a condition has {condition.size} elements")
    return bool(condition.item())


@OPERATORS.define("IF", traits=Trait.STRUCTURAL, inputs=flows.calling(1))
def _if(call: Call) -> list[Moved]:
    branch = call.option("then_subgraph_index" if _truth(call.stored(0)) else "else_subgraph_index", None)
    return [Moved(value) for value in call.machine.invoke(branch, _operands(call, 1))]


_SCHEMES = ("float32", "int32", "qint8")


def _parameter(body: SubgraphBuilder, value: Value) -> int:
    return body.input(value.shape, value.tensor.dtype, value.quantization)


def _constant(graph: GraphBuilder, body: SubgraphBuilder, value: Value) -> int:
    return body.constant(graph.random(value.shape, -3, 3).astype(value.sample.dtype), value.quantization)


def _changed(graph: GraphBuilder, body: SubgraphBuilder, value: Value) -> int:
    """Adds a parameter like `value`, and one operator on it."""
    name = graph.option("body", ("ADD", "SUB", "MAXIMUM"))
    return body.op(name, [_parameter(body, value), _constant(graph, body, value)])


def _function(graph: GraphBuilder, value: Value) -> int:
    body: SubgraphBuilder = graph.model.subgraph()
    body.output(_changed(graph, body, value))
    return body.index


@OPERATORS.generator("IF", schemes=_SCHEMES)
def _generate_if(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    branches = {f"{branch}_subgraph_index": _function(graph, value) for branch in ("then", "else")}
    graph.op(
        name, [graph.operand(graph.option("condition", ((1,), ())), "bool"), value], like(value), **branches
    )


def _through_loop(use: Use) -> Needs:
    options, walk = use.operator.options, use.walk
    tested = walk.inputs(options["cond_subgraph_index"], [ENDS_LOOP])
    carried = [both(*pair) for pair in zip(tested, map(flags_of, use.wanted), strict=True)]
    # A value may reach the condition only after passing through other variables.
    for _ in carried:
        before = [need and (need.is_unsure, need.decides_loop) for need in carried]
        earlier = walk.inputs(options["body_subgraph_index"], list(map(flags_of, carried)))
        carried = [both(*pair) for pair in zip(carried, earlier, strict=True)]
        if before == [need and (need.is_unsure, need.decides_loop) for need in carried]:
            break
    walk.is_risky = True  # values may grow with each iteration
    return [(at, both(need, flags_of(need))) for at, need in enumerate(carried)]


@OPERATORS.define("WHILE", traits=Trait.STRUCTURAL, inputs=ValidInputs(flow=_through_loop))
def _while(call: Call) -> list[Moved]:
    values = _operands(call)
    while _truth(call.machine.invoke(call.option("cond_subgraph_index", None), values)[0]):
        call.machine.count_iteration()
        values = call.machine.invoke(call.option("body_subgraph_index", None), values)
    return [Moved(value) for value in values]


@OPERATORS.generator("WHILE", schemes=_SCHEMES)
def _generate_while(graph: GraphBuilder, name: str) -> None:
    """A counter that starts from a constant ends every loop."""
    value = graph.take()
    carried = [value] * graph.option("unchanged values", (0, 1))
    condition, body = graph.model.subgraph(), graph.model.subgraph()
    limit = int32([graph.option("turns", (1, 2, 3, 0))])
    condition.output(condition.op("LESS", [condition.input([1], "int32"), limit], None, "bool"))
    for item in (value, *carried):
        _parameter(condition, item)
    body.output(body.op("ADD", [body.input([1], "int32"), int32([1])]), _changed(graph, body, value))
    body.output(*(_parameter(body, item) for item in carried))
    outs = [Out("int32"), *map(like, (value, *carried))]
    subgraphs = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    graph.emit(name, [int32([0]), value, *carried], outs, **subgraphs)


@OPERATORS.define("STABLEHLO_COMPOSITE", traits=Trait.STRUCTURAL, inputs=flows.calling())
def _composite(call: Call) -> list[Moved]:
    decomposition = call.option("decomposition_subgraph_index", None)
    return [Moved(value) for value in call.machine.invoke(decomposition, _operands(call))]


@OPERATORS.generator("STABLEHLO_COMPOSITE", schemes=_SCHEMES)
def _generate_composite(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    options = {"name": "difftest.function", "composite_attributes": b"\0\0\1\0\0\x24\1"}  # an empty map
    graph.op(name, [value], like(value), decomposition_subgraph_index=_function(graph, value), **options)


@OPERATORS.define("CALL_ONCE", traits=Trait.STRUCTURAL)
def _call_once(call: Call) -> list[Moved]:
    subgraph = call.option("init_subgraph_index", None)
    if subgraph not in call.machine.initialised:
        call.machine.initialised.add(subgraph)
        call.machine.invoke(subgraph, [])
    return []


@OPERATORS.define("VAR_HANDLE", traits=Trait.STRUCTURAL)
def _var_handle(call: Call) -> Moved:
    return Moved(np.array(repr((call.option("container", ""), call.option("shared_name", "")))))


@OPERATORS.define("ASSIGN_VARIABLE", traits=Trait.STRUCTURAL)
def _assign_variable(call: Call) -> list[Moved]:
    call.machine.resources[call.stored(0).item()] = call.stored(1).copy()
    return []


def _into_state(use: Use) -> Needs:
    """Any input of any earlier run may have written the variable."""
    for need in filter(None, use.wanted):
        use.walk.hidden = use.walk.hidden.meet(replace(need, domain=Domain()))
    return ()


@OPERATORS.define("READ_VARIABLE", traits=Trait.STRUCTURAL, inputs=ValidInputs(flow=_into_state))
def _read_variable(call: Call) -> Moved:
    value = call.machine.resources.get(call.stored(0).item())
    if value is None:
        raise UndefinedError("the variable is read before anything is assigned to it")
    return Moved(value)


@OPERATORS.generator("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", schemes=_SCHEMES)
def _generate_variable(graph: GraphBuilder, name: str) -> None:
    """None of them means anything alone. This returns what the previous run was given."""
    value = graph.take()
    shared_name = f"variable{len(graph.values)}"
    setup: SubgraphBuilder = graph.model.subgraph()
    first = setup.constant(value.sample, value.quantization)
    setup.operator(
        "ASSIGN_VARIABLE", [setup.op("VAR_HANDLE", [], [], "resource", shared_name=shared_name), first], []
    )
    graph.emit("CALL_ONCE", [], [], [], init_subgraph_index=setup.index)
    (handle,) = graph.emit("VAR_HANDLE", [], ["resource"], [np.zeros(())], shared_name=shared_name)
    (kept,) = graph.emit("READ_VARIABLE", [handle], [like(value)], [value.sample])
    graph.emit("ASSIGN_VARIABLE", [handle, value], [], [])
    if graph.flag("read again"):
        (again,) = graph.emit("READ_VARIABLE", [handle], [like(value)], [value.sample])
        graph.op("SUB", [again, kept])
