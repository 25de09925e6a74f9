"""Results as lines of plain text, shared by every report."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from ..processes.logs import excerpt
from ..results import (
    BranchRef,
    Comparison,
    Defect,
    Evidence,
    Finding,
    LaneResult,
    ModelResult,
    Novelty,
    OperatorRef,
    OutputDiff,
    Side,
    backend_of,
)
from .magnitudes import float_difference

_LOG_LINES = 8
_SHOWN_OUTPUTS, _SHOWN_SIZES = 8, 4


def printable(text: str) -> str:
    """Returns `text` as one line with control characters escaped, so it cannot control a terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(size) < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"


def tested_backends(model: ModelResult) -> list[str]:
    """Returns the runtimes that ran a case, or the reference if it alone did."""
    names = list(dict.fromkeys(lane.backend for lane in model.lanes if lane.cases))
    return [name for name in names if name != "reference"] or names


def coverage_lines(model: ModelResult) -> list[str]:
    """Says what each runtime ran, and which branches no case took. Runtimes that agree share a line."""
    backends: dict[str, list[str]] = {}
    for name in tested_backends(model):
        backends.setdefault(covered([lane for lane in model.lanes if lane.backend == name]), []).append(name)
    lines = [f"{', '.join(names)} ran {text}" for text, names in backends.items()]
    return lines + branch_lines(model.branches_not_taken)


def covered(lanes: Iterable[LaneResult]) -> str:
    """Returns as in "100 cases, batch 1 to 9, 1 and 2 threads", for the lanes of one backend."""
    ran = [lane for lane in lanes if lane.cases]
    fullest = max(ran, key=lambda lane: lane.cases)
    parts = [count(fullest.cases, "case")]
    for size in fullest.sizes[:_SHOWN_SIZES]:
        parts.append(f"{size.name} {size.least}" + (f" to {size.most}" if size.most > size.least else ""))
    if hidden := len(fullest.sizes[_SHOWN_SIZES:]):
        parts.append(count(hidden, "more size"))
    if threads := sorted({lane.threads for lane in ran if lane.threads}):
        is_range = threads[2:] and threads[-1] - threads[0] == len(threads) - 1
        counts = [*map(str, threads[:-1]), count(threads[-1], "thread")]
        parts.append(f"{counts[0]} to {counts[-1]}" if is_range else listed(counts))
    if at_once := max(lane.concurrent_runs for lane in ran):
        parts.append(f"{at_once} inferences at once")
    return ", ".join(parts)


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if words[1:] else words[0]


def branch_lines(branches: Sequence[BranchRef]) -> list[str]:
    """Returns a line for each kind of branch that no case took."""
    kinds: dict[tuple[str, str], list[OperatorRef]] = {}
    for branch in branches:
        kinds.setdefault((branch.arm, branch.operator.name), []).append(branch.operator)
    lines = []
    for (arm, name), (first, *others) in kinds.items():
        part = {"body": "the body", "true": "the true side", "false": "the false side"}.get(
            arm, f"the {arm} branch"
        )
        place = f" in subgraph {first.subgraph}" if first.subgraph else ""
        more = f", and of {len(others)} more" if others else ""
        operator = f"operator {first.index}{place}, {name}{first.quoted_node}"
        lines.append(f"no case was seen to reach {part} of {operator}{more}")
    return lines


def precision_remark(lane: LaneResult) -> str:
    remark = f"is judged at {lane.precision} precision"
    return f"{remark}, which its runtime reports" if lane.reports_precision else remark


def judged_cell(comparison: Comparison) -> str:
    has_count = comparison.operators_total and comparison.verdict.compared
    return f"{comparison.operators_judged}/{comparison.operators_total}" if has_count else ""


def resolution_cell(*comparisons: Comparison) -> str:
    """Returns the worst of their resolutions, as in "0.002%" or "0.78% (2 steps)"."""
    fractions = [item.resolution for item in comparisons if item.resolution is not None]
    steps = max((item.resolution_steps or 0 for item in comparisons), default=0)
    if not fractions or not max(fractions):
        return "exact" if fractions else ""
    percent = (
        f"{Decimal(f'{100 * max(fractions):.2g}'):f}%" if max(fractions) > 1e-8 else f"{max(fractions):.1e}"
    )
    return f"{percent} ({count(steps, 'step')})" if steps else percent


