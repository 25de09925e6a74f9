import re
from pathlib import Path

import pytest

import difftest
from difftest.options import BY_FLAG


@pytest.mark.parametrize(
    "options",
    [
        {"cases": 1.5},
        {"jobs": 0},
        {"seed": True},
        {"timeout": None},
        {"atol": -1},
        {"paths": ","},
        {"values": "x"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(difftest.UsageError, match=f"^{min(options)} must"):
        difftest.check("model.tflite", **options)


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'case'"):
        difftest.check("model.tflite", case=1)


def test_every_option_has_a_row_in_the_manual():
    manual = (Path(__file__).parent.parent / "docs/usage.md").read_text()
    for name, option in BY_FLAG.items():
        assert re.search(rf"^\| `--{name}\b[^`]*` \| `{option.name}\b", manual, re.MULTILINE), name
