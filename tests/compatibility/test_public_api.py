import importlib
import re
from pathlib import Path


def test_every_name_that_the_manual_calls_public_is_there():
    manual = (Path(__file__).parents[2] / "docs/usage.md").read_text()
    rows = manual.partition("| Module | Names |")[2].partition("\n\n")[0].splitlines()[2:]
    module, found = None, set()
    for row in rows:
        home, names = row.split("|")[1:3]
        module = importlib.import_module(home.strip(" `")) if home.strip() else module
        found |= {getattr(module, name) and name for name in re.findall(r"`(\w+)", names)}
        assert set(getattr(module, "__all__", ())) - {"strategies"} <= set(
            re.findall(r"`(\w+)", "".join(rows))
        )
    assert len(found) >= 27
