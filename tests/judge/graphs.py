"""Small models for the judge's tests."""

import numpy as np

from difftest.formats.tflite.builder import ModelBuilder, quantized


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def chain(*names, size=16):
    model = ModelBuilder()
    value = model.input([size])
    for name in names:
        value = model.op(name, [value, weights(size)] if name in ("ADD", "MUL") else [value])
    model.output(value)
    return model


def dense(terms=64, then=None):
    model = ModelBuilder()
    value = model.op("FULLY_CONNECTED", [model.input([2, terms]), weights(8, terms), weights(8)], [2, 8])
    model.output(then(model, value) if then else value)
    return model


def quantizer():
    model = ModelBuilder()
    model.output(model.op("QUANTIZE", [model.input([64])], None, "int8", quantized(0.1)))
    return model


def with_unknown_operator():
    """LiteRT has FAKE_QUANT, and the reference does not."""
    model = ModelBuilder()
    value = model.op("FAKE_QUANT", [model.op("TANH", [model.input([16])])], min=-1.0, max=1.0, num_bits=8)
    model.output(model.op("EXP", [value]))
    return model
