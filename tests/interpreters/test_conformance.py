"""Every registered backend passes the conformance suite, and faulty ones do not."""

import pytest

from difftest.conformance import Status, check_backend, conforms
from difftest.conformance.__main__ import main
from difftest.conformance.samples import SAMPLES
from difftest.lanes import discovery
from tests.scripts import write_script

WRAPPING = """
def load(path, load=load):
    run = load(path)
    return lambda inputs: {}
"""
FAULTS = {
    "sorted-outputs": (WRAPPING.format("run(inputs)[::-1]"), {"order"}),
    "flat-scalars": (WRAPPING.format("[np.atleast_1d(y) for y in run(inputs)]"), {"scalar"}),
    "bytes-for-bool": (
        WRAPPING.format("[y.view('u1') if y.dtype == bool else y for y in run(inputs)]"),
        {"bool"},
    ),
    "half-precision": (
        WRAPPING.format("[y.astype('f2').astype('f4') if y.dtype == 'f4' else y for y in run(inputs)]"),
        {"float32"},
    ),
    "forgets-state": (
        """
        def load(path):
            content = Path(path).read_bytes()
            litert(content=content)
            return lambda inputs: litert(content=content)(inputs)
        """,
        {"state"},
    ),
    "changes-input": (
        WRAPPING.format("[run(inputs), inputs[0].ndim == 4 and inputs[0].fill(0)][0]"),
        {"layout"},
    ),
    "dies-for-refusal": (
        """
        def load(path, load=load):
            return os._exit(3) if b"NoRuntimeHasThis" in Path(path).read_bytes() else load(path)
        """,
        {"refusal"},
    ),
}

FAULTY_PACKAGE = """
from dataclasses import replace

from difftest_interpreters.litert import LITERT_REF

COPY, MAPPED = LITERT_REF.paths["copy"], LITERT_REF.paths["no-copy"]
FALSE_COPY = replace(LITERT_REF, paths={"copy": replace(MAPPED, copies=True)})
BAD_SCRIPT = replace(LITERT_REF, paths={"copy": replace(COPY, script="def load(path): return list")})
FALSE_FORMAT = replace(LITERT_REF, paths={"copy": COPY}, formats=("tflite", "circle"))
"""


def failed(checks):
    return [check for check in checks if check.status is Status.FAILED]


@pytest.mark.parametrize(
    "name",
    [item.name for item in discovery.registered_backends() if not item.is_source and not item.needs_gpu],
)
def test_a_registered_backend_conforms_in_each_of_its_formats(name):
    backend = discovery.registered_backend(name)
    if backend.version is None:
        pytest.skip(f"{name} is not installed")
    checks = check_backend(name)
    assert not [str(check) for check in failed(checks)]
    passed = {check.format for check in checks if check.status is Status.PASSED}
    assert passed == set(backend.formats) & set(SAMPLES)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_script_fails_just_the_checks_for_its_fault(fault, tmp_path):
    body, names = FAULTS[fault]
    checks = check_backend(str(write_script(tmp_path, "npu", body)))
    assert {check.name for check in failed(checks)} == names
    assert not conforms(checks)


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("FALSE_COPY", ("npu:scrubbed", "tflite", "basic")),
        ("BAD_SCRIPT", ("npu:copy", "tflite", "reproducer-script")),
        ("FALSE_FORMAT", ("npu:copy", "circle", "basic")),
    ],
)
@pytest.mark.slow
def test_a_false_claim_fails(attribute, expected, tmp_path, monkeypatch):
    (tmp_path / "faulty_package.py").write_text(FAULTY_PACKAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(discovery, "registered", lambda: {"npu": f"faulty_package:{attribute}"})
    monkeypatch.setattr(discovery, "_described", discovery._described.__wrapped__)
    first = failed(check_backend("npu"))[0]
    assert (first.lane, first.format, first.name) == expected


def test_the_command_passes_declared_low_precision_and_shows_refusals(tmp_path, capsys):
    script = write_script(tmp_path, "npu", FAULTS["half-precision"][0])
    assert main(["--backend", str(script), "--reduced-precision"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("unsupported: npu:copy, circle, basic: ")
    assert lines[-1] == "[TEST PASSED]"


def test_the_command_fails_a_backend_that_refuses_everything(tmp_path, capsys):
    script = write_script(tmp_path, "npu", "def load(path): raise ValueError('no')")
    assert main(["--backend", str(script)]) == 1
    *_, counts, last = capsys.readouterr().out.splitlines()
    assert counts.startswith("0 passed") and last == "[TEST FAILED]"


def test_the_command_names_a_missing_script(tmp_path, capsys):
    assert main(["--backend", str(tmp_path / "none.py")]) == 2
    assert "none.py: no such script backend" in capsys.readouterr().err
