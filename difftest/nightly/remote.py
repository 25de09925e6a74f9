"""What runs inside a Dask worker. It only passes jobs to checker processes, one for each busy thread."""

from __future__ import annotations

import contextlib
import socket
import sys
import threading
from dataclasses import dataclass, field

from ..lanes.pool import scratch_folder
from ..processes.child import Child, Death, Limits
from ..versions import installed_version

# Idle checkers expire, because a caller that is killed cannot say that its run is over.
_IDLE_SECONDS = 120.0


class _Checker:
    def __init__(self) -> None:
        with contextlib.ExitStack() as resources:
            self.scratch = resources.enter_context(scratch_folder())
            self.child = Child("difftest.nightly.remote_checker", self.scratch)
            resources.callback(self.child.close)
            self.close = resources.pop_all().close


@dataclass
class _Run:
    """The checker processes of one run. Each run starts its own, so it sees the runtimes installed now."""

    idle: list[_Checker] = field(default_factory=list)
    busy: list[_Checker] = field(default_factory=list)
    expiry: threading.Timer | None = None


_runs: dict[str, _Run] = {}
_lock = threading.Lock()


def release() -> str:
    return installed_version("model-difftest")


def check(run_name: str, callers_release: str, remote_job: bytes) -> tuple[str, bytes | str]:
    """Checks one job, and returns ("reply", a pickled Reply), ("died", how) or ("refused", why)."""
    if release() != callers_release:
        return "refused", f"{socket.gethostname()} has difftest {release()}, not {callers_release}"
    with _lock:
        run = _runs.setdefault(run_name, _Run())
        if run.expiry:
            run.expiry.cancel()
        checker = run.idle.pop() if run.idle else _Checker()
        run.busy.append(checker)
    answer = None
    try:
        answer = checker.child.call(Limits(), "check", remote_job, checker.scratch, sys.path)
    except Death as death:
        return "died", death.cause
    finally:
        _put_back(run_name, run, checker, is_sound=isinstance(answer, bytes))
    return (
        ("reply", answer) if isinstance(answer, bytes) else ("refused", f"{socket.gethostname()}: {answer}")
    )


def _put_back(run_name: str, run: _Run, checker: _Checker, is_sound: bool) -> None:
    with _lock:
        run.busy.remove(checker)
        is_current = _runs.get(run_name) is run
        if is_current and not run.busy:
            run.expiry = threading.Timer(_IDLE_SECONDS, end, (run_name, True))
            run.expiry.daemon = True
            run.expiry.start()
        if is_current and is_sound:
            run.idle.append(checker)
            return
    checker.close()


def end(run_name: str, only_if_idle: bool = False) -> None:
    with _lock:
        run = _runs.get(run_name)
        if run is None or (only_if_idle and run.busy):
            return
        del _runs[run_name]
        if run.expiry:
            run.expiry.cancel()
        for checker in run.busy:  # the thread that is using a busy checker closes it
            checker.child.kill_with_descendants()
    for checker in run.idle:
        checker.close()
