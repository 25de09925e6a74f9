"""Runs a model through a user's commands.

Reproducers carry this source, so it imports only NumPy and the standard library.
"""

import errno
import json
import math
import mmap
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ports = Sequence[tuple[str, tuple[int, ...]]]  # the dtype and shape that the model declares for each
PENDING_SUFFIX = ".cleanup"
BLOCK_BYTES = 2**16

# A shell on the far side of ssh or adb reports a signal as 128 plus its number, here Linux's.
FAR_SIGNALS = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", 137: "SIGKILL", 139: "SIGSEGV"}


class Unsupported(RuntimeError):
    """The commands cannot take this model or this case."""


class Killed(RuntimeError):
    def __init__(self, program: str, number: int) -> None:
        super().__init__(f"{program} died of signal {number}")
        self.number = number


class Runner:
    """One prepared model. Its commands print to this process's own streams."""

    def __init__(self, settings: Mapping[str, Any], model: str, inputs: Ports, outputs: Ports) -> None:
        self.settings = settings
        self.input_shapes = [shape for _, shape in inputs]
        self.outputs = [(raw_dtype(dtype), shape) for dtype, shape in outputs]
        for dtype, _ in inputs:
            raw_dtype(dtype)
        # ssh and adb hand their arguments to a shell, so no path may need quoting.
        is_plain = re.fullmatch(r"/[\w./-]*", tempfile.gettempdir(), re.ASCII)
        self.work = Path(tempfile.gettempdir() if is_plain else "/tmp", "difftest-" + secrets.token_hex(8))
        self.work.mkdir(0o700)
        staged = self.work / f"model{Path(model).suffix}"
        self.values = {
            **settings["values"],
            "model": staged,
            "model_name": staged.name,
            "work": self.work,
            "id": self.work.name,
            "num_inputs": len(inputs),
            "num_outputs": len(outputs),
        }
        self.runs = 0
        # For the harness to carry out, if it has to kill this process.
        self.pending = Path(tempfile.gettempdir(), f"{os.getpid()}-{self.work.name}{PENDING_SUFFIX}")
        self.pending.write_text(
            json.dumps([settings["cleanup"], {key: str(value) for key, value in self.values.items()}])
        )
        try:
            shutil.copyfile(model, staged)
            for source, name in companions(Path(model)).items():
                if self.work / name == staged:
                    raise Unsupported(f"its external data has the name {name}, which the model gets")
                (self.work / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, self.work / name)
            with unless_full(self.work, []):
                self.execute("prepare", self.values)
        except Exception:
            self.close()
            raise

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        for at, (value, declared) in enumerate(zip(inputs, self.input_shapes, strict=False)):
            if value.shape != declared and not self.settings["dynamic_shapes"]:
                raise Unsupported(
                    f"input {at} is {list(value.shape)}, not {list(declared)} as declared; fix it with"
                    " --shape, or set dynamic_shapes = true if the runner reads its inputs' .shape files"
                )
        # A new name each time, so that no earlier output can pass for this one's, here or on a device.
        self.runs += 1
        case = self.work / f"case{self.runs}"
        case.mkdir()
        try:
            for at, value in enumerate(inputs):
                (case / f"input{at}").write_bytes(value.tobytes())
                (case / f"input{at}.shape").write_text(",".join(map(str, value.shape)))
            values = {
                "case": case,
                "case_id": case.name,
                "num_inputs": len(inputs),
                "input_prefix": case / "input",
                "output_prefix": case / "output",
                "inputs": [str(case / f"input{at}") for at in range(len(inputs))],
                "outputs": [str(case / f"output{at}") for at in range(len(self.outputs))],
            }
            with unless_full(case, [math.prod(shape) * dtype.itemsize for dtype, shape in self.outputs]):
                self.execute("run", self.values | values)
                return [read_output(case / f"output{at}", *port) for at, port in enumerate(self.outputs)]
        finally:
            shutil.rmtree(case, ignore_errors=True)

    def close(self) -> None:
        if self.work.exists():
            for template in self.settings["cleanup"]:
                try:
                    self.call("cleanup", template, self.values)
                except RuntimeError as error:  # no fault of the model's, and the rest may still work
                    print(error, flush=True)
            shutil.rmtree(self.work, ignore_errors=True)
        self.pending.unlink(missing_ok=True)

    def execute(self, stage: str, values: Mapping[str, Any]) -> None:
        for template in self.settings[stage]:
            self.call(stage, template, values)

    def call(self, stage: str, template: Sequence[str], values: Mapping[str, Any]) -> None:
        command: list[str] = []
        for word in template:
            command += values[word[1:-1]] if word in ("{inputs}", "{outputs}") else [word.format_map(values)]
        program = f"its {stage} command ({os.path.basename(command[0])})"
        folder = values["here"] if os.path.isdir(values["here"]) else None
        try:
            status = subprocess.call(command, stdin=subprocess.DEVNULL, cwd=folder)
        except OSError as error:
            raise Unsupported(f"{program} could not start: {error.strerror}") from None
        if status == self.settings["unsupported_status"]:
            raise Unsupported(f"{program} refused the model")
        if status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        if status < 0 or status in FAR_SIGNALS:
            raise Killed(program, -status if status < 0 else signal.Signals[FAR_SIGNALS[status]].value)
        if status:
            raise RuntimeError(f"{program} exited with status {status}")


