"""Converts frozen dataclasses to and from plain JSON data."""

from __future__ import annotations

import dataclasses
import math
import types
from enum import Enum
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def stored_as(key: str) -> dict[str, str]:
    """Returns the metadata for a renamed field. Without it, a field's name is its key in stored files."""
    return {"key": key}


def _key(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))


@cache
def _fields(kind: Any) -> dict[str, tuple[str, Any]]:
    """Returns each field's name and type, by its key in stored files."""
    hints = get_type_hints(kind)
    return {_key(field): (field.name, hints[field.name]) for field in dataclasses.fields(kind)}


def to_plain(value: Any) -> Any:
    """Converts a value to JSON data. JSON has no NaN or infinity, so they become "nan", "inf" and "-inf"."""
    if dataclasses.is_dataclass(value):
        return {_key(field): to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    is_text = isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_text else value


def from_plain(kind: type[T], data: Any) -> T:
    """Builds a `kind` from JSON data.

    Unknown keys are ignored and missing ones take their defaults. Raises ValueError if the data is malformed.
    """
    try:
        return cast(T, _convert(kind, data))
    except (TypeError, AttributeError) as error:
        raise ValueError(f"malformed {kind.__name__}: {error}") from None


def _convert(kind: Any, data: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:  # always `X | None`
        return None if data is None else _convert(arguments[0], data)
    if origin is tuple:
        return tuple(_convert(arguments[0], item) for item in _checked(list, data))
    if origin is dict:
        return {key: _convert(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _fields(kind)
        return kind(
            **{fields[key][0]: _convert(fields[key][1], item) for key, item in data.items() if key in fields}
        )
    if kind is Any:
        return data
    if kind is float and type(data) is int:  # it may be too large for a float to hold
        return data
    if kind is float and not isinstance(data, float) and data not in ("nan", "inf", "-inf"):
        raise TypeError(f"{data!r:.40} is no number")
    return kind(data) if kind is float or issubclass(kind, Enum) else _checked(kind, data)


def _checked(kind: type, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"{data!r:.40} is no {kind.__name__}")
    return data
