"""A finding's folder: everything needed to show it again, anywhere."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..atomic import writing_folder
from ..cases.store import cases_bytes, npz_bytes
from ..conversion.check import Conversion
from ..conversion.on_runtimes import OnRuntimes
from ..errors import UnsupportedError, UsageError
from ..formats.graph import Array
from ..formats.model import require_model
from ..formats.subgraphs import promoted
from ..judge.check import Check, Fault
from ..judge.checks.table import CHECKS
from ..judge.tolerance import Tolerance
from ..judge.violation import Violation
from ..lanes.lane import Lane
from ..lanes.script import SAVED_COPY, SAVED_MODULES
from ..lanes.staging import conversion_for, format_for, stage
from ..processes.child import Limits
from ..records import from_plain, stored_as, to_plain
from ..report.bug_report import bug_report
from ..results import Finding
from ..versions import versions_of
from .script import PORTS, port_names, requirements, standalone_script

FORMAT = 1
MANIFEST = "finding.json"
_CHECKS: tuple[type[Check], ...] = (*CHECKS, Conversion, OnRuntimes)
BY_NAME = {check.name: check for check in _CHECKS}
BY_NAME |= dict.fromkeys(("bias", "context"), BY_NAME["bounds"])  # as stored reproducers may name that check


@dataclass(frozen=True)
class LaneRef:
    backend: str  # as `--backend` takes it
    name: str
    path: str
    options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    """The content of finding.json."""

    finding: Finding
    check: str = field(metadata=stored_as("test"))
    lane: LaneRef
    other: LaneRef | None
    tolerance: Tolerance = field(metadata=stored_as("standard"))
    model: str  # the file in this folder
    source: str  # the user's model
    timeout: float
    memory_bytes: float
    versions: dict[str, str]
    other_model: str = field(default="", metadata=stored_as("twin"))  # the file here that `other` runs
    program: str = ""  # likewise, if that is PyTorch

    def restored(self, lane_for: Callable[[LaneRef], Lane], folder: Path) -> Check:
        """Returns the check that the finding failed, on the lanes that `lane_for` makes."""
        lanes = [lane_for(item) for item in (self.lane, self.other) if item]
        for lane in lanes:
            lane.limits = Limits(self.timeout, self.memory_bytes)
        check = BY_NAME[self.check](lanes[0], self.tolerance, lanes[1] if self.other else None)
        if self.program:
            return replace(check, program=(folder / self.program).absolute())
        return (
            replace(check, other_model=require_model(folder / self.other_model))
            if self.other_model
            else check
        )


def save_reproducer(out: Path, source: str, model_hash: str, fault: Fault, finding: Finding) -> Finding:
    """Returns the finding with its folder."""
    subject = finding.operator.name if finding.operator else finding.kind.value
    words: tuple[str, ...] = (
        Path(source).stem[:60],
        subject.lower()[:40],
        finding.fingerprint[:6] + model_hash[:4],
    )
    if finding.novelty and finding.is_in_baseline:  # a new finding may have the same fingerprint
        words += (finding.novelty.value,)
    target = out / re.sub(r"[^A-Za-z0-9_.-]+", "_", "-".join(words)).lstrip(".-")
    check, found = fault.check, fault.example
    graph, violation = found.model.graph, found.violation
    lanes = list(filter(None, (check.lane, check.other)))
    manifest = Manifest(
        finding,
        check.name,
        _lane_ref(check.lane),
        _lane_ref(check.other) if check.other else None,
        check.tolerance,
        f"model.{found.model.format}",
        Path(source).name,
        check.timeout or check.lane.limits.seconds,
        check.lane.limits.memory_bytes,
        versions_of(lane.backend for lane in lanes) | {"platform": check.lane.processor or "not known"},
        f"against.{check.other_model.graph.format}" if check.other_model else "",
        "against.pt2" if check.program else "",
    )
    with writing_folder(target) as folder:
        found.model.save(folder / manifest.model)
        if check.other_model:
            check.other_model.save(folder / manifest.other_model)
        if check.program:
            shutil.copyfile(check.program, folder / manifest.program)
        entry = check.entry_for_script(violation.cases)
        runnable = promoted(graph, entry) if entry else graph
        names = {}
        for lane in check.script_lanes:
            layout = lane.layout or conversion_for(lane.backend, graph)
            stem = "-".join(filter(None, ("signature" if entry else "model", layout)))
            as_given = stem == "model" and found.model.format in lane.backend.formats
            names[lane] = manifest.model if as_given else f"{stem}.{format_for(lane.backend, graph.format)}"
            if not (folder / names[lane]).exists():
                stage(found.model, entry, lane.backend, lane.layout, folder / stem)
        if check.lane.backend.is_script:
            shutil.copyfile(check.lane.backend.file, folder / SAVED_COPY)
            for name, file in check.lane.backend.modules.items():
                (folder / SAVED_MODULES / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / SAVED_MODULES / name)
        (folder / "inputs.npz").write_bytes(cases_bytes(violation.cases))
        if violation.expected or violation.actual:
            (folder / "expected.npz").write_bytes(
                npz_bytes(_expected_arrays(violation, finding.lane == "expected"))
            )
            (folder / "actual.npz").write_bytes(npz_bytes(_numbered("output", violation.actual)))
        script = standalone_script(check, violation, graph, runnable, names)
        texts = {
            "repro.py": script,
            "README.md": bug_report(
                finding,
                manifest.source,
                graph,
                violation.cases,
                manifest.versions,
                requirements(script, check, graph),
                check.lane.backend.set_up_command,
            ),
            MANIFEST: json.dumps({"format": FORMAT, **to_plain(manifest)}, indent=1),
        }
        if PORTS in texts["repro.py"]:
            texts[PORTS] = json.dumps(port_names(runnable))
        for name, text in texts.items():
            (folder / name).write_text(text, "utf-8", "backslashreplace")
    return replace(finding, repro=str(target))


def load_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise UnsupportedError(f"this release reads reproducers of format {FORMAT} only")
        manifest = from_plain(Manifest, data)
        if manifest.check not in BY_NAME:
            raise UnsupportedError(f"this release has no check called {manifest.check!r}")
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder}: not a reproducer: it has no {MANIFEST}") from None
    except (OSError, ValueError, UnsupportedError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if any(Path(name).name != name for name in (manifest.model, manifest.other_model, manifest.program)):
        raise UsageError(f"{path}: its model lies outside the folder")
    return manifest


def _lane_ref(lane: Lane) -> LaneRef:
    backend = lane.backend
    return LaneRef(str(backend.spec), backend.name, lane.path, dict(backend.options))


def _numbered(key: str, values: tuple[Array, ...] | list[Array]) -> dict[str, Array]:
    return {f"{key}_{position}": value for position, value in enumerate(values)}


def _expected_arrays(violation: Violation, recorded_is_wrong: bool) -> dict[str, Array]:
    """Where a recording is at fault, the script shows that a sound lane disagrees with it."""
    allowed = [np.where(item.undefined, np.inf, item.allowed) for item in violation.expectations]
    if recorded_is_wrong:
        stored = list(violation.actual)
        exact = [value if value.dtype.kind in "Sc" else value.astype(np.float64) for value in stored]
    else:
        stored, exact = list(violation.expected), [item.exact for item in violation.expectations]
    noise = {
        f"noise_{at}": item.noise for at, item in enumerate(violation.expectations) if item.noise is not None
    }
    return _numbered("output", stored) | _numbered("exact", exact) | _numbered("allowed", allowed) | noise
