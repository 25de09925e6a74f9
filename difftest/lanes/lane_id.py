"""A lane's name, and its parts."""

from __future__ import annotations

from .discovery import EXPECTED, REFERENCE


class LaneId(str):
    """A name such as `litert@2.3.0:no-copy`. Recorded outputs are the lane `expected`, which has no path."""

    @property
    def backend(self) -> str:
        return self.rpartition(":")[0] or str(self)

    @property
    def path(self) -> str:
        return self[len(self.backend) + 1 :]

    @property
    def plain_backend(self) -> str:
        """The backend without its environment, which is the same for every version."""
        return self.backend.partition("@")[0]

    @property
    def is_reference(self) -> bool:
        return self.backend == REFERENCE

    @property
    def is_runtime(self) -> bool:
        return self.backend not in (REFERENCE, EXPECTED)


RECORDING = LaneId(EXPECTED)
