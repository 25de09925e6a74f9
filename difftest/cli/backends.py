"""`difftest backends`."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..errors import UsageError
from ..specs import CPUS

if TYPE_CHECKING:
    from ..lanes.discovery import BackendSpec


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["install"], help="make an environment for each runtime that follows"
    )
    parser.add_argument(
        "requests", nargs="*", metavar="NAME[==VERSION]", help="litert==2.3.0 gives --backend litert@2.3.0"
    )
    parser.add_argument(
        "--cpu", choices=CPUS, default="", help="install it for an emulated CPU, as --backend NAME@CPU"
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.action:
        _install(arguments.requests, arguments.cpu)
    else:
        print("\n\n".join(_sections()))
    return 0


def _install(requests: Sequence[str], cpu: str) -> None:
    from ..lanes.discovery import registered_backend
    from ..lanes.installing import install
    from ..report.text import printable

    if not requests:
        raise UsageError("install needs a backend, as in `difftest backends install litert==2.3.0`")
    for request in requests:
        name, made = install(request, cpu)
        own = registered_backend(name)
        is_plain = own.python == made.python or (own.needs_gpu and own.version == made.version)
        plain = f" or --backend {name}" * (is_plain and not cpu)
        print(
            printable(f"installed in {made.folder}; use it as --backend {name}@{cpu or made.version}{plain}")
        )


def _sections() -> Iterator[str]:
    from ..lanes.discovery import broken_backends, registered_backends
    from ..report.terminal import table
    from ..report.text import printable

    backends = registered_backends()
    rows = [
        (
            backend.name + " *" * (backend.is_default and backend.version is not None),
            backend.version or "missing",
            ", ".join(backend.formats),
            backend.description,
        )
        for backend in backends
    ]
    notes = [
        printable(f"{item.name} is missing: {item.install_hint}") for item in backends if item.version is None
    ]
    yield "\n".join(
        [table(rows, ("backend", "version", "formats", "")), "* used when no --backend is given", *notes]
    )
    own, shared = _paths(backends)
    for headers, listed in (
        (("lane", "how the constants reach the runtime"), own),
        (("with --paths all", "", "backends"), shared),
        (("--backend-option BACKEND.", "", "backends"), _options(backends)),
        (("environment", "folder", "also for"), _environments(backends)),
        (("emulated CPU", "", "installed for"), _cpus(backends)),
    ):
        if listed:
            yield table(listed, headers)
    yield from map(printable, broken_backends())


def _paths(backends: Sequence[BackendSpec]) -> tuple[list[tuple[str, ...]], list[tuple[str, ...]]]:
    """The lanes that are a backend's own, and once each the paths that many get from those."""
    own: list[tuple[str, ...]] = []
    shared = defaultdict(list)
    for backend in backends:
        for name, path in backend.paths.items():
            if path.layout or path.environment or path.base or name == "scrubbed":
                shared[name, path.description].append(backend.name)
            else:
                own.append((f"{backend.name}:{name}", path.description))
    return own, [(*path, _some_of(names, backends)) for path, names in shared.items()]


def _some_of(names: Sequence[str], backends: Sequence[BackendSpec]) -> str:
    others = [backend.name for backend in backends if backend.name not in names]
    if len(others) >= len(names):
        return ", ".join(names)
    return f"all but {', '.join(others)}" if others else "all"


def _options(backends: Sequence[BackendSpec]) -> list[tuple[str, ...]]:
    takers = defaultdict(list)
    for backend in backends:
        for option in backend.option_help.items():
            takers[option].append(backend.name)
    return [(*option, ", ".join(names)) for option, names in takers.items()]


def _environments(backends: Sequence[BackendSpec]) -> list[tuple[str, ...]]:
    from ..lanes.environments import installed

    sharing = defaultdict(list)
    for backend in backends:
        sharing[backend.distribution].append(backend)
    return [
        (
            f"{first.name}@{made.version}",
            str(made.folder),
            ", ".join([f"plain {first.name}"] * (first.python == made.python) + [item.name for item in rest]),
        )
        for distribution, (first, *rest) in sharing.items()
        for made in installed(distribution)
    ]


def _cpus(backends: Sequence[BackendSpec]) -> list[tuple[str, ...]]:
    from ..lanes.emulation import distribution_on
    from ..lanes.environments import default

    def installed(cpu: str) -> str:
        return ", ".join(
            item.name
            for item in backends
            if not item.needs_gpu and default(distribution_on(cpu, item.distribution))
        )

    return [(name, cpu.description, installed(name)) for name, cpu in CPUS.items()]
