"""What came of one case on one lane."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..formats.graph import Array
from ..processes.wire import FailureKind as FailureKind
from .output_watch import Change

_LACKS_A_FEATURE = re.compile(
    r"(not|n't|\bonly\b|\bno\b).{0,40}(support|implement)|un(support|implement)|supports? only|\bNYI\b"
    r"|only .* supported|could not find an implementation|no kernel"
    # ONNX Runtime, on a file, an operator or a type that is newer than it is. Its own operators have no
    # versions, and gain attributes, operands and types from one release to the next.
    r"|unknown model file format version|is not a registered function/op|no op registered for"
    r"|unrecognized attribute|has (in|out)put size \d+ not in range|invalid tensor data type"
    r"|type '.*' of (input|output) parameter .* is invalid|not currently registered"
    # LiteRT likewise. Many of its kernels only assert their types.
    r"|didn't find op for builtin opcode|builtin_code out of range|unresolved custom op"
    r"|type == kTfLite[^.]* was not true|type != \S+ \([A-Z]+\d* != [A-Z]+\d*\)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str = ""
    log: str = ""
    signal: str | None = None
    at_load: bool = False
    is_deliberate: bool = False  # a refusal that the backend's own code, or difftest, has decided on

    @property
    def names_a_missing_feature(self) -> bool:
        return _LACKS_A_FEATURE.search(self.explanation) is not None

    @property
    def explanation(self) -> str:
        """The message, with the reason that some runtimes give only in their log."""
        printed = self.log.partition("Traceback (most recent call last)")[0].strip().splitlines()
        telling = [line for line in printed if not line.startswith("INFO") and line not in self.message]
        return self.message + (f" ({telling[0].strip()[:200]})" if telling else "")

    @property
    def cause_key(self) -> tuple[FailureKind, str | None]:
        """Equal for failures that may have one cause. Damaged memory shows as any of three signals."""
        return self.kind, "SIGSEGV" if self.signal in ("SIGABRT", "SIGBUS") else self.signal

    @property
    def is_death(self) -> bool:
        return self.kind in (FailureKind.CRASH, FailureKind.HANG, FailureKind.MEMORY)


@dataclass(frozen=True, eq=False)
class Outcome:
    outputs: tuple[Array, ...] = ()
    failure: Failure | None = None
    seconds: float = 0.0
    changed_inputs: tuple[int, ...] = ()
    changed_output: Change | None = None  # of this case or an earlier one


NOT_RUN = Outcome(failure=Failure(FailureKind.NOT_RUN))
