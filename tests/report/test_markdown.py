import re
from dataclasses import replace

import pytest

from difftest.report import html, markdown
from difftest.results import Comparison, Verdict
from tests.report.samples import AWKWARD, model, nightly, run, with_text


def test_news_come_first_and_models_worst_first():
    text = markdown.render(nightly())
    assert text.startswith("# ❌ difftest: failed")
    assert re.findall("^## (.*)", text, re.M)[:3] == ["Since the last run", "Findings", "Models, worst first"]
    assert re.findall(r"^- \*\*(\w+)", text, re.M) == ["new", "fixed", "unconfirmed", "persisting"]
    rows = re.findall(r"^\| `(\w+).tflite` \| (\S+)", text, re.M)
    assert (
        " ".join(name for name, _ in rows)
        == "crash mismatch error known undecided unsupported rounding identical"
    )
    assert [name for name, mark in rows if mark == "✅"] == ["rounding", "identical"]
    for fact in ("npu 1.1 → 1.2", "fp16", "bound of 0.01", "never varied", "difftest replay /out/net-cos"):
        assert fact in text
    assert "Left out" not in text


def test_a_run_that_compared_nothing_says_so():
    text = markdown.render(run(model("unsupported")))
    assert "difftest: incomplete" in text and "nothing was compared" in text and "✅" not in text


def test_a_comparison_that_did_not_run_is_not_hidden_by_one_that_did():
    healthy = model("identical")
    refused = Comparison("npu:copy", "npu:no-copy", Verdict.UNSUPPORTED, reason="it cannot map files")
    result = run(replace(healthy, comparisons=(*healthy.comparisons, refused)))
    assert "identical, in part |  |  | `npu:no-copy was not compared with npu:copy" in markdown.render(result)
    assert "in part" in html.render(result) and "in part" not in html.render(run(healthy))


def test_it_fits_a_job_summary_and_counts_what_it_left_out():
    long = with_text(nightly(), "\U0001f4a5" * 2000)
    history = replace(long.history, findings=long.history.findings * 60)
    text = markdown.render(replace(long, models=long.models * 60, history=history))
    assert len(text.encode()) < 2**20
    for noun, shown, total in (("model", r"^\| `", 480), ("finding", "^### ", 180)):
        left = int(re.search(rf"Left out: (\d+) more {noun}s", text)[1])
        assert left + len(re.findall(shown, text, re.M)) == total


def test_awkward_names_stay_text_in_githubs_renderer():
    gfm = pytest.importorskip("cmarkgfm")

    def rendered(text):
        options = gfm.Options.CMARK_OPT_UNSAFE  # raw HTML would show, rather than be dropped
        return gfm.github_flavored_markdown_to_html(markdown.render(with_text(nightly(), text)), options)

    def outside_code(page):
        return re.sub("<code[^>]*>[^<]*</code>", "<code/>", page)

    page = rendered(AWKWARD)
    assert outside_code(page) == outside_code(rendered("plain"))
    assert "<td><code>&lt;script&gt;window.ran=1&lt;/script&gt;&lt;img src=x&gt; a|b" in page
