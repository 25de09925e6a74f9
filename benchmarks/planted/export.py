"""Writes a network as a TFLite, ONNX or ExecuTorch model, in float32 or int8, as their converters do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from difftest.formats.graph import Array, Graph
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.pte.builder import ProgramBuilder, Value
from difftest.formats.tflite.builder import ModelBuilder, quantized

from .net import ints
from .network import EPSILON, Layer, Network, mobilenet, resnet, transformer

PREFIX = "graph-"
_INT8 = (-128, 127, 1)  # its range and its ScalarType, as ExecuTorch's quantised kernels take them


def exported(name: str) -> Graph:
    """Returns the model of a name such as `graph-resnet.int8.onnx`."""
    family, scheme, format = name.removeprefix(PREFIX).split(".")
    families: dict[str, Callable[[Network], None]] = {
        "mobilenet": mobilenet,
        "resnet": resnet,
        # TFLite spells a layer normalisation as nine operators.
        "transformer": partial(transformer, blocks=1 if format == "tflite" else 2),
    }
    families[family](net := Network())
    return {"tflite": _tflite, "onnx": _onnx, "pte": _pte}[format](net.layers, scheme == "int8")


def _int8_weights(layer: Layer) -> tuple[Array, Array, Array, Array]:
    """Returns the weights and their scales by channel, then the bias and its scales."""
    weights, bias = layer.constants
    scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / np.float32(127)
    bias_scales = scales * np.float32(layer.inputs[0].grid[0])
    steps = np.rint(weights.T / scales).T.astype(np.int8)
    return steps, scales, np.rint(bias / bias_scales).astype(np.int32), bias_scales


def _channels_first(layer: Layer) -> list[int]:
    shape = layer.shape
    return [shape[axis] for axis in (0, 3, 1, 2)] if len(shape) == 4 else list(shape)


def _tflite(layers: list[Layer], is_int8: bool) -> Graph:
    model, made, dtype = ModelBuilder(), dict[Layer, int](), "int8" if is_int8 else "float32"
    for layer in layers:
        x, grid = [made[item] for item in layer.inputs], quantized(*layer.grid) if is_int8 else None
        if layer.kind == "input":
            made[layer] = model.input(layer.shape, dtype, grid)
        elif layer.kind == "norm":
            made[layer] = _tflite_norm(model, x[0], *layer.constants)
        else:
            name, operands, options = _tflite_operator(model, layer, is_int8)
            made[layer] = model.op(name, [*x, *operands], layer.shape, dtype, grid, **options)
    model.output(made[layers[-1]])
    return model.graph()


def _tflite_operator(
    model: ModelBuilder, layer: Layer, is_int8: bool
) -> tuple[str, list[Any], dict[str, Any]]:
    """Returns its name, its constant operands and its options."""
    if "activation" not in layer.settings:
        plain: dict[str, tuple[str, list[Any], dict[str, Any]]] = {
            "matmul": ("BATCH_MATMUL", [], {}),
            "sigmoid": ("LOGISTIC", [], {}),
            "softmax": ("SOFTMAX", [], {"beta": 1.0}),
            "mean": ("MEAN", [ints(1, 2)], {"keep_dims": True}),
            "reshape": ("RESHAPE", [ints(*layer.shape)], {}),
            "transpose": ("TRANSPOSE", [ints(*layer.settings.get("order", ()))], {}),
        }
        return plain.get(layer.kind, (layer.kind.upper(), list(layer.constants), {}))
    name, order = {
        "conv": ("CONV_2D", (0, 2, 3, 1)),
        "depthwise": ("DEPTHWISE_CONV_2D", (1, 2, 3, 0)),
        "dense": ("FULLY_CONNECTED", (0, 1)),
    }[layer.kind]
    options = {"fused_activation_function": layer.settings["activation"] or "NONE"}
    if stride := layer.settings.get("stride"):
        options |= {"stride_w": stride, "stride_h": stride}
    if not is_int8:
        return name, [layer.constants[0].transpose(order).copy(), layer.constants[1]], options
    weights, scales, bias, bias_scales = _int8_weights(layer)
    stored = model.constant(weights.transpose(order).copy(), quantized(scales, 0, order.index(0)))
    return name, [stored, model.constant(bias, quantized(bias_scales))], options


def _tflite_norm(model: ModelBuilder, x: int, gain: Array, shift: Array) -> int:
    def mean(of: int) -> int:
        return model.op("MEAN", [of, ints(1)], [model.tensors[x].shape[0], 1], keep_dims=True)

    centred = model.op("SUB", [x, mean(x)])
    variance = model.op("ADD", [mean(model.op("SQUARE", [centred])), np.array([EPSILON], np.float32)])
    normal = model.op("MUL", [centred, model.op("RSQRT", [variance])])
    return model.op("ADD", [model.op("MUL", [normal, gain]), shift])


def _between_quantizers(
    layers: list[Layer],
    emit: Callable[[Layer, list[Any]], Any],
    convert: Callable[[str, Any, Layer], Any] | None,
) -> Any:
    """Returns the last result. With `convert`, each result is quantised, and each reader dequantises it."""
    made: dict[Layer, Any] = {}

    def read(layer: Layer) -> Any:
        return convert("dequantize", made[layer], layer) if convert else made[layer]

    for layer in layers:
        result = emit(layer, list(map(read, layer.inputs)))
        made[layer] = convert("quantize", result, layer) if convert else result
    return read(layers[-1])


def _onnx(layers: list[Layer], is_int8: bool) -> Graph:
    model = OnnxBuilder()

    def convert(verb: str, x: int, layer: Layer) -> int:
        scale, zero = np.array(layer.grid[0], np.float32), np.array(layer.grid[1], np.int8)
        dtype = "int8" if verb == "quantize" else "float32"
        return model.op(f"{verb.title()}Linear", [x, scale, zero], _channels_first(layer), dtype)

    def emit(layer: Layer, x: list[int]) -> int:
        first = len(model.operators)
        result = _onnx_layer(model, layer, x, is_int8)
        for at, operator in enumerate(model.operators[first:], first):
            if operator.name != "DequantizeLinear":
                model.operators[at] = replace(operator, node=f"/layer{layers.index(layer)}/{operator.name}")
        return result

    model.output(_between_quantizers(layers, emit, convert if is_int8 else None))
    return model.graph()


def _onnx_layer(model: OnnxBuilder, layer: Layer, x: list[int], is_int8: bool) -> int:
    shape, settings = _channels_first(layer), layer.settings
    if layer.kind == "input":
        return model.input(shape)
    if "activation" not in settings:
        plain: dict[str, tuple[str, list[Any], dict[str, Any]]] = {
            "matmul": ("MatMul", [], {}),
            "mean": ("GlobalAveragePool", [], {}),
            "norm": ("LayerNormalization", list(layer.constants), {"epsilon": EPSILON}),
            "reshape": ("Reshape", [np.array(shape, np.int64)], {}),
            "transpose": ("Transpose", [], {"perm": settings.get("order")}),
        }
        name, operands, options = plain.get(layer.kind, (layer.kind.title(), list(layer.constants), {}))
        return model.op(name, [*x, *operands], shape, **options)
    constants: list[Any] = list(layer.constants)
    if is_int8:
        weights, scales, bias, bias_scales = _int8_weights(layer)
        constants = [
            model.op(
                "DequantizeLinear",
                [steps, by, np.zeros_like(by, steps.dtype)],
                steps.shape,
                "float32",
                axis=0,
            )
            for steps, by in ((weights, scales), (bias, bias_scales))
        ]
    if layer.kind != "dense":
        size, group = layer.constants[0].shape[-1], shape[1] if layer.kind == "depthwise" else 1
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [settings["stride"]] * 2}
        y = model.op("Conv", [*x, *constants], shape, group=group, **window)
    elif shape[0] == 1:
        y = model.op("Gemm", [*x, *constants], shape, transB=1)
    else:
        y = model.op("Add", [model.op("MatMul", [*x, constants[0].T.copy()], shape), constants[1]], shape)
    if settings["activation"] == "RELU6":
        return model.op("Clip", [y, np.array(0, np.float32), np.array(6, np.float32)], shape)
    return model.op("Relu", [y], shape) if settings["activation"] else y


def _pte(layers: list[Layer], is_int8: bool) -> Graph:
    program = ProgramBuilder()

    def convert(verb: str, x: Value, layer: Layer) -> Value:
        kernel, arguments = f"quantized_decomposed::{verb}_per_tensor.out", [x, *layer.grid, *_INT8]
        if verb == "quantize":
            return program.op(kernel, arguments, dtype="int8")
        return program.op(kernel, [*arguments, None], dtype="float32")

    emit = partial(_pte_layer, program, is_int8)
    program.output(_between_quantizers(layers, emit, convert if is_int8 else None))
    return program.graph()


def _pte_layer(program: ProgramBuilder, is_int8: bool, layer: Layer, x: list[Value]) -> Value:
    shape, settings = _channels_first(layer), layer.settings
    if layer.kind == "input":
        return program.input(shape)
    if layer.kind == "norm":
        results = [program.tensor(size) for size in (shape, [shape[0], 1], [shape[0], 1])]
        program.call("aten::native_layer_norm.out", [*x, shape[-1:], *layer.constants, EPSILON], results)
        return results[0]
    if "activation" not in settings:
        plain: dict[str, tuple[str, list[Any]]] = {
            "add": ("add", [1]),
            "gelu": ("gelu", ["none"]),
            "matmul": ("bmm", []),
            "softmax": ("_softmax", [-1, False]),
            "mean": ("mean", [[2, 3], True, None]),
            "reshape": ("view_copy", [shape]),
            "transpose": ("permute_copy", [settings.get("order")]),
        }
        name, arguments = plain.get(layer.kind, (layer.kind, list(layer.constants)))
        return program.op(f"aten::{name}.out", [*x, *arguments], shape)
    is_dense, bias = layer.kind == "dense", layer.constants[1]
    steps, scales = _int8_weights(layer)[:2] if is_int8 else (layer.constants[0], None)
    weights = program.constant(steps.T.copy() if is_dense else steps)
    if scales is not None:
        arguments = [
            weights,
            scales.astype(np.float64),
            np.zeros(len(scales), np.int64),
            int(is_dense),
            *_INT8,
        ]
        weights = program.op(
            "quantized_decomposed::dequantize_per_channel.out", [*arguments, None], dtype="float32"
        )
    if is_dense:
        y = program.op("aten::addmm.out", [bias, *x, weights, 1, 1], shape)
    else:
        window = [[settings["stride"]] * 2, [steps.shape[-1] // 2] * 2, [1, 1], False, [0, 0]]
        groups = shape[1] if layer.kind == "depthwise" else 1
        y = program.op("aten::convolution.out", [*x, weights, bias, *window, groups], shape)
    if settings["activation"] == "RELU6":
        return program.op("aten::hardtanh.out", [y, 0.0, 6.0])
    return program.op("aten::relu.out", [y]) if settings["activation"] else y
