"""Runs real exporters and quantisers, in an environment that has them: `python _converters.py JOB FOLDER`."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch

# The module that each fault spoils.
SPOILT = {"transposed": "c2", "swapped": "c3", "padding": "c2", "activation": "fc1", "dense": "fc1"}


class Cnn(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fault: str = "") -> None:
        super().__init__()
        torch.manual_seed(0)
        self.fault, nn = fault, torch.nn
        self.c1, self.c2, self.c3 = (
            nn.Conv2d(3, 8, 3, 2, 1),
            nn.Conv2d(8, 8, 3, 1, 1),
            nn.Conv2d(8, 8, 3, 1, 1),
        )
        self.fc0, self.fc1, self.fc2 = nn.Linear(128, 64), nn.Linear(64, 64), nn.Linear(64, 10)
        for module in self.children():
            nn.init.kaiming_normal_(module.weight)
        if fault in ("transposed", "swapped", "dense"):
            weight = getattr(self, SPOILT[fault]).weight
            weight.data = weight.data.transpose(*((2, 3) if fault == "transposed" else (0, 1))).contiguous()
        self.eval()

    def forward(self, image: Any) -> Any:
        functions, first = torch.nn.functional, torch.relu(self.c1(image))
        if self.fault == "padding":
            second = functions.conv2d(functions.pad(first, (0, 2, 0, 2)), self.c2.weight, self.c2.bias)
        else:
            second = self.c2(first)
        pooled = functions.max_pool2d(self.c3(torch.relu(second)) + first, 2, 2)
        hidden = self.fc1(torch.relu(self.fc0(pooled.flatten(1))))
        return self.fc2(hidden if self.fault == "activation" else torch.relu(hidden))


class Llama(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fault: str = "") -> None:
        import transformers

        super().__init__()
        torch.manual_seed(0)
        sizes = {
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        config = transformers.LlamaConfig(vocab_size=96, num_hidden_layers=2, initializer_range=0.2, **sizes)
        self.lm = transformers.LlamaForCausalLM(config)
        if fault:
            self.lm.model.layers[1].mlp.up_proj.weight.data[5, 7] += 0.5
        self.eval()

    def forward(self, input_ids: Any) -> Any:
        return self.lm(input_ids, use_cache=False).logits


def images(count: int, seed: int) -> Any:
    return np.random.default_rng(seed).standard_normal((count, 1, 3, 16, 16)).astype(np.float32)


def to_executorch(module: Any, example: Any, path: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    edge = to_edge_transform_and_lower(
        torch.export.export(module, (example,)), partitioner=[XnnpackPartitioner()]
    )
    path.write_bytes(edge.to_executorch().buffer)


def exports(folder: Path) -> None:
    """Each model as a PyTorch program, and its exports with and without one changed weight."""
    for name, kind, example in (
        ("cnn", Cnn, torch.from_numpy(images(1, 0)[0])),
        ("llama", Llama, torch.arange(3, 11)[None]),
    ):
        torch.export.save(torch.export.export(kind(), (example,)), folder / f"{name}.pt2")
        changed = kind("weight")
        if name == "cnn":
            changed.c2.weight.data[1, 2, 0, 1] += 0.5
        for stem, module in ((name, kind()), (f"{name}_changed", changed)):
            torch.onnx.export(module, (example,), folder / f"{stem}.onnx", external_data=False, verbose=False)
            to_executorch(module, example, folder / f"{stem}.pte")


def _by_onnxruntime(source: Path, target: Path, recipe: str, scale: float = 1.0) -> None:
    from onnxruntime import quantization as tool

    class Reader(tool.CalibrationDataReader):  # type: ignore[misc]
        feeds = iter([{"image": image * np.float32(scale)} for image in images(32, 1)])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    types = tool.QuantType
    if recipe.startswith("dynamic"):
        tool.quantize_dynamic(source, target, weight_type=types.QUInt8, per_channel="channel" in recipe)
    elif recipe == "float16":
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
    else:
        tool.quantize_static(
            *(source, target, Reader()),
            quant_format=tool.QuantFormat.QOperator if "operator" in recipe else tool.QuantFormat.QDQ,
            per_channel="channel" in recipe,
            reduce_range="reduced" in recipe,
            activation_type=types.QInt16
            if "16" in recipe
            else types.QUInt8
            if "unsigned" in recipe
            else types.QInt8,
            calibrate_method=tool.CalibrationMethod["Percentile" if "percentile" in recipe else "MinMax"],
        )


def _by_executorch(module: Any, target: Path, recipe: str, scale: float = 1.0) -> None:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as tool
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = tool.get_symmetric_quantization_config(
        is_per_channel="channel" in recipe, is_dynamic="dynamic" in recipe
    )
    example = torch.from_numpy(images(1, 0)[0])
    observed = prepare_pt2e(
        torch.export.export(module, (example,)).module(), tool.XNNPACKQuantizer().set_global(config)
    )
    for image in images(32, 1):
        observed(torch.from_numpy(image * np.float32(scale)))
    to_executorch(convert_pt2e(observed), example, target)


def _by_litert(source: Path, target: Path, recipe: str, scale: float = 1.0) -> None:
    from ai_edge_quantizer import quantizer
    from ai_edge_quantizer import recipe as recipes

    tool = quantizer.Quantizer(str(source), getattr(recipes, recipe)())
    feeds = [{"image": image.transpose(0, 2, 3, 1) * np.float32(scale)} for image in images(32, 1)]
    ranges = tool.calibrate({"serving_default": feeds}) if tool.need_calibration else None
    target.write_bytes(tool.quantize(ranges).quantized_model)


def _with_spoilt_constant(source: Path, target: Path, node: str, operand: int, place: int) -> None:
    """Doubles the scale (place 1) or moves the zero point (2) of one operand's dequantiser."""
    import onnx

    model = onnx.load(source)
    (reader,) = (item for item in model.graph.node if item.name == node)
    (writer,) = (item for item in model.graph.node if reader.input[operand] in item.output)
    (old,) = (
        onnx.numpy_helper.to_array(item)
        for item in model.graph.initializer
        if item.name == writer.input[place]
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.asarray(old * 2 if place == 1 else old + 40, old.dtype), "spoilt")
    )
    writer.input[place] = "spoilt"
    onnx.save(model, target)


