import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from difftest.formats.files import model_bytes, read_model
from difftest.formats.storage import constant_value
from models.build import FOLDER, MODELS


def load(name, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, **options):
    content = model_bytes(read_model(FOLDER / name), "tflite")
    runtime = Interpreter(model_content=content, experimental_op_resolver_type=resolver, **options)
    runtime.allocate_tensors()
    return runtime


def run(runtime, x):
    runtime.set_tensor(runtime.get_input_details()[0]["index"], x)
    runtime.invoke()
    return runtime.get_tensor(runtime.get_output_details()[0]["index"])


def constants(name, subgraph=0):
    tensors = read_model(FOLDER / name).subgraphs[subgraph].tensors
    return [constant_value(tensor) for tensor in tensors if tensor.constant]


@pytest.mark.parametrize("name", MODELS)
def test_committed_file_is_what_the_code_builds(name):
    assert (FOLDER / name).read_bytes() == model_bytes(MODELS[name]().graph())


def test_every_committed_file_has_its_code():
    files = [path for suffix in ("tflite", "circle", "pte") for path in FOLDER.rglob(f"*.{suffix}")]
    assert {path.relative_to(FOLDER).as_posix() for path in files} == set(MODELS)


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith((".tflite", ".circle"))])
def test_outputs_depend_on_inputs(name):
    runtime, rng = load(name), np.random.default_rng(0)
    port = runtime.get_input_details()[0]
    draws = [
        np.full(1, at) if port["name"] == "token" else rng.uniform(-128, 127, port["shape"])
        for at in range(10)
    ]
    outputs = [run(runtime, value.astype(port["dtype"])) for value in draws]
    assert np.isfinite(outputs).all()
    assert len({output.tobytes() for output in outputs}) == 10


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_int8_activations_use_their_range_without_saturating():
    runtime, rng = load("int8_cnn.tflite", experimental_preserve_all_tensors=True), np.random.default_rng(0)
    operators = read_model(FOLDER / "int8_cnn.tflite").subgraphs[0].operators
    seen = {operator: [] for operator in operators}
    for _ in range(20):
        run(runtime, rng.integers(-128, 128, (1, 16, 16, 3), np.int8))
        for operator, values in seen.items():
            values.append(runtime.get_tensor(operator.outputs[0]))
    for operator, values in seen.items():
        limits = [127] if operator.options.get("fused_activation_function") == "RELU" else [-128, 127]
        assert np.isin(values, limits).mean() < 0.01, operator.name
        assert len(np.unique(values)) > 40, operator.name


def test_loop_runs_five_times():
    _, kernel, bias = constants("loop.tflite", subgraph=2)
    expected = x = np.linspace(-1, 1, 8, dtype=np.float32)[None]
    for _ in range(5):
        expected = expected @ kernel.T + bias
    np.testing.assert_allclose(run(load("loop.tflite"), x), expected, atol=1e-5)


def test_only_xnnpack_is_wrong_on_the_cosine():
    name = "defects/xnnpack_cos.tflite"
    scale, offsets = constants(name)
    x = np.linspace(-1e3, 1e3, 32, dtype=np.float32)
    exact = np.cos((np.abs(x) * scale).astype(np.float64)) + offsets
    np.testing.assert_allclose(run(load(name), x), exact, atol=1e-6)
    assert not np.allclose(run(load(name, OpResolverType.BUILTIN), x), exact, atol=1)
