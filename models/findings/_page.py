"""Writes docs/findings.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from difftest.catalogue.entry import RUNTIMES, Entry, Standing

from . import Showing

_HEAD = """\
# The catalogue of defects

The catalogue has {defects} distinct defects in {runtimes} runtimes. {on_gpu} show only on a GPU, and {on_arm}
only on Arm. Its other entries, of {total} in all, are {others}, and {twins} that share their line of source
with another entry. An unusual model is one that no converter writes.

The grouping, the causes and the standings are model-labelled. {sourced} entries name a place in the
runtime's source or documents, which was read in a version near the tested one. A cause with "probably" is
inferred from behaviour. Each entry shows in a script that needs only NumPy and the runtime. None has been
reported to its makers. The GPU entries were seen on Mesa's software driver, and the Arm ones under QEMU.

## How a finding is matched

A finding that matches an entry shows its name, cause, versions, processors and workaround, and still fails
the run. `--known NAME` accepts that cause under any fingerprint. In a name, `*` matches any text:

    difftest hunt --backend onert --known 'onert-*'

An entry fits a finding if the operator has the types, options and operands that the cause needs. That alone
does not show that the cause has acted, so a report says one of two things:

- **"in the catalogue as NAME"**: the entry predicts the wrong values, the wrong shape or the error. Or the
  finding goes away with the backend option or the import path of the entry's workaround.
- **"may be the catalogue's NAME"**: the entry fits, but cannot tell whether its cause has acted, as when a
  kernel reads beyond its memory. `--known NAME` does not accept such a finding.

A finding that only "may be" an entry counts as a new cause. Look at its reproducer, and accept it by its
fingerprint if it is the listed defect. An entry is not named at all if it predicts something else, or if it
cannot tell and its workaround does not help. A workaround that changes the backend proves nothing, since
other kernels would mend any fault.

A known fault must not hide another one in the same kernel. So while there is time, a part that gives wrong
values runs on more cases, and the least explained result is reported.

Where the cause is a narrower float type, the prediction may be only that the error is as small as that
type's rounding. Where the process dies without a message, it is only the signal.

{certain} entries are certain of the finding on their own model. The other {uncertain} are marked "may be"
below.

## Rerunning the entries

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
            runtimes=len({entry.runtime.partition("-")[0] for entry in defects}),
            on_gpu=sum(entry.runtime.endswith("gpu") for entry in defects),
            on_arm=sum("Arm" in entry.processor for entry in defects),
            total=len(entries),
            others=", ".join(f"{number} {standing}s" for standing, number in sorted(others.items())),
            twins=len(entries) - len(distinct),
            certain=sum(item.is_certain for item in showings),
            uncertain=sum(not item.is_certain for item in showings),
            sourced=sum(bool(entry.source) for entry in entries),
        )
    ]
    for runtime, title in RUNTIMES.items():
        rows = [["Name", "Cause", "Smallest case", "Expected", "Got", "Workaround"], ["---"] * 6]
        for item in (item for item in showings if item.entry.runtime == runtime):
            entry = item.entry
            case = item.case + f"; on {entry.processor}" * bool(entry.processor)
            if entry.last_version:
                case += f"; last seen in {entry.last_version}"
            rows.append([_name(item), _cause(entry), case, item.expected, item.got, entry.workaround_text])
        table = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
        sections.append("\n".join([f"## {title}", "", *table, ""]))
    return "\n".join(sections)


def _name(item: Showing) -> str:
    entry, notes = item.entry, []
    if entry.same_as:
        notes.append(f"as `{entry.same_as}`")
    if entry.standing is not Standing.DEFECT:
        notes.append(entry.standing.value)
    if not item.is_certain:
        notes.append("may be")
    return f"`{entry.name}` ({'; '.join(notes)})" if notes else f"`{entry.name}`"


def _cause(entry: Entry) -> str:
    return entry.cause + f". See `{entry.source}`" * bool(entry.source)
