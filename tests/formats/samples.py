"""Models written with the schema packages' own object API, so that our writer has no part in them."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tfl
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from difftest.formats.files import model_bytes
from difftest.formats.graph import Constant, SparseLevel, Sparsity, Tensor
from difftest.formats.tflite.builder import ModelBuilder, quantized

X, Y, ONES, UNUSED = range(4)


def pack(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def buffer(values):
    return tfl.BufferT(data=np.frombuffer(np.asarray(values).tobytes(), np.uint8))


def add_one():
    """y = x + ones, beside an unused tensor."""
    tensors = [tfl.TensorT(shape=[4], name=name) for name in ("x", "y", "ones", "unused")]
    tensors[ONES].buffer = 1
    add = tfl.OperatorT(
        inputs=[X, ONES],
        outputs=[Y],
        builtinOptionsType=tfl.BuiltinOptions.AddOptions,
        builtinOptions=tfl.AddOptionsT(),
    )
    return tfl.ModelT(
        version=3,
        operatorCodes=[tfl.OperatorCodeT()],
        subgraphs=[tfl.SubGraphT(tensors=tensors, inputs=[X], outputs=[Y], operators=[add])],
        buffers=[tfl.BufferT(), buffer(np.ones(4, np.float32))],
    )


def changed(*changes):
    """`add_one`'s bytes. A change is (part, field, value), the part a tensor's index or a name."""
    model = add_one()
    subgraph = model.subgraphs[0]
    parts = dict(enumerate(subgraph.tensors))
    parts |= {"model": model, "subgraph": subgraph, "add": subgraph.operators[0]}
    for part, field, value in changes:
        assert hasattr(parts[part], field)
        setattr(parts[part], field, value)
    return pack(model)


def scales(values, zero_points, axis=0):
    return tfl.QuantizationParametersT(scale=values, zeroPoint=zero_points, quantizedDimension=axis)


def csr(rows, segments, indices):
    return Sparsity((0, 1), (), (SparseLevel(rows), SparseLevel(0, np.array(segments), np.array(indices))))


def every_feature(format="tflite"):
    model = ModelBuilder(format)
    x = model.input([-1, 2], name="x")
    model.output(model.op("ADD", [x, model.constant(np.array([1, 2], np.float32), trailing=True)]))
    stored = Constant(np.array([5, 6], np.float32).view(np.uint8))
    sparse = model.add(Tensor("sparse", "float32", (2, 3), None, None, stored, csr(2, [0, 1, 2], [2, 0])))
    nibbles = model.constant(np.array([[-8, 7], [1, 0]]), quantized([1, 2]), dtype="int4")
    words = model.constant(np.array([b"a", b"", b"word"]))
    state = model.tensor([2], variable=True)
    model.output(model.op("DENSIFY", [sparse]), model.op("MyOperator", [nibbles, words, state, None]))
    branch = model.subgraph("branch")
    branch.output(branch.op("RESHAPE", [branch.input([2], name="b")], new_shape=[2]))
    model.op("IF", [np.array(True), state], [2], "float32", then_subgraph_index=1, else_subgraph_index=1)
    model.op("VAR_HANDLE", [None], [], "resource", shared_name="counter")
    model.signature("main")
    model.signature("other", branch)
    return model_bytes(model.graph())


def litert(content):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    runtime.allocate_tensors()
    return runtime


def run(content, *inputs):
    runtime = litert(content)
    for port, value in zip(runtime.get_input_details(), inputs, strict=True):
        runtime.set_tensor(port["index"], value)
    runtime.invoke()
    return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()]


def contents(graph):
    """Everything that a graph says, as plain values that compare equal."""

    def plain(value):
        if isinstance(value, Constant):
            return value.raw.tobytes()
        if isinstance(value, np.ndarray):
            return value.tolist()
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if hasattr(value, "__dataclass_fields__"):
            return {name: plain(item) for name, item in vars(value).items()}
        return value

    return plain(graph)
