"""Operator options: between the schemas' tables and plain mappings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import flatbuffers
import numpy as np

from ...errors import UnsupportedError
from .schema import Schema

_ENUM_FIELDS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
} | dict.fromkeys(
    ("quantized_bias_type", "in_data_type", "out_data_type", "output_type", "out_type", "idx_out_type"),
    "TensorType",
)
_CIRCLE_SPELLINGS = {"adjointLhs": "adj_x", "adjointRhs": "adj_y"}
_BYTE_FIELDS = ("composite_attributes", "custom_attributes", "quant_spec")

# Operators whose table is not named after them.
_SHARED_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "SUM"), "ReducerOptions"),
    **{f"REDUCE_{kind}": "ReducerOptions" for kind in ("ALL", "ANY", "MAX", "MIN", "PROD")},
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "MaximumMinimumOptions"),
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), "RandomOptions"),
    "L2_NORMALIZATION": "L2NormOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "CONV_3D_TRANSPOSE": "Conv3DOptions",
}
_MOST_SLOTS = 64  # of an options table
UNIONS = ("BuiltinOptions", "BuiltinOptions2")


@dataclass(frozen=True)
class UnknownValue:
    """Of an enum. It may be from a newer schema."""

    code: int


def table_name(operator: str) -> str:
    """The name in lower case that an operator's options table has, if there is one."""
    return _SHARED_TABLES.get(operator, operator.replace("_", "") + "Options").lower()


def table_for(operator: str, schema: Schema) -> str:
    """The options table that an operator takes, or "" if it has none."""
    wanted = table_name(operator)
    return next((name for union in UNIONS for name in schema.codes(union) if name.lower() == wanted), "")


class _SlotCounter(flatbuffers.Builder):  # type: ignore[misc]
    def StartObject(self, numfields: int) -> None:
        self.slots = numfields
        super().StartObject(numfields)


@cache
def _slot_count(table: str, schema: Schema) -> int:
    """The generated code tells it only to a builder."""
    counter = _SlotCounter(256)
    schema.new(table).Pack(counter)
    return counter.slots


def newer_fields(table: str, stored: Any, schema: Schema) -> list[str]:
    """Names the fields of a stored table that the installed schema lacks, and its accessors would skip."""
    view = stored._tab
    start = view.Pos - view.Get(flatbuffers.number_types.SOffsetTFlags, view.Pos)
    count = view.Get(flatbuffers.number_types.VOffsetTFlags, start) // 2 - 2
    slots = range(_slot_count(table, schema), min(count, _MOST_SLOTS))
    return [f"field {slot}" for slot in slots if view.Offset(4 + 2 * slot)]


@cache
def _option_name(attribute: str) -> str:
    return _CIRCLE_SPELLINGS.get(attribute) or re.sub("([A-Z])", r"_\1", attribute).lower()


def _enum_of(table: str, option: str) -> str | None:
    if table.startswith("Stablehlo"):
        return None
    return "MirrorPadMode" if (table, option) == ("MirrorPadOptions", "mode") else _ENUM_FIELDS.get(option)


def to_mapping(table: str, packed: Any, schema: Schema) -> dict[str, Any]:
    options = {}
    for attribute, value in vars(packed).items():
        option = _option_name(attribute)
        if value is None:
            continue
        if enum := _enum_of(table, option):
            name = schema.names(enum).get(value)
            value = UnknownValue(value) if name is None else name.lower() if enum == "TensorType" else name
        elif isinstance(value, np.ndarray):
            value = value.tobytes() if option in _BYTE_FIELDS else tuple(value.tolist())
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        options[option] = value
    return options


def to_table(table: str, options: Mapping[str, Any], schema: Schema) -> Any:
    packed = schema.new(table)
    attributes = {_option_name(attribute): attribute for attribute in vars(packed)}
    for option, value in options.items():
        if option not in attributes:
            raise UnsupportedError(f"{table} of {schema.format} has no option {option}")
        if isinstance(value, UnknownValue):
            value = value.code
        elif enum := _enum_of(table, option):
            if str(value).upper() not in schema.codes(enum):
                raise UnsupportedError(f"{schema.format} has no {option} {value}")
            value = schema.codes(enum)[value.upper()]
        elif isinstance(value, bytes | tuple):
            value = list(value)
        setattr(packed, attributes[option], value)
    return packed
