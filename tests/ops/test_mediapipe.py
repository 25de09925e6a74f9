"""MediaPipe's custom operators, held against given values and against XNNPACK."""

import struct

import numpy as np
import pytest

import difftest
from difftest.errors import UndefinedError
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter
from tests.ops.harness import as_read, assert_litert_within_bounds, load_litert, run_reference
from tests.ops.single import noise
from tests.runtimes import installed

SAME, VALID = 1, 2
IMAGE = np.array([[1, 2, 9, 0], [7, 3, 4, 5]], np.float32).reshape(1, 2, 4, 1)


def packed(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def transposed(extents, *options):
    model = ModelBuilder()
    operands = [model.input([2, 3, 4, 2]), noise(5, 3, 2, 2), noise(5)]
    name = "Convolution2DTransposeBias"
    model.output(model.op(name, operands, [2, *extents, 5], custom_options=packed(*options)))
    return model


def pool(shape, pooled, padding=VALID, height=2, width=2, unpools=False):
    model, options = ModelBuilder(), packed(padding, width, height, width, height, 0)
    results = [model.tensor(pooled), model.tensor(pooled)]
    model.operator("MaxPoolingWithArgmax2D", [model.input(shape)], results, custom_options=options)
    model.output(
        *([model.op("MaxUnpooling2D", results, shape, custom_options=options)] if unpools else results)
    )
    return model


@pytest.mark.parametrize(
    ("padding", "extents"), [(SAME, (9, 8)), (SAME, (8, 7)), (VALID, (9, 8)), (VALID, (10, 9))]
)
def test_a_transposed_convolution_has_its_declared_size(padding, extents):
    assert_litert_within_bounds(
        transposed(extents, padding, 2, 3), [noise(2, 3, 4, 2)], kernel_sets=["litert"]
    )


def test_an_activation_that_xnnpack_ignores_is_not_judged():
    (objection,) = Interpreter(as_read(transposed((9, 8), SAME, 2, 3, 1))).missing().values()
    assert "activation" in objection


def test_indices_count_column_by_column():
    largest, indices = run_reference(pool(IMAGE.shape, [1, 1, 2, 1]), [IMAGE])
    assert (largest.ravel().tolist(), indices.view(np.int32).ravel().tolist()) == ([7, 9], [1, 0])


@pytest.mark.parametrize(("padding", "pooled"), [(VALID, [2, 2, 2, 3]), (SAME, [2, 3, 3, 3])])
def test_xnnpack_pools_alike(padding, pooled):
    model, x = pool([2, 5, 7, 3], pooled, padding, width=3), noise(2, 5, 7, 3)
    for actual, expected in zip(load_litert(model, "litert")([x]), run_reference(model, [x]), strict=True):
        assert actual.tobytes() == expected.tobytes()


def test_unpooling_puts_each_maximum_back():
    model = pool(IMAGE.shape, [1, 1, 2, 1], unpools=True)
    for (result,) in (run_reference(model, [IMAGE]), load_litert(model, "litert")([IMAGE])):
        assert result[0, ..., 0].tolist() == [[0, 0, 9, 0], [7, 0, 0, 0]]


def test_an_index_beyond_the_window_is_undefined():
    model = ModelBuilder()
    operands = [model.input([1, 1, 1, 1]), np.full((1, 1, 1, 1), 4, np.int32).view(np.float32)]
    model.output(model.op("MaxUnpooling2D", operands, [1, 2, 2, 1], custom_options=packed(VALID, 2, 2, 2, 2)))
    with pytest.raises(UndefinedError, match="indices"):
        run_reference(model, [noise(1, 1, 1, 1)])


@pytest.mark.parametrize(
    "index", [np.int32(2).view(np.float32), 1.0, 1.1], ids=["xnnpack", "gpu", "mediapipe"]
)
def test_each_runtimes_form_of_an_index_is_read(index):
    model = ModelBuilder()
    operands = [model.input([1, 1, 1, 1]), np.full((1, 1, 1, 1), index, np.float32)]
    model.output(model.op("MaxUnpooling2D", operands, [1, 2, 3, 1], custom_options=packed(VALID, 3, 2, 3, 2)))
    (result,) = run_reference(model, [np.full((1, 1, 1, 1), 5, np.float32)])
    assert result[0, ..., 0].tolist() == [[0, 5, 0], [0, 0, 0]]


@pytest.mark.parametrize("unpools", [False, True])
def test_the_gpus_form_of_the_indices_is_no_fault(tmp_path, unpools):
    path = pool([1, 4, 6, 3], [1, 2, 2, 3], width=3, unpools=unpools).save(tmp_path / "pool.tflite")
    backends = ["reference", installed("litert-gpu")]
    (model,) = difftest.check(path, backends=backends, paths="copy", cases=5, seed=1, out=tmp_path).models
    assert model.verdict.compared and not model.findings


def test_a_wrong_index_in_the_gpus_form_is_found(tmp_path):
    script = tmp_path / "last.py"
    script.write_text(
        "import numpy as np\n"
        "def load(path):\n"
        "    return lambda xs: [xs[0].max((1, 2), keepdims=True), np.full((1, 1, 1, 1), 3, np.float32)]\n"
    )
    path = pool([1, 2, 2, 1], [1, 1, 1, 1]).save(tmp_path / "pool.tflite")
    (model,) = difftest.check(path, backends=[str(script)], cases=5, seed=1, out=tmp_path / "out").models
    assert [finding.operator.name for finding in model.findings] == ["MaxPoolingWithArgmax2D"]


def test_an_unpool_that_no_case_resolves_keeps_its_indices_in_the_judges_own_cases(tmp_path):
    builder, zeros = ModelBuilder(), np.zeros((1, 2, 2, 8), np.float32)
    operands, window = [builder.input(zeros.shape), builder.input(zeros.shape)], packed(VALID, 2, 2, 2, 2, 0)
    builder.output(builder.op("MaxUnpooling2D", operands, [1, 4, 4, 8], custom_options=window))
    path = builder.save(tmp_path / "unpool.tflite")
    np.savez(tmp_path / "zeros.npz", zeros, zeros)
    options = {"backends": ["reference", "litert"], "cases": 0, "data": [tmp_path / "zeros.npz"]}
    (model,) = difftest.check(path, paths="copy", out=tmp_path / "out", **options).models
    assert not model.findings and model.comparisons[0].operators_judged == 1
