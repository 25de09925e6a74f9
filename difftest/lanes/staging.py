"""Puts a model where a lane can load it. No runtime ever sees the user's own file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..errors import UnsupportedError
from ..formats.files import write_model
from ..formats.graph import Graph, Subgraph, Tensor
from ..formats.layouts import fed_values, relaid
from ..formats.model import Model
from ..formats.subgraphs import promoted
from ..formats.table import FORMATS
from .backend import Interface, Port, Source
from .discovery import BackendSpec
from .shared_paths import FED_SUFFIX


def format_for(backend: BackendSpec, format: str) -> str:
    """The format in which the backend gets a model of this one."""
    for candidate in (format, FORMATS[format].sibling):
        if candidate in backend.formats:
            return candidate
    raise UnsupportedError(f"it does not take {format} models")


def conversion_for(backend: BackendSpec, graph: Graph) -> str:
    """The layout that the model must first be given for this backend to load it, or ""."""
    return backend.conversions.get("constant-buffer", "") if graph.extras.get("constant_buffer") else ""


def stage(
    model: Model, subgraph: int, backend: BackendSpec, layout: str, stem: Path, may_link: bool = False
) -> Source:
    """Writes the file whose first subgraph is `subgraph`, named `stem` and the format's suffix.

    If it `may_link`, the lane only reads, and a link to the model's own file will do.
    """
    format = format_for(backend, model.graph.format)
    plain = promoted(model.graph, subgraph) if subgraph else model.graph
    plain = relaid(plain, conversion_for(backend, plain))
    graph = relaid(plain, layout)
    is_untouched = graph is model.graph and format == graph.format
    if is_untouched and model.format in backend.formats:
        format = model.format
    path = Path(f"{stem}.{format}")
    if layout == "as-inputs":
        fed = fed_values(plain, layout)
        arrays = {f"{number}_{at}": value for number in fed for at, value in enumerate(fed[number])}
        np.savez(f"{path}{FED_SUFFIX}", allow_pickle=False, **arrays)
    is_as_stored = is_untouched and format == model.format and model.content is None
    if may_link and is_as_stored and model.file and not graph.companions:
        path.symlink_to(model.file.absolute())
    elif is_untouched:
        model.save(path)
    else:
        write_model(graph, path, format)
    custom = dict.fromkeys(operator.name for _, operator in graph.operators() if operator.is_custom)
    return Source(str(path), interfaces(graph), dict(backend.options), tuple(custom), model.taps)


def interfaces(graph: Graph) -> dict[int, Interface]:
    def port(index: int, tensor: Tensor) -> Port:
        facts = (
            tensor.constant is not None,
            tensor.is_primitive,
            tensor.dim_order,
            bool(tensor.dynamic_axes),
        )
        return Port(index, tensor.name, tensor.dtype, tensor.shape, *facts)

    def ports(body: Subgraph, indices: tuple[int, ...]) -> tuple[Port, ...]:
        return tuple(port(index, body.tensors[index]) for index in indices)

    bodies = {entry: graph.subgraphs[entry.subgraph] for entry in graph.entries}
    return {
        entry.subgraph: Interface(entry.key, ports(body, body.inputs), ports(body, body.outputs))
        for entry, body in bodies.items()
    }
