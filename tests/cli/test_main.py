"""The commands, called in this process."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from difftest.cli.main import main
from difftest.formats.tflite.builder import ModelBuilder
from tests.formats import samples
from tests.scripts import WEIGHTS, add_model, write_script

QUICK = ("--cases", 3, "--jobs", 1)
ESCAPE = "\x1b[2J\x07"


@pytest.fixture
def difftest(tmp_path, monkeypatch, capsys):
    """Gives the exit status and the lines of both streams. The folder holds add.tflite."""
    monkeypatch.chdir(tmp_path)
    add_model(tmp_path / "add.tflite")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

    def call(*arguments):
        status = main(list(map(str, arguments)))
        return status, *(text.splitlines() for text in capsys.readouterr())

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_a_pass_prints_its_seed_and_leaves_only_the_report(difftest):
    status, out, err = difftest("--model", "add.tflite", "--json", "new/r.json", *QUICK)
    report = json.loads(Path("new/r.json").read_text())
    assert (status, out[0], out[-1], err) == (0, f"seed {report['seed']}", "[TEST PASSED]", [])
    [model] = report["models"]
    assert (report["format"], model["path"], model["verdict"]) == (1, "add.tflite", "identical")
    wanted = {"baseline": "litert:copy", "candidate": "litert:no-copy", "verdict": "identical", "cases": 3}
    assert any(wanted.items() <= item.items() for item in model["comparisons"]) and model["findings"] == []
    assert sorted(os.listdir()) == ["add.tflite", "new"] and os.listdir("new") == ["r.json"]


def test_a_failure_names_its_reproducer_and_keeps_escapes_as_text(difftest, tmp_path):
    body = f"""
        def load_no_copy(path):
            if np.float32(3.75).tobytes() not in Path(path).read_bytes():
                return litert(path)

            def run(inputs):
                print({ESCAPE!r} + "\\n[TEST PASSED]")
                os.abort()

            return run
    """
    file = add_model(tmp_path / f"a {ESCAPE}\n.tflite", name=ESCAPE)
    script = write_script(tmp_path, "loud", body)
    status, out, err = difftest(
        "--model", file, "gone.tflite", "--backend", script, "--json", "r.json", *QUICK
    )
    assert (status, out[-1]) == (1, "[TEST FAILED]") and "[TEST PASSED]" not in out
    assert all(line.isprintable() for line in out + err) and "    \\x1b[2J\\x07" in out
    [finding] = json.loads(Path("r.json").read_text())["models"][0]["findings"]
    assert (finding["kind"], finding["lane"], finding["signal"]) == ("crash", "loud:no-copy", "SIGABRT")
    assert {"index": 0, "name": "ADD"}.items() <= finding["operator"].items()
    assert Path(finding["repro"]).parent == tmp_path / "difftest-out" and Path(finding["repro"]).is_dir()


def test_each_bad_file_gets_one_line_on_each_stream_and_the_others_are_checked(difftest):
    whole = Path("add.tflite").read_bytes()
    bad = {
        "empty.tflite": (b"", "empty"),
        "cut.tflite": (whole[: len(whole) // 2], "truncated"),
        "lfs.tflite": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        "zip.circle": (b"PK\x03\x04" + bytes(40), "zip"),
        "index.tflite": (samples.changed(("add", "inputs", [0, 99])), "out of range"),
        "cycle.tflite": (samples.changed(("add", "inputs", [0, samples.Y])), "cyclic"),
    }
    for name, (content, _) in bad.items():
        Path(name).write_bytes(content)
    status, out, err = difftest("--model", ".", "--model", "gone.tflite", "--backend", "litert", *QUICK)
    assert (status, out[-1], len(err)) == (2, "[TEST INCOMPLETE]", len(bad) + 1)
    assert sum(line.startswith("./add.tflite: passed on litert; ") for line in out) == 1
    for name, (_, cause) in (bad | {"gone.tflite": (None, "no such file")}).items():
        for stream in (out, err):
            assert sum(cause in line.partition(f"{name}: ")[2] for line in stream) == 1, name


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--backend", "litret"], "did you mean litert? Known here"),
        (["--backend", "nothing"], "pip install"),
        (["--backend", "gone.py"], "gone.py: no such script"),
        (["--paths", "cpy"], "unknown import path cpy"),
        (["--cases", "-1"], "cases must be"),
        (["--timeout", "nan"], "timeout must be"),
        (["--range", "y=0:1"], "no model has an input called y"),
        (["--shape", "1=4"], "no model has an input called 1"),
        (["--out", "add.tflite"], "add.tflite: cannot be written"),
        (["--out", "/proc/difftest"], "/proc/difftest: cannot be written"),
        (["--json", "/proc/r.json"], "/proc/r.json: cannot be written"),
        (["--json", "add.tflite/r.json"], "cannot be written"),
        (["--json", "r" * 300], "name too long"),
        (["--json", "."], "it is a folder"),
        (["--json", "add.tflite"], "must not take the place"),
        (["--json", "add.io.npz"], "must not take the place"),
    ],
)
def test_bad_usage_is_one_line_before_anything_runs(difftest, arguments, cause):
    status, out, [line] = difftest("--model", "add.tflite", *arguments)
    assert status == 2 and cause in line and out == [line]
    assert os.listdir() == ["add.tflite"]


@pytest.mark.parametrize(
    "flags", [["--range", "x=2:1"], ["--shape", "x=big"], ["--values", "odd"], ["--cas"]]
)
def test_a_malformed_flag_is_one_line(difftest, flags):
    status, _, [line] = difftest("--model", "add.tflite", *flags)
    assert status == 2 and flags[0] in line


def test_run_prints_outputs_and_stages(difftest):
    np.savez("zeros.npz", input_0=np.zeros(4, np.float32))
    status, out, _ = difftest(
        "run", "--model", "add.tflite", "--lane", "litert:no-copy", "--data", "zeros.npz"
    )
    assert status == 0 and "litert:no-copy" in out[0] and f"  {WEIGHTS}" in out
    assert [line.split()[0] for line in out[-3:]] == ["parse", "load", "run"]


def test_inspect_says_who_accepts_a_model(difftest):
    model = ModelBuilder("circle")
    model.output(model.op("RMS_NORM", [model.input([1, 4], name=ESCAPE), WEIGHTS], epsilon=0.1))
    model.save("norm.circle")
    status, out, _ = difftest(
        "inspect", "--model", "norm.circle", "--backend", "reference", "--backend", "litert"
    )
    text = "\n".join(" ".join(line.split()) for line in out)
    assert status == 0 and "input 0 \\x1b[2J\\x07 float32[1,4]" in text and "RMS_NORM 1" in text
    assert "1 constant, 16 B: 1 aligned to" in text and "reference accepts it" in text
    assert "refuses it" in out[-1] and "RMS_NORM" in out[-1]


@pytest.mark.parametrize("command", ["run", "inspect"])
def test_other_commands_name_a_bad_file(difftest, command):
    assert difftest(command, "--model", "gone") == (2, [], ["difftest: gone: no such file or directory"])


def test_the_table_comes_only_on_request(difftest):
    _, out, _ = difftest("--model", "add.tflite", "--backend", "litert", "--json", "r.json", *QUICK)
    assert len(out) == 4 and out[1] == "add.tflite: passed" and "1 of 1 operator right to" in out[2]
    _, out, _ = difftest("report", "r.json", "-v")
    assert ["litert:copy", "litert:no-copy", "identical"] in [line.split()[:3] for line in out]


def test_a_fault_is_announced_once_unless_it_may_be_known(difftest, tmp_path):
    body = """
        def load(path):
            run = litert(path)
            return lambda inputs: [run(inputs)[0] + 1]

        load_no_copy = load
    """
    flags = ["--model", "add.tflite", "--backend", write_script(tmp_path, "off", body), *QUICK]
    status, out, _ = difftest(*flags, "--json", "r.json")
    assert status == 1 and out[1:3] == [
        "found a fault on off:copy (wrong-value), first seen at operator 0, ADD; reducing it",
        "add.tflite: mismatch",
    ]
    [finding] = json.loads(Path("r.json").read_text())["models"][0]["findings"]
    status, out, _ = difftest(*flags, "--known", finding["fingerprint"])
    assert (status, out[1]) == (0, "add.tflite: known mismatch")
