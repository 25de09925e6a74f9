"""Writes docs/findings.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from difftest.catalogue.entry import RUNTIMES, Entry, Standing

from . import Showing

_HEAD = """\
# The catalogue of defects

{defects} distinct defects in six runtimes, of which {on_gpu} show only on a GPU and {on_arm} only on Arm.
The catalogue has {total} entries. The others are {others}, and {twins} that share their line of source with
another entry. An unusual model is one that no converter writes.

The grouping, the causes and the standings are model-labelled. {sourced} entries name a place in the
runtime's source or documents, which was read in a version near the tested one. A cause with "probably" is
inferred from behaviour. Each entry shows in a script that needs only NumPy and the runtime. None has been
reported to its makers. The GPU entries were seen on Mesa's software driver, and the Arm ones under QEMU.

A finding that matches an entry shows its name, cause, versions, processors and workaround, and still fails
the run. `--known NAME` accepts that cause under any fingerprint. In a name, `*` matches any text:

    difftest hunt --backend onert --known 'onert-*'

An entry matches by its cause: the operator's types, options and operands, and the way in which the result
is wrong. The failing part then runs on more cases, and a fault that no entry explains is reported as new.
If an entry's cause is a whole configuration, such as int64 indices, another fault in just that
configuration cannot be told from it.

    python3 dev.py findings NAME --out DIR     # reruns one and its workaround, and keeps its reproducer
    python3 dev.py findings                    # all of them
    python3 dev.py findings --page             # rewrites this page

The entries are in [difftest/catalogue](../difftest/catalogue), and their models in
[models/findings](../models/findings). The project's nightly run checks them all, and its page says which
are fixed.
"""


def page(showings: Sequence[Showing]) -> str:
    entries = [item.entry for item in showings]
    distinct = [entry for entry in entries if not entry.same_as]
    defects = [entry for entry in distinct if entry.standing is Standing.DEFECT]
    others = Counter(entry.standing for entry in distinct if entry.standing is not Standing.DEFECT)
    sections = [
        _HEAD.format(
            defects=len(defects),
            on_gpu=sum(entry.runtime.endswith("gpu") for entry in defects),
            on_arm=sum("Arm" in entry.processor for entry in defects),
            total=len(entries),
            others=", ".join(f"{number} {standing}s" for standing, number in sorted(others.items())),
            twins=len(entries) - len(distinct),
            sourced=sum(bool(entry.source) for entry in entries),
        )
    ]
    for runtime, title in RUNTIMES.items():
        rows = [["Name", "Cause", "Smallest case", "Expected", "Got", "Workaround"], ["---"] * 6]
        for item in (item for item in showings if item.entry.runtime == runtime):
            entry = item.entry
            case = item.case + f"; on {entry.processor}" * bool(entry.processor)
            rows.append([_name(entry), _cause(entry), case, item.expected, item.got, entry.workaround_text])
        table = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
        sections.append("\n".join([f"## {title}", "", *table, ""]))
    return "\n".join(sections)


def _name(entry: Entry) -> str:
    notes = [f"as `{entry.same_as}`"] * bool(entry.same_as) + [entry.standing.value] * (
        entry.standing is not Standing.DEFECT
    )
    return f"`{entry.name}`" + f" ({'; '.join(notes)})" * bool(notes)


def _cause(entry: Entry) -> str:
    return entry.cause + f". See `{entry.source}`" * bool(entry.source)
