"""LiteRT.js: the WebAssembly build of LiteRT that browsers run, here under Node."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from difftest.lanes.backend import Backend

from .driver import Ports, driver_path, without_custom_operators
from .node import ONE_AT_A_TIME, NodeSession

_LITERT_WEB = r"""
const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };
let litert, printed = [];

// It expects a browser's worker.
async function start() {
  const main = require.resolve("@litertjs/core"), folder = path.join(path.dirname(main), "../wasm");
  globalThis.self = globalThis;
  globalThis.navigator ??= {};
  globalThis.importScripts = (file) => {
    const factory = new Function("require", `${fs.readFileSync(file)}; return ModuleFactory;`)(require);
    const binary = fs.readFileSync(file.replace(/\.js$/, ".wasm"));
    const instantiateWasm = (imports, done) => {
      WebAssembly.instantiate(binary, imports).then(({ instance, module }) => done(instance, module));
    };
    self.ModuleFactory = () => factory({ instantiateWasm });
  };
  const { warn, error } = console;
  console.error = (...parts) => {
    printed.push(parts.join(" "));
    error(...parts);
  };
  console.warn = () => {};  // that there is no GPU
  litert = await import(require("node:url").pathToFileURL(main));
  await litert.loadLiteRt(folder);
  console.warn = warn;
}

async function load({ file }) {
  const model = await litert.loadAndCompile(new Uint8Array(fs.readFileSync(file)), { accelerator: "wasm" });
  if ([...model.getInputDetails(), ...model.getOutputDetails()].some(({ shape }) => shape.includes(-1))) {
    model.delete();
    throw new Error("it does not support inputs or outputs with a dynamic size");
  }
  async function run(tensors) {
    const inputs = tensors.map(({ dtype, shape, bytes }) => (
      new litert.Tensor(new ARRAYS[dtype](bytes.buffer), shape)
    ));
    let outputs = [];
    try {
      printed = [];
      outputs = await model.run(inputs);
      if (printed.some((line) => /^ERROR: .*Failed to (invoke|register)/.test(line))) {
        throw new Error(`the run returned stray memory, and only printed its failure: ${printed[0]}`);
      }
      return outputs.map((tensor) => ({
        dtype: tensor.type.dtype,
        shape: Array.from(tensor.type.layout.dimensions),
        bytes: bytesOf(tensor.toTypedArray()).slice(),
      }));
    } finally {
      for (const tensor of [...inputs, ...outputs]) tensor.delete();
    }
  }
  return { run, close: () => model.delete() };
}
"""


class LiteRtWeb(NodeSession):
    def __init__(self, path: str, options: Mapping[str, str], ports: Ports) -> None:
        ports.require_types(("float32", "int32", "uint8"))
        if any(0 in shape for _, shape in (*ports.inputs, *ports.outputs)):
            raise NotImplementedError("it has no empty inputs or outputs")
        super().__init__(_LITERT_WEB, 1, {"file": os.path.abspath(path)})


LITERT_WEB = Backend(
    "LiteRT.js, in WebAssembly",
    formats=("tflite",),
    paths={
        "copy": replace(
            without_custom_operators(driver_path(LiteRtWeb, "the model is copied into WebAssembly's memory")),
            copies=True,
        )
    },
    module="@litertjs/core",
    distribution="@litertjs/core",
    is_npm=True,
    static_shapes=True,
    serial_because=ONE_AT_A_TIME,
)
