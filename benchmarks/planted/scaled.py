"""A script backend: the reference's kernels, with each float output times the option `factor`."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from difftest.formats.files import read_model
from difftest.formats.graph import Array
from difftest.formats.storage import holds_floats
from difftest.ops.interpreter import Interpreter

FORMATS = ("tflite", "circle", "onnx", "pte")


def load(path: str, options: Mapping[str, str]) -> Callable[[list[Array]], list[Array]]:
    interpreter, factor = Interpreter(read_model(Path(path))), float(options["factor"])

    def scaled(value: Array) -> Array:
        return (value.astype(np.float64) * factor).astype(value.dtype) if holds_floats(value) else value

    return lambda inputs: [np.asarray(scaled(value)) for value in interpreter.run(inputs)]
