"""`python -m models.findings [PATTERN...]` rebuilds and reruns defects. Exits 1 if one fails to show."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from difftest import UsageError, build
from difftest.atomic import write_file
from difftest.lanes.discovery import resolve
from difftest.results import Finding, backend_of

from . import Defect, defects
from ._page import page

PAGE = Path(__file__).parents[2] / "docs" / "findings.md"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m models.findings", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", metavar="PATTERN", help="of names, as in 'onert-*'; default: all"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="keep the reproducers here")
    parser.add_argument("--known", action="store_true", help="only print them as flags for `difftest hunt`")
    parser.add_argument("--page", action="store_true", help="rerun all, and rewrite docs/findings.md")
    given = parser.parse_args(arguments)
    patterns = given.patterns if given.patterns and not given.page else ["*"]
    chosen = [item for name, item in defects().items() if any(fnmatch(name, pattern) for pattern in patterns)]
    if not chosen:
        parser.error(f"no defect is called {patterns[0]}")
    if given.known:
        print(*(f"--known={fingerprint}={item.name}" for item in chosen for fingerprint in item.fingerprints))
        return 0
    shown, runnable = 0, [item for item in chosen if item.processor.is_here]
    with tempfile.TemporaryDirectory() as scratch:
        for item in chosen:
            if not item.processor.is_here:
                print(f"{item.name}: NOT RUN: it needs a CPU with {item.processor.name}", flush=True)
                continue
            try:
                finding = rerun(item, given.out or Path(scratch, item.name))
                shown += 1
                print(f"{item.name}: {finding.summary} [{finding.fingerprint}]", flush=True)
            except UsageError as error:
                print(f"{item.name}: DOES NOT SHOW: {error}", flush=True)
        print(f"{shown} of {len(chosen)} defects show; {len(chosen) - len(runnable)} need another CPU")
        if given.page and shown == len(runnable):
            backends = resolve(sorted({item.backend for item in chosen}), Path(scratch))
            write_file(PAGE, page(chosen, {item.name: str(item.version) for item in backends}))
    return int(not runnable or shown < len(runnable))


def rerun(item: Defect, out: Path) -> Finding:
    """The finding, whose own script must fail too. Raises UsageError otherwise."""
    model, inputs = item.make()
    options: dict[str, Any] = {
        "backends": ["reference", item.backend],
        "paths": "copy",
        "seed": 1,
        "timeout": 20,
    } | item.options
    result = build.check_model(model, inputs, out=out, **options)
    (checked,) = result.models
    for finding in checked.findings:
        operator = finding.operator and finding.operator.name
        if (backend_of(finding.lane), operator) == (item.backend, item.operator):
            (backend,) = resolve([item.backend], out)
            command = [backend.python, str(Path(finding.repro, "repro.py"))]
            if subprocess.run(command, capture_output=True, check=False).returncode == 0:
                raise UsageError("its stand-alone script passes")
            return finding
    raise UsageError(
        " ".join([checked.verdict, checked.reason, *(other.summary for other in checked.findings)])
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
