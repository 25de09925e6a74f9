import contextlib
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from difftest.cases.recorded_search import bundled_cases
from difftest.errors import ModelError, UnsupportedError, UsageError
from difftest.formats.files import model_bytes, parse_model, read_model, write_model
from difftest.formats.graph import Constant
from difftest.formats.layouts import relaid
from difftest.formats.model import open_model
from difftest.formats.pte import flat, schema, xnnpack_schema
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.pte.flat import Table
from difftest.formats.storage import constant_value
from difftest.lanes.discovery import resolve
from tests.formats.pte import programs
from tests.formats.pte.programs import WEIGHTS, as_read
from tests.formats.test_fuzz import mutated

SPELLINGS = {"uint64": "ulong", "int64": "long", "uint32": "uint", "int32": "int", "uint8": "ubyte"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    try:
        (backend,) = resolve(["executorch"], tmp_path_factory.mktemp("scratch"))
    except UsageError as error:
        pytest.skip(str(error))
    code = "import executorch; print(list(executorch.__path__)[0])"
    return Path(subprocess.check_output([backend.python, "-c", code], text=True).strip())


def declarations(*files):
    """Tables with their fields' types, as `schema` spells them, and the enums."""
    text = re.sub(r"//.*", "", "".join(file.read_text() for file in files))
    enums = {
        name: (base, dict(re.findall(r"(\w+) = (\d+)", body)))
        for name, base, body in re.findall(r"enum (\w+) : (\w+) \{(.*?)\}", text, re.S)
    }
    unions = {
        name: tuple(re.findall(r"\w+", body))
        for name, body in re.findall(r"union (\w+) \{(.*?)\}", text, re.S)
    }

    def spelled(kind):
        if kind.startswith("["):
            return f"[{spelled(kind[1:-1])}]"
        kind = kind.rpartition(".")[2]
        return enums[kind][0] if kind in enums else unions.get(kind) or SPELLINGS.get(kind, kind)

    tables = {
        name: [(field, spelled(kind)) for field, kind in re.findall(r"(\w+)\s*:\s*([\w.\[\]]+)[^;]*;", body)]
        for name, body in re.findall(r"table (\w+) \{(.*?)\}", text, re.S)
    }
    return tables, {name: codes for name, (_, codes) in enums.items()}


@pytest.mark.parametrize(
    ("ours", "file"),
    [
        (schema.PROGRAM, "schema/program.fbs"),
        (schema.TENSOR_FILE, "extension/flat_tensor/serialize/flat_tensor.fbs"),
        (schema.BUNDLE, "devtools/bundled_program/schema/bundled_program_schema.fbs"),
    ],
    ids=["pte", "ptd", "bpte"],
)
def test_the_schema_is_the_wheels(wheel, ours, file):
    tables, enums = declarations(wheel / file, wheel / "schema/scalar_type.fbs")
    for name, fields in ours.items():
        spelled = [(field, "[ubyte]" if kind == flat.BYTES else kind) for field, kind in fields.items()]
        assert spelled == tables[name][: len(fields)], name
    names = {"BYTE": "uint8", "CHAR": "int8", "SHORT": "int16", "INT": "int32", "LONG": "int64"}
    names |= {"HALF": "float16", "FLOAT": "float32", "DOUBLE": "float64"}
    theirs = {int(code): names.get(name, name.lower()) for name, code in enums["ScalarType"].items()}
    assert schema.DTYPES.items() <= theirs.items()


def test_the_delegates_schema_is_the_wheels(wheel):
    tables, _ = declarations(wheel / "backends/xnnpack/serialization/runtime_schema.fbs")
    checked = xnnpack_schema.GRAPH.keys() & tables.keys()
    assert len(checked) > 10
    for name in checked:
        assert (
            list(xnnpack_schema.GRAPH[name])
            == [field for field, _ in tables[name]][: len(xnnpack_schema.GRAPH[name])]
        )


def outline(graph):
    """All but the numbering of tensors."""

    def tensor(item):
        value = item.constant and constant_value(item).tolist()
        return item.describe(), item.is_variable, item.is_primitive, item.dim_order, value

    return [
        (
            operator.name,
            dict(operator.options),
            [tensor(body.tensors[at]) for at in operator.inputs + operator.outputs],
        )
        for body in graph.subgraphs
        for operator in body.operators
    ]


@pytest.mark.parametrize("layout", ["segment", "constant-buffer", "ptd", "no-reuse", "merged", "split"])
@pytest.mark.parametrize("build", [programs.every_feature, programs.branching, programs.looping])
def test_a_program_survives_each_layout(tmp_path, build, layout):
    write_model(relaid(as_read(build()), layout), tmp_path / "net.pte")
    assert outline(read_model(tmp_path / "net.pte")) == outline(build().graph())


def test_constants_lie_where_the_layout_says(tmp_path):
    for layout, in_program in (("segment", True), ("constant-buffer", True), ("ptd", False)):
        path = tmp_path / f"{layout}.pte"
        write_model(relaid(programs.residual().graph(), layout), path)
        (constant,) = (tensor.constant for tensor in read_model(path).tensors() if tensor.constant)
        assert (WEIGHTS.tobytes() in path.read_bytes(), constant.trailing) == (
            in_program,
            layout != "constant-buffer",
        )
        assert constant.offset % 16 == 0


def test_real_programs_survive_rewriting(corpus, tmp_path):
    for path in sorted(corpus.glob("*/*.pte")):
        graph = read_model(path)
        write_model(graph, tmp_path / "net.pte")
        ours, theirs = (repr(outline(item)) for item in (read_model(tmp_path / "net.pte"), graph))
        assert ours == theirs, path.name


def test_a_tensor_file_is_found_named_or_missed(tmp_path):
    path = tmp_path / "net.pte"
    write_model(relaid(programs.residual().graph(), "ptd"), path)
    weights = (tmp_path / "net.ptd").rename(tmp_path / "weights.ptd")
    assert open_model(path).files == [path, weights]
    (tmp_path / "elsewhere").mkdir()
    weights = weights.rename(tmp_path / "elsewhere/weights.ptd")
    with pytest.raises(ModelError, match=r"net\.ptd is missing; name it with --ptd"):
        open_model(path)
    open_model(path, weights).save(tmp_path / "elsewhere/copy.pte")
    assert (tmp_path / "elsewhere/copy.ptd").read_bytes() == weights.read_bytes()


def test_a_wrong_tensor_file_is_named(tmp_path):
    other = ProgramBuilder()
    other.tensor([1]), other.tensor([1])  # so that the constant gets the same name
    other.output(other.op("aten::mul.out", [other.input([2]), np.ones(2, np.float32)]))
    write_model(relaid(programs.residual().graph(), "ptd"), tmp_path / "net.pte")
    write_model(relaid(other.graph(), "ptd"), tmp_path / "other.pte")
    with pytest.raises(ModelError, match=r'other\.ptd is not its tensor file: "%4" is float32\[2\] there'):
        open_model(tmp_path / "net.pte", tmp_path / "other.ptd")
    (tmp_path / "net.ptd").write_bytes((tmp_path / "net.ptd").read_bytes()[:-8])
    with pytest.raises(ModelError, match=r"net\.ptd: truncated"):
        open_model(tmp_path / "net.pte")


def test_a_bundle_is_its_program_and_its_cases(tmp_path):
    def value(array):
        data = Constant(np.frombuffer(array.tobytes(), np.uint8))
        return Table(
            "Value", val=Table("Tensor", scalar_type=6, sizes=array.shape, data=data, dim_order=(0, 1))
        )

    content = model_bytes(programs.residual().graph())
    case = Table("BundledMethodTestCase", inputs=[value(WEIGHTS)], expected_outputs=[value(-WEIGHTS)])
    suite = Table("BundledMethodTestSuite", method_name="forward", test_cases=[case, case])
    whole = Table(
        "BundledProgram", method_test_suites=[suite], program=Constant(np.frombuffer(content, np.uint8))
    )
    root, body = flat.encode(whole, schema.BUNDLE)
    (tmp_path / "net.bpte").write_bytes(root.to_bytes(4, "little") + b"BP08" + body)
    model = open_model(tmp_path / "net.bpte")
    assert model.content == content
    cases = bundled_cases(model.file, model.graph)
    assert [(case.inputs[0].tolist(), case.expected[0].tolist()) for case in cases] == [
        (WEIGHTS.tolist(), (-WEIGHTS).tolist())
    ] * 2


def is_readable(content):
    try:
        graph = parse_model(content)
    except ModelError as error:
        assert str(error).isprintable()
        return False
    with contextlib.suppress(UnsupportedError):
        for tensor in graph.tensors():
            assert tensor.constant is None or constant_value(tensor).shape == tensor.shape
        model_bytes(graph)
        model_bytes(relaid(graph, "no-reuse"))
    return True


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("build", [programs.every_feature, programs.branching, programs.looping])
def test_mutations_are_read_or_refused(build):
    rng, content = random.Random(build.__name__), model_bytes(build().graph())
    assert {is_readable(mutated(content, rng)) for _ in range(400)} == {True, False}


def test_a_truncated_program_is_refused():
    content = model_bytes(programs.every_feature().graph())
    for length in range(1, len(content), 7):
        with pytest.raises(ModelError, match="truncated"):
            parse_model(content[:length])
