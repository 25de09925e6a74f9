"""The kinds of value that options take: how each is written in a flag, in a suite file and in Python."""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from .errors import did_you_mean
from .specs import Spec

Move = Callable[[str], str]


class Form(Enum):
    ONE = auto()
    SWITCH = auto()  # a flag without a value
    LIST = auto()  # a repeatable flag
    TABLE = auto()  # a repeatable NAME=VALUE; entries from several places are merged


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Kind:
    """How one kind of option value is parsed and checked.

    Each function raises ValueError with the broken rule, as in "must be above 0, not -1".
    """

    check: Callable[[Any], Any] = _same  # normalises a value, or a table entry, from any source
    parse: Callable[[str], Any] = str  # reads a flag's text; for a table, what follows the "="
    read: Callable[[Any], Any] = _same  # checks a suite file's value, whose form is stricter
    form: Form = Form.ONE
    choices: Sequence[str] | None = None
    move: Callable[[Any, Move], Any] = lambda value, move: value  # applies `move` to each path in the value


def require(holds: bool, rule: str, value: Any) -> Any:
    if not holds:
        raise ValueError(f"{rule}, not {value!r}")
    return value


def located(folder: str | os.PathLike[str], name: str) -> str:
    """Returns the absolute path of a name that is relative to `folder`."""
    require(isinstance(name, str) and name != "" and "\0" not in name, "must be a path", name)
    path = os.path.join(folder, name)
    return os.path.abspath(path if os.path.lexists(path) else os.path.join(folder, os.path.expanduser(name)))


def pattern_in(folder: str | os.PathLike[str], name: str) -> str:
    """Like `located`, for a name that may be a glob. Glob characters in `folder` are taken literally."""
    path = located(folder, name)
    return (
        path if os.path.lexists(path) or not glob.has_magic(name) else located(glob.escape(str(folder)), name)
    )


def as_strings(items: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    return tuple(os.fspath(item) for item in ([items] if isinstance(items, str | os.PathLike) else items))


def texts(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    is_text = all(isinstance(item, str) and item.strip() and "\0" not in item for item in items)
    require(is_text, "must be a string or a list of strings, none of them empty", value)
    return tuple(items)


def whole(least: int) -> Kind:
    rule = f"must be a whole number from {least} up"
    return Kind(lambda value: require(_is_number(value, int) and value >= least, rule, value), int)


def one_of(choices: Sequence[str], form: Form = Form.ONE) -> Kind:
    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(
                f"must be one of {', '.join(choices)}, not {value!r}{did_you_mean(str(value), choices)}"
            )
        return value

    return Kind(check, form=form, choices=choices if form is Form.ONE else None)


def file(suffix: str = "") -> Kind:
    def check(value: Any) -> str:
        path = os.path.expanduser(require(isinstance(value, str | os.PathLike), "must be a path", value))
        require(path.endswith(suffix), f"must name a {suffix} file", path)
        return str(path)

    return Kind(check, move=lambda path, move: move(path))


def _is_number(value: Any, kinds: Any = int | float) -> bool:
    return isinstance(value, kinds) and not isinstance(value, bool)


def _amount(value: Any) -> Any:
    return require(_is_number(value) and 0 <= value < math.inf, "must be a finite number from 0 up", value)


def _positive(value: Any) -> Any:
    return require(_is_number(value) and 0 < value < math.inf, "must be above 0", value)


def _names(value: Any) -> tuple[str, ...]:
    names = (part.strip() for item in as_strings(value) for part in item.split(","))
    found = tuple(dict.fromkeys(filter(None, names)))
    require(bool(found), "must name at least one", value)
    return found


def _spec(value: Any) -> Spec:
    require(isinstance(value, str | os.PathLike | Spec) and value != "", "must name one backend", value)
    return _specs(value)[0]


def _specs(value: Any) -> tuple[Spec, ...]:
    items = [value] if isinstance(value, str | os.PathLike | Spec) else value
    return tuple(item if isinstance(item, Spec) else Spec.parse(os.fspath(item)) for item in items)


def _setting(value: Any) -> Any:
    """Converts the value of one BACKEND.OPTION, or a table of one backend's options, to text."""
    if isinstance(value, Mapping):
        return {name: _setting(item) for name, item in value.items()}
    return str(value).lower() if isinstance(value, bool) else str(value)


def _stored_setting(value: Any) -> Any:
    items = value.values() if isinstance(value, dict) else [value]
    is_plain = all(isinstance(item, str | int | float) for item in items)
    return require(is_plain, "must give each option a string, a number, true or false", value)


def _stored_range(value: Any) -> tuple[float, float]:
    is_pair = isinstance(value, list) and len(value) == 2 and all(map(_is_number, value))
    is_ordered = is_pair and -math.inf < value[0] <= value[1] < math.inf
    require(is_ordered, "must be [LOW, HIGH], finite and the lower one first", value)
    return value[0], value[1]


def _written_range(text: str) -> tuple[float, float]:
    return _stored_range(
        [int(end) if re.fullmatch(r"-?\d+", end) else float(end) for end in text.strip().split(":")]
    )


def _stored_shape(value: Any) -> tuple[int, ...]:
    is_shape = isinstance(value, list) and all(_is_number(size, int) and size >= 0 for size in value)
    return tuple(require(is_shape, "must be a list of sizes such as [1, 3, 8]", value))


def _written_shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[xX,]\s*", text.strip().strip("[]()")) if text.strip() else []
    return _stored_shape(list(map(int, sizes)))


def _reason(value: Any) -> str:
    is_text = isinstance(value, str) and bool(value.strip())
    return str(require(is_text, "must be a string that says why the finding is accepted", value).strip())


NUMBER = Kind(
    lambda value: require(_is_number(value) and math.isfinite(value), "must be a number", value), float
)
AMOUNT = Kind(_amount, float)
SHARE = Kind(
    lambda value: require(_is_number(value) and 0 <= value <= 1, "must be from 0 to 1", value), float
)
POSITIVE = Kind(_positive, float)
SWITCH = Kind(
    bool,
    read=lambda value: require(isinstance(value, bool), "must be true or false", value),
    form=Form.SWITCH,
)
NAMES = Kind(_names, read=texts)
FILES = Kind(as_strings, read=texts, form=Form.LIST, move=lambda paths, move: tuple(map(move, paths)))
BACKENDS = Kind(
    _specs, read=texts, form=Form.LIST, move=lambda specs, move: tuple(item.moved(move) for item in specs)
)
BACKEND = Kind(_spec, move=lambda spec, move: spec.moved(move))
SETTINGS = Kind(_setting, read=_stored_setting, form=Form.TABLE)
RANGES = Kind(tuple, _written_range, _stored_range, Form.TABLE)
SHAPES = Kind(tuple, _written_shape, _stored_shape, Form.TABLE)
AMOUNTS = Kind(_amount, float, form=Form.TABLE)
REASONS = Kind(parse=lambda text: text or "no reason given", read=_reason, form=Form.TABLE)
