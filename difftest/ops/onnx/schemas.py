"""Which uses of an operator we know the meaning of. The others are left unjudged, never guessed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

from ...formats.graph import ABSENT, Operator, Subgraph
from ...formats.onnx.terms import CAPTURES, SUBGRAPH, contained, is_of_onnxruntime, package
from ..table import Definition, Objection

# An older opset is also understood where the operator is defined as in OLDEST_OPSET.
OLDEST_OPSET, NEWEST_OPSET = 7, 29

_SCHEMA_TYPES = {"float32": "float", "float64": "double", "sequence": "seq"}


def objection(record: Definition, subgraph: Subgraph, operator: Operator) -> str | None:
    if is_of_onnxruntime(operator.name, operator.version):  # their records say what they take
        return None
    return next(_objections(subgraph, operator), None)


def _objections(subgraph: Subgraph, operator: Operator) -> Iterator[str]:
    name, opset = operator.name, operator.version
    if opset > package().defs.onnx_opset_version():
        yield f"opset {opset} is newer than the installed onnx package"
    schema = _schema(name, opset)
    if schema is None:
        yield f"opset {opset} has no such operator"
    if schema.since_version > NEWEST_OPSET:
        yield f"opset {schema.since_version} changed it, and the reference knows those up to {NEWEST_OPSET}"
    if opset < OLDEST_OPSET and _redefined_later(schema):
        yield f"it was defined otherwise in opset {opset}; convert the model to {OLDEST_OPSET} or later"
    yield from _attribute_objections(schema, operator)
    yield from _type_objections(schema, subgraph, operator)


@cache
def _schema(name: str, opset: int) -> Any:
    definitions = package().defs
    try:
        return definitions.get_schema(name, max(opset, 0), "")
    except definitions.SchemaError:
        return None


def _redefined_later(schema: Any) -> bool:
    return bool(_schema(schema.name, OLDEST_OPSET).since_version != schema.since_version)


def _attribute_objections(schema: Any, operator: Operator) -> Iterator[str]:
    known = schema.attributes
    given = {key.removesuffix(SUBGRAPH): value for key, value in operator.options.items() if key != CAPTURES}
    for key, value in given.items():
        if key not in known:
            yield f'it has the unknown attribute "{key}"'
        kind = {"INT": int, "FLOAT": float, "STRING": str, "INTS": tuple}.get(known[key].type.name, object)
        if not isinstance(value, kind):
            yield f'its attribute "{key}" is not of the type {known[key].type.name}'
    for key, attribute in known.items():
        if attribute.required and key not in given:
            yield f'it lacks the attribute "{key}"'


def _type_objections(schema: Any, subgraph: Subgraph, operator: Operator) -> Iterator[str]:
    inputs = operator.inputs[: len(operator.inputs) - operator.options.get(CAPTURES, 0)]
    if not schema.min_input <= len(inputs) <= schema.max_input:
        yield f"it cannot take {len(inputs)} inputs"
    if not schema.min_output <= len(operator.outputs) <= schema.max_output:
        yield f"it cannot give {len(operator.outputs)} outputs"
    bound: dict[str, str] = {}
    given = dict(zip(operator.output_places, operator.outputs, strict=False))
    outputs = [given.get(place, ABSENT) for place in range(max(given) + 1)] if given else operator.outputs
    for formal, index in (*_paired(schema.inputs, inputs), *_paired(schema.outputs, outputs)):
        dtype = subgraph.tensors[index].dtype
        if _schema_type(dtype) not in formal.types:
            yield f"in opset {operator.version} its {formal.name} cannot be {dtype}"
        if formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype:
            yield f"its types {bound[formal.type_str]} and {dtype} contradict each other"


def _schema_type(dtype: str) -> str:
    kind, inner = contained(dtype)
    word = _SCHEMA_TYPES.get(kind, kind)
    return f"{word}({_schema_type(inner)})" if inner else f"tensor({word})"


def _paired(formals: Sequence[Any], indices: Sequence[int]) -> list[tuple[Any, int]]:
    """The last formal parameter may be variadic."""
    return [
        (formals[min(position, len(formals) - 1)], index)
        for position, index in enumerate(indices)
        if index != ABSENT
    ]


def takes(attributes: str, inputs: Collection[int], outputs: int = 1, **defaults: object) -> Objection:
    """Stands for the schema of one of ONNX Runtime's own operators, which gain options with each release.

    `inputs` are the places that may be filled. The attributes in `defaults` may have only that value.
    """

    def object_to(subgraph: Subgraph, operator: Operator) -> str | None:
        for key, value in operator.options.items():
            if key not in attributes.split() and (key not in defaults or value != defaults[key]):
                return f'the reference interpreter lacks its attribute "{key}"'
        for place, index in enumerate(operator.inputs):
            if index != ABSENT and place not in inputs:
                return f"the reference interpreter lacks its input {place}"
        last = max(operator.output_places, default=len(operator.outputs) - 1)
        return f"the reference interpreter lacks its output {last}" if last >= outputs else None

    return object_to
