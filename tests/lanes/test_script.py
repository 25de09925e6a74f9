"""What the author of a script backend may declare and ask for."""

import numpy as np

import difftest
from difftest.formats.tflite.builder import ModelBuilder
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
