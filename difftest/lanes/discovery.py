"""From what the user names to the backends that are meant."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..errors import UsageError, did_you_mean
from ..formats.table import FORMATS
from ..options import TORCH
from ..processes.child import Child, Death, Limits
from ..specs import Spec
from . import emulation, environments
from .command import TARGET_PREFIX
from .command_file import read_commands
from .script_modules import own_modules
from .worker import describe, import_backend

ENTRY_POINTS = "difftest.backends"
REFERENCE = "reference"
EXPECTED = "expected"  # the lane of recorded outputs
STARTUP_SECONDS = 120.0
_OWN_PACKAGE = "difftest_interpreters."


@dataclass(frozen=True)
class PathSpec:
    """See `ImportPath`."""

    description: str
    script: str
    kernels: str
    formats: tuple[str, ...]
    layout: str
    copies: bool
    caches: bool
    is_default: bool = False
    optimization: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    threads: int = 0
    base: str = ""


@dataclass(frozen=True)
class BackendSpec:
    """What the harness knows of a backend. See `Backend` for most fields."""

    name: str
    target: str  # for `import_backend`
    description: str
    formats: tuple[str, ...]
    paths: Mapping[str, PathSpec]
    module: str
    distribution: str
    version: str | None  # None: its runtime is not installed
    is_default: bool
    runs_signatures: bool
    conversions: Mapping[str, str]
    option_help: Mapping[str, str]
    install: tuple[str, ...]
    default_version: str = ""
    keeps_state: bool = True
    static_shapes: bool = False
    remedies: Mapping[str, str] = field(default_factory=dict)
    verifier: str = ""
    install_advice: str = ""
    needs_gpu: bool = False
    shares_module: bool = False
    has_threads: bool = False
    may_have_threads: bool = False
    is_thread_safe: bool = False
    serial_because: str = ""
    is_npm: bool = False
    runtime: str = ""
    operators: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    hands_over_outputs: bool = False
    cpu: str = ""  # an emulated one
    python: str = sys.executable
    file: str = ""  # the absolute path of a script or of a command backend
    # The files of the modules that a script imports from its own folder: absolute paths, by relative ones.
    modules: Mapping[str, str] = field(default_factory=dict)
    environment: str | None = None  # a version, or the path of an environment
    options: Mapping[str, str] = field(default_factory=dict)
    is_golden: bool = False  # `--exact` names it
    is_baseline: bool = False  # `--baseline` does

    def takes_option(self, name: str) -> bool:
        return any(name == known or fnmatchcase(name, known) for known in self.option_help)

    @property
    def slowdown(self) -> int:
        return emulation.SLOWDOWN if self.cpu else 1

    @property
    def set_up_command(self) -> str:
        """How to get its processor on any Linux machine, if that is not the plain CPU."""
        install = f"difftest backends install {self.name.partition('@')[0]}=={self.version}"
        return f"{install} --cpu {self.cpu}" if self.cpu else install * self.needs_gpu

    @property
    def is_source(self) -> bool:
        """Whether it runs only the model that `--against` names."""
        return self.name.partition("@")[0] == TORCH and not self.file

    @property
    def is_script(self) -> bool:
        return self.file.endswith(".py")

    @property
    def is_command(self) -> bool:
        return self.target.startswith(TARGET_PREFIX)

    @property
    def spec(self) -> Spec:
        """The spec that gives this backend again, from any folder."""
        return Spec(self.file or self.name.partition("@")[0], self.environment).anchored()

    @property
    def has_runtime_of_its_own(self) -> bool:
        return self.name != REFERENCE and bool(self.module and self.distribution)

    @property
    def install_hint(self) -> str:
        apart = f"`difftest backends install {self.name}`"
        if self.name in _extras():
            return f"install it with `pip install 'model-difftest[{self.name}]'` or {apart}"
        if self.install or self.is_npm:  # a plain pip install would bring something else
            return f"install it with {apart}"
        return f"install it with `pip install {self.distribution}` or {apart}"


def _extras() -> list[str]:
    try:
        return metadata.metadata("model-difftest").get_all("Provides-Extra") or []
    except metadata.PackageNotFoundError:
        return []


def _spec(name: str, target: str, facts: dict[str, Any]) -> BackendSpec:
    paths = {path: PathSpec(**details) for path, details in facts.pop("paths").items()}
    return BackendSpec(name, target, paths=paths, **facts)


@cache
def registered() -> dict[str, str]:
    """Each backend's name and target, the reference first."""
    points = sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda p: (p.name != REFERENCE, p.name))
    return {point.name: point.value for point in points}


