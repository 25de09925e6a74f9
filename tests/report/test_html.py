import json
import math
import re
from dataclasses import replace
from urllib.parse import unquote
from xml.etree import ElementTree

from difftest.cli.main import main
from difftest.report import charts, html, terminal
from difftest.results import Defect, Hunt, OperatorMargin, OperatorRef, RunSummary
from tests.report.samples import FINDING, model, run
from tests.scripts import add_model, write_script


def margins(shares):
    return tuple(OperatorMargin(OperatorRef(index, "ADD"), share) for index, share in enumerate(shares))


def test_bars_are_logarithmic_and_any_share_has_one():
    plot = charts.margin_plot(margins([0.0, 0.1, 1.0, 10.0, math.inf, math.nan, None]))
    assert plot.paths == {
        "within": "M0 100v-2M1 100v-40M2 100v-60",
        "beyond": "M3 100v-80M4 100v-100M5 100v-100",
        "unjudged": "M6 100V0",
    }


def test_a_large_graph_keeps_its_one_fault_and_a_bar_for_each_operator():
    healthy = model("rounding")
    lane = replace(healthy.lanes[1], margins=margins([0.1] * 9998 + [None, 10.0]))
    page = html.render(run(replace(healthy, lanes=(lane,))))
    assert '<path class="beyond" d="M9999 100v-80"/>' in page
    assert "ADD at 9999" in page and "Not judged (amber): ADD at 9998" in page
    assert len(page) - len(html.render(run(healthy))) < 50 * 10_000


def test_one_failure_among_many_models_shows_in_the_trend():
    trend = charts.trend([RunSummary("", 1), RunSummary("", 1, {"rounding": 4999, "crash": 1})])
    crash, rounding = trend.bars[1][1]
    assert crash.height == 2 and crash.top == 98 and rounding.top == 0


def test_reproducers_are_linked_relative_to_the_page(tmp_path):
    def page(repro, folder):
        return html.render(
            run(replace(model("mismatch"), findings=(replace(FINDING, repro=str(repro)),))), folder
        )

    inside = page(tmp_path / "a:b #1", tmp_path)
    assert 'href="./a%3Ab%20%231/README.md"' in inside and str(tmp_path) not in inside
    outside = page(tmp_path / "r", tmp_path / "site")
    assert 'href="./../r/README.md"' in outside and f"difftest replay {tmp_path}/r" in outside
    assert "README.md" not in page(tmp_path / "r", None) and "difftest replay" not in page("", tmp_path)


def test_the_matrix_names_a_shared_folder_once():
    page = html.render(run(model("rounding", "/zoo/a/net.tflite"), model("rounding", "/zoo/ab/net.tflite")))
    assert page.count("/zoo/") == 1 and ">a/<" in page and ">ab/<" in page


def test_the_main_command_writes_every_report(tmp_path):
    path = add_model(tmp_path / "<script>.tflite")
    body = "def load_no_copy(path):\n    return lambda inputs: [litert(path)(inputs)[0] + 1]"
    site = tmp_path / "site"
    flags = {
        "model": path,
        "backend": write_script(tmp_path, "npu", body),
        "out": tmp_path / "out",
        "cases": 2,
    }
    flags |= {name: site / name for name in ("html", "markdown", "junit", "json")}
    assert main(["--seed=1", "--jobs=1", *(f"--{name}={value}" for name, value in flags.items())]) == 1
    summary = json.loads((site / "json").read_text())["models"][0]["findings"][0]["summary"]
    assert summary in (site / "markdown").read_text()
    assert summary in ElementTree.parse(site / "junit").find(".//failure").text
    page = (site / "html").read_text()
    assert page.count("<script>") == 1 and "&lt;script&gt;.tflite" in page
    assert (site / unquote(re.search('href="([^"]*README.md)"', page)[1])).is_file()


def test_a_finding_that_only_may_be_an_entry_says_so_and_counts_as_new():
    def hunt(is_certain):
        defect = Defect("npu-cos", "It is coarse", "defect", "NPU 1.0", "", "", is_certain)
        found = replace(model("mismatch"), findings=(replace(FINDING, defect=defect),))
        return run(found, hunt=Hunt(1.0, 1, 0))

    certain, uncertain = html.render(hunt(True)), html.render(hunt(False))
    assert "<dt>In the catalogue</dt>" in certain and "<h3>Causes in the catalogue</h3>" in certain
    assert "may be npu-cos" not in certain and "<dt>May be</dt>" not in certain
    assert "may be npu-cos" in uncertain and "<dt>May be</dt>" in uncertain
    assert "<h3>New causes</h3>" in uncertain and "In the catalogue" not in uncertain
    assert "causes in the catalogue: npu-cos\nnew causes: none" in "\n".join(
        terminal.closing_lines(hunt(True))
    )
    assert "causes in the catalogue: none\nnew causes: 1" in "\n".join(terminal.closing_lines(hunt(False)))
