"""Outputs are compared as the caller gets them."""

import numpy as np
import pytest

import difftest
from difftest.build import ModelBuilder
from difftest.errors import UsageError
from tests.conversion.nets import Net, mlp, normal

KERNEL = normal(4, 3, 1, 1)


def planar(height=6, width=6):
    net = Net()
    net.output(net.op("Conv", [net.input([1, 3, height, width]), KERNEL], [1, 4, height, width]))
    return net


def interleaved(order=None, height=6, width=6):
    net, shape = ModelBuilder(), [1, height, width, 4]
    operands = [net.input([1, height, width, 3]), KERNEL.reshape(4, 1, 1, 3), np.zeros(4, np.float32)]
    value = net.op(
        "CONV_2D", operands, shape, stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1
    )
    if order:
        value = net.op("TRANSPOSE", [value, np.int32(order)], [shape[axis] for axis in order])
    net.output(value)
    return net


@pytest.mark.parametrize(("order", "size"), [(None, 6), ([0, 3, 1, 2], 6), (None, 4), (None, 3)])
def test_a_layout_follows_from_the_ports_and_the_inputs(compare, order, size):
    assert compare(interleaved(order, size, size), planar(size, size))[0].verdict in ("identical", "rounding")


@pytest.mark.parametrize(
    ("width", "words"), [(6, "axes 2 and 3"), (5, "is [1, 4, 5, 6], and not [1, 4, 6, 5]")]
)
def test_height_and_width_may_not_be_swapped(compare, width, words):
    comparison, _ = compare(interleaved([0, 3, 2, 1], 6, width), planar(6, width))
    assert comparison.verdict == "mismatch" and words in comparison.reason


def labels(name, bits=None, rows=16):
    net = Net()
    logits = net.dense("dense", net.input([rows, 32]), normal(32, 5), bits)
    return net.ending(net.named("choice", name, [logits], "int64", axis=1, keepdims=0), "labels")


def test_labels_must_follow_from_the_converted_logits(compare):
    assert compare(labels("ArgMin", 8), labels("ArgMax"))[1].blame.named_as.node == "choice"
    comparison, fault = compare(labels("ArgMax", 4, 200), labels("ArgMax", rows=200))
    assert fault is None and 0.5 < comparison.figures[0].top1_agreement < 1


def signatures(**factors):
    model = ModelBuilder()
    for at, (key, factor) in enumerate(factors.items()):
        body = model.subgraph(key) if at else model
        body.output(body.op("FULLY_CONNECTED", [body.input([4, 8]), normal(8, 8) * factor, None], [4, 8]))
        model.signature(key, body)
    return model


def test_signatures_are_paired_by_name_and_each_is_compared(compare):
    assert compare(signatures(b=2, a=1), signatures(a=1, b=2))[0].verdict == "identical"
    assert compare(signatures(a=1, b=3), signatures(a=1, b=2))[1].blame.site.subgraph == 1
    comparison, _ = compare(signatures(a=1, b=2), signatures(a=1))
    assert comparison.verdict == "undecided" and 'no signature "b"' in comparison.reason
    with pytest.raises(UsageError, match='signature "b" is missing'):
        compare(signatures(a=1), signatures(a=1, b=2))


def test_a_size_that_was_frozen_is_found_and_named(compare):
    def flattening(rows):
        net = Net()
        return net.ending(net.op("Reshape", [net.input(["batch", 2, 4]), np.int64([rows, 8])]))

    assert "a size was frozen at export" in compare(flattening(1), flattening(-1))[0].reason
    assert compare(flattening(-1), flattening(1))[0].verdict == "identical"  # its other cases are replaced


def test_repeated_indices_must_add_up_as_in_the_source(compare):
    def scattering(**options):
        net = Net()
        operands = [np.zeros(4096, np.float32), net.input([4], "int64"), net.input([4])]
        return net.ending(net.op("ScatterElements", operands, **options))

    assert compare(scattering(), scattering(reduction="add"))[0].verdict == "mismatch"


def test_a_state_that_is_not_kept_shows_in_later_runs(compare):
    def counter(keeps):
        model = ModelBuilder()
        handle = model.op("VAR_HANDLE", [], [], "resource", shared_name="total")
        value = model.input([8])
        start = model.subgraph("start")
        own = start.op("VAR_HANDLE", [], [], "resource", shared_name="total")
        start.operator("ASSIGN_VARIABLE", [own, np.zeros(8, np.float32)], [])
        model.operator("CALL_ONCE", [], [], init_subgraph_index=1)
        total = model.op("ADD", [model.op("READ_VARIABLE", [handle], [8], "float32"), value])
        model.operator("ASSIGN_VARIABLE", [handle, total if keeps else value], [])
        model.output(total)
        return model

    assert compare(counter(True), counter(True))[0].verdict == "identical"
    assert compare(counter(False), counter(True))[0].verdict == "mismatch"


def test_training_mode_is_named(compare):
    def dropping(trains):
        net = Net()
        net.operator(
            "Dropout", [net.input([16]), np.float32(0.5), np.bool_(trains)], [value := net.tensor([16])]
        )
        return net.ending(value)

    assert "exported in training mode" in compare(dropping(True), dropping(False))[0].reason


def test_a_sample_that_the_source_refuses_is_no_pass(compare):
    def gathering(rows):
        net = Net()
        return net.ending(net.op("Gather", [normal(8, 4)[:rows], net.input([2], "int64")], None, "float32"))

    comparison, _ = compare(gathering(8), gathering(7), [np.int64([0, 7])])
    assert comparison.verdict == "undecided" and "the source refuses" in comparison.reason


def test_outputs_without_elements_are_no_pass(compare):
    assert compare(mlp(rows=0), mlp(rows=0))[0].verdict == "undecided"


def test_a_result_that_only_the_converted_model_leaves_open_must_be_the_sources_on_a_runtime(tmp_path):
    """With every index the same, the source takes the last update. So does the reference."""
    pytest.importorskip("onnxruntime")

    def writing(scatters):
        net = Net()
        indices, updates = net.input([3], "int64"), net.input([3])
        if scatters:
            return net.ending(net.op("ScatterElements", [np.zeros(1, np.float32), indices, updates]))
        return net.ending(net.op("Gather", [updates, np.int64([2])]))

    files = [writing(scatters).save(tmp_path / f"{scatters}.onnx") for scatters in (True, False)]
    options = {"data": (np.int64([0, 0, 0]), np.float32([1, 2, 3])), "cases": 0, "out": tmp_path / "out"}
    for place in (2, 0):
        script = tmp_path / f"takes{place}.py"
        script.write_text(f'FORMATS = ["onnx"]\ndef load(path):\n    return lambda x: [x[1][{place}:][:1]]\n')
        (model,) = difftest.check(
            files[0], against=files[1], min_sqnr=-20, backends=[script], **options
        ).models
        assert [("leaves one of its results open" in item.summary) for item in model.findings] == [True][
            place:
        ]