@contextmanager
def unless_full(folder: Path, output_sizes: Sequence[int]) -> Iterator[None]:
    """If a command fails, tries whether its outputs would have fitted, and raises OSError if not."""
    try:
        yield
    except Unsupported:
        raise
    except RuntimeError:
        folder.mkdir(parents=True, exist_ok=True)  # a command may have removed it
        for at, size in enumerate([*output_sizes, BLOCK_BYTES]):
            if (output := folder / f"output{at}").is_file():
                output.unlink()
            with (folder / f"probe{at}").open("wb") as file:
                file.writelines(bytes(BLOCK_BYTES) for _ in range(0, size, BLOCK_BYTES))
        raise


def companions(model: Path) -> dict[Path, str]:
    """The other files that hold a model's constants, each with the name that it needs beside the copy."""
    found = {model.with_suffix(".ptd"): "model.ptd"} if model.suffix == ".pte" else {}
    if model.suffix == ".onnx":
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            # An entry of a tensor's external_data: its key, and its value's length in one or two bytes.
            for entry in re.finditer(rb"(?s)\n\x08location\x12(?:([\0-\x7f])|(.)(.))", data):
                length = entry[1][0] if entry[1] else entry[2][0] - 128 + 128 * entry[3][0]
                name = os.fsdecode(data[entry.end() : entry.end() + length])
                if not os.path.isabs(name) and ".." not in Path(name).parts:
                    found[model.parent / name] = name
    return {path: name for path, name in found.items() if os.path.isfile(path)}


def raw_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name):
        raise Unsupported(f"{name} tensors have no raw file form")
    return np.dtype(name)


def read_output(file: Path, dtype: np.dtype[Any], declared: tuple[int, ...]) -> NDArray[Any]:
    shape, shape_file = declared, file.with_suffix(".shape")
    if not file.is_file():
        raise RuntimeError(f"its run commands left no file {file.name}")
    if shape_file.exists():
        text = shape_file.read_text("ascii", "replace").strip()
        if not re.fullmatch(r"(\d+(\s*,\s*\d+)*,?)?", text):
            raise RuntimeError(f"{shape_file.name} holds {text[:40]!r}, not sizes such as 1,3,8")
        shape = tuple(map(int, re.findall(r"\d+", text)))
        if shape == (1,) and not declared:  # as luci_eval_driver writes a scalar's
            shape = ()
    size, needed = file.stat().st_size, math.prod(shape) * dtype.itemsize
    if size != needed:
        hint = "" if shape_file.exists() else f", and there is no {shape_file.name}"
        raise RuntimeError(f"{file.name} has {size} bytes, but {dtype}{list(shape)} takes {needed}{hint}")
    try:
        return np.frombuffer(file.read_bytes(), dtype).reshape(shape)
    except (OSError, ValueError) as error:  # such as a shape that no array can have
        raise RuntimeError(f"{file.name} cannot be read: {error}") from None
