import json
import math

import pytest

from difftest.report.json_report import render
from difftest.report.text import diff_lines, replay_command
from difftest.results import Finding, Kind, ModelResult, OutputDiff, Result, Side, Verdict

DIFF = OutputDiff(
    0,
    "y",
    Side("a:copy", "float32", (4,), "00 00 80 3f", "1.0"),
    Side("a:no-copy", "float32", (4,), "00 00 80 7f", "inf"),
    bytes_total=16,
    bytes_differing=1,
    first_offset=11,
    element=(2,),
    max_abs=math.inf,
    max_ulp=2**30,
)


def test_a_difference_shows_where_and_both_sides():
    assert diff_lines(DIFF) == [
        'output 0 "y" (float32[4]): 1 of 16 bytes differ, first at byte 11 = element [2]',
        "  a:copy      00 00 80 3f   1.0",
        "  a:no-copy   00 00 80 7f   inf",
        "  largest difference: infinite",
    ]


@pytest.mark.parametrize(("folder", "argument"), [("a b;$(c)", "'a b;$(c)'"), ("-x", "./-x")])
def test_the_replay_command_is_safe_to_paste(folder, argument, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finding = Finding(Kind.CRASH, "a:copy", None, "", "", str(tmp_path / folder))
    assert replay_command(finding) == f"difftest replay {argument}"


def test_json_holds_infinities_and_any_file_name():
    finding = Finding(Kind.PATH_MISMATCH, "a:copy", None, "", "", outputs=(DIFF,))
    result = Result(1, (ModelResult("caf\udce9.tflite", Verdict.MISMATCH, findings=(finding,)),))
    assert Result.from_json(json.loads(render(result).encode(), parse_constant=pytest.fail)) == result


@pytest.mark.parametrize("data", [[], {"format": 2}, {"format": 1, "seed": 1, "models": [{"path": 3}]}])
def test_other_json_is_refused(data):
    with pytest.raises(ValueError):
        Result.from_json(data)
