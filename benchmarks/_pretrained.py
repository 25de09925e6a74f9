"""Exports and quantises pretrained models, where the tools are installed: `python _pretrained.py FOLDER`.

It writes each model's samples, its conversions and `index.json`. A file that is already there is kept.
"""

from __future__ import annotations

import contextlib
import copy
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch

Feed = dict[str, Any]
TEXT_MODELS = {
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
SENTENCES = (
    "The film drags in the middle, but the last half hour is worth the wait.",
    "I would not send my worst enemy to this restaurant.",
    "Trains to the coast leave every twenty minutes from the second platform, except on public holidays.",
    "A warm, funny and surprisingly wise book.",
    "The battery died after two days, and nobody at the shop could tell me why.",
    "She measured the beam twice before she cut it.",
    "Nothing about this sequel works: not the jokes, not the plot and least of all the music.",
    "Heavy rain is expected in the north tonight.",
    "What a lovely way to spend an afternoon!",
    "The committee will publish its report on housing costs early next year.",
    "He plays the part with a quiet anger that stays with you long after the credits.",
    "Stir the flour into the butter and add the milk slowly.",
)
SAMPLES, TOKENS = 3, 24  # the other sentences and crops are for calibration


class Text(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        kind = transformers.AutoModelForSequenceClassification if "sst" in name else transformers.AutoModel
        self.net = kind.from_pretrained(name)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.net(input_ids=input_ids, attention_mask=attention_mask)[0]


def load(name: str) -> tuple[Any, list[Feed]]:
    if name in TEXT_MODELS:
        import transformers

        tokenize = transformers.AutoTokenizer.from_pretrained(TEXT_MODELS[name])
        batches = [tokenize([text], padding="max_length", max_length=TOKENS) for text in SENTENCES]
        feeds = [{key: np.array(item[key]) for key in ("input_ids", "attention_mask")} for item in batches]
        return Text(TEXT_MODELS[name]).eval(), feeds
    import timm
    from sklearn.datasets import load_sample_images

    photos, random = load_sample_images().images, np.random.default_rng(0)
    corners = random.integers((200, 400), size=(len(SENTENCES), 2))
    crops = np.stack([photos[at % 2][y : y + 224, x : x + 224] for at, (y, x) in enumerate(corners)])
    pixels = ((crops / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype(np.float32)
    feeds = [{"x": np.ascontiguousarray(item.transpose(2, 0, 1)[None])} for item in pixels]
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), feeds


def tensors(feed: Feed) -> tuple[Any, ...]:
    return tuple(map(torch.from_numpy, feed.values()))


def reader(base: type, feeds: list[Feed]) -> Any:
    def rewind(self: Any) -> None:
        self.left = iter(feeds)

    methods = {"__init__": rewind, "rewind": rewind, "get_next": lambda self: next(self.left, None)}
    return type("Reader", (base,), methods)()


def by_onnxruntime(source: Path, feeds: list[Feed], recipe: str, target: Path) -> None:
    import onnx
    from onnxruntime import quantization as tool
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits
    from onnxruntime.transformers.float16 import convert_float_to_float16

    data = reader(tool.CalibrationDataReader, feeds)
    if recipe == "float16":
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
    elif recipe == "int8-dynamic":
        tool.quantize_dynamic(source, target, weight_type=tool.QuantType.QUInt8)
    elif recipe == "int8":
        kinds = None if "x" in feeds[0] else ["MatMul", "Gemm"]
        tool.quantize_static(source, target, data, per_channel=True, op_types_to_quantize=kinds)
    else:
        algorithm = {
            "int4": lambda: nbits.DefaultWeightOnlyQuantConfig(block_size=32),
            "int4-hqq": lambda: nbits.HQQWeightOnlyQuantConfig(block_size=32),
        }[recipe]()
        quantizer = nbits.MatMulNBitsQuantizer(str(source), block_size=32, algo_config=algorithm)
        quantizer.process()
        onnx.save(quantizer.model.model, target)


def by_neural_compressor(source: Path, feeds: list[Feed], recipe: str, target: Path) -> None:
    import onnx
    from onnx_neural_compressor import data_reader
    from onnx_neural_compressor.algorithms.smoother.core import Smoother
    from onnx_neural_compressor.quantization import matmul_nbits_quantizer as nbits

    data = reader(data_reader.CalibrationDataReader, feeds)
    if recipe.startswith("int4"):
        algorithm = (nbits.AWQWeightOnlyQuantConfig if "awq" in recipe else nbits.GPTQWeightOnlyQuantConfig)(
            data
        )
        quantizer = nbits.MatMulNBitsQuantizer(onnx.load(source), block_size=32, algo_config=algorithm)
        quantizer.process()
        onnx.save(quantizer.model, target)
    else:
        onnx.save(Smoother(onnx.load(source), data).transform(alpha=0.5, folding=True), "smooth.onnx")
        by_onnxruntime(Path("smooth.onnx"), feeds, "int8", target)


def by_executorch(module: Any, feeds: list[Feed], recipe: str, target: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as tool
    from executorch.exir import to_edge_transform_and_lower
    from torchao import quantization
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    module, example = copy.deepcopy(module), tensors(feeds[0])
    if recipe == "float16":
        module, example = module.half(), tuple(x.half() if x.is_floating_point() else x for x in example)
    elif recipe == "int4":
        config = quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, quantization.PerGroup(32))
        quantization.quantize_(module, config)
    elif recipe == "int8" and "x" not in feeds[0]:
        config = quantization.Int8DynamicActivationIntxWeightConfig(torch.int8, quantization.PerAxis(0))
        quantization.quantize_(module, config)
    elif recipe == "int8":
        quantizer = tool.XNNPACKQuantizer().set_global(
            tool.get_symmetric_quantization_config(is_per_channel=True)
        )
        module = prepare_pt2e(torch.export.export(module, example).module(), quantizer)
        for feed in feeds:
            module(*tensors(feed))
        module = convert_pt2e(module)
    edge = to_edge_transform_and_lower(
        torch.export.export(module, example), partitioner=[XnnpackPartitioner()]
    )
    target.write_bytes(edge.to_executorch().buffer)


def by_litert(module: Any, source: Path, feeds: list[Feed], recipe: str, target: Path) -> None:
    if recipe == "float32":
        import litert_torch

        litert_torch.convert(module, tensors(feeds[0])).export(str(target))
        return
    from ai_edge_quantizer import qtyping, quantizer
    from ai_edge_quantizer import recipe as recipes

    tool, is_image = quantizer.Quantizer(str(source)), "x" in feeds[0]
    if recipe == "float16":
        weights = qtyping.TensorQuantizationConfig(16, dtype=qtyping.TensorDataType.FLOAT)
        config = qtyping.OpQuantizationConfig(weight_tensor_config=weights, explicit_dequantize=True)
        tool.update_quantization_recipe(".*", "*", config, "float_casting")
    elif recipe == "int8":
        tool.load_quantization_recipe(recipes.static_wi8_ai8() if is_image else recipes.dynamic_wi8_afp32())
    else:
        by_channel = recipe == "int4-by-channel"
        tool.load_quantization_recipe(
            recipes.weight_only_wi4_afp32() if by_channel else recipes.dynamic_wi4b32_afp32()
        )
    named = [{f"args_{at}": value for at, value in enumerate(feed.values())} for feed in feeds]
    ranges = tool.calibrate({"serving_default": named}) if tool.need_calibration else None
    target.write_bytes(tool.quantize(ranges).quantized_model)


def conversions(name: str) -> Iterator[tuple[str, str, Callable[[Path], object]]]:
    """Yields each file, its source, and how to make it."""
    module, feeds = load(name)
    Path(name).mkdir(exist_ok=True)
    for number, feed in enumerate(feeds[:SAMPLES]):
        np.savez(Path(name, f"{number}.npz"), **feed)
    example, feeds, program, plain = tensors(feeds[0]), feeds[SAMPLES:], f"{name}.pt2", f"{name}-float32"
    if not Path(program).exists():
        torch.export.save(torch.export.export(module, example), program)
    names = {"output_names": ["last_hidden_state" if name == "minilm" else "logits"], "external_data": False}
    yield f"{plain}.onnx", program, partial(torch.onnx.export, module, example, **names)
    packed = ("int4", "int4-hqq") if name in TEXT_MODELS else ()
    for recipe in ("float16", "int8", "int8-dynamic", *packed):
        make = partial(by_onnxruntime, Path(f"{plain}.onnx"), feeds, recipe)
        yield f"{name}-{recipe}.onnx", f"{plain}.onnx", make
    for recipe in ("int4-awq", "int4-gptq", "int8-smoothquant") if name in TEXT_MODELS else ():
        make = partial(by_neural_compressor, Path(f"{plain}.onnx"), feeds, recipe)
        yield f"{name}-{recipe}.onnx", f"{plain}.onnx", make
    for recipe in ("float32", "float16", "int8", "int4"):
        yield f"{name}-{recipe}.pte", program, partial(by_executorch, module, feeds, recipe)
        yield (
            f"{name}-{recipe}.tflite",
            program,
            partial(by_litert, module, Path(f"{plain}.tflite"), feeds, recipe),
        )
    if name not in TEXT_MODELS:
        make = partial(by_litert, module, Path(f"{plain}.tflite"), feeds, "int4-by-channel")
        yield f"{name}-int4-by-channel.tflite", program, make


def main() -> None:
    index = []
    for name in ("minilm", "resnet18", "distilbert"):
        for file, source, make in conversions(name):
            failure = Path(f"{file}.failure")
            if not Path(file).exists() and not failure.exists():
                try:
                    make(Path(file))
                except Exception as error:  # the benchmark lists what a tool does not convert
                    failure.write_text(f"{type(error).__name__}: {error}")
            index.append((file, source, name))
    Path("index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):  # the quantisers leave files in the working folder
        main()
