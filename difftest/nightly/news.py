"""Describes for the terminal how a run compares with the history."""

from __future__ import annotations

from collections import Counter

from ..report.text import printable, replay_command
from ..results import Change, History, Status


def _change_text(change: Change) -> str:
    return f"{change.subject} {change.before[:24] or 'none'} -> {change.after[:24] or 'none'}"


def news_lines(history: History) -> list[str]:
    lines = [f"lost coverage: {_change_text(change)}" for change in history.lost_coverage]
    if lines:
        lines.append("  it is reported until it is back, or a run is given --accept-lost-coverage")
    for item in history.findings:
        finding = item.finding
        lines.append(f"{item.status}{' (known)' * bool(finding.known)}: {item.model}: {finding.summary}")
        if item.status is not Status.NEW:
            lines.append(f"  first seen {item.first_seen}" + (f"; {item.note}" if item.note else ""))
        if item.status in (Status.NEW, Status.PERSISTING):
            if item.last_good:
                changes = ", ".join(map(_change_text, item.changes)) or "no version or model has changed"
                lines.append(f"  since the last good run, {item.last_good}: {changes}")
            if finding.repro:
                lines.append(f"  fingerprint {finding.fingerprint}; reproduce: {replay_command(finding)}")
    tally = Counter(item.status for item in history.findings)
    counts = ", ".join(f"{tally[status]} {status}" for status in Status if tally[status])
    return [*map(printable, lines), f"findings: {counts or 'none'}"]
