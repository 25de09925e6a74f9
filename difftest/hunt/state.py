"""What a hunt has tried and found, which the next one in the same folder goes on from."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UsageError
from ..records import stored_as
from ..results import ModelResult
from ..runner.out_folder import fetch, store

FILE = "hunt.json"


@dataclass
class Record:
    """Counts for one generator or operator, with one scheme, on one backend."""

    uses: int = 0
    ran: int = 0
    refused: int = 0  # when it was alone in the model
    findings: tuple[str, ...] = ()  # fingerprints
    is_fatal: bool = False


@dataclass
class BackendState:
    """What is known of one backend."""

    conditions: str  # its version and options, and the kind of values
    # Both by "FORMAT NAME SCHEME".
    generators: dict[str, Record] = field(default_factory=dict, metadata=stored_as("moulds"))
    operators: dict[str, Record] = field(default_factory=dict)
    formats: dict[str, Record] = field(default_factory=dict)
    options: dict[str, int] = field(default_factory=dict)  # how often each named choice was made
    verdicts: dict[str, int] = field(default_factory=dict)
    # By fingerprint; or by a word, for the first model with another outcome that the report must show.
    kept: dict[str, ModelResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.options, self.verdicts = Counter(self.options), Counter(self.verdicts)


@dataclass
class State:
    models: int = 0  # generated so far
    invalid: int = 0  # of those, not run by the reference interpreter
    seconds: float = 0.0
    backends: dict[str, BackendState] = field(default_factory=dict, metadata=stored_as("grounds"))

    def save(self, out: Path) -> None:
        store(out / FILE, self)


def load_state(out: Path) -> State:
    try:
        return fetch(State, out / FILE)
    except FileNotFoundError:
        return State()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{out / FILE}: {cause}; restore it, or move it away to start anew") from None
