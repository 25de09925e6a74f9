"""A reproducer's README: text ready to paste into a bug report."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..cases.case import Case
from ..formats.graph import Graph, Tensor
from ..results import Finding
from .text import finding_lines, printable

_SHOWN_OPERATORS, _SHOWN_VALUES = 20, 64


def fenced(lines: Iterable[str]) -> str:
    """Returns `lines` as a Markdown code block, with a fence that none of them can close."""
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def bug_report(
    finding: Finding,
    source: str,
    graph: Graph,
    cases: Sequence[Case],
    versions: Mapping[str, str],
    needs: Sequence[str],
    set_up: str = "",
) -> str:
    runs = f" It shows in the last of {len(cases)} runs." if len(cases) > 1 else ""
    has_exact = finding.evidence and not finding.evidence.source
    expected = (
        "the right outputs, their exact values and the error allowed"
        if has_exact
        else "what that is held against"
    )
    processor = (
        set_up
        and f"\nTo get its processor on any Linux machine, for `difftest replay`:\n\n{fenced([set_up])}\n"
    )
    return f"""\
# Finding: {finding.kind}

{fenced([f"found in {source}", *finding_lines(finding)])}

## Model and inputs

Operator numbers above are those of the original model. This folder holds the smallest part found that
shows the fault.{runs}

{fenced(_model_lines(graph, cases[-1]))}

## To reproduce

`python repro.py` fails while the fault is there, and exits with status 2 if it cannot make the test.
`difftest replay .` does the same with difftest. The script needs:

{fenced(needs)}
{processor}
`inputs.npz` holds the inputs. Where outputs are at fault, `actual.npz` holds what the runtime gave, and
`expected.npz` {expected}.

## Versions

{fenced(f"{name} {version}" for name, version in versions.items())}
"""


def _model_lines(graph: Graph, case: Case) -> Iterator[str]:
    body = graph.subgraphs[case.subgraph]
    if opsets := graph.extras.get("opsets"):
        yield "opset " + ", ".join(f"{domain} {version}".lstrip() for domain, version in opsets.items())
    for operator in body.operators[:_SHOWN_OPERATORS]:
        options = ", ".join(f"{key}={value}" for key, value in operator.options.items())
        yield f"{operator.name}({options})"
        yield from (f"  in  {_tensor(body.tensors[index])}" for index in operator.operands)
        yield from (f"  out {_tensor(body.tensors[index])}" for index in operator.outputs)
    if len(body.operators) > _SHOWN_OPERATORS:
        yield f"and {len(body.operators) - _SHOWN_OPERATORS} more operators"
    for position, value in enumerate(case.inputs):
        # With every digit, so that whoever types these values in gets the same outputs.
        values = ", ".join(map(str, value.flat[:_SHOWN_VALUES]))
        rest = f", ... ({value.size} values in all; see inputs.npz)" if value.size > _SHOWN_VALUES else ""
        yield from textwrap.wrap(
            f"input {position}: [{values}{rest}]", 100, subsequent_indent="  ", break_on_hyphens=False
        )


def _tensor(tensor: Tensor) -> str:
    text = tensor.describe() + ("" if tensor.constant is None else " constant")
    if (quantization := tensor.quantization) is None:
        return text
    if len(quantization.scales) > 1:
        return f"{text}, quantised per channel along axis {quantization.axis}"
    return f"{text}, scale {quantization.scales[0]!s}, zero point {quantization.zero_points[0]}"
