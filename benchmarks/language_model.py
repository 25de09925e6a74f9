"""a default check of SmolLM2-135M in int4, over one load and ten decode steps in a bare session"""

# DIFFTEST_SMOLLM names the model.onnx that this writes, in an environment that has torch and transformers:
#   python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu -o DIR

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import difftest

from . import NotRunError, Ratio
from ._processes import cost_of

FAULTY_NODE = "/model/layers.17/attn/GroupQueryAttention"
_BARE = """
import os, sys, time
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
started = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1])
pasts = {item.name: np.zeros((1, 3, 0, 64), "f") for item in session.get_inputs()[2:]}
names = [name.replace("past_key_values", "present") for name in pasts]
for step in range(10):
    feed = {"input_ids": np.array([[step]]), "attention_mask": np.ones((1, step + 1), np.int64)}
    pasts = dict(zip(pasts, session.run(["logits", *names], feed | pasts)[1:]))
print(time.perf_counter() - started)
"""
# One attention layer scales its scores 2% too much, in the whole model and in any part that has it.
_FAULTY = f"""
import onnx, onnxruntime


def load(path):
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        for attribute in node.attribute if node.name == {FAULTY_NODE!r} else ():
            if attribute.name == "scale":
                attribute.f *= 1.02
    onnx.save(model, path + ".faulty.onnx")
    session = onnxruntime.InferenceSession(path + ".faulty.onnx")
    names = [item.name for item in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs)))
"""


def measure() -> Iterator[Ratio]:
    model = os.path.abspath(os.environ.get("DIFFTEST_SMOLLM", ""))
    if not os.path.isfile(model):
        raise NotRunError("set DIFFTEST_SMOLLM to the model; this file says how to make it")
    bare = statistics.median(
        float(subprocess.check_output([sys.executable, "-c", _BARE, model])) for _ in range(3)
    )
    with tempfile.TemporaryDirectory() as name:
        folder, backends = Path(name), ["--backend", "reference", "--backend", "onnxruntime"]
        cost = cost_of(
            [sys.executable, "-m", "difftest", "--model", model, *backends, "--json", "r.json"], folder
        )
        comparisons = json.loads((folder / "r.json").read_text())["models"][0]["comparisons"][1:]
        (folder / "faulty.py").write_text(_FAULTY)
        result = difftest.check(model, backends=["reference", folder / "faulty.py"], out=folder / "out")
    print(f"  the check takes {cost.seconds:.1f} s, and the bare session {bare:.2f} s")
    yield Ratio("time, over the bare session's", cost.seconds / bare, under=100)
    yield Ratio("memory of all processes, in GB", cost.peak_bytes / 1e9, under=3)
    judged = min(item["operators_judged"] / item["operators_total"] for item in comparisons)
    yield Ratio("share of the operators judged", judged, at_least=1)
    nodes = [finding.operator and finding.operator.node for finding in result.models[0].findings]
    yield Ratio("a fault in one attention layer is blamed on it alone", nodes == [FAULTY_NODE], at_least=1)
