"""What ONNX's own checker says of a model. This runs in the child process of inference.py."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from .terms import MICROSOFT
from .unknown_operators import unknown_nodes

# Exporters and optimisers write these on purpose, and runtimes load them.
_HABITS = re.compile(
    r"Field '(shape|type)' of '(type|value_info)' is required|Field 'name' of 'graph'|No Op registered"
    r"|No opset import|in initializer but not in graph input|is higher than the checker's"
)
# Of all that strict inference objects to, only this cannot come from a stale shape.
_FORBIDDEN_TYPE = re.compile(r"has (unsupported|inconsistent) type")


class Objections(NamedTuple):
    """Each is a message, or ""."""

    error: str = ""  # of the checker, or of a rule in rules.py
    habit: str = ""  # breaks the specification in a way that runtimes put up with
    types: str = ""  # of strict inference, which also objects to harmless stale shapes


def objections_to(model: Any) -> Objections:
    """Changes `model`, whose large initialisers may lack their data."""
    import onnx

    if any(not item.domain and item.version > onnx.defs.onnx_opset_version() for item in model.opset_import):
        return Objections()  # the checker would hold it to older definitions
    for tensor in _tensors(model.graph):
        _excuse_missing_data(tensor)
    for node in unknown_nodes(model):
        if not node.domain:  # or the checker would stop at it
            node.domain = MICROSOFT
            if all(item.domain != MICROSOFT for item in model.opset_import):
                model.opset_import.add(domain=MICROSOFT, version=1)
    try:
        onnx.checker.check_model(model)
    except Exception as error:  # it raises several types
        text = _first_sentence(error)
        return Objections(habit=text) if _HABITS.search(text) else Objections(error=text)
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except Exception as error:
        if _FORBIDDEN_TYPE.search(text := _first_sentence(error)):
            return Objections(error=text)
        return Objections(types="" if "external tensors" in str(error) else text)
    return Objections()


def _tensors(graph: Any) -> list[Any]:
    found = list(graph.initializer)
    for attribute in (item for node in graph.node for item in node.attribute):
        found += [attribute.t] if attribute.HasField("t") else []
        found += _tensors(attribute.g) if attribute.HasField("g") else []
    return found


def _excuse_missing_data(tensor: Any) -> None:
    """The reader has checked the data. To the checker, a location that starts with # means "in memory"."""
    has_data = any(
        field.name.endswith("_data") and field.name != "external_data" for field, _ in tensor.ListFields()
    )
    del tensor.external_data[:]
    tensor.data_location = tensor.DEFAULT if has_data else tensor.EXTERNAL
    if not has_data:
        tensor.external_data.add(key="location", value="#")


def _first_sentence(error: Exception) -> str:
    return " ".join(str(error).partition("==>")[0].split())[:300]
