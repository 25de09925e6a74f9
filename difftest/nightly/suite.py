"""Which models a nightly run checks, and with which options. The file is described in docs/suites.md."""

from __future__ import annotations

import fnmatch
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..catalogue.matching import entries
from ..errors import UsageError, did_you_mean
from ..formats.search import find_models
from ..hunt.selection import Selection
from ..lanes.discovery import registered
from ..option_kinds import Form, pattern_in, texts
from ..options import OPTIONS, Options, Scope, StrPath
from ..toml_file import Key, TomlFile

FORMAT = 1
DEFAULT_KEEP_RUNS = 30

_SWITCHES = ("fail_on_lost_coverage", "accept_lost_coverage", "publish_data")
_SUITE_KEYS = ("format", "models", "keep_runs", *_SWITCHES, "override", "hunt", *OPTIONS)
_OVERRIDE_KEYS = ("models", *(name for name, option in OPTIONS.items() if option.scope > Scope.RUN))
_OF_ONE_MODEL = ("models", *(name for name, option in OPTIONS.items() if option.scope is Scope.ONE_MODEL))
_HUNT_LISTS = ("formats", "ops", "dtypes", "skip_ops", "skip_dtypes")
_HUNT_KEYS = ("time", *_HUNT_LISTS, *(name for name in _OVERRIDE_KEYS if name not in _OF_ONE_MODEL))


