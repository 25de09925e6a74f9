from dataclasses import replace

import numpy as np
import pytest

import difftest
from difftest.cases.case import Case
from difftest.formats.files import model_bytes, parse_model, read_model, write_model
from difftest.formats.graph import ABSENT, Constant, Site
from difftest.formats.layouts import relaid, without_memory_plan
from difftest.formats.tflite import plan
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.planned import first_overlap
from difftest.reproducer.replay import replay
from tests.programs import two_method_program

SOUND, OVERLAPPING = [0, 64, 128, 192], [0, 64, 96, 192]


def branches(offsets):
    model = ModelBuilder()
    x = model.input([16])
    model.output(model.op("SUB", [model.op("NEG", [x]), model.op("ABS", [x])]))
    return plan.with_plan(model.graph(), [offsets])


def chain(names, offsets):
    model = ModelBuilder()
    tensors = [model.input([4, 4])]
    for name in names:
        operands = {"RESHAPE": [np.int32([4, 4])], "FULLY_CONNECTED": [np.eye(4, dtype="f4"), None]}
        operands["ADD"] = tensors[:1]
        tensors.append(model.op(name, [tensors[-1], *operands.get(name, [])]))
    model.output(tensors[-1])
    places = dict(zip(tensors, offsets, strict=True))
    return plan.with_plan(model.graph(), [[places.get(index, 0) for index in range(len(model.tensors))]])


def checked(graph, backend, folder, **options):
    if backend == "tflm":
        pytest.importorskip("tflite_micro")
    write_model(graph, folder / "net.tflite")
    options = {"backends": ["reference", backend], "cases": 4, "seed": 1, "out": folder / "out"} | options
    return difftest.check(folder / "net.tflite", **options).models[0]


def test_an_overlap_is_the_models_fault(tmp_path, standalone):
    (finding,) = checked(branches(OVERLAPPING), "tflm", tmp_path).findings
    assert (finding.operator.index, finding.operator.name) == (1, "ABS")
    assert 'plan lets tensor "t2" (bytes 96 to 160) overlap "t1" (bytes 64 to 128)' in finding.summary
    assert replay(tmp_path / finding.repro).now is not None
    script = standalone(finding.repro)
    assert script.returncode == 1 and "Traceback" not in script.stderr


def test_a_lane_that_ignores_the_plan_keeps_its_own_fault(tmp_path, tampering):
    script = tampering("if {'NEG', 'SUB'} <= set(ops): y[0] += 1")
    (finding,) = checked(branches(OVERLAPPING), script, tmp_path).findings
    assert "plan lets" not in finding.summary


def test_every_layout_keeps_a_sound_plan(tmp_path):
    graph = chain(["NEG", "FULLY_CONNECTED", "ADD"], [0, 64, 128, 64])  # its weights are "at" offset 0
    for layout in ("inline", "trailing", "merged", "split", "least-aligned", "as-inputs"):
        written = parse_model(model_bytes(relaid(graph, layout)))
        assert plan.offsets_of(written)[0][:2] == [0, 64] and not first_overlap(written, [Case(())])
    result = checked(graph, "tflm", tmp_path, paths="copy,as-inputs")
    assert not result.findings and {lane.status for lane in result.lanes} == {"ran"}


def test_a_plan_covers_the_tensors_that_reading_adds():
    graph = branches(SOUND)
    [body] = graph.subgraphs
    operators = (replace(body.operators[0], intermediates=(ABSENT,)), *body.operators[1:])
    read = parse_model(model_bytes(replace(graph, subgraphs=(replace(body, operators=operators),))))
    assert plan.offsets_of(parse_model(model_bytes(read))) == [[*SOUND, plan.AT_RUNTIME]]


@pytest.mark.parametrize(
    ("names", "offsets", "position"),
    [
        (["NEG", "ABS"], [0, 0, 0], None),
        (["NEG", "ABS"], [0, 64, 68], 1),
        (["NEG", "ABS"], [-1, -1, -1], None),
        (["NEG", "FULLY_CONNECTED"], [0, 64, 64], 1),
        (["NEG", "FULLY_CONNECTED"], [0, 64, 0], None),
        (["RESHAPE", "RESHAPE", "ADD"], [0, 0, 0, 64], None),
        (["RESHAPE", "NEG", "ADD"], [0, 0, 0, 64], 1),
        (["NEG", "FULLY_CONNECTED", "NEG", "ADD"], [0, 64, 64, 0, 128], 2),  # the certain one comes first
    ],
)
def test_what_may_share_memory(names, offsets, position):
    overlap = first_overlap(chain(names, offsets), [Case(())])
    assert (overlap and overlap.site.position) == position


@pytest.mark.parametrize(("offset", "site"), [(0, Site(0, 0)), (256, None)])
def test_a_callee_shares_the_arena(offset, site):
    model = ModelBuilder()
    x, y, branch = model.input([16]), model.tensor([16]), model.subgraph("branch")
    branch.output(branch.op("NEG", [branch.input([16])]))
    callees = {"then_subgraph_index": branch.index, "else_subgraph_index": branch.index}
    model.operator("IF", [np.array([True]), x], [y], **callees)
    model.output(model.op("ADD", [x, y]))
    overlap = first_overlap(plan.with_plan(model.graph(), [[0, 64], [128, offset]]), [Case(())])
    assert (overlap and overlap.site) == site


@pytest.mark.parametrize(
    "words", [[], [0, 0], [0, 0, 4, 0, 0], [0, 0, 3, 0, 0, 0, 0], [0, 0, 4, 0, -8, -8, 0]]
)
@pytest.mark.parametrize("tail", [b"", b"\1"])
def test_a_malformed_plan_is_left_unread_and_unchanged(words, tail):
    raw = np.int32(words).tobytes() + tail
    graph = replace(branches(SOUND), metadata=((plan.METADATA, Constant(np.frombuffer(raw, np.uint8))),))
    read = parse_model(model_bytes(relaid(graph, "as-inputs")))
    assert first_overlap(read, [Case(())]) is None and read.metadata[0][1].raw.tobytes() == raw


def test_a_plan_can_be_removed(tmp_path):
    note = "note", Constant(np.ones(4, np.uint8))
    graph = branches(OVERLAPPING)
    plain = without_memory_plan(replace(graph, metadata=(*graph.metadata, note)))
    assert plain.metadata == (note,) and without_memory_plan(plain) is plain
    program = without_memory_plan(read_model(two_method_program(tmp_path / "net.pte")))
    assert not any(body.extras["arenas"] for body in program.subgraphs)


def test_the_corpus_plans(corpus, tmp_path):
    sound, bad = (read_model(corpus / f"faults/offline_plan{end}.tflite") for end in ("", "_overlaps"))
    assert checked(sound, "tflm", tmp_path).verdict == "identical"
    assert "memory plan" in checked(bad, "tflm", tmp_path).findings[0].summary
