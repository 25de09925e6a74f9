import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from difftest.build import ModelBuilder, ProgramBuilder
from difftest.options import BY_FLAG
from tests.judge.graphs import with_unknown_operator
from tests.scripts import add_model, notes_of, write_script

FAULTY = """
def load_no_copy(path):
    run = litert(path)
    return lambda inputs: [output + np.float32(1) for output in run(inputs)]
"""
REFUSING = "def load(path):\n    raise ValueError('no ADD here')"
QUICK = ("--difftest-cases=2", "--difftest-jobs=1")


@dataclass
class Run:
    status: int
    output: str
    tests: dict  # by name: "passed", "failure", "skip" or "xfail"
    xml: ElementTree.Element | None


def run_pytest(folder, *arguments):
    report = folder / "junit.xml"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-p", "difftest", f"--junitxml={report}", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "--assert=plain"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    xml = ElementTree.parse(report).getroot() if report.exists() else None
    tests = {case.get("name"): ending(case) for case in ([] if xml is None else xml.iter("testcase"))}
    return Run(done.returncode, done.stdout + done.stderr, tests, xml)


def ending(case):
    if (skipped := case.find("skipped")) is not None:
        return skipped.get("type").removeprefix("pytest.")
    return next((tag for tag in ("failure", "error") if case.find(tag) is not None), "passed")


def check(folder, *arguments):
    return run_pytest(folder, "--difftest-model=models", *QUICK, *arguments)


@pytest.fixture
def folder(tmp_path):
    add_model(tmp_path / "models" / "a.tflite")
    return tmp_path


def test_unused_it_collects_nothing_and_imports_nothing_heavy(folder):
    (folder / "test_own.py").write_text(
        "import sys\n"
        "def test_light(pytestconfig):\n"
        "    assert 'difftest.pytest_plugin' in sys.modules\n"
        "    assert not {'numpy', 'hypothesis', 'ai_edge_litert'} & sys.modules.keys()\n"
        f"    for flag in {[name.replace('-', '_') for name in BY_FLAG]}:\n"
        "        assert pytestconfig.getoption('difftest_' + flag) is None\n"
    )
    run = run_pytest(folder)
    assert (run.status, run.tests) == (0, {"test_light": "passed"}), run.output
    assert "seed" not in run.output


def test_only_the_backend_at_fault_fails_and_workers_share_one_check(folder):
    pytest.importorskip("xdist")
    add_model(folder / "models" / "<script>\x1b[2J.tflite", shape=(2, 4))
    write_script(folder, "faulty", FAULTY)
    backends = ("--difftest-backend=faulty.py", "--difftest-backend=litert")
    run = check(folder, *backends, "-p", "xdist", "-n2", "-vv", "--difftest-json=report.json")
    assert run.tests == {
        f"models/{model}.tflite[{backend}]": end
        for model in ("a", r"<script>\x1b[2J")
        for backend, end in (("faulty", "failure"), ("litert", "passed"))
    }, run.output
    assert run.status == 1 and "\x1b" not in run.output
    for text in ("faulty:no-copy", "ADD", "bytes differ, first at byte", "reproduce: difftest replay "):
        assert text in run.output
    report = json.loads((folder / "report.json").read_text())
    assert [model["verdict"] for model in report["models"]] == ["mismatch"] * 2
    seeds = {item.get("value") for item in run.xml.iter("property") if item.get("name") == "difftest_seed"}
    assert seeds == set(re.findall(r"seed[ =](\d+)", run.output)) == {str(report["seed"])}
    assert not any(item["remembered_cases"] for model in report["models"] for item in model["comparisons"])


def test_k_selects_and_lanes_outlive_a_test(folder):
    for name in ("b", "left_out"):
        add_model(folder / "models" / f"{name}.tflite")
    script = write_script(folder, "own", "def load_no_copy(path):\n note(os.getpid())\n return litert(path)")
    run = check(folder, "--difftest-backend=own.py", "-k", "own and not left_out", "-q", "--difftest-seed=7")
    assert run.tests == {"models/a.tflite[own]": "passed", "models/b.tflite[own]": "passed"}, run.output
    assert run.status == 0 and "2 tests: 2 identical; seed 7" in run.output
    assert len(notes_of(script)) >= 2 and len({pid for (pid,) in notes_of(script)}) == 1