@dataclass(frozen=True)
class HuntStep:
    seconds: float
    selection: Selection
    formats: tuple[str, ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Override:
    models: frozenset[str]  # absolute paths
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Suite:
    patterns: tuple[str, ...]
    options: Options
    keep_runs: int = DEFAULT_KEEP_RUNS
    folder: Path | None = None  # the folder of the suite file
    anchor: Path | None = None  # the highest folder that the relative patterns reach with ".."
    settings: Mapping[str, Any] = field(default_factory=dict)  # from the file
    overrides: tuple[Override, ...] = ()
    given: Mapping[str, Any] = field(default_factory=dict)  # settings from the command line
    hunt: HuntStep | None = None
    fail_on_lost_coverage: bool = False
    accept_lost_coverage: bool = False
    publish_data: bool = False

    def options_of_hunt(self, step: HuntStep, defaults: Mapping[str, Any]) -> Options:
        """Returns the hunt's options. The suite's own `cases` and `timeout` do not apply to a hunt."""
        inherited = {name: value for name, value in self.settings.items() if name not in defaults}
        layers = (defaults, inherited, step.settings, self.given)
        return _options(*({key: layer[key] for key in layer if key not in _OF_ONE_MODEL} for layer in layers))

    def options_for(self, model_path: StrPath) -> Options:
        path = os.path.abspath(model_path)
        layers = [override.settings for override in self.overrides if path in override.models]
        return _options(self.settings, *layers, self.given) if layers else self.options

    def label_of(self, model_path: StrPath) -> str:
        """Returns a model's name in the history. It is relative to the suite file, so a checkout may move."""
        path = Path(os.path.abspath(model_path))
        is_relative = self.anchor is not None and path.is_relative_to(self.anchor)
        return os.path.relpath(path, self.folder) if is_relative else str(path)


def suite_of(patterns: Iterable[str], overrides: Mapping[str, Any]) -> Suite:
    """Returns the suite for models named with `--model`."""
    return Suite(tuple(patterns), _options(overrides))


def load_suite(path: Path, overrides: Mapping[str, Any]) -> Suite:
    """Reads a suite file. `overrides` are fields of Options that win over the file. Raises UsageError."""
    return _Reader(TomlFile(path)).suite(overrides)


def _options(*layers: Mapping[str, Any]) -> Options:
    """Merges layers of settings into Options. Later layers win, and tables are merged entry by entry."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            merged[name] = {**merged.get(name, {}), **value} if isinstance(value, Mapping) else value
    return Options(**merged)


class _Reader:
    def __init__(self, file: TomlFile) -> None:
        self._file = file
        self._folder = Path(os.path.abspath(file.path)).parent

    def suite(self, given: Mapping[str, Any]) -> Suite:
        content = self._file.content
        version = content.get("format", FORMAT)
        if type(version) is not int or version != FORMAT:
            raise self._file.error(
                ("format",), f"format must be the number {FORMAT} for this release, not {version!r}"
            )
        settings = self._settings(content, (), _SUITE_KEYS)
        hunt = self._hunt(content["hunt"]) if "hunt" in content else None
        patterns = self._patterns(content, ()) if "models" in content or not hunt else ()
        keep_runs = content.get("keep_runs", DEFAULT_KEEP_RUNS)
        if type(keep_runs) is not int or keep_runs < 1:
            raise self._file.error(
                ("keep_runs",), f"keep_runs must be a whole number from 1 up, not {keep_runs!r}"
            )
        switches = {name: content.get(name, False) for name in _SWITCHES}
        for name, value in switches.items():
            if not isinstance(value, bool):
                raise self._file.error((name,), f"{name} must be true or false, not {value!r}")
        options = _options(settings, given)
        overrides = self._overrides(content.get("override", []), patterns, Path(options.out))
        names = texts(content.get("models", []))
        climb = max((Path(os.path.normpath(name)).parts.count("..") for name in names), default=0)
        anchor = Path(os.path.normpath(self._folder.joinpath(*[".."] * climb)))
        if not self._file.path.is_absolute():  # so that reports name the models as the user would
            patterns = tuple(
                os.path.relpath(item) if Path(item).is_relative_to(anchor) else item for item in patterns
            )
        return Suite(
            patterns,
            options,
            keep_runs,
            self._folder,
            anchor,
            settings,
            overrides,
            dict(given),
            hunt,
            **switches,
        )

    def _hunt(self, table: Any) -> HuntStep:
        if not isinstance(table, dict):
            raise self._file.error(("hunt",), "hunt must be a table headed [hunt]")
        settings, seconds = self._settings(table, ("hunt",), _HUNT_KEYS), table.get("time")
        if type(seconds) not in (int, float) or not 0 < seconds < math.inf:  # type: ignore[operator]
            raise self._file.error(
                ("hunt", "time")[: 1 + ("time" in table)], "a hunt needs a time in seconds, above 0"
            )
        lists = []
        for name in _HUNT_LISTS:
            try:
                lists.append(texts(table.get(name, [])))
            except ValueError as error:
                raise self._file.error(("hunt", name), f"{name} {error}") from None
        return HuntStep(float(table["time"]), Selection(*lists[1:]), lists[0], settings)

    def _overrides(self, tables: Any, patterns: Sequence[str], out: Path) -> tuple[Override, ...]:
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise self._file.error(("override",), "each override must be a table headed [[override]]")
        models = _models(patterns, out) if tables else set()
        overrides = []
        for number, table in enumerate(tables):
            place = ("override", number)
            settings = self._settings(table, place, _OVERRIDE_KEYS)
            matched: set[str] = set()
            for pattern in self._patterns(table, place):
                if not (found := models & _models([pattern], out)):
                    name = os.path.relpath(pattern, self._folder)
                    guess = did_you_mean(name, (os.path.relpath(model, self._folder) for model in models))
                    raise self._file.error(
                        (*place, "models"), f"models: {name} matches none of the suite's models{guess}"
                    )
                matched |= found
            overrides.append(Override(frozenset(matched), settings))
        return tuple(overrides)

    def _patterns(self, table: Mapping[str, Any], place: Key) -> tuple[str, ...]:
        if not table.get("models"):
            key = (*place, "models") if "models" in table else place
            raise self._file.error(key, "models must list at least one file, folder or glob")
        try:
            names = texts(table["models"])
        except ValueError as error:
            raise self._file.error((*place, "models"), f"models {error}") from None
        return tuple(pattern_in(self._folder, name) for name in names)

    def _settings(self, table: Mapping[str, Any], place: Key, allowed: Sequence[str]) -> dict[str, Any]:
        settings = {}
        for name, value in table.items():
            key = (*place, name)
            if name in _SUITE_KEYS and name not in allowed:
                raise self._file.error(key, f"{name} is for the whole suite; put it above the first table")
            if name not in allowed:
                guess = did_you_mean(name, allowed) or f"; the keys are {', '.join(allowed)}"
                raise self._file.error(key, f"unknown key {name}{guess}")
            if name not in OPTIONS:
                continue
            if OPTIONS[name].kind.form is not Form.TABLE:
                settings[name] = self._value(key, name, value)
            elif isinstance(value, dict):
                checked = (self._value((*key, entry), name, item, entry) for entry, item in value.items())
                settings[name] = {entry: item for some in checked for entry, item in some.items()}
            else:
                form = '[known] with lines of FINGERPRINT = "reason"' if name == "known" else "{NAME = VALUE}"
                raise self._file.error(key, f"{name} must be a table: {form}")
        return settings

    def _value(self, key: Key, name: str, value: Any, entry: str | None = None) -> Any:
        # TOML puts a key that follows a table's heading into that table.
        if name in ("known", "precision", "bounds") and entry in _SUITE_KEYS:
            raise self._file.error(key, f"{entry} has landed in the table {name}; put it above the heading")
        if (
            name == "known"
            and not re.fullmatch(r"[0-9a-f]{12}", entry or "")
            and not fnmatch.filter(entries(), entry or "")
        ):
            rule = "is no fingerprint, which is 12 digits of 0-9 and a-f, and no name in the catalogue"
            raise self._file.error(key, f"known.{entry} {rule}{did_you_mean(entry or '', entries())}")
        option = OPTIONS[name]
        try:
            value = option.kind.read(value)
            value = option.anchored(option.checked(value if entry is None else {entry: value}), self._folder)
            for path in option.files(value) if name != "out" else ():
                if not os.path.exists(path):
                    raise ValueError(
                        f"names {os.path.relpath(path, self._folder)}, but there is no file {path}"
                    )
            for spec in value if name == "backends" else ():
                if not spec.is_file and spec.backend not in registered():
                    known = f"{', '.join(registered())} and no FILE.py or FILE.toml"
                    raise ValueError(
                        f"names {spec.backend}, which is none of"
                        f" {known}{did_you_mean(spec.backend, registered())}"
                    )
        except ValueError as error:
            raise self._file.error(key, f"{name}{'' if entry is None else '.' + entry} {error}") from None
        except UsageError as error:
            raise self._file.error(key, str(error)) from None
        return value


def _models(patterns: Iterable[str], out: Path) -> set[str]:
    """Returns the absolute paths that `patterns` match.

    Named files that are missing are included, so that the run reports them.
    """
    return {os.path.abspath(path) for path in find_models(patterns, out)}
