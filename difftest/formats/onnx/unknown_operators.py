"""The types of results that ONNX's inference cannot give, mostly since it lacks their operators."""

from __future__ import annotations

from typing import Any

from .terms import STANDARD, TYPE_CODES, is_of_onnxruntime

# For each output: its type, or the inputs of which the first that is given has it. Any other operator's
# results are taken to be like its first input, and its last entry here stands for further outputs.
_RESULTS: dict[str, tuple[str | tuple[int, ...], ...]] = {
    "DequantizeLinear": ((1,),),
    "EmbedLayerNormalization": ((2,), "int32", (2,)),
    "GatherBlockQuantized": ((2,),),
    "MatMulIntegerToFloat": ((2,),),
    "QAttention": ((2,),),
    "QGemm": ((8, 1),),
    "QLinearConcat": ((1,),),
    "QLinearWhere": ((1,),),
    "QuantizeLinear": ((2,),),
    "SimplifiedLayerNormalization": ((1,), "float32"),
    "LayerNormalization": ((1,), "float32"),
    "SkipLayerNormalization": ((0,), "float32", "float32", (0,)),
    "SkipSimplifiedLayerNormalization": ((0,), "float32", "float32", (0,)),
}


def _opset(model: Any) -> int:
    return max((item.version for item in model.opset_import if item.domain in STANDARD), default=0)


def _untyped_nodes(model: Any) -> list[Any]:
    """Inference gives no type to the STFT of a signal of rank 2, nor to Dropout's mask before opset 10."""
    names = ("STFT", "Dropout") if _opset(model) < 10 else ("STFT",)
    return [node for node in model.graph.node if node.op_type in names]


def unknown_nodes(model: Any) -> list[Any]:
    opset = _opset(model)
    return [
        node
        for node in model.graph.node
        if node.domain not in STANDARD or is_of_onnxruntime(str(node.op_type), opset)
    ]


def guess_types(model: Any) -> bool:
    """Adds what it can to the model's `value_info`, and returns whether that was anything."""
    graph = model.graph
    known = {
        item.name: item.type.tensor_type.elem_type
        for item in (*graph.input, *graph.value_info, *graph.output)
        if item.type.WhichOneof("value")
    }
    known |= {item.name: item.data_type for item in graph.initializer}
    guessed = False
    for node in (*unknown_nodes(model), *_untyped_nodes(model)):
        results = _RESULTS.get(node.op_type, ((0,),))
        for place, name in enumerate(node.output):
            source = results[min(place, len(results) - 1)]
            if isinstance(source, str):
                code = TYPE_CODES[source]
            else:
                given = (node.input[at] for at in source if at < len(node.input) and node.input[at])
                code = known.get(next(given, ""), 0)
            if name and code and name not in known:
                graph.value_info.add(name=name).type.tensor_type.elem_type = known[name] = code
                guessed = True
    return guessed
