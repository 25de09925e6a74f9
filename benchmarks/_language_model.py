"""Exports and quantises SmolLM2-135M where the tools are: `python _language_model.py FOLDER [NODES]`.

It writes the source, the 4-bit model, a sample, and in `singles.json` the KL divergence on another text with
each layer alone kept in float. A file that is already there is kept. With NODES, a JSON list, it quantises
the model again without those, and prints that model's KL divergence.
"""

from __future__ import annotations

import contextlib
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch  # before ONNX Runtime, whose C++ library may be too old for it

NAME, SOURCE, BLOCK = "HuggingFaceTB/SmolLM2-135M-Instruct", "float/model.onnx", 32
SAMPLE = (
    "The harbour town wakes early. By five the first boats are back, and the auction hall smells of "
    "salt and diesel. Buyers walk between the crates with notebooks, and the price of cod is settled in"
    " a few nods. Thirty years ago there were ninety boats here; today there are twelve, and most of "
    "the crews come from abroad. The council wants to turn the old ice factory into flats, but the "
    'fishermen say that the noise would soon bring complaints. "People like the look of a working '
    'port," one of them told me, "as long as it does not work." A vote is expected in March.'
)
UNSEEN = (
    "To make bread you need flour, water, salt and time. Mix the first three until no dry patches "
    "remain, cover the bowl, and leave it overnight. The yeast turns sugars into gas, while proteins "
    "link up into a net that holds the bubbles. In the morning, fold the dough twice, shape it, and let"
    " it rise again while the oven heats. Steam matters in the first ten minutes, because it keeps the "
    "crust soft enough to stretch.\n\nA compiler works in stages too. It first splits the text of a "
    "program into tokens, then builds a tree from them, checks the types, and finally writes "
    "instructions for the processor. Each stage can assume that the one before it has succeeded, which "
    "keeps all of them simple. When something goes wrong, a good compiler says where, and what it had "
    "expected to find there instead."
)


def tokens_of(text: str) -> Any:
    import transformers

    return np.array([transformers.AutoTokenizer.from_pretrained(NAME)(text)["input_ids"]])


def export() -> None:
    cache = Path("downloads").absolute()
    sys.argv[1:] = ["-m", NAME, "-p", "fp32", "-e", "cpu", "-o", "float", "-c", str(cache)]
    sys.argv += ["--extra_options", "hf_token=false"]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


def quantize(target: str, excluded: list[str]) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(SOURCE, block_size=BLOCK, is_symmetric=True, nodes_to_exclude=excluded)
    quantizer.process()
    quantizer.model.save_model_to_file(target)


class Scorer:
    """Gives the mean KL divergence from the source, on the text that difftest does not see."""

    def __init__(self) -> None:
        self._tokens = tokens_of(UNSEEN)
        self._wanted = self._log_probabilities(self.session(SOURCE), {})

    @staticmethod
    def session(model: str | bytes) -> Any:
        import onnxruntime

        return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def _log_probabilities(self, session: Any, weights: dict[str, Any]) -> Any:
        feed = {"input_ids": self._tokens, "attention_mask": np.ones_like(self._tokens), **weights}
        for item in (item for item in session.get_inputs() if item.name.startswith("past")):
            feed[item.name] = np.zeros((1, item.shape[1], 0, 64), np.float32)
        return torch.from_numpy(session.run(["logits"], feed)[0][0]).log_softmax(-1)

    def divergence(self, session: Any, weights: dict[str, Any]) -> float:
        given = self._log_probabilities(session, weights)
        return float((self._wanted.exp() * (self._wanted - given)).sum(-1).mean())


def singles() -> dict[str, float]:
    """Feeds the source its dequantised weights, since quantising it once for each layer would take hours."""
    import onnx

    model, packed = onnx.load(SOURCE), onnx.load("int4.onnx").graph
    arrays = {
        item.name: onnx.numpy_helper.to_array(item)
        for item in (*model.graph.initializer, *packed.initializer)
    }
    quantized = {node.output[0]: node for node in packed.node if node.op_type == "MatMulNBits"}
    exact, rounded = {}, {}
    for node in (item for item in model.graph.node if item.output[0] in quantized):
        levels, scales = (arrays[name] for name in quantized[node.output[0]].input[1:3])
        steps = np.stack([levels & 15, levels >> 4], axis=-1).reshape(-1, BLOCK).astype(np.float32) - 8
        exact[node.name] = arrays[node.input[1]]
        rounded[node.name] = np.ascontiguousarray((steps * scales.reshape(-1, 1)).reshape(len(levels), -1).T)
        node.input[1] = node.name
        model.graph.input.append(onnx.helper.make_tensor_value_info(node.name, 1, exact[node.name].shape))
    scorer, session = Scorer(), Scorer.session(model.SerializeToString())
    return {name: scorer.divergence(session, rounded | {name: value}) for name, value in exact.items()}


def main(arguments: list[str]) -> None:
    if arguments:
        quantize("kept.onnx", json.loads(arguments[0]))
        print(Scorer().divergence(Scorer.session("kept.onnx"), {}))
        return
    if not Path(SOURCE).exists():
        export()
    if not Path("int4.onnx").exists():
        quantize("int4.onnx", [])
    np.savez("sample.npz", input_ids=tokens_of(SAMPLE))
    if not Path("singles.json").exists():
        Path("singles.json").write_text(json.dumps(singles()))


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        main(sys.argv[2:])
