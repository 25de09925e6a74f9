"""ONNX Runtime Web: the WebAssembly build that browsers run, here under Node."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from difftest.formats.onnx.wire import inner_locations, weights
from difftest.lanes.backend import Backend, ImportPath

from .driver import Ports, driver_path, thread_count
from .node import ONE_AT_A_TIME, NodeSession
from .onnxruntime import ONNXRUNTIME
from .onnxruntime_driver import error_of, reason_of

_ORT_WEB = r"""
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
let ort;

function start({ threads }) {
  ort = require("onnxruntime-web");
  ort.env.wasm.numThreads = threads;
  ort.env.logLevel = "error";
}

async function load({ file, external, level, extra }) {
  const externalData = external.map((name) => (
    { path: name, data: fs.readFileSync(path.join(path.dirname(file), name)) }
  ));
  const options = { executionProviders: ["wasm"], graphOptimizationLevel: level, logSeverityLevel: 3 };
  const content = fs.readFileSync(file);
  const session = await ort.InferenceSession.create(content, { ...options, externalData, extra });
  async function run(tensors) {
    const feeds = tensors.map(({ dtype, shape, bytes }, at) => (
      [session.inputNames[at], new ort.Tensor(dtype, new ARRAYS[dtype](bytes.buffer), shape)]
    ));
    const results = await session.run(Object.fromEntries(feeds));
    const outputs = session.outputNames.map((name) => results[name]);
    return outputs.map(({ type, dims, data }) => ({ dtype: type, shape: dims, bytes: bytesOf(data) }));
  }
  return { run, close: () => session.release() };
}
"""
_ORT_WEB_TYPES = ("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64")


class OnnxRuntimeWeb(NodeSession):
    def __init__(self, path: str, options: Mapping[str, str], ports: Ports, level: str = "all") -> None:
        ports.require_types((*_ORT_WEB_TYPES, "uint8", "uint16", "uint32", "uint64"))
        data, external = memoryview(Path(path).read_bytes()), set[str]()
        if bytes(data[4:8]) != b"ORTM":
            external = ({weight.location for weight in weights(data)} | inner_locations(data)) - {""}
        extra = {key: value for key, value in options.items() if "." in key}
        request = {
            "file": os.path.abspath(path),
            "external": sorted(external),
            "level": level,
            "extra": extra,
        }
        try:
            super().__init__(_ORT_WEB, thread_count(options), request)
        except RuntimeError as error:
            raise type(error)(reason_of(error)) from None

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return super().run(inputs)
        except RuntimeError as error:
            raise error_of(error) from None


def _optimized(level: str, name: str, description: str) -> ImportPath:
    path = driver_path(OnnxRuntimeWeb, description, level=level)
    return replace(path, kernels=f"opt-{name}", optimization=name)


ONNXRUNTIME_WEB = Backend(
    "ONNX Runtime Web, in WebAssembly",
    formats=("onnx", "ort"),
    paths={
        "copy": replace(
            driver_path(OnnxRuntimeWeb, "the model is copied into WebAssembly's memory"), copies=True
        ),
        "opt-none": _optimized("disabled", "none", "the graph is not optimised"),
        "opt-basic": _optimized("basic", "basic", "only the basic optimisations"),
        "opt-extended": _optimized("extended", "extended", "optimisations up to the fusions"),
    },
    module="onnxruntime-web",
    distribution="onnxruntime-web",
    is_npm=True,
    option_help={name: text for name, text in ONNXRUNTIME.option_help.items() if name != "provider"},
    remedies=ONNXRUNTIME.remedies,
    has_threads=True,
    serial_because=ONE_AT_A_TIME,
)
