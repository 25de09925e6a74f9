import contextlib
import json

import pytest

import difftest
from difftest.report import junit, markdown
from difftest.report.json_report import render
from difftest.report.terminal import closing_lines
from difftest.results import Comparison, History, ModelResult, Result, Verdict
from tests.scripts import add_model, write_script


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_model_at_a_time_gives_the_text_of_the_whole(count):
    comparisons = (Comparison("a:copy", "b:copy", Verdict.ROUNDING),)
    model = ModelResult('é\udcff\n "models": [', Verdict.ROUNDING, comparisons=comparisons)
    result = Result(1, (model,) * count, history=History())
    assert render(result) == json.dumps(result.to_json(), indent=1) + "\n"


def test_a_field_of_the_wrong_type_is_refused_or_harmless(tmp_path, capsys):
    model = add_model(tmp_path / "add.tflite")
    script = write_script(tmp_path, "npu", "def load(path):\n    return lambda inputs: [inputs[0]]")
    report = difftest.check(model, backends=["reference", script], cases=2, out=tmp_path / "out").to_json()

    def places(value):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield value, key
            yield from places(value[key]) if isinstance(value[key], dict | list) else ()

    for holder, key in list(places(report)):
        right = holder[key]
        for holder[key] in (
            item for item in ("text", 7, [7], {"a": 7}, None) if type(item) is not type(right)
        ):
            with contextlib.suppress(ValueError, difftest.DifftestError):
                result = difftest.Result.from_json(report)
                assert all(module.render(result) for module in (junit, markdown)) and closing_lines(result)
        holder[key] = right