@pytest.mark.slow
def test_a_known_finding_is_a_strict_xfail(folder):
    write_script(folder, "own", FAULTY)
    fingerprint = re.search(r"fingerprint: (\w+)", check(folder, "--difftest-backend=own.py").output)[1]
    (folder / "pytest.ini").write_text(
        "[pytest]\ndifftest_model = models/*.tflite\ndifftest_backend = own.py\ndifftest_cases = 2\n"
        f"difftest_known =\n  {fingerprint}@*/a.tflite[own] = reported upstream\n"
    )
    (folder / "below").mkdir()
    run = run_pytest(folder / "below", "-rx")
    assert (run.status, run.tests) == (0, {"models/a.tflite[own]": "xfail"}), run.output
    assert "reported upstream" in run.output

    write_script(folder, "own")
    run = run_pytest(folder)
    assert (run.status, run.tests) == (1, {"models/a.tflite[own]": "failure"}), run.output
    assert "[XPASS(strict)]" in run.output
    run = run_pytest(folder, "-o", f"difftest_known={fingerprint}")
    assert run.status == 1 and f"{fingerprint} showed in no test" in run.output


@pytest.mark.parametrize(
    ("others", "ending", "complaint"),
    [
        ((), "failure", "no runtime was tested on it"),
        (("--difftest-backend=reference",), "failure", "no runtime was tested on it"),
        (("--difftest-backend=litert",), "skip", "backend picky compared nothing"),
    ],
)
def test_a_refusal_skips_but_a_session_of_refusals_is_not_green(folder, others, ending, complaint):
    write_script(folder, "picky", REFUSING)
    run = check(folder, "--difftest-backend=picky.py", *others, "-rs")
    assert run.tests["models/a.tflite[picky]"] == ending, run.output
    assert run.status == 1 and complaint in run.output and "no ADD here" in run.output


def test_bad_models_fail_and_spare_the_others(folder):
    (folder / "models" / "bad.tflite").write_bytes(b"no model at all")
    run = check(folder, "--difftest-model=lost/*.tflite", "--difftest-backend=reference")
    assert run.tests == {
        "models/a.tflite[reference]": "passed",
        "models/bad.tflite[reference]": "failure",
        "lost/*.tflite": "failure",
    }, run.output
    assert run.status == 1 and "no model matches" in run.output and "Traceback" not in run.output


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("--difftest-backend=litrt", "did you mean litert"),
        ("--difftest-model=", "needs a path"),
        ("--override-ini=difftest_timeout=soon", "difftest_timeout"),
    ],
)
def test_bad_usage_is_one_line(folder, argument, complaint):
    run = check(folder, argument)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert complaint in run.output and len(run.output.strip().splitlines()) == 1, run.output


def test_the_fixture_takes_its_defaults_from_the_session(folder):
    (folder / "test_own.py").write_text(
        "def test_it(assert_equivalent):\n"
        "    result = assert_equivalent('models/a.tflite', cases=3)\n"
        "    assert (result.seed, result.named_backends) == (5, ('reference',))\n"
        "    assert result.models[0].comparisons[0].cases == 3\n"
    )
    # A test file that is named runs without the models of the ini file.
    options = ("--difftest-backend=reference", "--difftest-seed=5", "-o", "difftest_model=models")
    run = run_pytest(folder, "test_own.py", *QUICK, *options)
    assert (run.status, run.tests) == (0, {"test_it": "passed"}), run.output


def test_a_model_with_nothing_to_judge_fails_as_incomplete(folder):
    model = ModelBuilder()
    x = model.input([4], name="x")
    model.output(model.op("DIV", [x, model.op("SUB", [x, x])]))
    model.save(folder / "models" / "a.tflite")
    run = check(folder, "--difftest-backend=litert")
    assert run.status == 1 and "incomplete: every output is undefined: operator 1, DIV" in run.output


def test_undecided_is_shown_and_fails_under_strict(folder):
    with_unknown_operator().save(folder / "models" / "a.tflite")
    backends = ("--difftest-backend=reference", "--difftest-backend=litert")
    run = check(folder, *backends, "-v")
    assert run.status == 0 and "a.tflite[litert] UNDECIDED" in run.output, run.output
    assert "a.tflite[litert]: undecided: operator 1, FAKE_QUANT" in run.output
    run = check(folder, *backends, "--difftest-strict")
    assert run.tests["models/a.tflite[litert]"] == "failure"


def test_a_default_backend_gets_no_test_for_a_format_that_it_does_not_read(folder):
    program = ProgramBuilder()
    program.output(program.op("aten::neg.out", [program.input([2])]))
    program.save(folder / "models" / "b.pte")
    names = check(folder, "--collect-only", "-q").output
    assert "a.tflite[litert]" in names and "b.pte[reference]" in names
    assert "b.pte[litert]" not in names
    assert "b.pte[litert]" in check(folder, "--collect-only", "-q", "--difftest-backend=litert").output
