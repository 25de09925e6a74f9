"""The cases in a bundled ExecuTorch program, as recorded cases."""

from __future__ import annotations

from pathlib import Path

from ..errors import UsageError
from ..formats.files import mapped
from ..formats.graph import Graph
from ..formats.pte import bundle
from .case import Case, Origin
from .recorded import fit_entry, naming


def bundled_cases(path: Path, graph: Graph) -> list[Case]:
    """None, unless the file is a bundle. A method's cases follow each other on one load."""
    if graph.format != "pte" or not path.is_file() or mapped(path)[4:8] != bundle.IDENTIFIER:
        return []
    numbers = {signature.key: signature.subgraph for signature in graph.signatures}
    cases: list[Case] = []
    with naming(path):
        for method, inputs, outputs in bundle.cases_in(path):
            if method not in numbers:
                raise UsageError(f'it has a case for the method "{method}", which its program lacks')
            number = numbers[method]
            fitted, expected = fit_entry(inputs, outputs, graph.subgraphs[number])
            fresh = not graph.is_stateful or not cases or cases[-1].subgraph != number
            cases.append(
                Case(fitted, number, fresh, Origin.RECORDED, len(cases), expected, f"{len(cases)} of {path}")
            )
    return cases
