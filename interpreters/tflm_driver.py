"""Runs a model on TFLite Micro. Reproducers carry this source, so it needs only NumPy and the runtime."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .native_log import native_log, one_line

# Untouched pages cost nothing. Even the first size is one that malloc maps afresh, so that a kernel
# which reads what nothing wrote reads the same in every run.
ARENAS = (2**26, 2**28, 2**30, 2**31 - 16)
_ARENA_IS_FULL = re.compile(r"Requested: \d+, available|Too many buffers")
# Many kernels look at their types only when they first run.
_UNSUPPORTED = re.compile(
    r"not (currently )?(supported|implemented)|unsupported|\bonly\b.*\bsupport|(does not|doesn't).* support"
    r"|->type (!=|==) |type is \d+, requires"
    r"|^Node MIRROR_PAD",  # which gives no reason, and fails only for its type
    re.IGNORECASE,
)


def fixed_arena(options: Mapping[str, str]) -> int | None:
    if "arena" not in options:
        return None
    match = re.fullmatch(r"([0-9]{1,12})(?:([KM])(?:iB)?)?", options["arena"], re.IGNORECASE)
    size = int(match[1]) * {"": 1, "K": 2**10, "M": 2**20}[(match[2] or "").upper()] if match else 0
    if not 0 < size <= ARENAS[-1]:
        raise NotImplementedError(
            f"option arena must be a size under 2 GiB, as 20480 or 20K, not {options['arena']!r}"
        )
    return size


def new_interpreter(model: str | bytes, arena: int) -> Any:
    from tflite_micro import runtime

    create = runtime.Interpreter.from_file if isinstance(model, str) else runtime.Interpreter.from_bytes
    return create(model, arena_size=arena)


class Micro:
    """`model` is a path, which the runtime reads, or a buffer, which it uses in place."""

    def __init__(self, model: str | bytes, arena: int | None) -> None:
        from tflite_micro import runtime

        # The binding does not tell how many outputs there are.
        content = Path(model).read_bytes() if isinstance(model, str) else model
        self._output_count = runtime.schema_fb.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
        for size in (arena,) if arena else ARENAS:
            with native_log() as said:
                try:
                    self._interpreter = new_interpreter(model, size)
                    return
                except RuntimeError as error:
                    reason = one_line(said()) or str(error)
            if not _ARENA_IS_FULL.search(reason):
                break
        raise RuntimeError(reason)

    def arena_in_use(self) -> int:
        with native_log(quiet=True) as said:
            self._interpreter.print_allocations()
            return int(re.findall(r"Arena allocation total (\d+)", said())[0])

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        for at, value in enumerate(inputs):
            try:
                self._interpreter.set_input(value, at)
            except ValueError as error:
                hint = "TFLite Micro cannot resize an input. " * ("Dimension mismatch" in str(error))
                raise NotImplementedError(f"{hint}{error}") from None
        with native_log() as said:
            try:
                status = self._interpreter.invoke()
            except RuntimeError:
                status = 1
            if status:
                reason = one_line(said()) or f"the run failed with status {status}"
                raise (NotImplementedError if _UNSUPPORTED.search(reason) else RuntimeError)(reason)
        return [self._output(at) for at in range(self._output_count)]

    def _output(self, at: int) -> NDArray[Any]:
        try:
            return np.asarray(self._interpreter.get_output(at))
        except (ValueError, SystemError) as error:
            raise NotImplementedError(f"output {at} cannot be read: {error.__cause__ or error}") from None

    def close(self) -> None:
        self._interpreter = None