@cache
def _described(name: str) -> BackendSpec | str:
    """A registered backend, or why it cannot be used."""
    target = registered()[name]
    if target.startswith(_OWN_PACKAGE):
        try:
            return _spec(name, target, describe(import_backend(target)))
        except (ImportError, AttributeError) as error:
            return f"backend {name} ({target}) is broken: {error}"
    # Another package's module may load its runtime, or die, as it is imported.
    with tempfile.TemporaryDirectory(prefix="difftest-") as scratch:
        facts = describe_in_worker(target, Path(scratch))
    return (
        f"backend {name} ({target}) is broken: {facts}"
        if isinstance(facts, str)
        else _spec(name, target, facts)
    )


def describe_in_worker(
    target: str, scratch: Path, python: str = sys.executable, method: str = "describe"
) -> dict[str, Any] | str:
    """The backend's facts, or why it does not import."""
    try:
        child = Child("difftest.lanes.worker", scratch, python)
    except OSError as error:
        return f"{python} could not start: {error.strerror}"
    try:
        started, problem = child.call(Limits(STARTUP_SECONDS), "start", target)
        answer: dict[str, Any] | str = child.call(Limits(STARTUP_SECONDS), method) if started else problem
    except Death as death:
        last_words = "".join(f" ({line.strip()[:200]})" for line in death.log.splitlines()[-1:])
        return f"it {death.cause} while it was imported{last_words}"
    finally:
        child.close()
    return answer


def registered_backends() -> list[BackendSpec]:
    """All but the broken ones, whether or not their runtime is installed."""
    return [_placed(item) for item in map(_described, registered()) if isinstance(item, BackendSpec)]


def _placed(backend: BackendSpec) -> BackendSpec:
    """Where this Python lacks the runtime, the environment of `difftest backends install NAME` serves."""
    made = environments.default(backend.distribution) if backend.version is None else None
    return _moved_to(backend, made.python, made.version) if made else backend


def broken_backends() -> list[str]:
    """A sentence on each registered backend that does not import."""
    return [item for item in map(_described, registered()) if isinstance(item, str)]


def own_runtime(format: str) -> BackendSpec | None:
    """Returns the backend whose own format this is, whether or not it is installed."""
    return next((item for item in registered_backends() if item.name == FORMATS[format].runtime), None)


def registered_backend(name: str) -> BackendSpec:
    backend = _described(name)
    if isinstance(backend, str):
        raise UsageError(backend)
    return _placed(backend)


def resolve(
    specs: Sequence[str | Spec], scratch: Path, exact: Spec | None = None, baseline: Spec | None = None
) -> list[BackendSpec]:
    """Returns the named backends, or the default ones if none is named but PyTorch.

    `exact` and `baseline` are each the name of one of those, or the spec of one more.
    """
    found: dict[str, BackendSpec] = {}

    def add(spec: str | Spec) -> str:
        backend = _resolved(spec if isinstance(spec, Spec) else Spec.parse(str(spec)), scratch)
        same = (at for at in found.values() if at.file and at.spec[:2] == backend.spec[:2])
        backend = next(same, backend)
        for folder in reversed(Path(backend.file).parts[1:-1]):  # tells files of one name apart
            if found.get(backend.name, backend).file != backend.file:
                backend = replace(backend, name=f"{folder}/{backend.name}")
        if found.setdefault(backend.name, backend).file != backend.file:
            raise UsageError(f"{spec}: another backend is called {backend.name}; rename the file")
        return backend.name

    def named_by(spec: Spec) -> str:
        written = "@".join(filter(None, (spec.backend, spec.label)))
        return written if written in found else add(spec)

    for spec in dict.fromkeys(specs):
        add(spec)
    if all(backend.is_source for backend in found.values()):
        found |= {item.name: item for item in _default_backends()}
    if exact and str(exact) != EXPECTED:
        name = named_by(exact)
        found[name] = replace(found[name], is_golden=True)
        if len(found) == 1:
            raise UsageError(f"--exact {name} needs another backend to compare with it")
    if baseline:
        name = named_by(baseline)
        found[name] = replace(found[name], is_baseline=True)
        tested = (at for at in found.values() if not (at.is_baseline or at.is_source or at.name == REFERENCE))
        if name == REFERENCE or not any(tested):
            raise UsageError(f"--baseline {name} must be a runtime, and needs another to compare with it")
    return list(found.values())


def _default_backends() -> list[BackendSpec]:
    return [item for item in registered_backends() if item.is_default and item.version is not None]


def with_options(backends: Sequence[BackendSpec], options: Mapping[str, str]) -> list[BackendSpec]:
    """`options` are by BACKEND.OPTION. `litert.threads` also reaches `litert@ENV`."""
    chosen: dict[str, dict[str, str]] = {backend.name: {} for backend in backends}
    names = {name for backend in backends for name in (backend.name, backend.name.partition("@")[0])}
    for key in sorted(options, key=lambda key: "@" in key):  # so that the more specific one wins
        # A version has dots, and so has a key of ONNX Runtime.
        owners = (name for name in names if key.startswith(f"{name}."))
        owner = max(owners, key=len, default=key.rpartition(".")[0])
        option = key[len(owner) + 1 :]
        if not owner:
            raise UsageError(f"a backend option must be named BACKEND.OPTION, not {key!r}")
        meant = [backend for backend in backends if owner in (backend.name, backend.name.partition("@")[0])]
        if not meant:
            raise UsageError(f"option {key} is for {owner}, but the backends are {', '.join(chosen)}")
        for backend in meant:
            if not backend.takes_option(option):
                known = ", ".join(backend.option_help) or "none"
                raise UsageError(f"backend {owner} has no option {option}; it has {known}")
            chosen[backend.name][option] = options[key]
    return [replace(backend, options=chosen[backend.name]) for backend in backends]


