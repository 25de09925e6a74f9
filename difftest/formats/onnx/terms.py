"""How an ONNX model appears as a Graph.

A node is an operator, named by its type, with its domain in front unless that is the standard one. Its
`version` is the opset and its `options` are its attributes. A Constant node becomes a constant tensor.
A graph attribute NAME becomes the option NAME_subgraph_index. The outer tensors that such graphs use are
the operator's last inputs and also each subgraph's last inputs; `options[CAPTURES]` counts them.
A tensor's `extras["symbols"]` has a name for each of its dimensions, "" for those without.
A sequence or an optional has a type such as optional(sequence(float32)). As an input or output of the model
it has the bare type "sequence" or "optional", which no lane takes.
"""

from __future__ import annotations

from typing import Any

from ...errors import ModelError
from ..graph import names_subgraph

CAPTURES = "captured_tensors"
SUBGRAPH = "_subgraph_index"
UNKNOWN = "unknown"  # the dtype of what shape inference did not reach
FROM_ORT = "from_ort"  # set in the extras of a graph that was read from an .ort file
OBJECTIONS = "objections"  # in a graph's extras: what ONNX's checker says of its file
PROTO = "proto"  # in the extras of a constant that only a runtime can read: the file's own message
DECLARED = "declared"  # in the main subgraph's extras: the file's own `value_info`, by name
EXTRA = "pip install 'model-difftest[onnx]'"

# By TensorProto.DataType.
DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    21: "uint4",
    22: "int4",
}
TYPE_CODES = {name: code for code, name in DTYPES.items()}

STANDARD = ("", "ai.onnx")  # domains
MICROSOFT = "com.microsoft"


def is_of_onnxruntime(name: str, opset: int) -> bool:
    """Two of ONNX Runtime's own operators stand in the standard domain."""
    is_early = name == "LayerNormalization" and opset < 17
    return is_early or name == "SimplifiedLayerNormalization" or name.startswith(f"{MICROSOFT}.")


def type_name(code: int) -> str:
    return DTYPES.get(code, f"data type {code}" if code else UNKNOWN)


def contained(dtype: str) -> tuple[str, str]:
    """Splits sequence(float32) into its two words. Any other type holds nothing."""
    kind, _, rest = dtype.partition("(")
    return kind, rest.removesuffix(")")


def is_reserved(attribute: str) -> bool:
    """To a Graph, these names mean control flow, so the option's name gets one more underscore."""
    name = attribute.rstrip("_")
    return name in ("skip", CAPTURES) or names_subgraph(name)


def package() -> Any:
    try:
        import onnx
    except ImportError:
        raise ModelError(f"an ONNX model, which needs the extra: {EXTRA}") from None
    return onnx
