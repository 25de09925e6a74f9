"""`python -m models.findings [PATTERN...]` rebuilds and reruns the catalogue.

Exits 1 if an entry fails to show.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from difftest import UsageError, build
from difftest.atomic import write_file
from difftest.formats.graph import Graph
from difftest.lanes.discovery import resolve
from difftest.lanes.installing import install
from difftest.results import Finding
from difftest.specs import Spec

from . import Showing, showings
from ._page import page

PAGE = Path(__file__).parents[2] / "docs" / "findings.md"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m models.findings", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", metavar="PATTERN", help="of names, as in 'onert-*'; default: all"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="keep the reproducers here")
    parser.add_argument("--known", action="store_true", help="only print them as flags for `difftest hunt`")
    parser.add_argument("--page", action="store_true", help="only rewrite docs/findings.md")
    parser.add_argument("--suite", metavar="DIR", type=Path, help="only write them there, with a suite.toml")
    given = parser.parse_args(arguments)
    chosen = [
        item for name, item in showings().items() if any(fnmatch(name, it) for it in given.patterns or "*")
    ]
    if not chosen:
        parser.error(f"no entry is called {given.patterns[0]}")
    if given.known:
        print(*(f"--known={item.entry.name}" for item in chosen))
        return 0
    if given.page:
        write_file(PAGE, page(list(showings().values())))
        return 0
    runnable = [item for item in chosen if item.backend]
    for backend in sorted({str(item.backend) for item in runnable}):
        _set_up(backend)
    if given.suite:
        write_suite(runnable, given.suite)
        return 0
    shown = 0
    with tempfile.TemporaryDirectory() as scratch:
        for item in runnable:
            try:
                finding = rerun(item, given.out or Path(scratch, item.entry.name))
                shown += 1
                print(f"{item.entry.name}: {finding.summary} [{finding.fingerprint}]", flush=True)
            except UsageError as error:
                print(f"{item.entry.name}: DOES NOT SHOW: {error}", flush=True)
    print(f"{shown} of {len(chosen)} entries show; {len(chosen) - len(runnable)} need another CPU")
    return int(not runnable or shown < len(runnable))


def _set_up(backend: str) -> None:
    name, _, cpu = backend.partition("@")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            is_ready = not resolve([backend], Path(scratch))[0].needs_gpu
    except UsageError:
        is_ready = False
    if not is_ready:
        install(*((backend,) if Spec.parse(backend).names_version else (name, cpu)))


def write_suite(chosen: Sequence[Showing], folder: Path) -> None:
    """A nightly run of it passes while it finds only known causes, and its page says which are fixed."""
    folder.mkdir(parents=True, exist_ok=True)
    names, tables = [], []
    for item in chosen:
        model, inputs = item.make()
        graph = model if isinstance(model, Graph) else model.graph()
        names.append(build.save(graph, folder / f"{item.entry.name}.{graph.format}").name)
        settings = {"models": names[-1:]} | item.settings
        if inputs is not None:
            np.savez(folder / f"{item.entry.name}.io.npz", *inputs)
            settings = {"cases": 0} | settings
        tables += [
            "",
            "[[override]]",
            *(line for key, value in settings.items() for line in _toml(key, value)),
        ]
    head = ["format = 1", "seed = 1", f"models = {json.dumps(names)}", 'known."*" = "it is in the catalogue"']
    head.append("publish_data = true")
    write_file(folder / "suite.toml", "\n".join([*head, *tables, ""]))


def _toml(key: str, value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}.{json.dumps(name)} = {json.dumps(item)}" for name, item in value.items()]
    return [f"{key} = {json.dumps(value)}"]


def rerun(item: Showing, out: Path) -> Finding:
    """Returns the finding, whose own script must fail too, and whose workaround must pass.

    Raises UsageError.
    """
    entry, (model, inputs) = item.entry, item.make()
    (checked,) = build.check_model(model, inputs, out=out, seed=1, **item.settings).models
    own = (found for found in checked.findings if found.defect and found.defect.name == entry.name)
    if (finding := next(own, None)) is None:
        others = (
            f"{other.summary} {other.defect.name if other.defect else ''}" for other in checked.findings
        )
        raise UsageError(" ".join([checked.verdict, checked.reason, *others]))
    if bool(finding.listed_cause) != item.is_certain:
        raise UsageError("its finding only may be this entry" if item.is_certain else "its row says may be")
    (backend,) = resolve([str(item.backend)], out)
    script = [backend.python, os.path.join(finding.repro, "repro.py")]
    if (status := subprocess.run(script, capture_output=True, check=False).returncode) in (0, 2):
        raise UsageError(f"its stand-alone script exits with {status}")
    for changes in _workarounds(item):
        settings = item.settings | changes
        (mended,) = build.check_model(model, inputs, out=out, seed=1, **settings).models
        if mended.verdict not in ("identical", "rounding"):
            raise UsageError(f"with its workaround it is {mended.verdict}")
    return finding


def _workarounds(item: Showing) -> Iterator[dict[str, Any]]:
    """Yields each part of the entry's workaround, as changes to the settings of its check."""
    backend, option, path, _ = item.entry.workaround
    if backend:
        yield {"backends": ["reference", backend]}
    if option:
        yield {"backend_options": dict([f"{item.entry.backend}.{option}".split("=")])}
    if path and item.entry.signature:  # without one, the finding is certain only if the path has mended it
        yield {"paths": path}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
