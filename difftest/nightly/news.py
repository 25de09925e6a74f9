"""Describes for the terminal how a run compares with the history."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from ..report import losses
from ..report.text import finding_label, printable, replay_command
from ..results import Change, History, Status


def _transition(change: Change) -> str:
    """Hashes are shortened."""
    text = f"{change.before or 'none'} -> {change.after or 'none'}"
    return re.sub(r"([0-9a-f]{24})[0-9a-f]{40}", r"\1", text)


def _change_text(change: Change) -> str:
    return f"{change.subject} {_transition(change)}"


def news_lines(history: History, said: Collection[str] = ()) -> list[str]:
    """`said` has the fingerprints of the findings that have been printed in full."""
    lines = []
    for shared in losses.shared(history.lost_coverage):
        lines.append(f"lost coverage: {shared.subject} {_transition(shared.loss)}")
        if shared.loss.reason:
            lines.append(f"  {shared.loss.reason}")
    if lines:
        lines.append("  it is reported until it is back, or a run is given --accept-lost-coverage")
    for option in history.changed_options:
        lines.append(f"changed option: {_change_text(option)}, for {losses.first_and_more(option.models)}")
    for item in history.findings:
        finding = item.finding
        status = f"{item.status} (known)" if finding.known else item.status
        lines.append(f"{status}: {item.model}: {finding_label(finding, said)}")
        if item.status is not Status.NEW:
            lines.append(f"  first seen {item.first_seen}" + (f"; {item.note}" if item.note else ""))
        if item.status in (Status.NEW, Status.PERSISTING):
            if item.last_good:
                changes = ", ".join(map(_change_text, item.changes)) or "no version or model has changed"
                if not item.options_compared:
                    changes += "; not all of its options are on record"
                elif not item.changes:
                    changes += ", nor any option"
                lines.append(f"  since the last good run, {item.last_good}: {changes}")
            if finding.repro and finding.fingerprint not in said:
                lines.append(f"  fingerprint {finding.fingerprint}; reproduce: {replay_command(finding)}")
    tally = Counter(item.status for item in history.findings)
    counts = ", ".join(f"{tally[status]} {status}" for status in Status if tally[status])
    return [*map(printable, lines), f"findings: {counts or 'none'}"]
