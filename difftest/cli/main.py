"""The `difftest` command."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from types import FrameType
from typing import NoReturn, TextIO, cast

from ..errors import ON_WINDOWS, DifftestError, InternalError, explaining_no_room, without_numpy_warnings
from .arguments import Parser
from .streams import Guarded, complain

# Each is a module here with `configure(parser)` and `execute(arguments)`.
COMMANDS = {
    "nightly": "check a suite, keep a history of its findings and write a report",
    "report": "merge the reports of shards, or render a JSON report in other formats",
    "hunt": "generate models too, and search a backend for faults",
    "replay": "rerun reproducers; exits 1 while a finding reproduces",
    "bisect": "find the release of a runtime in which a reproducer first fails, or is mended",
    "record": "save cases with one lane's outputs, for --data on another machine",
    "run": "run one case on one lane, with its time and memory",
    "inspect": "show a model's signatures, operators and constants, and which backends accept it",
    "backends": "list the backends and their import paths",
}
_DESCRIPTION = """\
Runs a model through several import paths and runtimes on the same generated inputs, tells rounding
from a bug, and names the lane and the operator at fault.

Exit status: 1 for a mismatch or a crash; else 2 for bad input or if nothing was compared; else 0."""


class _Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def _terminate(number: int, frame: FrameType | None) -> None:
    """Unwinds, which clears workers and temporary files away. A second signal must not cut that short."""
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(other, signal.SIG_IGN)
    raise _Terminated(number)


def command() -> NoReturn:
    """The program. `main` may also be called in a process that goes on."""
    if sys.platform == "win32":
        complain(ON_WINDOWS)
        sys.exit(2)
    for descriptor in range(3):  # or the next file that is opened would take a closed stream's place
        with suppress(OSError):
            os.fstat(descriptor)
            continue
        os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    gc.set_threshold(10_000)  # importing makes many objects and no garbage
    status = main()
    gc.freeze()  # so that the end does not wait for a collection
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # respect nohup
            signal.signal(number, _terminate)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    # The judge's many small sums only lose time to threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    output = Guarded(sys.stdout)
    with redirect_stdout(cast(TextIO, output)), redirect_stderr(cast(TextIO, Guarded(sys.stderr))):
        try:
            status = _status(list(sys.argv[1:] if arguments is None else arguments))
            output.flush()
            if output.problem and status <= 2:
                complain(f"standard output could not be written: {output.problem}")
                return 2
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
    return status


def _status(arguments: list[str]) -> int:
    try:
        with explaining_no_room(), without_numpy_warnings():
            return _dispatch(arguments)
    except DifftestError as error:
        complain(str(error))
    except _Terminated as termination:
        with suppress(OSError):
            sys.stdout.flush()
        complain("interrupted")
        return 128 + termination.number
    except BrokenPipeError:
        raise
    except Exception as error:  # Python's own status would be 1, which means that a runtime is wrong
        complain(str(InternalError.of(error)))
    return 2


def _dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] in COMMANDS:
        name = arguments.pop(0)
        parser = Parser(prog=f"difftest {name}", description=COMMANDS[name].capitalize() + ".")
    else:
        name = "check"
        listing = "\n".join(f"  difftest {word:10}{help}" for word, help in COMMANDS.items())
        parser = Parser(
            prog="difftest",
            usage="difftest --model PATH [options]\n       difftest COMMAND ...",
            description=_DESCRIPTION,
            epilog=f"other commands, each with its own --help:\n{listing}",
        )
    module = importlib.import_module(f".{name}", __package__)
    module.configure(parser)
    status: int = module.execute(parser.parse_args(arguments))
    return status
