"""Which operators and dtypes a hunt tries on one backend."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..errors import UsageError, did_you_mean
from ..lanes.discovery import BackendSpec
from ..ops.schemes import HYBRID, dtype_of
from ..ops.table import generators_for
from .generation import Target, check_operators, plain_name, targets_for


@dataclass(frozen=True)
class Selection:
    """The user's lists. An empty `operators` or `dtypes` means all."""

    operators: Collection[str] = ()
    dtypes: Collection[str] = ()
    skipped_operators: Collection[str] = ()
    skipped_dtypes: Collection[str] = ()

    def check(self, formats: Collection[str]) -> None:
        check_operators(formats, [*self.operators, *self.skipped_operators])
        _check_dtypes([*self.dtypes, *self.skipped_dtypes], "")

    def targets(self, format: str, backend: BackendSpec) -> list[Target]:
        _check_dtypes(backend.dtypes, f"{backend.name}: DTYPES: ")
        return [
            (pattern, scheme)
            for pattern, scheme in targets_for(format, self.operators)
            if (not self.dtypes or _is_among(scheme, self.dtypes))
            and self.admits([(name, scheme) for name in pattern.split("+")], backend)
        ]

    def admits(self, made: Iterable[Target], backend: BackendSpec) -> bool:
        """Whether a model may have these operators. A generator adds some of its own, such as a cast."""
        skipped, taken = ({*map(plain_name, names)} for names in (self.skipped_operators, backend.operators))
        return all(
            plain_name(name) not in skipped
            and (not taken or plain_name(name) in taken)
            and not _is_among(scheme, self.skipped_dtypes)
            and (not backend.dtypes or _is_among(scheme, backend.dtypes))
            for name, scheme in made
        )


def _is_among(scheme: str, dtypes: Collection[str]) -> bool:
    """`int8` stands for `qint8` too."""
    return scheme in dtypes or (scheme != HYBRID and dtype_of(scheme) in dtypes)


def _check_dtypes(dtypes: Iterable[str], place: str) -> None:
    for name in dtypes:
        known = sorted({scheme for format in ("tflite", "pte") for _, scheme in generators_for(format)})
        known += [at for at in ("uint16", "uint32", "uint64", "bfloat16", "string") if at not in known]
        if name not in known:
            raise UsageError(
                f"{place}unknown dtype {name}{did_you_mean(name, known) or '; there are ' + ', '.join(known)}"
            )
