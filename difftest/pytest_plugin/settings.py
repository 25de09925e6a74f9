"""The command's flags as pytest options and ini settings. Every pytest run imports this: keep it light."""

from __future__ import annotations

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from ..errors import UsageError
from ..option_kinds import Form, located, pattern_in
from ..options import BY_FLAG, DEFAULT_OUT, Options, given_options
from ..report.files import REPORTS, requested_reports
from ..results import Finding

_MODEL = {
    "dest": "model",
    "metavar": "PATH",
    "action": "append",
    "help": "a model file, a folder or a glob, to collect a test per model and backend; repeatable",
}
_REPLAY = {
    "dest": "replay",
    "metavar": "DIR",
    "action": "append",
    "help": "a reproducer or a folder of them, to collect a test that each no longer reproduces; repeatable",
}
_KNOWN = {
    "metavar": "FINGERPRINT[@TESTS][=REASON]",
    "help": "a finding that is a strict xfail, anywhere or in these tests; repeatable",
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "model": _MODEL,
    "replay": _REPLAY,
    **{flag: option.argparse_settings() for flag, option in BY_FLAG.items()},
    "known": BY_FLAG["known"].argparse_settings() | _KNOWN,
    **{name: {"dest": name, "metavar": "FILE", "help": f"write {REPORTS[name][1]}"} for name in REPORTS},
}


@dataclass(frozen=True)
class Known:
    fingerprint: str  # or a name in the catalogue
    tests: str  # a test name in which * matches any text, or "" for any test
    reason: str

    @classmethod
    def parse(cls, key: str, reason: str) -> Known:
        """`key` is FINGERPRINT or FINGERPRINT@TESTS."""
        fingerprint, _, tests = key.partition("@")
        return cls(fingerprint.strip(), tests.strip(), reason.strip() or "no reason given")

    @property
    def key(self) -> str:
        return f"{self.fingerprint}@{self.tests}" if self.tests else self.fingerprint

    def is_expected_in(self, test: str) -> bool:
        # fnmatch would read the brackets in every test's name as a character set.
        return bool(re.fullmatch(".*".join(map(re.escape, self.tests.split("*"))), test))

    def excuses(self, finding: Finding, test: str) -> bool:
        return finding.is_named_by(self.fingerprint) and (not self.tests or self.is_expected_in(test))


@dataclass(frozen=True)
class Settings:
    """The plugin's settings. Paths are absolute, since tests may change the working folder."""

    models: tuple[str, ...]
    home: Path  # the folder that test names are relative to
    options: dict[str, Any]  # keywords of `check`, without `known`
    known: tuple[Known, ...]
    # the known findings written for these models and backends, which must therefore show
    due: tuple[Known, ...]
    reports: dict[str, Path]
    replays: tuple[str, ...]


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("difftest", "differential tests of ML models")
    for name, flag in _SETTINGS.items():
        group.addoption(f"--difftest-{name}", **flag | {"dest": _key(name)})
        parser.addini(_key(name), f"the default of --difftest-{name}", _ini_type(flag), default=None)


def _key(name: str) -> str:
    return "difftest_" + name.replace("-", "_")


def _ini_type(flag: dict[str, Any]) -> Any:
    if flag.get("type") in (int, float) and pytest.version_tuple >= (8, 4):
        return flag["type"].__name__
    return {"append": "linelist", "store_true": "bool"}.get(flag.get("action", ""), "string")


def wants(config: pytest.Config, name: str) -> bool:
    """Whether the tests of the setting `model` or `replay` are to be collected."""
    if config.getoption(_key(name)):
        return True
    # A user who names single test files wants only those, not the ini file's models.
    named = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else ["."]
    return bool(_from_ini(config, name)) and any(map(os.path.isdir, named))


def read_settings(config: pytest.Config) -> Settings:
    """Reads the settings from the flags and the ini file.

    A flag replaces its ini setting, but NAME=VALUE entries from both are combined. Raises UsageError.
    """
    here = config.invocation_params.dir
    root = config.inipath.parent if config.inipath else here
    ini = _anchored({name: _from_ini(config, name) for name in _SETTINGS}, root)
    flags = _anchored({name: config.getoption(_key(name)) for name in _SETTINGS}, here)
    values = {"out": str(here / DEFAULT_OUT)} | ini | flags
    for name in ini.keys() & flags.keys():
        if name in BY_FLAG and BY_FLAG[name].kind.form is Form.TABLE:
            values[name] = ini[name] + flags[name]
    options = given_options({_SETTINGS[name]["dest"]: value for name, value in values.items()})
    known = _known(options.pop("known", {}))
    checked = Options(**options)
    is_ini_run = flags.keys().isdisjoint({"model", "backend", "paths", "values"})
    models = tuple(values.get("model", ()))
    places = argparse.Namespace(**{name: values.get(name) and Path(values[name]) for name in REPORTS})
    return Settings(
        models,
        here if "model" in flags else root,
        options,
        known,
        known if is_ini_run else _known(dict(flags.get("known", ()))),
        requested_reports(places, [*models, *checked.files], Path(checked.out)),
        tuple(values.get("replay", ())),
    )


def _known(entries: dict[str, str]) -> tuple[Known, ...]:
    return tuple(Known.parse(key, reason) for key, reason in entries.items())


def _from_ini(config: pytest.Config, name: str) -> Any:
    convert = _SETTINGS[name].get("type", lambda value: value)
    try:
        value = config.getini(_key(name))
        if value in (None, "", []):
            return None
        return list(map(convert, value)) if isinstance(value, list) else convert(value)
    except (argparse.ArgumentTypeError, pytest.UsageError, TypeError, ValueError) as error:
        raise UsageError(f"{config.inipath or '-o'}: {_key(name)}: {error}") from None


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the settings that are set, with relative paths taken from `folder`."""

    def anchor(name: str, value: Any) -> Any:
        option = BY_FLAG.get(name)
        try:
            if name == "replay":
                return [located(folder, item) for item in value]
            if option is None:
                return (
                    [pattern_in(folder, item) for item in value]
                    if name == "model"
                    else located(folder, value)
                )
            return value if option.kind.form is Form.TABLE else option.anchored(option.checked(value), folder)
        except ValueError:  # an empty path, as from an unset variable, would mean the whole folder
            raise UsageError(f"--difftest-{name} needs a path") from None

    return {name: anchor(name, value) for name, value in values.items() if value is not None}
