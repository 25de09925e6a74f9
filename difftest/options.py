"""The options of a check. Each is one row here, which serves the command, pytest, suites, clusters and
rechecks.

Every pytest run imports this, so it stays light.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

from . import option_kinds as kinds
from .errors import UsageError
from .option_kinds import Form, Kind, Move, located

VALUE_KINDS = ("ordinary", "extreme", "luci")
PRECISIONS = ("fp32", "fp16", "bf16", "tf32", "winograd-fp32", "shader-fp32", "shader-fp16")
PIXEL_SCALINGS = ("unit", "signed", "raw", "imagenet")
NUMBER_MEANINGS = ("real", "stored")
TORCH = "torch"  # the backend that runs a PyTorch source
DEFAULT_PATHS = ("copy", "no-copy")
DEFAULT_CASES = 100
DEFAULT_LAYER_SQNR = 10.0
DEFAULT_OUT = "difftest-out"
DEFAULT_BUDGET_SECONDS = 10.0
DEFAULT_MEMORY_MB = 4096
MEMORY_PER_MODEL_BYTE = 8  # the default limit is this multiple of a model's size, if that is more
DEFAULT_ATOL = DEFAULT_RTOL = 1e-4

StrPath = str | os.PathLike[str]


class Scope(IntEnum):
    RUN = 0  # a suite sets it for all its models at once
    ANY_MODEL = 1  # a suite may set it for some models, and a hunt takes it
    ONE_MODEL = 2  # it describes a particular model, so a hunt does not take it


@dataclass(frozen=True)
class Option:
    name: str  # the keyword of `check`, and the key in a suite
    flag: str  # without its dashes
    metavar: str
    help: str
    kind: Kind
    scope: Scope
    is_optional: bool  # it may be None

    def checked(self, value: Any) -> Any:
        """Returns the value in the form that `Options` holds. Raises UsageError."""
        if self.kind.form is not Form.TABLE:
            return None if value is None and self.is_optional else self._checked(self.name, value)
        entries: dict[str, Any] = {}
        for key, item in value.items():
            item = self._checked(f"{self.name}.{key}", item)
            # {"litert": {"threads": 4}} is {"litert.threads": 4}.
            entries |= (
                {f"{key}.{name}": part for name, part in item.items()}
                if isinstance(item, dict)
                else {str(key): item}
            )
        return entries

    def _checked(self, name: str, value: Any) -> Any:
        try:
            return self.kind.check(value)
        except ValueError as error:
            raise UsageError(f"{name} {error}") from None

    def anchored(self, value: Any, folder: StrPath) -> Any:
        """Makes the paths in a checked value absolute, taking relative ones from `folder`."""
        if self.kind is kinds.BACKENDS:
            return tuple(spec.anchored(folder) for spec in value)
        if self.kind is kinds.BACKEND:
            return value.anchored(folder)
        return self.kind.move(value, partial(located, folder))

    def files(self, value: Any) -> list[str]:
        """Returns the files that a checked value names."""
        found: list[str] = []
        self.kind.move(value, lambda path: found.append(path) or path)  # type: ignore[func-returns-value]
        return found

    def argparse_settings(self) -> dict[str, Any]:
        """An unset flag is None."""
        if self.kind.form is Form.SWITCH:
            return {"dest": self.name, "help": self.help, "action": "store_true", "default": None}
        parse = self._entry if self.kind.form is Form.TABLE else self.kind.parse
        action = "store" if self.kind.form is Form.ONE else "append"
        return {
            "dest": self.name,
            "help": self.help,
            "metavar": self.metavar,
            "type": parse,
            "choices": self.kind.choices,
            "action": action,
        }

    def _entry(self, text: str) -> tuple[str, Any]:
        """Either side may hold an "=" of its own: free text does, and else the name of an input."""
        is_free_text = self.kind in (kinds.SETTINGS, kinds.REASONS)
        name, equals, value = text.partition("=") if is_free_text else text.rpartition("=")
        try:
            if name and (equals or "[=" in self.metavar):
                return name, self.kind.parse(value if is_free_text else value.strip())
        except ValueError as error:
            if str(error).startswith("must"):
                raise argparse.ArgumentTypeError(f"{text!r} {error}") from None
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {self.metavar}")


def _row(kind: Kind, default: Any, usage: str, help: str, scope: Scope = Scope.ANY_MODEL) -> Any:
    """`usage` is the flag and its value, as `--help` shows them."""
    flag, _, metavar = usage.removeprefix("--").partition(" ")
    option = Option("", flag, metavar, help, kind, scope, default is None)
    if kind.form is Form.TABLE:
        return dataclasses.field(default_factory=dict, metadata={"option": option})
    return dataclasses.field(default=default, metadata={"option": option})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Holds each option in its checked form. docs/usage.md describes each."""

    backends: Sequence[Any] = _row(
        kinds.BACKENDS,
        (),
        "--backend SPEC",
        "NAME, NAME@ENV, FILE.py or FILE.toml; repeatable (default: reference and each installed runtime)",
    )
    backend_options: Mapping[str, Any] = _row(
        kinds.SETTINGS,
        {},
        "--backend-option BACKEND.OPTION=VALUE",
        "such as litert.threads=4; `difftest backends` lists them",
    )
    exact: Any = _row(
        kinds.BACKEND,
        None,
        "--exact BACKEND",
        "that backend, or `expected`, is golden: any differing byte fails the other lane",
    )
    baseline: Any = _row(
        kinds.BACKEND,
        None,
        "--baseline BACKEND",
        "fail only on findings that this backend, which is also run, does not have",
    )
    no_judge: bool = _row(kinds.SWITCH, False, "--no-judge", "compare only the bytes of import paths")
    paths: Sequence[str] | None = _row(
        kinds.NAMES,
        None,
        "--paths LIST",
        "import paths, or `all` (default: copy, no-copy and the runtime's own settings)",
    )
    cases: int | None = _row(
        kinds.whole(0),
        None,
        "--cases N",
        "exactly N generated cases (default: 100, or about 10 s without --seed)",
    )
    budget: float | None = _row(
        kinds.POSITIVE, None, "--budget SECONDS", "the time for one model; what is left out is undecided"
    )
    seed: int | None = _row(
        kinds.whole(0), None, "--seed N", "the same seed gives the same cases (default: fresh)", Scope.RUN
    )
    values: str = _row(
        kinds.one_of(VALUE_KINDS),
        "ordinary",
        "--values KIND",
        f"{' | '.join(VALUE_KINDS)} (default: ordinary)",
    )
    data: Sequence[str] = _row(
        kinds.FILES,
        (),
        "--data FILE|DIR",
        "your own cases: .npy, .npz, images, a folder of them, a recording, ONE's files; repeatable",
        Scope.ONE_MODEL,
    )
    pixels: str | None = _row(
        kinds.one_of(PIXEL_SCALINGS),
        None,
        "--pixels SCALING",
        f"how images and uint8 arrays in --data are scaled: {' | '.join(PIXEL_SCALINGS)}",
        Scope.ONE_MODEL,
    )
    bgr: bool = _row(
        kinds.SWITCH,
        False,
        "--bgr",
        "the model takes BGR: swap red and blue in images and uint8 arrays",
        Scope.ONE_MODEL,
    )
    numbers: str | None = _row(
        kinds.one_of(NUMBER_MEANINGS),
        None,
        "--numbers MEANING",
        "what samples of another type hold for a quantised tensor: real | stored (default: floats are real)",
        Scope.ONE_MODEL,
    )
    against: StrPath | None = _row(
        kinds.file(),
        None,
        "--against MODEL",
        "compare with the model that it was made from, or with a PyTorch program (.pt2)",
        Scope.ONE_MODEL,
    )
    min_sqnr: float | None = _row(
        kinds.NUMBER,
        None,
        "--min-sqnr DB",
        "with --against: the least signal-to-noise ratio of the outputs",
        Scope.ONE_MODEL,
    )
    min_layer_sqnr: float | None = _row(
        kinds.NUMBER,
        None,
        "--min-layer-sqnr DB",
        "with --against: the least signal-to-noise ratio of each layer (default: set by its types)",
        Scope.ONE_MODEL,
    )
    min_top1: float | None = _row(
        kinds.SHARE,
        None,
        "--min-top1 SHARE",
        "with --against: the least share of rows, from 0 to 1, that have the source's top class",
        Scope.ONE_MODEL,
    )
    max_kl: float | None = _row(
        kinds.AMOUNT,
        None,
        "--max-kl X",
        "with --against: the largest mean KL divergence of logits from the source's, in nats",
        Scope.ONE_MODEL,
    )
    no_advice: bool = _row(
        kinds.SWITCH, False, "--no-advice", "with --against: rank no layers to keep in float"
    )
    ptd: StrPath | None = _row(
        kinds.file(".ptd"),
        None,
        "--ptd FILE.ptd",
        "a program's external constants (default: the file beside it)",
        Scope.ONE_MODEL,
    )
    ranges: Mapping[str, tuple[float, float]] = _row(
        kinds.RANGES,
        {},
        "--range INPUT=LOW:HIGH",
        "the values of an input, by name or position",
        Scope.ONE_MODEL,
    )
    shapes: Mapping[str, tuple[int, ...]] = _row(
        kinds.SHAPES,
        {},
        "--shape INPUT=1x3x8",
        "the shape of an input with dynamic dimensions",
        Scope.ONE_MODEL,
    )
    atol: float | None = _row(
        kinds.AMOUNT,
        None,
        "--atol X",
        "the tolerance where there is no error bound (default: 1e-4, or 1 step)",
    )
    rtol: float = _row(kinds.AMOUNT, DEFAULT_RTOL, "--rtol X", "the relative tolerance there (default: 1e-4)")
    precision: Mapping[str, str] = _row(
        kinds.one_of(PRECISIONS, Form.TABLE),
        {},
        "--precision BACKEND=KIND",
        "a lane computes in fp16, bf16, tf32, winograd-fp32, shader-fp32 or shader-fp16",
    )
    bounds: Mapping[str, float] = _row(
        kinds.AMOUNTS, {}, "--bound OPERATOR=ERROR", "replace an operator's error bound"
    )
    known: Mapping[str, str] = _row(
        kinds.REASONS,
        {},
        "--known FINGERPRINT[=REASON]",
        "a finding that does not fail the run; or a name in the catalogue, in which * matches any text",
    )
    timeout: float = _row(
        kinds.POSITIVE, 60.0, "--timeout SECONDS", "for one load or one inference (default: 60)"
    )
    memory_limit: float | None = _row(
        kinds.POSITIVE, None, "--memory-limit MB", "for each process (default: 4096, or 8 times the model)"
    )
    jobs: int | None = _row(
        kinds.whole(1),
        None,
        "--jobs N",
        "processes at work at once (default: the cores available)",
        Scope.RUN,
    )
    strict: bool = _row(
        kinds.SWITCH, False, "--strict", "whatever was not compared or judged in full fails", Scope.RUN
    )
    out: StrPath = _row(
        kinds.file(),
        DEFAULT_OUT,
        "--out DIR",
        "for reproducers and remembered cases (default: ./difftest-out)",
        Scope.RUN,
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, option.checked(getattr(self, name)))
        object.__setattr__(self, "out", Path(self.out).absolute())

    @property
    def job_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.jobs or cores or 1

    def memory_bytes(self, model_bytes: int = 0) -> float:
        """The memory limit of one process."""
        if self.memory_limit:
            return self.memory_limit * 2**20
        return max(DEFAULT_MEMORY_MB * 2**20, MEMORY_PER_MODEL_BYTE * model_bytes)

    @property
    def names_runtimes(self) -> bool:
        """Whether `backends` replaces the default ones. PyTorch does not, since it only runs a source."""
        return any(spec.backend != TORCH for spec in self.backends)

    @property
    def specs(self) -> tuple[tuple[Any, ...], Any, Any]:
        """What chooses the backends: `backends`, `exact` and `baseline`."""
        return tuple(self.backends), self.exact, self.baseline

    @property
    def files(self) -> list[str]:
        """The files and folders that the options name."""
        return [str(path) for name, value in self._given().items() for path in OPTIONS[name].files(value)]

    def anchored(self) -> Options:
        """Returns the same options with absolute paths."""
        return replace(
            self, **{name: OPTIONS[name].anchored(_text(value), "") for name, value in self._given().items()}
        )

    def moved(self, move: Move) -> Options:
        return replace(
            self,
            **{name: OPTIONS[name].kind.move(_text(value), move) for name, value in self._given().items()},
        )

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value != ""}


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


OPTIONS = {
    field.name: replace(field.metadata["option"], name=field.name) for field in dataclasses.fields(Options)
}
BY_FLAG = {option.flag: option for option in OPTIONS.values()}


def given_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of Options that parsed flags have set."""
    given = {name: values[name] for name in OPTIONS if values.get(name) is not None}
    return {
        name: dict(value) if OPTIONS[name].kind.form is Form.TABLE else value for name, value in given.items()
    }
