"""The record of an operator, and each format's table of them. docs/architecture.md shows how to add one."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack

from ..formats.graph import Array, Operator, Subgraph
from ..formats.table import FORMATS
from .call import Call
from .exact import Output
from .inputs.use import ValidInputs
from .traits import ResultScale, Sums, Trait

if TYPE_CHECKING:
    from .graph_builder import GraphBuilder

USUAL_OPSET = 11  # the oldest ONNX opset that a generator writes, unless it names another

Kernel = Callable[[Call], Output | Sequence[Output]]
# Says why a use of an operator has no meaning to the reference, or gives None.
Objection = Callable[[Subgraph, Operator], str | None]
# From the results that a lane shows to where they may be unwritten. Both go by the place among its outputs.
Unwritten = Callable[[Operator, Mapping[int, Array]], Mapping[int, Array | bool]]
Maker = TypeVar("Maker", bound="Callable[[GraphBuilder, str], object]")


@dataclass(frozen=True)
class Generator:
    """Adds a valid use of an operator to a generated model, or of a few that runtimes fuse."""

    make: Callable[[GraphBuilder, str], object]
    only_format: str = ""
    least_opset: int = USUAL_OPSET
    most_opset: int | None = None  # for an operator that a later opset has dropped


@dataclass
class Definition:
    """All that is known of one operator."""

    kernel: Kernel | None = None  # gives the exact result and its bound
    objections: list[Objection] = field(default_factory=list)
    traits: Trait = Trait.NONE
    sums: Sums | None = None
    inputs: ValidInputs = field(default_factory=ValidInputs)
    result_scale: ResultScale = lambda *_: None
    generators: dict[str, Generator] = field(default_factory=dict)  # by scheme
    not_generated: str = ""  # why it has no generator
    unwritten: Unwritten | None = None


class Facts(TypedDict, total=False):
    """The fields of a Definition that are given as keywords."""

    objection: Objection
    traits: Trait
    sums: Sums
    inputs: ValidInputs
    result_scale: ResultScale
    not_generated: str
    unwritten: Unwritten


class Table(dict[str, Definition]):
    """A format's operators by name. A pattern such as "Conv+Relu" has a record with only generators."""

    def __init__(
        self,
        objection: Callable[[Definition, Subgraph, Operator], str | None] = lambda *_: None,
        for_inference: Callable[[Subgraph], Subgraph] = lambda body: body,
    ) -> None:
        """`objection` is asked about every operator. `for_inference` gives the body that input rules see."""
        super().__init__()
        self.objection = objection
        self.for_inference = for_inference

    def declare(self, *names: str, **facts: Unpack[Facts]) -> None:
        """Adds to the records of operators that share a kernel with others, or have none."""
        for name in names:
            record = self.setdefault(name, Definition())
            record.objections += [facts["objection"]] if "objection" in facts else []
            record.traits |= facts.get("traits", Trait.NONE)
            record.inputs |= facts.get("inputs", ValidInputs())
            record.sums = facts.get("sums", record.sums)
            record.result_scale = facts.get("result_scale", record.result_scale)
            record.not_generated = facts.get("not_generated", record.not_generated)
            record.unwritten = facts.get("unwritten", record.unwritten)

    def define(self, *names: str, **facts: Unpack[Facts]) -> Callable[[Kernel], Kernel]:
        """Registers a kernel."""

        def register(kernel: Kernel) -> Kernel:
            self.declare(*names, **facts)
            for name in names:
                assert self[name].kernel is None, f"{name} is defined twice"
                self[name].kernel = kernel
            return kernel

        return register

    def objects_to(self, *names: str) -> Callable[[Objection], Objection]:
        def register(objection: Objection) -> Objection:
            self.declare(*names, objection=objection)
            return objection

        return register

    def generator(
        self,
        *names: str,
        schemes: Sequence[str],
        only_format: str = "",
        least_opset: int = USUAL_OPSET,
        most_opset: int | None = None,
    ) -> Callable[[Maker], Maker]:
        """Registers `function(graph, name)`, which is called with `graph.scheme` set to one of `schemes`."""

        def register(make: Maker) -> Maker:
            for name in names:
                known = self.setdefault(name, Definition()).generators
                assert not known.keys() & set(schemes), f"{name} has two generators for one scheme"
                known.update(dict.fromkeys(schemes, Generator(make, only_format, least_opset, most_opset)))
            return make

        return register


_UNKNOWN = Definition()


@cache
def table_of(format: str) -> Table:
    """Imports that format's operators, and no others."""
    table: Table = importlib.import_module(f".{FORMATS[format].package}", __package__).OPERATORS
    return table


def definition_of(format: str, operator: Operator) -> Definition:
    """An operator that the table lacks gets an empty record."""
    record = table_of(format).get(operator.name, _UNKNOWN)
    return record if operator.is_custom == (Trait.CUSTOM in record.traits) else _UNKNOWN


def traits_of(format: str, operator: Operator) -> Trait:
    return definition_of(format, operator).traits


@cache
def generators_for(format: str) -> dict[tuple[str, str], Generator]:
    """By name and scheme."""
    return {
        (name, scheme): generator
        for name, record in sorted(table_of(format).items())
        for scheme, generator in sorted(record.generators.items())
        if generator.only_format in ("", format)
    }
