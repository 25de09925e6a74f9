"""The nightly page over several runs, in a browser, from a host that lists no folders."""

import io
import json
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import pytest

from difftest.report import html, junit, overview
from difftest.results import Change, Kind, LayerLoss, OperatorMargin, OperatorRef, RunSummary
from tests.nightly.nights import Commands, enter_night, report, write_backend
from tests.report.samples import FINDING, model, nightly, run, with_reference_paths
from tests.scripts import add_model

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}


class Host(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens out/index.html, after writing it from a result if one is given."""
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    server, contexts, errors = (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path / "out")),
        [],
        [],
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def visit(result=None, link="", **settings):
        if result:
            Path("out/index.html").write_text(html.render(result, Path("out")))
        contexts.append(browser.new_context(base_url=f"http://127.0.0.1:{server.server_port}", **settings))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"/index.html{link}")
        return page

    yield visit
    for context in contexts:
        context.close()
    server.shutdown()
    server.server_close()
    assert not errors


def test_a_runtime_that_stops_loading_a_model_comes_first_and_can_fail_the_run(visit, capsys):
    command = Commands(capsys)
    add_model(Path("models/a.tflite"))
    suite = 'models = ["models"]\nbackends = ["litert", "mine.py"]\ncases = 2\nfail_on_lost_coverage = true\n'
    Path("suite.toml").write_text(suite)
    add_model(Path("models/b.tflite"), name="y")
    write_backend()
    assert command("nightly", "--suite", "suite.toml", "--out", "out") == 0
    Path("mine.py").write_text(
        Path("mine.py").read_text().replace("    def run(", "    assert 'b.' not in path\n\n    def run(")
    )
    assert command("nightly", "--suite", "suite.toml", "--out", "out") == 1
    (loss,) = report()["history"]["lost_coverage"]
    assert (loss["subject"], loss["after"]) == ("models/b.tflite on mine", "unsupported")
    assert "lost coverage" in command.out and "Lost coverage" in Path("out/summary.md").read_text()
    assert ElementTree.parse("out/junit.xml").find(".//failure").get("type") == "lost coverage"
    page = visit()
    assert page.inner_text("#changes .card").startswith("Lost coverage") and "Failed" in page.inner_text("h1")


def test_a_changed_option_is_among_the_changes_and_in_the_new_findings_history(visit):
    others = [model("rounding", f"{name}.tflite") for name in "bc"]
    enter_night(model("rounding", "a.tflite"), *others)
    broken = replace(model("mismatch", "a.tflite"), findings=(replace(FINDING, repro=""),))
    enter_night(broken, *others, values="extreme", own={"b.tflite": {"bounds": {"COS": 0.5}}})
    page = visit()
    assert [
        " ".join(text.split()) for text in page.locator("h3:text-is('Options') + ul li").all_inner_texts()
    ] == [
        "--values ordinary → extreme for every model",
        "--bound COS added: 0.5 b.tflite",
    ]
    history = page.inner_text("dt:text-is('History') + dd")
    assert "Changed since: --values ordinary → extreme" in history
    assert "the same" not in history and "--bound" not in history


def test_lost_coverage_is_summed_up_explained_linked_filtered_and_in_the_trend(visit):
    def with_dsp(checked):
        lane = replace(checked.lanes[1], name="dsp:copy")
        comparison = replace(model("identical").comparisons[0], candidate=lane.name)
        lane = replace(lane, status="ran", reason="")
        return replace(checked, lanes=(*checked.lanes, lane), comparisons=(*checked.comparisons, comparison))

    plain = [model("rounding", f"net{number}.tflite") for number in range(8)]
    enter_night(*map(with_dsp, plain[:6]), *plain[6:])
    refused = replace(model("unsupported", "net6.tflite"), verdict=plain[6].verdict, reason="")
    enter_night(*plain[:6], with_reference_paths(refused), plain[7])
    page = visit(**PHONE)
    assert "Not a pass: coverage was lost for 6 models on dsp, 1 model on npu" in page.inner_text("header")
    assert page.locator("#lost h4").all_inner_texts() == ["6 models on dsp", "1 model on npu"]
    gone, refusal = page.locator("#lost li").all_inner_texts()
    assert "not in this run" in gone and "identical → not run" in gone and "why it is unsupported" in refusal
    page.click("#lost summary")
    page.click("#lost a:text-is('net5.tflite')")
    row = page.inner_text(".model[open]")
    assert "net5.tflite" in row and "Lost coverage on dsp: identical → not run; the backend was not" in row
    rows = page.locator(".model:visible > summary b")
    page.select_option("#standing", "attention")
    assert sorted(rows.all_text_contents()) == [item.path for item in plain[:7]]
    page.select_option("#backend", label="npu")
    assert rows.all_text_contents() == ["net6.tflite"]
    assert [bar.locator(".loss").count() for bar in page.locator("#trend g").all()] == [0, 1]
    assert "lost coverage" in page.inner_text(".legend")
    assert "6 models on dsp, 1 model on npu" in page.text_content("#trend table")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.slow
def test_links_outlast_a_night_and_every_file_can_be_fetched(visit, capsys):
    command = Commands(capsys)
    add_model(Path("models/b.tflite"))
    write_backend("True")
    command.nightly()
    page = visit()
    link = page.get_attribute("a:text-is('Link to this finding')", "href")
    files = page.locator("dt:text-is('Reproducer') + dd a").evaluate_all(
        "links => links.map(link => link.href)"
    )
    assert len(files) > 5 and all(page.request.get(address).ok for address in files)
    with page.expect_download() as download:
        page.click("a:text-is('All files as a zip')")
    folder = Path(report()["models"][0]["findings"][0]["repro"])
    assert download.value.suggested_filename == f"{folder.name}.zip"
    archive = download.value.path().read_bytes()
    assert {"repro.py", "model.tflite"} <= {
        Path(name).name for name in zipfile.ZipFile(io.BytesIO(archive)).namelist()
    }

    add_model(Path("models/a.tflite"), name="y")  # its finding now comes first
    command.nightly()
    page = visit(link=link, **PHONE)
    title = page.locator(f"{link}[open] > summary")
    assert "b.tflite" in title.inner_text() and 0 <= title.bounding_box()["y"] < 400
    assert page.locator(".model:has(.news) > summary b").all_text_contents() == ["a.tflite"]

    write_backend()
    command.nightly()
    assert "it is fixed" in visit(link=link).inner_text("#linked")
    command.nightly()
    assert "not in this report" in visit(link=link).inner_text("#linked")


def test_every_mark_of_a_large_plot_can_be_read_and_the_blamed_ones_are_marked(visit):
    operators = [OperatorRef(index, "MUL", node=f"/layer{index}/Mul") for index in range(1000)]
    broken = model("mismatch")
    lane = replace(broken.lanes[1], margins=tuple(OperatorMargin(item, 0.25) for item in operators))
    finding = replace(FINDING, operator=operators[501], part=tuple(operators[500:502]))
    page = visit(run(replace(broken, lanes=(lane,), findings=(finding,))), **PHONE)
    page.click("summary.line")
    plot, readout = page.locator(".marks svg"), page.locator(".readout span")
    assert readout.inner_text() == '500 MUL "/layer500/Mul": 0.25 of its bound, blamed'
    assert page.get_attribute(".marks .blamed", "d") == "M500 100V0M501 100V0"
    plot.press("End")
    plot.press("ArrowLeft")
    assert readout.inner_text().startswith('998 MUL "/layer998/Mul"')
    width = plot.bounding_box()["width"]
    for act, share in ((plot.tap, 0.25), (plot.hover, 0.75)):
        act(position={"x": width * share, "y": 40})
        place = int(readout.inner_text().split()[0])
        assert abs(place - 1000 * share) < 8
    page.tap("button[aria-label='Next mark']")
    assert int(readout.inner_text().split()[0]) == place + 1


def test_a_conversion_plots_both_losses(visit):
    healthy = model("rounding")
    layers = (LayerLoss("/c1", 40.0, 40.0, operator="Conv"), LayerLoss("/c2", 19.0, 20.0, operator="Conv"))
    comparison = replace(healthy.comparisons[0], question="how much was lost?", layers=layers)
    page = visit(run(replace(healthy, comparisons=(comparison,))))
    page.click("summary.line")
    readout = page.inner_text(".losses .readout span")
    assert readout == 'Conv "/c2": own signal-to-noise ratio 20.0 dB, so far 19.0 dB'
    assert page.get_attribute(".so-far", "d") == "M0 50L1 24"


def test_the_search_the_filter_the_trend_and_a_cards_input(visit):
    partly = model("identical", "partly.tflite")
    partly = replace(
        partly, lanes=(*partly.lanes, replace(partly.lanes[1], name="dsp:copy", status="unsupported"))
    )
    broken = replace(
        model("mismatch"), findings=(replace(FINDING, evidence=None, inputs=("int8[2]: 7, 9",)),)
    )
    night = RunSummary(
        "2026-03-02T02:00:00+00:00", 1, {"identical": 1, "rounding": 1, "mismatch": 2}, known={"mismatch": 2}
    )
    history = replace(
        nightly().history, runs=(night, night), changed_verdicts=(Change("partly.tflite", "", "identical"),)
    )
    page = visit(run(replace(partly, operators=("SOFTMAX",)), broken, history=history))
    rows = page.locator(".model:visible > summary b")
    for query, name in (("softmax", "partly.tflite"), (FINDING.fingerprint, "mismatch.tflite")):
        page.fill("#query", query)
        assert rows.all_text_contents() == [name]
    page.fill("#query", "")
    page.select_option("#standing", "attention")
    assert rows.all_text_contents() == ["mismatch.tflite"]
    assert page.inner_text(".inputs").strip() == "input 0, int8[2]: 7, 9"
    assert page.locator(".legend span").all_text_contents() == ["known", "rounding", "identical"]
    assert page.text_content(".dates text") == "03-02" and page.is_visible(".dates text")
    opacities = page.locator("rect.identical, rect.rounding").evaluate_all(
        "all => all.map(it => getComputedStyle(it).opacity)"
    )
    assert len(set(opacities)) == 2


def test_a_runtimes_instability_does_not_fail_the_reference():
    broken = model("mismatch")
    unstable = replace(FINDING, kind=Kind.UNSTABLE, lane="npu:no-copy", lanes=("npu:no-copy",))
    result = run(replace(broken, findings=(unstable,)))
    assert not overview.row_of(result.models[0]).cells["reference"].standing.failed
    failed = ElementTree.fromstring(junit.render(result)).findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["npu"]


def test_fewer_judged_operators_and_an_unreadable_model_are_lost_coverage(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, paths = Commands(capsys), [add_model(Path(f"models/{name}.tflite")) for name in "ab"]
    command.nightly("--backend", "reference", backend="litert")
    history = json.loads(Path("out/history.json").read_text())
    for record in history["current"]["models"].values():
        record["backends"]["litert"]["judged"] = 5
    Path("out/history.json").write_text(json.dumps(history))
    paths[1].write_bytes(b"")
    command.nightly("--backend", "reference", backend="litert")
    losses = [(item["subject"], item["after"]) for item in report()["history"]["lost_coverage"]]
    assert losses == [("models/b.tflite", "error"), ("models/a.tflite on litert", "1")]
