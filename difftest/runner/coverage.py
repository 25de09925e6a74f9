"""What a check's cases have covered: the range of each size, and the branches that none took."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ..cases.case import Aim
from ..cases.overrides import input_names
from ..deadline import Deadline
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array
from ..judge.naming import operator_ref
from ..judge.observations import LaneRecord, Observations
from ..ops.branches import Branch, branches_of, plain_conditions, selected, sides_of, taken
from ..ops.cost import cost_of
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from ..results import BranchRef, SizeRange

_WORK = 0.3  # in rough seconds, on the cases that were not made for a branch


def size_ranges(record: LaneRecord) -> tuple[SizeRange, ...]:
    """Returns the sizes that each dynamic dimension had in the cases that the lane ran."""
    graph, found = record.model.graph, dict[str, set[int]]()
    for subgraph, shapes in sorted(record.shapes):
        ports = zip(
            graph.subgraphs[subgraph].input_tensors, input_names(graph, subgraph), shapes, strict=False
        )
        for tensor, names, shape in ports:
            symbols = tensor.extras.get("symbols") or [""] * len(shape)
            for axis in (axis for axis in tensor.dynamic_axes if axis < len(shape)):
                name = symbols[axis] or f"{next(filter(None, names))}[{axis}]"
                found.setdefault(name, set()).add(shape[axis])
    return tuple(SizeRange(name, min(sizes), max(sizes)) for name, sizes in found.items())


def branches_not_taken(seen: Observations, deadline: Deadline) -> tuple[BranchRef, ...]:
    """Follows the cases that ran on the reference, and returns the branches that it saw none of them take."""
    graph = seen.model.graph
    branches = [branch for entry in graph.entries for branch in branches_of(graph, entry.subgraph)]
    if not branches:
        return ()
    interpreter, reached, work = Interpreter(graph), set[Branch](), 0.0

    def watch(step: Step, outputs: Sequence[Array]) -> None:
        nonlocal work
        deadline.check()
        work += cost_of(step, outputs)
        reached.update(selected(step))

    firsts = {case.subgraph: trial for trial in reversed(seen.first) for case in trial.cases}
    needed = [*firsts.values(), *(trial for trial in seen.first if trial.aim is Aim.BRANCH), *seen.stored[:1]]
    with deadline.keeping_results():
        for entry in graph.entries:
            reached.update(_sides_of_plain_selects(seen, entry.subgraph, branches, deadline))
        for trial in dict.fromkeys([*needed, *seen.stored, *(item for item in seen.first if not item.aim)]):
            if reached.issuperset(branches) or (trial not in needed and work > _WORK):
                break
            interpreter.reset()
            for case in trial.cases:
                # A runtime goes on where the reference lacks an operator, so the branches up to that count.
                with contextlib.suppress(UnsupportedError, UndefinedError):
                    interpreter.run(case.inputs, case.subgraph, watch=watch)
                reached |= taken(interpreter, branches)
    left = (item for item in dict.fromkeys(branches) if item not in reached)
    return tuple(BranchRef(operator_ref(graph, item.site), item.arm) for item in left)


def _sides_of_plain_selects(
    seen: Observations, entry: int, branches: Sequence[Branch], deadline: Deadline
) -> Iterator[Branch]:
    part, selects = plain_conditions(seen.model.graph, entry, {branch.site for branch in branches})
    interpreter = Interpreter(part)
    for case in (case for trial in (*seen.stored, *seen.first) for case in trial.cases if selects):
        deadline.check()
        with contextlib.suppress(UnsupportedError, UndefinedError):
            for site, condition in zip(
                selects, interpreter.run(case.inputs) if case.subgraph == entry else (), strict=False
            ):
                yield from sides_of(site, condition)