def known_backend(name: str) -> BackendSpec:
    """A registered backend, whether or not its runtime is installed."""
    if name not in registered():
        raise UsageError(
            f"unknown backend {name}{did_you_mean(name, registered()) or '.'} Known here:"
            f" {', '.join(registered())}. To add one,"
            " `pip install` the package that provides it, or name a FILE.py or a FILE.toml"
        )
    return registered_backend(name)


def portable_target(target: str) -> str:
    """For another Python, which has the runtime but not the package that provides the backend."""
    if target.startswith(_OWN_PACKAGE):
        return target
    found = importlib.util.find_spec(target.partition(":")[0].partition(".")[0])
    return f"{target}@{found.origin}" if found and found.has_location else target


def _resolved(spec: Spec, scratch: Path) -> BackendSpec:
    if spec.environment == "":
        raise UsageError(f"{spec}: the @ must be followed by a version or the path of an environment")
    backend = _from_file(spec, scratch) if spec.is_file else _named(spec, scratch)
    if spec.environment is None:
        return backend
    return replace(backend, name=f"{backend.name}@{spec.label}", environment=spec.environment)


def _python_of(spec: Spec) -> str:
    try:
        return environments.python_at(spec.environment) if spec.environment else sys.executable
    except UsageError as error:
        raise UsageError(f"{spec}: {error}") from None


def _named(spec: Spec, scratch: Path) -> BackendSpec:
    backend = known_backend(spec.backend)
    if spec.environment is None:
        if backend.version is None:
            raise UsageError(f"backend {spec} is not installed: {backend.install_hint}")
        return backend
    if not backend.has_runtime_of_its_own:
        raise UsageError(f"{spec}: {backend.name} is part of difftest, and runs in no other environment")
    if spec.names_cpu():
        cpu = spec.environment
        if made := environments.default(emulation.distribution_on(cpu, backend.distribution)):
            return replace(_moved_to(backend, emulation.python_on(cpu, made.python), made.version), cpu=cpu)
        raise UsageError(
            f"{spec} is not installed: run `difftest backends install {backend.name} --cpu {cpu}`"
        )
    if spec.names_version:
        if made := environments.find(backend.distribution, spec.environment):
            return _moved_to(backend, made.python, made.version)
        there = ", ".join(item.version for item in environments.installed(backend.distribution))
        raise UsageError(
            f"{spec} is not installed{f' (only {there})' if there else ''}: run"
            f" `difftest backends install {backend.name}=={spec.environment}`,"
            f" or write {backend.name}@./{spec.environment} for a folder of that name"
        )
    python = _python_of(spec)
    facts = describe_in_worker(portable_target(registered()[backend.name]), scratch, python, "try_runtime")
    if isinstance(facts, str):
        needs = f"it needs NumPy and {backend.distribution}"
        raise UsageError(f"{spec}: {python} cannot run {backend.name}: {facts}; {needs}")
    return _moved_to(backend, python, facts["version"])


def _moved_to(backend: BackendSpec, python: str, version: str) -> BackendSpec:
    return replace(
        backend, target=portable_target(registered()[backend.name]), python=python, version=version
    )


def _from_file(spec: Spec, scratch: Path) -> BackendSpec:
    path = Path(spec.anchored().backend)
    kind = "script" if path.suffix.lower() == ".py" else "command"
    if not path.is_file() or path.suffix not in (".py", ".toml"):
        raise UsageError(f"{spec.backend}: no such {kind} backend")
    if path.stem in (REFERENCE, EXPECTED):  # under these names it would be trusted, not judged
        raise UsageError(f"{spec.backend}: the name {path.stem} is reserved; rename the file")
    python, target = _python_of(spec), str(path)
    if kind == "script":
        facts = describe_in_worker(target, scratch, python)
    else:
        target = TARGET_PREFIX + json.dumps(read_commands(path, python))
        facts, python = describe(import_backend(target)), sys.executable
    if isinstance(facts, str):
        raise UsageError(f"{spec}: not a usable script backend: {facts}")
    # Unless a script states a version, the file's content stands for one.
    version = facts["version"] or hashlib.sha256(path.read_bytes()).hexdigest()[:8]
    facts |= {"version": version, "file": str(path), "python": python}
    return _spec(path.stem, target, facts | {"modules": own_modules(path) if kind == "script" else {}})