def _conversions(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Yields each file, its source, and the source's node that is broken, if one is."""
    example = torch.from_numpy(images(1, 0)[0])
    for fault in ("", *SPOILT):
        torch.onnx.export(
            Cnn(fault),
            (example,),
            folder / f"cnn{fault}.onnx",
            dynamo=False,
            input_names=["image"],
            opset_version=20,
        )
    static = (
        "qdq",
        "qdq_channel",
        "qdq_unsigned",
        "qdq_reduced",
        "qdq_16",
        "qdq_percentile",
        "operator_unsigned",
        "operator_channel",
    )
    for recipe in (*static, "dynamic", "dynamic_channel", "float16"):
        _by_onnxruntime(folder / "cnn.onnx", folder / f"{recipe}.onnx", recipe)
        yield f"{recipe}.onnx", "cnn.onnx", ""
    for recipe in ("tensor", "channel", "dynamic_channel"):
        _by_executorch(Cnn(), folder / f"{recipe}.pte", recipe)
        yield f"{recipe}.pte", "cnn.onnx", ""
    for fault, module in SPOILT.items():
        node = "/Relu_3" if fault == "activation" else f"/{module}/"
        for recipe in ("qdq_channel", "dynamic"):
            _by_onnxruntime(folder / f"cnn{fault}.onnx", folder / f"{recipe}_{fault}.onnx", recipe)
            yield f"{recipe}_{fault}.onnx", "cnn.onnx", node
        _by_executorch(Cnn(fault), folder / f"{fault}.pte", "channel")
        yield f"{fault}.pte", "cnn.onnx", node
    for node in ("/c2/Conv", "/fc1/Gemm"):
        for fault, place in (("scale", 1), ("zero", 2)):
            name = f"{fault}_{node.split('/')[1]}.onnx"
            _with_spoilt_constant(folder / "qdq.onnx", folder / name, node, 1, place)
            yield name, "cnn.onnx", node
    for fault, scale in (("narrow", 0.1), ("wide", 200.0)):
        _by_onnxruntime(folder / "cnn.onnx", folder / f"{fault}.onnx", "qdq", scale)
        _by_executorch(Cnn(), folder / f"{fault}.pte", "channel", scale)
        _by_litert(folder / "cnn.tflite", folder / f"{fault}.tflite", "static_wi8_ai8", scale)
        yield from ((f"{fault}.{suffix}", "cnn.onnx", "image") for suffix in ("onnx", "pte"))
        yield f"{fault}.tflite", "cnn.tflite", "image"
    for recipe in (
        "dynamic_wi8_afp32",
        "dynamic_wi4_afp32",
        "weight_only_wi8_afp32",
        "weight_only_wi4_afp32",
        "static_wi8_ai8",
        "static_wi8_ai16",
    ):
        _by_litert(folder / "cnn.tflite", folder / f"{recipe}.tflite", recipe)
        yield f"{recipe}.tflite", "cnn.tflite", ""
    for spoilt in sorted(folder.glob("cnn-*.tflite")):  # named cnn-FAULT-NODE
        for recipe in ("static_wi8_ai8", "dynamic_wi8_afp32"):
            _by_litert(spoilt, folder / f"{recipe}_{spoilt.name}", recipe)
            yield f"{recipe}_{spoilt.name}", "cnn.tflite", spoilt.stem.rpartition("-")[2]


def conversions(folder: Path) -> None:
    np.save(folder / "cnn.onnx.npy", images(4, 2))
    np.save(folder / "cnn.tflite.npy", images(4, 2).transpose(0, 1, 3, 4, 2))
    with contextlib.chdir(folder):  # ONNX Runtime's quantiser leaves files in the working folder
        (folder / "index.json").write_text(json.dumps(list(_conversions(folder))))


if __name__ == "__main__":
    {"exports": exports, "conversions": conversions}[sys.argv[1]](Path(sys.argv[2]).absolute())
