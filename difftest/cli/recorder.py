"""Runs models on one lane, and saves the cases with their outputs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from ..atomic import is_stream, require_writable, write_file
from ..cases.case import Case
from ..cases.generation import case_source
from ..cases.recorded_search import load_named
from ..cases.recording import Header, RecordingWriter, content_hash, read_header
from ..cases.schedule import as_run, sequences
from ..errors import DifftestError, UnsupportedError, UsageError
from ..formats.graph import Graph
from ..formats.model import require_model
from ..formats.search import find_models
from ..judge.error_propagation import is_valid
from ..lanes.discovery import REFERENCE, BackendSpec
from ..lanes.lane import Lane, Loaded
from ..lanes.outcome import Failure, FailureKind
from ..lanes.pool import Pool, scratch_folder
from ..lanes.staging import format_for
from ..options import DEFAULT_CASES, Options
from ..report.text import printable
from ..runner.job import limits_for
from ..runner.run import backends_for, fresh_seed
from ..versions import versions_of
from .streams import complain

_FAILED, _INCOMPLETE = 1, 2


def record(patterns: Sequence[str], path: str, options: Options) -> int:
    """Exit status: 1 if the lane died or failed on a valid case; else 2 if anything was not recorded."""
    out = Path(options.out)
    found = find_models(patterns, out, options.memory_limit)
    if _is_file(out):
        if len(found) > 1:
            raise UsageError(f"{out}: one file cannot hold {len(found)} models; give --out a folder")
        _require_replaceable(out)
    require_writable(out.parent if _is_file(out) else out, out)
    options = replace(options, seed=fresh_seed() if options.seed is None else options.seed)
    statuses = set()
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        backends = backends_for(options, scratch)
        print(f"seed {options.seed}", flush=True)
        for file, problem in found.items():
            try:
                if problem:
                    raise UsageError(f"{file}: {problem}")
                statuses.add(_record_model(file, backends, path, options, pool, found))
            except DifftestError as error:
                complain(str(error) if isinstance(error, UsageError) else f"{file}: {error}")
                statuses.add(_INCOMPLETE)
    return min(statuses - {0}, default=0)


def _is_file(out: Path) -> bool:
    return out.suffix.lower() == ".npz" and not os.path.isdir(out)


def _require_replaceable(target: Path) -> None:
    if not os.path.exists(target) or is_stream(target):
        return
    try:
        is_recording = read_header(target) is not None
    except UsageError:
        is_recording = False
    if not is_recording:
        raise UsageError(f"{target}: it exists and is no readable recording, so it is not replaced")


def _lane(backends: Sequence[BackendSpec], path: str, format: str, pool: Pool) -> Lane:
    refusals = []
    for backend in sorted(backends, key=lambda backend: backend.name == REFERENCE):
        try:
            format_for(backend, format)
        except UnsupportedError as error:
            refusals.append(error)
            continue
        usable = [name for name, spec in backend.paths.items() if format in (spec.formats or [format])]
        if path and path not in usable:
            raise UnsupportedError(f"{backend.name} has no import path {path}; it has {', '.join(usable)}")
        return pool.lane(backend, path or usable[0])
    raise refusals[0]


def _cases(file: str, graph: Graph, lane: Lane, options: Options, run: Collection[str]) -> Iterable[Case]:
    assert options.seed is not None
    given = load_named(Path(file), graph, options, run)
    source = case_source(
        graph, seed=options.seed, values=options.values, ranges=options.ranges, shapes=options.shapes
    )
    if source.unmatched:
        raise UnsupportedError(f"no input is called {min(source.unmatched)}")
    for warning in (*given.warnings, *source.warnings):
        complain(f"{file}: {warning}")
    generated = islice(source, DEFAULT_CASES if options.cases is None else options.cases)
    return as_run(chain(given.cases, generated), lane.backend.runs_signatures, options.values == "extreme")


def _record_model(
    file: str, backends: Sequence[BackendSpec], path: str, options: Options, pool: Pool, run: Collection[str]
) -> int:
    assert options.seed is not None
    model = require_model(file, memory_limit=options.memory_limit)
    lane = _lane(backends, path, model.graph.format, pool)
    lane.limits = limits_for(options, model.size)
    header = Header(
        Path(file).name,
        content_hash(model),
        lane.name,
        options.values,
        options.seed,
        versions_of([lane.backend]),
        dict(lane.backend.options),
    )
    target = _target(Path(options.out), header)
    _require_replaceable(target)
    cases = _cases(file, model.graph, lane, options, run)
    session = _Session()
    try:
        with lane.open(model) as loaded:
            session.run(loaded, cases)
    except KeyboardInterrupt:
        if session.is_consistent:
            session.problem = "it was interrupted"
            _save(file, target, header, session)
        raise
    finally:
        lane.retire()  # so that one model cannot damage the recording of the next
    _save(file, target, header, session)
    if session.problem:
        complain(f"{file}: {session.problem}")
    elif not session.recorded:
        raise UnsupportedError("there is no case to record")
    return session.status or (0 if session.recorded else _INCOMPLETE)


def _target(out: Path, header: Header) -> Path:
    if _is_file(out):
        return out
    name = f"{Path(header.model).stem[:80]}-{header.sha256[:8]}-{header.lane[-80:]}"
    return out / (re.sub(r"[^A-Za-z0-9_.@-]+", "_", name).lstrip(".") + ".npz")


def _save(file: str, target: Path, header: Header, session: _Session) -> None:
    with session.writer.finish(replace(header, problem=session.problem)) as content:
        if not session.recorded:
            return
        write_file(target, content)
        cases = f"{session.recorded} case{'s' * (session.recorded != 1)}"
        print(printable(f"{file}: {cases} of {header.lane} saved in {target}"), flush=True)


class _Session:
    """One model's cases on one load."""

    def __init__(self) -> None:
        self.writer = RecordingWriter()
        self.recorded = 0
        self.problem = ""  # the gravest
        self.status = 0
        self.is_consistent = True  # not while a case is half written

    def run(self, loaded: Loaded, cases: Iterable[Case]) -> None:
        name = loaded.lane.name
        for sequence in sequences(cases):
            for place, case in enumerate(sequence):
                # One at a time, since a worker that dies takes the outputs of its whole batch along.
                outcome = loaded.run([case])[0]
                failure, number = outcome.failure, len(self.writer.runs)
                self.is_consistent = False
                self.writer.add(case, None if failure else outcome.outputs)
                self.is_consistent = True
                if failure is None:
                    self.recorded += 1
                    continue
                is_excused = (
                    failure.kind is FailureKind.ERROR
                    and is_valid(loaded.model.graph, sequence[: place + 1]) is False
                )
                self._note(name, failure, " at load" if failure.at_load else f" on case {number}", is_excused)
                if failure.is_death or failure.at_load:
                    return
                break  # the state that the rest of the sequence needs is lost
        if failure := loaded.close():
            self._note(name, failure, "", False)

    def _note(self, lane: str, failure: Failure, when: str, is_excused: bool) -> None:
        if failure.kind is FailureKind.REFUSED:
            status, problem = _INCOMPLETE, f"{lane} refused{when}: {failure.explanation}"
        elif failure.is_death:
            status, problem = _FAILED, f"{lane} {failure.message}{when}"
        else:
            status, problem = 0 if is_excused else _FAILED, f"{lane} raised an error{when}: {failure.message}"
        gravity = (0, _INCOMPLETE, _FAILED).index
        if not self.problem or failure.is_death or gravity(status) > gravity(self.status):
            self.status, self.problem = status, problem
