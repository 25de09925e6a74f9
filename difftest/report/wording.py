"""Short phrases that the HTML, Markdown and JUnit reports share."""

from __future__ import annotations

import re
from datetime import UTC, datetime

from ..results import Change, History, Status, TrackedFinding
from .text import printable

_LONGEST_LINE = 1000
_HASH = re.compile(r"[0-9a-f]{64}")
_STATUS_ORDER = (Status.NEW, Status.FIXED, Status.UNCONFIRMED, Status.PERSISTING)


def line(text: str, longest: int = _LONGEST_LINE) -> str:
    """Returns `text` as one printable line of limited length.

    The middle is cut, because the end of a path or an error is its most useful part.
    """
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2) :]}"
    return text if text.isprintable() else printable(text)


def duration(seconds: float) -> str:
    for least, unit in ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms")):
        if seconds >= least:
            return f"{float(f'{seconds / least:.3g}'):g} {unit}"
    return f"{seconds * 1e6:.0f} µs"


def moment(stamp: str) -> str:
    try:
        time = datetime.fromisoformat(stamp)
        return f"{time.astimezone(UTC) if time.tzinfo else time:%Y-%m-%d %H:%M} UTC"
    except (ValueError, OverflowError):
        return stamp


def transition(change: Change) -> str:
    before, after = (_HASH.sub(lambda found: found[0][:12], side) for side in (change.before, change.after))
    if before and after:
        return f"{before} → {after}"
    return f"added: {after}" if after else f"removed, was {before}"


def news_first(history: History) -> list[TrackedFinding]:
    return sorted(
        history.findings, key=lambda item: (_STATUS_ORDER.index(item.status), bool(item.finding.known))
    )


def status_counts(history: History) -> dict[Status, int]:
    return {status: sum(item.status is status for item in history.findings) for status in _STATUS_ORDER}
