"""A hunt's coverage, as a matrix of operator by dtype for each backend and format."""

from __future__ import annotations

from dataclasses import dataclass

from ..results import Coverage, Hunt
from .text import count


@dataclass(frozen=True)
class Matrix:
    backend: str
    format: str
    schemes: list[str]
    rows: dict[str, list[Coverage | None]]  # by operator
    untried: int | None  # operators. None in a report of an earlier release.
    left_out: int

    @property
    def headline(self) -> str:
        ran = [cell for row in self.rows.values() for cell in row if cell and cell.ran]
        operators = len({cell.operator for cell in ran})
        total = len(self.rows) + (self.untried or 0) + self.left_out
        counts = [
            f"{operators} ran (in {count(len(ran), 'combination')} with a dtype)",
            f"{len(self.rows) - operators} refused",
            *([] if self.untried is None else [f"{self.untried} not yet tried"]),
            *([f"{self.left_out} left out"] if self.left_out else []),
        ]
        return f"{self.backend}, {self.format}: of {count(total, 'operator')}, {', '.join(counts)}"


def matrices(hunt: Hunt) -> list[Matrix]:
    places = [(cell.backend, cell.format) for cell in hunt.coverage]
    places += [(backend, format) for backend, formats in hunt.operators.items() for format in formats]
    found = []
    for backend, format in dict.fromkeys(places):
        own = (cell for cell in hunt.coverage if (cell.backend, cell.format) == (backend, format))
        cells = {(cell.operator, cell.scheme): cell for cell in own}
        schemes = sorted({scheme for _, scheme in cells})
        rows = {name: [cells.get((name, scheme)) for scheme in schemes] for name, _ in sorted(cells)}
        wanted = hunt.operators.get(backend, {}).get(format)
        untried = None if wanted is None else len(set(wanted) - rows.keys())
        found.append(
            Matrix(backend, format, schemes, rows, untried, hunt.left_out.get(backend, {}).get(format, 0))
        )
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
