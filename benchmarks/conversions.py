"""conversions by ONNX Runtime's, LiteRT's and ExecuTorch's quantisers, healthy and with planted faults"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import difftest
from difftest.formats.files import read_model, write_model
from difftest.formats.graph import Constant, Graph, Signature

from . import Ratio
from ._exporters import run_script

_CNN = Path(__file__).parents[1] / "models" / "float_cnn.tflite"


def _tflite_variants(graph: Graph) -> Iterator[tuple[str, Graph]]:
    body = graph.subgraphs[0]
    yield "cnn", graph
    for position, operator in enumerate(body.operators):
        node, operators, tensors = (
            body.tensors[operator.outputs[0]].name,
            list(body.operators),
            list(body.tensors),
        )
        if operator.name.endswith("CONV_2D"):
            weights = tensors[operator.inputs[1]]
            assert weights.constant is not None
            data = weights.constant.raw.view(np.float32).reshape(weights.shape).transpose(0, 2, 1, 3)
            tensors[operator.inputs[1]] = replace(weights, constant=Constant(data.flatten().view(np.uint8)))
            yield f"cnn-transposed-{node}", replace(graph, subgraphs=(replace(body, tensors=tuple(tensors)),))
        if operator.name == "CONV_2D" and operator.options.get("fused_activation_function") != "NONE":
            operators[position] = replace(
                operator, options={**operator.options, "fused_activation_function": "NONE"}
            )
            yield (
                f"cnn-activation-{node}",
                replace(graph, subgraphs=(replace(body, operators=tuple(operators)),)),
            )


def scores(folder: Path) -> Iterator[Ratio]:
    healthy, blamed = [], []
    for name, source, broken in json.loads((folder / "index.json").read_text()):
        (model,) = difftest.check(
            folder / name,
            against=folder / source,
            data=folder / f"{source}.npy",
            backends=["reference"],
            cases=0,
            out=folder / "out",
        ).models
        summaries = [finding.summary for finding in model.findings]
        if broken:
            blamed.append(bool(summaries) and f'"{broken}' in summaries[0])
        else:
            healthy.append(model.verdict in ("identical", "rounding"))
        if not (blamed if broken else healthy)[-1]:
            print(f"  {name}: {model.verdict}: {summaries or model.reason}", flush=True)
    yield Ratio(f"faults blamed on their node, of {len(blamed)}", sum(blamed) / len(blamed), at_least=0.9)
    yield Ratio(f"healthy conversions that pass, of {len(healthy)}", sum(healthy) / len(healthy), at_least=1)


def prepare(folder: Path) -> None:
    graph = read_model(_CNN)
    body = graph.subgraphs[0]
    signature = Signature("serving_default", 0, (("image", body.inputs[0]),), (("logits", body.outputs[0]),))
    for name, variant in _tflite_variants(replace(graph, signatures=(signature,))):
        write_model(variant, folder / f"{name}.tflite")
    run_script("_converters.py", "conversions", folder)


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        yield from scores(Path(scratch))
