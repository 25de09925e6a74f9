"""What the author of a script backend may declare and ask for."""

import numpy as np

import difftest
from difftest.formats.tflite.builder import ModelBuilder
from difftest.lanes.discovery import resolve
from difftest.processes.logs import excerpt, plain_lines
from tests.scripts import WEIGHTS, add_model, notes_of, write_script

NEVER_RESIZES = """
def load(path):
    run = litert(path)

    def fixed(inputs):
        if inputs[0].shape[0] != 1:
            raise ValueError("Dimension mismatch")
        return run(inputs)

    return fixed
"""


def batched_model(path):
    model = ModelBuilder()
    model.output(model.op("ADD", [model.input([-1, 4]), WEIGHTS], [-1, 4]))
    return model.save(path)


def check(model, script, **options):
    settings = {"cases": 12, "seed": 1, "out": script.parent / "out"} | options
    return difftest.check(model, backends=["reference", script], **settings).models[0]


def test_a_script_that_fails_only_when_resized_is_told_what_to_declare(tmp_path):
    model = batched_model(tmp_path / "add.tflite")
    (finding,) = check(model, write_script(tmp_path, "npu", NEVER_RESIZES)).findings
    assert "only resized cases fail" in finding.summary and "STATIC_SHAPES" in finding.summary
    obeying = check(model, tmp_path / "npu.py", shapes={"0": (1, 4)})
    assert not obeying.failed and "outside --shape" in obeying.warnings[0]
    assert (
        check(model, write_script(tmp_path, "npu", "STATIC_SHAPES = True" + NEVER_RESIZES)).verdict
        == "identical"
    )


def test_a_loader_gets_what_it_names_and_may_refuse_a_case(tmp_path):
    body = """
    def load(path, input_names, options):
        note(input_names, options)
        run = litert(path)

        def choosy(inputs):
            if inputs[0][0] < 0:
                raise NotImplementedError("no negative values")
            return [out + float(options["offset"]) for out in run(inputs)]

        return choosy
    """
    model, script = add_model(tmp_path / "add.tflite", name="pixels"), write_script(tmp_path, "npu", body)
    result = check(model, script, backend_options={"npu.offset": "0"})
    assert result.verdict == "identical" and 0 < result.comparisons[-1].cases < 12
    assert notes_of(script)[0] == [["pixels"], {"offset": "0"}]
    (finding,) = check(model, script, backend_options={"npu.offset": "1"}).findings
    source = open(f"{finding.repro}/repro.py").read()  # noqa: SIM115
    assert "pixels" not in source and "ports.json" in source


def test_the_users_own_case_is_shown_beside_the_simpler_one(tmp_path):
    body = "def load(path):\n    run = litert(path)\n    return lambda x: [out + 1 for out in run(x)]"
    np.savez(tmp_path / "mine.npz", input_0=np.float32([11, 12, 13, 14]))
    script = write_script(tmp_path, "npu", body)
    (finding,) = check(add_model(tmp_path / "add.tflite"), script, data=tmp_path / "mine.npz").findings
    assert "mine.npz" in finding.recorded_case and finding.recorded_evidence.inputs[0] in (11, 12, 13, 14)
    assert finding.evidence.inputs[0] not in (11, 12, 13, 14)


def test_an_excerpt_keeps_the_cause_without_colours():
    lines = plain_lines("starting\n\x1b[31mFATAL: no arena\x1b[0m\n" + "frame\n" * 50)
    assert excerpt(lines, 2) == ["FATAL: no arena", "...", "frame", "frame"]


def test_an_excerpt_keeps_the_message_after_a_panics_place():
    lines = ["thread panicked at a.rs:3:1:", "index out of bounds", *["frame"] * 50]
    assert excerpt(lines, 1) == [*lines[:2], "...", "frame"]


def test_a_script_lists_the_modules_that_it_imports_from_its_own_folder(tmp_path):
    body = """
    import first

    def load(path):
        import importlib, loose.used
        sys.path.insert(0, str(Path(__file__).parent / "vendor" / "python"))
        import vendored
        return importlib.import_module("lazy").load(path, "private")
    """
    own = {
        "first.py": "def later():\n    from package.inner import x\n    import npu",
        "lazy.py": "not python (",
        "loose/used.py": "from . import sibling",
        "loose/sibling.py": "",
        "package/__init__.py": "",
        "package/inner.py": "import native",
        "native.cpython-312-x86_64-linux-gnu.so": "",
        "vendor/python/vendored.py": "",
    }
    others = dict.fromkeys(["private.py", "loose/unused.py", "package/weights.bin", "other/first.py"], "")
    for name, text in (own | others).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (backend,) = resolve([str(write_script(tmp_path, "npu", body))], tmp_path)
    assert backend.modules == {name: str(tmp_path / name) for name in own}