def least_judged(comparisons: Iterable[Comparison]) -> str:
    """Returns the count of the runtime on which the fewest operators were judged."""
    ran = [item for item in comparisons if item.verdict.compared]
    own = [item for item in ran if backend_of(item.candidate) != "reference"] or ran
    return judged_cell(min(own, key=lambda item: item.operators_judged)) if own else ""


def unjudged_lines(comparisons: Iterable[Comparison]) -> list[str]:
    """Names every kind of operator that a runtime ran unjudged. Lanes that agree on them share a line."""
    lanes: dict[str, dict[str, None]] = {}
    for item in comparisons:
        if item.verdict.compared and item.unjudged_operators and backend_of(item.candidate) != "reference":
            left = (
                f"{item.operators_total - item.operators_judged} of {count(item.operators_total, 'operator')}"
            )
            lanes.setdefault(f"{left}: {', '.join(item.unjudged_operators)}", {})[item.candidate] = None
    return [f"not judged on {', '.join(names)}: {text}" for text, names in lanes.items()]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def finding_lines(finding: Finding) -> list[str]:
    lines = [finding.summary]
    if finding.evidence:
        lines.append(f"  {evidence_line(finding.evidence, finding.lane)}")
    if finding.recorded_case:
        lines.append(
            f"  those values are from simplified inputs; the fault was found in {finding.recorded_case}"
        )
    if finding.recorded_evidence:
        lines.append(f"  {evidence_line(finding.recorded_evidence, finding.lane)}")
    if len(finding.part) > 1:
        lines.append(
            f"  smallest failing part: {', '.join(f'{item.index} {item.name}' for item in finding.part)}"
        )
    if len(finding.lanes) > 1:
        label, others = (
            ("also on", finding.lanes[1:]) if finding.lane else ("the lanes that differ:", finding.lanes)
        )
        lines.append(f"  {label} {', '.join(others)}")
    if finding.also_at:
        places = ", ".join(str(item.index) for item in finding.also_at[:10])
        more = ", ..." if len(finding.also_at) > 10 else ""
        lines.append(f"  also at {count(len(finding.also_at), 'other operator')}: {places}{more}")
    if defect := finding.defect:
        lead = "in the catalogue as" if defect.is_certain else "may be the catalogue's"
        lines.append(f"{lead} {defect.name} ({defect.standing}): {defect.cause}")
        lines += [f"  {label}: {text}" for label, text in defect_facts(defect)]
    lines += _outputs_lines(finding.outputs)
    if finding.log:
        lines += ["from its log:", *(f"  {line}" for line in excerpt(finding.log.splitlines(), _LOG_LINES))]
    lines.append(
        f"fingerprint: {finding.fingerprint}" + (f" (known: {finding.known})" if finding.known else "")
    )
    if finding.repro:
        lines.append(f"reproduce: {replay_command(finding)}")
    return [printable(line) for line in lines]


def baseline_line(finding: Finding) -> str:
    """Returns the one line on a finding that the baseline has."""
    assert finding.novelty
    return f"{finding.novelty.excuse}: {finding.summary} (fingerprint {finding.fingerprint})"


def baseline_totals(models: Iterable[ModelResult]) -> list[str]:
    """Returns a line that counts the findings of a run with `--baseline`, if it has any."""
    tally = Counter(finding.novelty for model in models for finding in model.findings if finding.novelty)
    counts = (f"{tally[item]} {item}" for item in Novelty if tally[item] or item is Novelty.NEW)
    return [f"findings against the baseline: {', '.join(counts)}"] if tally else []


def finding_label(finding: Finding, said: Collection[str]) -> str:
    """Returns its summary, or only what tells it apart if its fingerprint is among those `said` before."""
    if finding.fingerprint not in said:
        return finding.summary
    place = f" at {finding.operator.name}" if finding.operator else ""
    return f"{finding.kind}{place} on {finding.lane or listed(finding.lanes)}"


