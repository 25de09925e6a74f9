"""Reads the TOML file of a command backend, and names the line of whatever is wrong in it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import string
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..errors import did_you_mean
from ..formats.table import WRITABLE
from ..toml_file import Key, TomlFile

FORMAT = 1

_STAGES = ("prepare", "run", "cleanup")
_VARIANTS = ("copy", "no-copy")
_KEYS = ("format", "description", "formats", "dynamic_shapes", "unsupported_status", "options")
_FIXED = ("here", "python")
_OF_MODEL = ("model", "model_name", "work", "id", "num_inputs", "num_outputs")
_LISTS = ("inputs", "outputs")
_OF_CASE = ("case", "case_id", "input_prefix", "output_prefix", *_LISTS)
_SHELL_WORD = re.compile(r"&&|\|\|?|;|&|<|\d?>>?|\d?>&\d")
_FAR_SHELLS = ("ssh", "adb", "sdb", "sshpass")

Template = list[str]


def read_commands(path: Path, python: str) -> dict[str, Any]:
    """As `command_backend` takes it. `python` is what {python} stands for."""
    file = TomlFile(path)
    content = file.content
    version = content.get("format")
    if type(version) is not int or version != FORMAT:
        found = "has none" if version is None else f"has format = {version!r}"
        raise file.error(("format",), f"a command backend starts with format = {FORMAT}; this file {found}")
    _require_known(file, (), content, (*_KEYS, *_STAGES, *_VARIANTS))

    def setting(key: str, default: Any, is_valid: bool, rule: str) -> Any:
        if key in content and not is_valid:
            raise file.error((key,), f"{key} must be {rule}, not {content[key]!r}")
        return content.get(key, default)

    options = _options(file)
    status, dynamic = content.get("unsupported_status"), content.get("dynamic_shapes")
    common = {
        "values": {"here": str(path.parent), "python": python, **options},
        "dynamic_shapes": setting("dynamic_shapes", False, isinstance(dynamic, bool), "true or false"),
        "unsupported_status": setting(
            "unsupported_status", None, type(status) is int and 0 < status < 256, "a number from 1 to 255"
        ),
    }
    variants = [name for name in _VARIANTS if name in content or (name == "copy" and "run" in content)]
    return {
        "description": setting("description", str(path), isinstance(content.get("description"), str), "text"),
        "formats": _formats(file),
        "options": options,
        "paths": {name: _stages(file, name, common["values"]) | common for name in variants or ["copy"]},
    }


def _require_known(file: TomlFile, table: Key, given: Collection[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise file.error((*table, key), f"unknown key {key}{_choices(key, known)}")


def _choices(word: str, known: Collection[str]) -> str:
    return did_you_mean(word, known) or f"; known here: {', '.join(known)}"


def _formats(file: TomlFile) -> list[str]:
    given = file.content.get("formats", [])
    formats = given if isinstance(given, list) else [given]
    if not formats or any(item not in WRITABLE for item in formats):
        problem = f"formats must list what the commands take, of {', '.join(WRITABLE)}"
        raise file.error(("formats",), problem + (f", not {given!r}" if given else ""))
    return formats


def _options(file: TomlFile) -> dict[str, str]:
    given = file.content.get("options", {})
    if not isinstance(given, dict):
        raise file.error(("options",), "options must be a table of names and their defaults")
    for name, value in given.items():
        if not name.isidentifier() or name in (*_FIXED, *_OF_MODEL, *_OF_CASE):
            raise file.error(("options", name), f"an option cannot be called {name}")
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise file.error(("options", name), f"option {name} must be text, a number, true or false")
    return {name: str(item).lower() if isinstance(item, bool) else str(item) for name, item in given.items()}


def _stages(file: TomlFile, variant: str, values: Mapping[str, str]) -> dict[str, Any]:
    """A variant's table replaces whole stages."""
    own = file.content.get(variant, {})
    if not isinstance(own, dict):
        raise file.error((variant,), f"{variant} must be a table, [{variant}], with commands of its own")
    _require_known(file, (variant,), own, _STAGES)
    stages = {}
    for stage in _STAGES:
        key: Key = (variant, stage) if stage in own else (stage,)
        try:
            stages[stage] = _templates(own.get(stage, file.content.get(stage, [])))
            for template in stages[stage]:
                _check(template, stage, values)
        except ValueError as error:
            raise file.error(key, f"{stage}: {error}") from None
        if stage == "run" and not stages[stage]:
            raise file.error(key, "run must give the command that runs a model on input files")
    return stages


def _templates(value: Any) -> list[Template]:
    """A string or a list of words is one command. A list that holds a list is several."""
    is_several = isinstance(value, list) and (not value or any(isinstance(item, list) for item in value))
    if isinstance(value, list) and value and all(isinstance(item, str) and " " in item for item in value):
        is_several = True
    return [_template(item) for item in (value if is_several else [value])]


def _template(value: Any) -> Template:
    if isinstance(value, str):
        try:
            words = shlex.split(value)
        except ValueError as error:
            raise ValueError(f"{value!r} cannot be split into words: {str(error).lower()}") from None
        operator = next(filter(_SHELL_WORD.fullmatch, value.split()), None)
        if operator in words and os.path.basename(words[0]) not in _FAR_SHELLS:
            raise ValueError(f"no shell reads this, so {operator} would be a plain word; list the commands")
    elif isinstance(value, list) and all(type(word) in (str, int) for word in value):
        words = list(map(str, value))
    else:
        raise ValueError(f"a command is a string or a list of strings, not {value!r}")
    if not words or not words[0] or any("\0" in word for word in words):
        raise ValueError(f"{value!r} is no command")
    return words


def _check(template: Template, stage: str, values: Mapping[str, str]) -> None:
    known = (*values, *_OF_MODEL, *(_OF_CASE if stage == "run" else ()))
    for word in template:
        for name in _placeholders(word):
            if name not in known:
                reason = "exists only in run" if name in _OF_CASE else f"is unknown{_choices(name, known)}"
                raise ValueError(f"{{{name}}} {reason}")
            if name in _LISTS and word != f"{{{name}}}":
                raise ValueError(f"{{{name}}} gives several words, so it must stand alone, not in {word!r}")
    if set(_placeholders(template[0])) <= set(_FIXED):
        program = template[0].format_map(values)
        if not shutil.which(os.path.join(values["here"], program) if os.sep in program else program):
            raise ValueError(f"there is no program {program}, or it may not be run")


def _placeholders(word: str) -> list[str]:
    try:
        fields = [field[1:] for field in string.Formatter().parse(word) if field[1] is not None]
        if not any(spec or conversion for _, spec, conversion in fields):
            return [str(name) for name, _, _ in fields]
    except ValueError:
        pass
    raise ValueError(f"{word!r} has braces that are no placeholder; write {{{{ and }}}} for plain ones")
