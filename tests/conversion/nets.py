"""Small ONNX models, with the forms that quantisers give them."""

from dataclasses import replace

import numpy as np

from difftest.build import OnnxBuilder


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


class Net(OnnxBuilder):
    def named(self, node, name, inputs, dtype=None, **attributes):
        result = self.op(name, inputs, None, dtype, **attributes)
        self.operators[-1] = replace(self.operators[-1], node=node)
        return result

    def rounded(self, weights, bits=None):
        """Returns the weights behind a dequantiser with a scale for each column, or as they are."""
        if not bits:
            return weights
        scales = np.abs(weights).max(axis=0) / (2 ** (bits - 1) - 1)
        return self.op(
            "DequantizeLinear", [np.rint(weights / scales).astype(np.int8), scales], None, "float32", axis=1
        )

    def requantized(self, value, largest):
        grid = [np.float32(largest / 127), np.int8(0)]
        return self.op(
            "DequantizeLinear",
            [self.op("QuantizeLinear", [value, *grid], None, "int8"), *grid],
            None,
            "float32",
        )

    def dense(self, node, value, weights, bits=None):
        return self.named(node, "MatMul", [value, self.rounded(weights, bits)])

    def ending(self, value, name="logits"):
        self.operator("Identity", [value], [result := self.tensor(None, self.tensors[value].dtype, name)])
        self.output(result)
        return self


def mlp(bits=None, layers=3, change=lambda at, weights: weights, activation="Tanh", rows=16, name="logits"):
    """Dense layers "dense0" and so on. `bits` may be a list with an entry for each."""
    net = Net()
    value = net.input([rows, 32], name="x")
    for at in range(layers):
        weights = change(at, normal(32, 32, seed=at) / np.float32(32**0.5))
        value = net.dense(f"dense{at}", value, weights, bits[at] if isinstance(bits, list) else bits)
        own = activation[at] if isinstance(activation, list) else activation
        value = net.named(f"act{at}", own, [value]) if at < layers - 1 and own else value
    return net.ending(value, name)
