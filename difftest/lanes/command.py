"""A user's commands as a backend. Its settings are those that command_file.py has read and checked."""

from __future__ import annotations

import contextlib
import json
import pprint
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .backend import Backend, ImportPath, Refusal, Session, Source
from .command_runner import PENDING_SUFFIX, Killed, Runner, Unsupported

_CLEANUP_SECONDS = 15
TARGET_PREFIX = "commands="  # then the settings, as JSON

_SCRIPT = """\
from difftest.lanes.command_runner import Runner

SETTINGS = {settings}


def load(path):
    import atexit

    settings = {{**SETTINGS, "values": {{**SETTINGS["values"], **OPTIONS}}}}
    runner = Runner(settings, path, INPUT_PORTS, OUTPUT_PORTS)
    atexit.register(runner.close)
    return runner.run
"""


class Fatal(BaseException):
    """A command died of a signal. The worker dies of the same, once it has cleaned up."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except Killed as error:
        print(error, flush=True)
        raise Fatal(error.number) from None
    except Unsupported as error:
        raise Refusal(str(error)) from None


class _CommandSession(Session):
    def __init__(self, settings: Mapping[str, Any], source: Source) -> None:
        interface = source.interfaces[0]
        inputs, outputs = (
            [(port.dtype, port.shape) for port in ports] for ports in (interface.inputs, interface.outputs)
        )
        chosen = {**settings, "values": {**settings["values"], **source.options}}
        with _translated():
            self._runner = Runner(chosen, source.path, inputs, outputs)

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        with _translated():
            return self._runner.run(inputs)

    def close(self) -> None:
        self._runner.close()


def command_backend(file: Mapping[str, Any]) -> Backend:
    paths = {
        name: ImportPath(
            partial(_CommandSession, settings),
            f"its commands for {name}",
            _SCRIPT.format(settings=pprint.pformat(settings, width=100, sort_dicts=False)),
        )
        for name, settings in file["paths"].items()
    }
    return Backend(
        file["description"],
        tuple(file["formats"]),
        paths,
        module="",
        distribution="",
        option_help={name: f"default: {value}" for name, value in file["options"].items()},
        keeps_state=False,
        serial_because="its commands run in processes of their own, which share nothing",
    )


def finish_cleanups(scratch: Path, pid: int) -> None:
    """Runs the clean-up of each model that a worker had loaded when it was killed."""
    for record in scratch.glob(f"{pid}-*{PENDING_SUFFIX}"):
        with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):  # the device may be gone
            templates, values = json.loads(record.read_bytes())
            record.unlink()
            for template in templates:
                subprocess.run(
                    [word.format_map(values) for word in template],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd=values["here"],
                    timeout=_CLEANUP_SECONDS,
                    start_new_session=True,
                    check=False,
                )
            shutil.rmtree(values["work"], ignore_errors=True)
