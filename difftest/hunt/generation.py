"""Makes a model from generators, as a Hypothesis strategy or from a hunt's choices."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from hypothesis import strategies as st

from ..errors import UsageError, did_you_mean
from ..formats.graph import Graph
from ..formats.table import WRITABLE
from ..ops.choices import Choices
from ..ops.graph_builder import GraphBuilder, InvalidOperator
from ..ops.schemes import HYBRID
from ..ops.table import Generator, generators_for

Target = tuple[str, str]  # a generator's name and scheme

MOST_OPERATORS = 30
_ATTEMPTS = 3


@dataclass(frozen=True)
class Generated:
    graph: Graph
    made: tuple[Target, ...]  # the name and scheme of each operator in the model
    targets: tuple[Target, ...]  # the requested targets that came out valid
    numbers: tuple[int, ...]


def generate(format: str, targets: Sequence[Target], choices: Choices) -> Generated:
    """Generates a model from `targets`, leaving out any that does not come out valid.

    Raises InvalidOperator if none is valid.
    """
    generators, made = generators_for(format), []
    targets, least, most = _of_one_opset(generators, targets)
    graph = GraphBuilder(format, choices, least, most)
    invalid = InvalidOperator("nothing was asked for")
    for target in targets:
        graph.generator, graph.scheme = target
        for _ in range(_ATTEMPTS if len(graph.made) < MOST_OPERATORS else 0):
            try:
                with graph.undoing():
                    generators[target].make(graph, target[0])
            except InvalidOperator as error:
                invalid = error
            else:
                made.append(target)
                break
    if not made:
        raise invalid
    return Generated(graph.finish(), tuple(graph.made), tuple(made), tuple(choices.numbers))


def _of_one_opset(
    generators: Mapping[Target, Generator], targets: Sequence[Target]
) -> tuple[list[Target], int, int | None]:
    """Returns the targets that share an ONNX opset with those before them, and the range of such opsets."""
    kept, least, most = [], 0, None
    for target in targets:
        first = max(least, generators[target].least_opset)
        last = min(filter(None, (most, generators[target].most_opset)), default=None)
        if last is None or first <= last:
            kept.append(target)
            least, most = first, last
    return kept, least, most


def targets_for(format: str, operators: Collection[str] = ()) -> list[Target]:
    """Returns a format's targets: all of them, or those made only of the named operators.

    Names match regardless of letter case, with or without a namespace.
    """
    wanted = set(map(plain_name, operators))
    return [
        key
        for key in generators_for(format)
        if not wanted or wanted >= set(map(plain_name, key[0].split("+")))
    ]


def check_operators(formats: Collection[str], operators: Collection[str]) -> None:
    known = {
        plain_name(name): name
        for format in formats
        for pattern, _ in generators_for(format)
        for name in pattern.split("+")
    }
    for name in operators:
        if plain_name(name) not in known:
            guess = did_you_mean(plain_name(name), (item.rpartition("::")[2] for item in known.values()))
            raise UsageError(f"no {' or '.join(formats)} operator {name} can be generated{guess}")


def plain_name(name: str) -> str:
    return name.rpartition("::")[2].rpartition(".")[2].lower()


def can_follow(first: str, second: str) -> bool:
    """Returns whether operators of these two schemes accept each other's results."""
    return first == second or {first, second} == {"float32", HYBRID}


def models(
    format: str = "tflite", *, operators: Collection[str] = (), max_operators: int = MOST_OPERATORS
) -> st.SearchStrategy[Graph]:
    """Returns a strategy for valid models in a format, made of any operators or of the named ones."""
    if format not in WRITABLE:
        raise UsageError(f"format must be one of {', '.join(WRITABLE)}, not {format!r}")
    check_operators([format], operators)
    usable = [key for key in targets_for(format, operators) if key[0].count("+") < max_operators]

    @st.composite
    def drawn(draw: st.DrawFn) -> Graph | None:
        first = draw(st.sampled_from(usable))
        followers = st.sampled_from([target for target in usable if can_follow(first[1], target[1])])
        targets = [first, *draw(st.lists(followers, max_size=max_operators - 1))]
        try:
            graph = generate(
                format, targets, Choices(lambda count, name: draw(st.integers(0, count - 1)))
            ).graph
        except InvalidOperator:
            return None
        return graph if len(graph.subgraphs[0].operators) <= max_operators else None

    strategy: st.SearchStrategy[Graph] = drawn().filter(lambda graph: graph is not None)  # type: ignore[assignment]
    return strategy
