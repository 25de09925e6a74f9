"""The HTML report in a real browser."""

import math
from dataclasses import replace

import pytest

from difftest.conversion_results import Advice, LayerAdvice, LayerLoss
from difftest.report import html
from difftest.results import CheckStatus, Comparison, MethodCheck, OperatorMargin, OperatorRef, Verdict
from tests.report.samples import AWKWARD, DIFF, FINDING, model, nightly, run, with_text

MISMATCH, ROUNDING = (f".model:has(summary b:text-is('{name}.tflite'))" for name in ("mismatch", "rounding"))
FIRST = ".finding:first-of-type"
OPEN_ALL = "document.querySelectorAll('details').forEach(item => { item.open = true })"


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. Any request, script error or breach of its policy fails the test."""
    contexts, complaints = [], []

    def open_page(result, **settings):
        path = tmp_path / "index.html"
        path.write_bytes(html.render(result, tmp_path).encode())
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        return page

    open_page.complaints = complaints
    yield open_page
    for context in contexts:
        context.close()
    assert not complaints


def listed(page):
    names = page.locator(".model:visible > summary b").all_text_contents()
    return " ".join(name.removesuffix(".tflite") for name in names)


def test_filters_and_links(show):
    page = show(nightly())
    assert listed(page) == "crash mismatch error known undecided unsupported rounding identical"
    page.fill("#query", "cos KNOWN.tf")
    assert listed(page) == "known"
    page.fill("#query", "")
    page.select_option("#standing", "attention")
    assert listed(page) == "crash mismatch error known undecided unsupported"
    page.select_option("#standing", "crash")
    page.select_option("#backend", label="reference")
    assert listed(page) == "" and page.is_visible("#nothing")
    page.select_option("#backend", label="npu")
    assert listed(page) == "crash" and page.inner_text("#shown") == "1 of 8"
    page.click("#changes a")  # to a card that is filtered out
    page.wait_for_selector("#linked:has-text('The filter hid')")
    page.click("#findings a:text-is('mismatch.tflite')")  # to a row that is closed
    page.wait_for_selector(f"{MISMATCH}[open]")
    assert page.is_visible(f"{MISMATCH} .body")


def test_the_search_takes_an_operator_whole_and_finds_a_reproducer(show):
    operators = {
        "sum": "ADD",
        "bias": "BiasAdd",
        "many": "ADD_N",
        "mobilenet": "aten::add.out",
        "BiasAdd": "COS",
    }
    models = [
        replace(model("rounding", f"{name}.tflite"), operators=(kind,)) for name, kind in operators.items()
    ]
    finding = replace(FINDING, summary='wrong at "dense/BiasAdd"', repro="/out/net-cos-1a8706beef")
    page = show(run(*models, replace(model("mismatch"), findings=(finding,))))
    for query, names in {
        "ADD": "sum mobilenet",
        "ad": "sum many mobilenet BiasAdd",
        "biasadd": "mismatch bias BiasAdd",
        "lenet": "mobilenet",
        "1a8706beef": "mismatch",
        "net-cos-1a8706beef.zip": "mismatch",
        "(a[\\": "",
    }.items():
        page.fill("#query", query)
        assert listed(page) == names, query
    page = show(run(models[1]))  # a report in which no model has an ADD
    page.fill("#query", "ADD")
    assert listed(page) == ""


def test_a_blamed_operator_or_layer_has_a_mark_that_its_bar_leaves_free(show):
    layers = (LayerLoss("/c1", 0.0, 0.0, operator="Conv", is_blamed=True),)
    broken = model("mismatch")
    comparison = replace(broken.comparisons[0], question="?", layers=layers)
    page = show(run(replace(broken, comparisons=(comparison,))))
    page.evaluate(OPEN_ALL)
    for plot in (".margins", ".losses"):
        page.locator(plot).evaluate("plot => plot.scrollIntoView({block: 'center'})")
        above_the_bar = page.locator(f"{plot} .beyond").evaluate("""bar => {
            const top = new DOMPoint(bar.getBBox().x, 0).matrixTransform(bar.getScreenCTM());
            return document.elementFromPoint(top.x + 3, top.y - 8).classList[0];
        }""")
        assert above_the_bar == "dot"


def test_no_share_is_rounded_to_its_bound_and_no_difference_is_nan_or_inf_absolute(show):
    shares = (0.99992, 1.0, 1.0004, math.nan)
    margins = tuple(OperatorMargin(OperatorRef(at, "MUL"), share) for at, share in enumerate(shares))
    broken = model("mismatch")
    not_a_number, infinite = (replace(DIFF, max_abs=size) for size in (math.nan, math.inf))
    comparisons = tuple(
        replace(broken.comparisons[0], outputs=(DIFF, item)) for item in (not_a_number, infinite)
    )
    finding = replace(FINDING, operator=None, part=(), outputs=(not_a_number, infinite))
    lanes = (replace(broken.lanes[1], margins=margins),)
    page = show(run(replace(broken, lanes=lanes, comparisons=comparisons, findings=(finding,))))
    page.click("summary.line")
    readouts = []
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.press(".margins svg[role=slider]", key)
        readouts.append(page.inner_text(".readout span").partition(": ")[2])
    assert readouts == ["0.9999 of its bound", "1 of its bound", "1.0004 of its bound", "beyond any bound"]
    assert "at 3: beyond any bound; MUL at 2: 1.0004\xd7; MUL at 1: 1\xd7" in page.inner_text(".model figure")
    cells = page.locator("h3:text-is('Comparisons') + div td:nth-child(6)").all_inner_texts()
    assert cells == ["a value is NaN", "infinite"]
    card = page.inner_text(FIRST)
    assert "difference: a value is NaN" in card and "difference: infinite" in card and "absolute" not in card


@pytest.mark.parametrize("width", [360, 1100])
def test_remarks_are_in_sight_to_their_last_word(show, width):
    long = "the runtime gave a long account of what it would not do, " * 5 + "and ended here"
    refused = model("unsupported")
    checks = tuple(MethodCheck(name, CheckStatus.FAILED, long) for name in ("metadata", "move", "isolation"))
    lane = replace(refused.lanes[1], reason=long, method_checks=checks)
    comparison = replace(refused.comparisons[0], reason=long, candidate="npu@" + "9" * 30 + ":copy")
    result = run(replace(refused, reason=long, lanes=(lane,), comparisons=(comparison,)))
    page = show(result, viewport={"width": width, "height": 700})
    page.click("summary.line")
    overhangs = page.locator(".line small, .remark").evaluate_all("""remarks => remarks.map(remark => {
        const text = document.createRange();
        text.selectNodeContents(remark);
        const frame = remark.closest(".scroll, .name");
        return text.getBoundingClientRect().right - frame.getBoundingClientRect().right;
    })""")
    assert len(overhangs) >= 4 and max(overhangs) <= 1


def test_a_notice_can_be_closed_by_its_button_or_by_escape(show):
    page = show(nightly())
    for link, close in enumerate(
        (lambda: page.click("#linked button", timeout=20_000), lambda: page.keyboard.press("Escape"))
    ):
        page.evaluate(f"location.hash = 'finding-gone{link}'")
        page.wait_for_selector("#linked:has-text('not in this report')")
        close()
        assert page.is_hidden("#linked")


def test_it_can_be_read_without_javascript(show):
    page = show(nightly(), java_script_enabled=False)
    assert page.is_hidden("#filters") and page.is_hidden(f"{ROUNDING} .body")
    assert page.locator("section").first.get_attribute("id") == "changes"
    assert page.locator("#changes .gutter").all_text_contents() == [
        "new",
        "fixed",
        "unconfirmed",
        "persisting",
    ]
    page.click("summary.line:has-text('rounding.tflite')")
    details = page.inner_text(f"{ROUNDING} .body")
    for fact in (
        "250 ms",
        "1.5 ms",
        "3.0 MiB",
        "fp16",
        "COS 0.01",
        "never varied",
        "repacked",
        'COS "/head/Cos" at 1: 0.5',
    ):
        assert fact in details
    finding = page.inner_text(FIRST)
    for fact in (
        "-4912.596",
        "c5 84 5f 3f",
        "first line\nlast line",
        "1.1 → 1.2",
        "difftest replay /out/net-cos",
    ):
        assert fact in finding
    assert page.locator(f"{FIRST} mark").all_text_contents() == ["5f", "3f", "99", "c5"]
    assert page.locator("#trend g").count() == 3


def test_pictures_and_colours_in_light_and_dark(show):
    page = show(nightly())
    opacity = page.locator(f"{FIRST} img").evaluate("""image => {
        const canvas = document.createElement("canvas").getContext("2d");
        canvas.drawImage(image, 0, 0);
        return [...canvas.getImageData(0, 0, 2, 2).data].filter((_, place) => place % 4 == 3);
    }""")
    assert opacity == [0, 255, 0, 0]
    palettes = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        chips = page.locator(".model > summary .chip")
        palettes += chips.evaluate_all("chips => chips.map(chip => getComputedStyle(chip).color)")
    assert len(set(palettes)) == 16


def test_awkward_names_stay_text_and_fit_a_phone(show):
    tags = "[...document.querySelectorAll('*')].map(item => item.tagName + item.getAttributeNames())"
    page = show(with_text(nightly(), AWKWARD), viewport={"width": 360, "height": 700})
    assert page.evaluate("window.ran") is None
    assert page.inner_text("summary.line .name").startswith("<script>window.ran=1</script><img src=x>")
    # As many words, for the hex diff, and no more of a path.
    plain = with_text(nightly(), "/ " * (len(AWKWARD.split()) - 1) + "\0")
    assert page.evaluate(tags) == show(plain).evaluate(tags)
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_policy_stops_a_script_that_is_not_ours(show):
    page = show(run(model("unsupported")))
    assert "Incomplete" in page.inner_text("h1") and "nothing was compared" in page.inner_text(".problem")
    with page.expect_console_message():
        page.evaluate("document.body.appendChild(document.createElement('script')).text = 'window.ran = 1'")
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in show.complaints.pop()


def test_five_hundred_models(show):
    models = [model("rounding", f"net{number}.tflite") for number in range(499)]
    result = replace(nightly(), models=(*models, model("mismatch")))
    assert len(html.render(result).encode()) < 2 * 2**20
    page = show(result)
    assert page.text_content("summary.line b") == "mismatch.tflite"
    page.fill("#query", "net498")
    assert listed(page) == "net498"


def test_a_conversion_names_its_source_marks_the_fault_and_finds_layers_on_a_phone(show):
    names = [f"/model/encoder/layers.{at}/feed_forward/intermediate_dense/MatMul_quant" for at in range(40)]
    layers = [LayerLoss(name, 30, 40, operator="MatMul", limit_db=20) for name in names]
    layers[17] = replace(layers[17], local_sqnr_db=0.0, is_blamed=True)
    advice = Advice("KL divergence", 0.3, (LayerAdvice(names[3], 0.2, 10**6, 0.24),))
    facts = {"question": "?", "layers": tuple(layers), "source": "float32.onnx", "advice": advice}
    comparison = Comparison("source", "converted", Verdict.MISMATCH, **facts)
    result = run(replace(model("mismatch"), comparisons=(comparison,)), model("rounding"))
    page = show(result, viewport={"width": 360, "height": 700})
    page.fill("#query", "layers.39/feed")
    assert listed(page) == "mismatch"
    page.evaluate(OPEN_ALL)
    assert "float32.onnx" in page.inner_text(".conversion h3")
    assert f"{names[17]}, own signal-to-noise ratio 0.0 dB, limit 20.0 dB" in page.inner_text(
        ".conversion p.wrong"
    )
    assert page.locator(".losses .limit").count() == page.locator(".losses .culprit").count() == 1
    page.fill(".every-layer input", "LAYERS.17/")
    (cell,) = page.locator(".every-layer tbody tr:visible td:first-child").all()
    box = cell.bounding_box()
    assert names[17] in cell.inner_text() and box["x"] + box["width"] <= 360
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