def defect_facts(defect: Defect) -> list[tuple[str, str]]:
    facts = (
        ("seen in", defect.affects),
        ("source", defect.source),
        ("workaround", defect.workaround or "none is known"),
    )
    return [fact for fact in facts if fact[1]]


def replay_command(finding: Finding) -> str:
    folder = Path(finding.repro)
    here = Path.cwd()
    short = str(folder.relative_to(here) if folder.is_relative_to(here) else folder)
    return f"difftest replay {shlex.quote('./' * short.startswith('-') + short)}"


def evidence_values(evidence: Evidence) -> tuple[str, str, str]:
    """Formats the inputs, the exact value and the actual value, with enough digits to tell the two apart."""

    def shown(value: float, digits: int) -> str:
        return str(value) if isinstance(value, int) else f"{value:.{digits}g}"

    digits = 17 if f"{evidence.exact:.9g}" == f"{evidence.actual:.9g}" else 9
    inputs = ", ".join(map(_shortest, evidence.inputs))
    return inputs, shown(evidence.exact, digits), shown(evidence.actual, digits)


def _shortest(value: float) -> str:
    """Returns the fewest digits that give the value back, as a float32 if it is one."""
    import numpy as np  # which `difftest --help` does not load

    with np.errstate(over="ignore"):
        is_single = isinstance(value, float) and float(np.float32(value)) == value
    return str(np.float32(value) if is_single else value).removesuffix(".0")


def evidence_labels(evidence: Evidence, lane: str) -> tuple[str, str, str]:
    """Returns what to call the two values, and the elements at which they are apart."""
    source = "recorded" if evidence.source == "expected" else evidence.source
    is_wrong = lane not in ("", "expected") and not source
    return (
        source or "exact",
        "recorded" if lane == "expected" else "got",
        "are wrong" if is_wrong else "differ",
    )


def evidence_line(evidence: Evidence, lane: str) -> str:
    inputs, exact, actual = evidence_values(evidence)
    first, second, verb = evidence_labels(evidence, lane)
    return (
        (f"input {inputs}   " if inputs else "")
        + f"{first} {exact}   {second} {actual}"
        + f"   allowed {evidence.allowed:.2g}"
        + f"   (element {list(evidence.element)}; {evidence.wrong_elements} of {evidence.elements} {verb})"
    )


def comparison_lines(comparison: Comparison) -> list[str]:
    total = comparison.cases + comparison.recorded_cases + comparison.remembered_cases
    head = (
        f"whole model, {comparison.candidate} against {comparison.baseline}:"
        f" {comparison.differing_cases} of {count(total, 'case')} differ, as in {comparison.case}"
    )
    return [head, *_indented(_outputs_lines(comparison.outputs))]


def _outputs_lines(outputs: tuple[OutputDiff, ...]) -> list[str]:
    lines = [line for diff in outputs[:_SHOWN_OUTPUTS] for line in diff_lines(diff)]
    hidden = len(outputs) - _SHOWN_OUTPUTS
    return [*lines, f"and {count(hidden, 'more output')}, in the JSON report"] if hidden > 0 else lines


def type_of(side: Side) -> str:
    return f"{side.dtype}[{','.join(map(str, side.shape))}]" if side.dtype else "missing"


def diff_lines(diff: OutputDiff) -> list[str]:
    head = f'output {diff.index} "{diff.name}"'
    sides = (diff.baseline, diff.candidate)
    width = max(len(side.lane) for side in sides)
    if diff.element is None:
        return [
            f"{head}: its type or shape differs",
            *(f"  {side.lane:{width}}   {type_of(side)}" for side in sides),
        ]
    lines = [
        f"{head} ({type_of(diff.baseline)}): {diff.bytes_differing} of {diff.bytes_total} bytes differ,"
        f" first at byte {diff.first_offset} = element {list(diff.element)}",
        *(f"  {side.lane:{width}}   {side.hex}   {side.value}" for side in sides),
    ]
    if difference := float_difference(diff):
        lines.append(f"  largest difference: {difference}")
    elif diff.max_steps is not None:
        lines.append(f"  largest difference: {count(diff.max_steps, 'step')}")
    return lines
