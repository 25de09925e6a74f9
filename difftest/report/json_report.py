"""The JSON report."""

from __future__ import annotations

import io
import json
from dataclasses import replace

from ..records import to_plain
from ..results import Result


def render(result: Result) -> str:
    """Renders the report one model at a time.

    In one piece, a large report takes nine times its size in memory.
    """
    head, key, tail = _text(replace(result, models=()).to_json()).partition('\n "models": [')
    file = io.StringIO()
    file.write(head + key)
    for place, model in enumerate(result.models):
        file.write("," * bool(place) + ("\n" + _text(to_plain(model))).replace("\n", "\n  "))
    file.write("\n " * bool(result.models) + tail + "\n")
    return file.getvalue()


def _text(plain: object) -> str:
    return json.dumps(plain, indent=1, allow_nan=False)
