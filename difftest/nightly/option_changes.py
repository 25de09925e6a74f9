"""The options that a model was checked with, as the history keeps them, and how they have changed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from ..option_kinds import BACKEND, Form
from ..options import OPTIONS, Options
from ..records import to_plain
from ..report.redaction import PRIVATE_VALUE
from ..results import Change, OptionChange, Subject

# A value as text for each flag that is not at its default. None if the options are not on record.
Flags = dict[str, str] | None

_OF_THE_OUTCOME = ("--known", "--strict")  # they decide whether a run passes, and cause no finding


def flags_of(subject: Subject, is_strict: bool) -> Flags:
    """Paths are made relative to the model's folder, so that moving a checkout changes no option."""
    if not subject.options:
        return None
    relative = partial(os.path.relpath, start=os.path.dirname(subject.file) or ".")
    values = subject.options | {"strict": is_strict, "known": dict.fromkeys(subject.known, True)}
    flags: dict[str, str] = {}
    for name, value in values.items():
        if name in OPTIONS and value is not None:
            kind = OPTIONS[name].kind
            flags.update(_entries(name, value if kind is BACKEND else kind.move(value, relative)))
    return {flag: text for flag, text in flags.items() if text != _defaults().get(flag, "")}


def bearing_on_findings(flags: Flags) -> Flags:
    return flags and {flag: text for flag, text in flags.items() if not flag.startswith(_OF_THE_OUTCOME)}


def are_comparable(before: Flags, after: Flags) -> bool:
    """Whether every difference between them would be seen. A public history lacks some values."""
    return before is not None and after is not None and PRIVATE_VALUE not in before.values()


def changes(before: Flags, after: Flags) -> tuple[Change, ...]:
    """Returns only the changes that are certain."""
    if before is None or after is None:
        return ()
    old, new = _defaults() | before, _defaults() | after
    pairs = (Change(flag, old.get(flag, ""), new.get(flag, "")) for flag in sorted(old | new))
    return tuple(
        item
        for item in pairs
        if item.before != item.after and not (item.before == PRIVATE_VALUE and item.after)
    )


def changes_by_option(before: Mapping[str, Flags], after: Mapping[str, Flags]) -> tuple[OptionChange, ...]:
    """Takes the flags of each model, by path. A change that several models share is listed once."""
    models: dict[Change, list[str]] = {}
    for path, flags in after.items():
        for change in changes(before.get(path), flags):
            models.setdefault(change, []).append(path)
    return tuple(
        OptionChange(item.subject, item.before, item.after, tuple(paths)) for item, paths in models.items()
    )


@cache
def _defaults() -> dict[str, str]:
    values = to_plain(Options())
    return {flag: text for name in OPTIONS for flag, text in _entries(name, values[name])}


def _entries(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yields the flag with its value. Each entry of a table counts as a flag, such as `--bound COS`."""
    option = OPTIONS[name]
    if option.kind.form is Form.TABLE:
        separator = {"ranges": ":", "shapes": "x"}.get(name, ", ")
        for key, item in value.items():
            yield f"--{option.flag} {key}", _text(item, separator) or '""'
    elif value is not None:
        yield f"--{option.flag}", _text(value, ", ")


def _text(value: Any, separator: str) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        return separator.join(_text(item, separator) for item in value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
