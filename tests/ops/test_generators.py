from collections import Counter
from itertools import islice
from random import Random

import pytest

from difftest.cases.generation import CaseSource
from difftest.formats.files import read_model, write_model
from difftest.formats.onnx.checker import Objections
from difftest.formats.onnx.terms import OBJECTIONS
from difftest.formats.storage import numpy_dtype
from difftest.hunt.generation import generate
from difftest.ops.choices import steering
from difftest.ops.interpreter import Interpreter
from difftest.ops.table import generators_for

FORMATS = ("tflite", "circle", "onnx", "pte")
FAMILIES = sorted(
    {
        (format, item.make.__module__.rpartition(".")[2])
        for format in FORMATS
        for item in generators_for(format).values()
    }
)


def check(format, targets, random, folder):
    """The model is valid, and the reference runs it on the inputs that its operators' records allow."""
    onnx = pytest.importorskip("onnx") if format == "onnx" else None
    generated, path = generate(format, targets, steering(random, Counter())), folder / f"model.{format}"
    write_model(generated.graph, path)
    if onnx and all(name != "SimplifiedLayerNormalization" for name, _ in generated.made):  # which it lacks
        onnx.checker.check_model(path, full_check=True)
    graph = read_model(path)
    assert graph.extras.get(OBJECTIONS, Objections()).error == "", targets
    (results,) = Interpreter(graph).run_each(islice(CaseSource(graph, seed=1, values="luci"), 1))
    for result, tensor in zip(results, graph.subgraphs[0].output_tensors, strict=True):
        assert result.dtype == numpy_dtype(tensor.dtype), targets
        assert tensor.dynamic_axes or result.shape == tensor.shape, targets
    return generated


@pytest.mark.parametrize(("format", "family"), FAMILIES)
def test_every_generator_makes_a_valid_model(format, family, tmp_path):
    for target, item in generators_for(format).items():
        if item.make.__module__.endswith(f".{family}"):
            generated = check(format, [target], Random(f"{format} {target}"), tmp_path)
            assert set(target[0].split("+")) <= {name for name, _ in generated.made}, target


@pytest.mark.parametrize(
    ("format", "scheme"), [("onnx", "float32"), ("onnx", "uint8"), ("pte", "float32"), ("tflite", "qint8")]
)
def test_generators_take_each_others_results(format, scheme, tmp_path):
    random, targets = Random(1), [target for target in generators_for(format) if target[1] == scheme]
    for _ in range(10):
        assert len(check(format, random.sample(targets, 8), random, tmp_path).targets) > 1
