"""A hunt's coverage, as a matrix of operator by dtype for each backend and format."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from ..results import Coverage, Hunt
from .text import count


@dataclass(frozen=True)
class Matrix:
    backend: str
    format: str
    schemes: list[str]
    rows: dict[str, list[Coverage | None]]  # by operator

    @property
    def headline(self) -> str:
        cells = [cell for row in self.rows.values() for cell in row if cell]
        ran = [cell for cell in cells if cell.ran]
        operators = len({cell.operator for cell in ran})
        text = (
            f"{self.backend}, {self.format}: {operators} of {count(len(self.rows), 'operator')} ran, in"
            f" {len(ran)} of {len(cells)} combinations with a dtype"
        )
        return f"{text}; the others were refused" if len(ran) < len(cells) else text


def matrices(hunt: Hunt) -> list[Matrix]:
    found = []
    for (backend, format), group in groupby(hunt.coverage, lambda cell: (cell.backend, cell.format)):
        cells = {(cell.operator, cell.scheme): cell for cell in group}
        schemes = sorted({scheme for _, scheme in cells})
        rows = {name: [cells.get((name, scheme)) for scheme in schemes] for name, _ in sorted(cells)}
        found.append(Matrix(backend, format, schemes, rows))
    return found


def standing(cell: Coverage | None) -> str:
    if cell is None:
        return ""
    return "mismatch" if cell.findings else "identical" if cell.ran else "unsupported"


def cell_text(cell: Coverage | None) -> str:
    """Returns a cell's text: how many models ran the operator, with a mark if it has a finding."""
    return "" if cell is None else f"{cell.ran}{' ✗' * bool(cell.findings)}" if cell.ran else "refused"


def summary_lines(hunt: Hunt | None) -> list[str]:
    return [totals_line(hunt), *(matrix.headline for matrix in matrices(hunt))] if hunt else []


def totals_line(hunt: Hunt) -> str:
    text = f"{count(hunt.models, 'model')} generated in {hunt.seconds:.0f} s of hunting in this folder"
    return f"{text}; the reference interpreter could not run {hunt.invalid}" if hunt.invalid else text
