"""Random one-operator models of the layers, in every quantisation scheme, with inputs for them."""

import numpy as np

from difftest.formats.tflite.builder import ModelBuilder, quantized

ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, *limits):
    return [int(rng.integers(1, limit + 1)) for limit in limits]


def values_for(rng, tensor, scale=None):
    """Mixed scales, zeros and constants; the whole range of an integer type."""
    if "int" in tensor.dtype:
        limits = np.iinfo(tensor.dtype)
        values = rng.integers(limits.min, limits.max + 1, tensor.shape)
        zero = tensor.quantization.zero_points[0]
    else:
        values, zero = rng.normal(size=tensor.shape) * (scale or 10 ** rng.uniform(-3, 3)), 0
    kind = "dense" if scale else pick(rng, "dense", "dense", "sparse", "constant")
    if kind == "sparse":
        values = np.where(rng.random(tensor.shape) < 0.8, zero, values)
    if kind == "constant":
        values = np.full(tensor.shape, values.flat[0])
    return values.astype(tensor.dtype)


def cases_for(rng, model, count=3, scale=None):
    tensors = model.finish().input_tensors
    return [[values_for(rng, tensor, scale) for tensor in tensors] for _ in range(count)]


class Layer(ModelBuilder):
    """A scheme is a dtype or "hybrid", perhaps with "-channel" or "-int4" for its weights."""

    def __init__(self, rng, scheme):
        super().__init__()
        self.rng, self.scheme = rng, scheme
        self.kind = scheme.split("-")[0]
        self.integer = "int" in self.kind
        self.dtype = self.kind if self.integer else "float32"

    def spanning(self, reach):
        if not self.integer:
            return None
        if self.kind == "int16":
            return quantized(reach / 32767)
        return quantized(reach / 127, self.rng.integers(-60, 60) + 128 * (self.kind == "uint8"))

    def data(self, shape, reach=None):
        return self.input(shape, self.dtype, self.spanning(reach or self.rng.uniform(0.5, 4)))

    def scale(self, tensor):
        return self.tensors[tensor].quantization.scales

    def weights(self, shape, axis=0, reach=1.0):
        if self.kind == "float32":
            return self.constant(self.rng.uniform(-reach, reach, shape).astype(np.float32))
        top = 7 if "int4" in self.scheme else 127
        stored = self.rng.integers(-top, top + 1, shape)
        scales = reach / top * self.rng.uniform(0.5, 1, shape[axis] if "channel" in self.scheme else 1)
        if self.kind == "uint8":
            return self.constant(
                (stored + 128).astype(np.uint8), quantized(scales, self.rng.integers(110, 140))
            )
        return self.constant(
            stored.astype(np.int8), quantized(scales, 0, axis), dtype="int4" if top == 7 else None
        )

    def bias(self, count, data, weights):
        real = self.rng.uniform(-1, 1, count)
        if not self.integer:
            return self.constant(real.astype(np.float32))
        scales = self.scale(data) * self.scale(weights)
        return self.constant(
            (real / scales).astype(np.int64 if self.kind == "int16" else np.int32), quantized(scales)
        )

    def ending(self, name, inputs, shape, quantization, **options):
        self.output(self.op(name, inputs, shape, self.dtype, quantization, **options))
        return self


def _window(rng, extents, size, dilate):
    strides, dilations = sizes(rng, 3, 3), sizes(rng, 2, 2) if dilate else [1, 1]
    spans = (np.array(size) - 1) * dilations + 1
    padding = pick(rng, "SAME", "VALID") if (spans <= extents).all() else "SAME"
    positions = (np.array(extents) - (spans if padding == "VALID" else 1)) // strides + 1
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
    if dilate:
        options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    return positions.tolist(), options | {"fused_activation_function": pick(rng, *ACTIVATIONS)}


def conv(rng, scheme, groups=1):
    model = Layer(rng, scheme)
    batch, height, width, depth, units, *size = sizes(rng, 2, 9, 9, 9, 9, 3, 4)
    positions, options = _window(rng, (height, width), size, True)
    x, w = model.data([batch, height, width, depth * groups]), model.weights([units * groups, *size, depth])
    inputs, shape = [x, w, model.bias(units * groups, x, w)], [batch, *positions, units * groups]
    return model.ending("CONV_2D", inputs, shape, model.spanning(8), **options)


def depthwise(rng, scheme):
    model = Layer(rng, scheme)
    batch, height, width, depth, multiplier, *size = sizes(rng, 2, 9, 9, 17, 2, 3, 4)
    positions, options = _window(rng, (height, width), size, True)
    x, w = model.data([batch, height, width, depth]), model.weights([1, *size, depth * multiplier], 3)
    inputs, shape = [x, w, model.bias(depth * multiplier, x, w)], [batch, *positions, depth * multiplier]
    return model.ending(
        "DEPTHWISE_CONV_2D", inputs, shape, model.spanning(5), depth_multiplier=multiplier, **options
    )


def transpose_conv(rng, scheme):
    model = Layer(rng, scheme)
    batch, height, width, depth, units, *size = sizes(rng, 2, 9, 9, 9, 9, 3, 4)
    positions, options = _window(rng, (height, width), size, False)
    x, w = model.data([batch, *positions, depth]), model.weights([units, *size, depth])
    shape = [batch, height, width, units]
    inputs = [np.int32(shape), w, x, model.bias(units, x, w)]
    return model.ending("TRANSPOSE_CONV", inputs, shape, model.spanning(8), **options)


def dense(rng, scheme):
    model = Layer(rng, scheme)
    batch, rows, depth, units = sizes(rng, 2, 3, 50, 20)
    x, w = model.data([batch, rows, 2 * depth]), model.weights([units, 2 * depth])
    keep = pick(rng, False, True)
    return model.ending(
        "FULLY_CONNECTED",
        [x, w, pick(rng, None, model.bias(units, x, w))],
        [batch, rows, units] if keep else [batch * rows, units],
        model.spanning(12),
        keep_num_dims=keep,
        asymmetric_quantize_inputs=pick(rng, False, True),
        fused_activation_function=pick(rng, *ACTIVATIONS),
    )


def batch_matmul(rng, scheme):
    model = Layer(rng, scheme)
    batch, rows, depth, units = sizes(rng, 3, 5, 40, 9)
    adj_x, adj_y = pick(rng, False, True), pick(rng, False, True)
    x = model.data([2, batch, *([depth, rows] if adj_x else [rows, depth])])
    shape = [pick(rng, 1, batch), *([units, depth] if adj_y else [depth, units])]
    y = model.weights(shape) if model.kind == "hybrid" else model.data(shape, 1)
    return model.ending(
        "BATCH_MATMUL", [x, y], [2, batch, rows, units], model.spanning(9), adj_x=adj_x, adj_y=adj_y
    )


def pool(rng, scheme, name):
    model = Layer(rng, scheme)
    batch, height, width, depth, *size = sizes(rng, 2, 9, 9, 9, 4, 5)
    positions, options = _window(rng, (height, width), size, False)
    x = model.data([batch, height, width, depth])
    options |= {"filter_height": size[0], "filter_width": size[1]}
    return model.ending(name, [x], [batch, *positions, depth], model.tensors[x].quantization, **options)


def resize(rng, scheme, name):
    model = Layer(rng, scheme)
    batch, height, width, depth, *size = sizes(rng, 2, 14, 14, 9, 30, 30)
    x = model.data([batch, height, width, depth])
    options = pick(rng, {}, {"align_corners": True}, {"half_pixel_centers": True})
    return model.ending(
        name, [x, np.int32(size)], [batch, *size, depth], model.tensors[x].quantization, **options
    )


def normalizer(rng, scheme, name):
    model = Layer(rng, scheme)
    x = model.data(sizes(rng, 2, 2, 3, pick(rng, 5, 200)), rng.uniform(1, 12))
    low = 0 if scheme == "uint8" else -128
    quantization, options = {
        "SOFTMAX": (
            quantized(2**-15) if scheme == "int16" else quantized(2**-8, low),
            {"beta": pick(rng, 1.0, 0.3, 2.5)},
        ),
        "LOG_SOFTMAX": (quantized(2**-4, low + 255), {}),
        "L2_NORMALIZATION": (quantized(2**-7, low + 128), {}),
        "LOCAL_RESPONSE_NORMALIZATION": (
            None,
            {"radius": sizes(rng, 6)[0], "bias": 1.5, "alpha": 0.1, "beta": pick(rng, 0.5, 0.75, 1.0)},
        ),
    }[name]
    return model.ending(name, [x], None, quantization if model.integer else None, **options)


def lstm(rng, scheme, name="UNIDIRECTIONAL_SEQUENCE_LSTM", features=(), steps=6, **options):
    """Features: cifg, peephole, projection and norm."""
    model = Layer(rng, scheme)
    batch, depth, cells, width = (size + 1 for size in sizes(rng, 2, 9, 9, 5))
    # LiteRT's integer peepholes go wrong when a projection changes the width.
    if "projection" not in features or (model.integer and "peephole" in features):
        width = cells
    leading = [batch] if name == "LSTM" else [steps, batch] if options.get("time_major") else [batch, steps]
    x = model.data([*leading, depth], 2)
    gates = ["cifg" not in features, True, True, True]

    def gains(used):
        real = rng.uniform(0.3, 1, cells)
        if used and model.integer:
            return model.constant((real * 2**14).astype(np.int16), quantized(2**-14))
        return model.constant(real.astype(np.float32)) if used else None

    fed, held = (
        [model.weights([cells, size], reach=0.5) if used else None for used in gates]
        for size in (depth, width)
    )
    peeping = [used and "peephole" in features for used in gates[:3]]
    peepholes = [
        model.weights([cells]) if used and model.kind == "hybrid" else gains(used) for used in peeping
    ]
    norms = [gains(used and "norm" in features) for used in gates]
    source = model.tensor([0], "int16", quantized(2**-10)) if "norm" in features else x
    biases = [w and model.bias(cells, source, norm or w) for w, norm in zip(fed, norms, strict=True)]
    shown = model.spanning(1.5)
    intermediates, projection = [], [None, None]
    if model.integer:
        intermediates = [model.tensor([0], "int16", quantized(2**-12)) for _ in gates]
        # Before a projection LiteRT saturates as if the zero point had the other sign, so it is 0 here.
        intermediates.append(
            model.tensor([0], model.dtype, quantized(2**-7) if "projection" in features else shown)
        )
    if "projection" in features:
        w = model.weights([width, cells], reach=0.5)
        projection = [w, model.bias(width, intermediates[-1] if model.integer else x, w)]
    cell_type = ("int16", quantized(2**-11)) if model.integer else ()
    states = [
        model.tensor([batch, width], model.dtype, shown, variable=True),
        model.tensor([batch, cells], *cell_type, variable=True),
    ]
    inputs = [x, *fed, *held, *peepholes, *biases, *projection, *states, *norms]
    options = {"fused_activation_function": "TANH"} | options
    return model.ending(name, inputs, [*leading, width], shown, intermediates=intermediates, **options)


def basic_lstm(rng, scheme):
    model = Layer(rng, scheme)
    batch, depth, units = sizes(rng, 3, 9, 9)
    shown, cell, gate = (
        (quantized(2**-7, 128), quantized(2**-11), quantized(2**-12)) if model.integer else [None] * 3
    )
    wide = "int16" if model.integer else "float32"
    x, last = (model.input([batch, size], model.dtype, shown) for size in (depth, units))
    w = model.weights([4 * units, depth + units])
    inputs = [x, last, w, model.bias(4 * units, x, w), model.input([batch, units], wide, cell)]
    outputs = [
        model.tensor([batch, units], model.dtype, shown),
        model.tensor([batch, units], wide, cell),
        model.tensor([batch, depth + units], model.dtype, shown),
        model.tensor([batch, 4 * units], wide, gate),
    ]
    model.operator("LSTM", inputs, outputs, kernel_type="BASIC", fused_activation_function="TANH")
    model.output(*outputs)
    return model


def svdf(rng, scheme):
    model = Layer(rng, scheme)
    batch, depth, units, rank, memory = sizes(rng, 3, 20, 6, 3, 5)
    x, features = model.data([batch, depth]), model.weights([units * rank, depth])
    shape = [batch, units * rank * memory]
    if model.integer:
        taps = model.constant(
            rng.integers(-999, 999, [units * rank, memory]).astype(np.int16), quantized(1e-3)
        )
        state = model.tensor(shape, "int16", quantized(4e-4), variable=True)
        options = {"fused_activation_function": "RELU"}
    else:
        taps, state = model.weights([units * rank, memory]), model.tensor(shape, variable=True)
        options = {
            "fused_activation_function": pick(rng, *ACTIVATIONS),
            "asymmetric_quantize_inputs": pick(rng, False, True),
        }
    inputs = [x, features, taps, model.bias(units, state, taps), state]
    shown = quantized(0.06, -128) if model.integer else None
    return model.ending("SVDF", inputs, [batch, units], shown, rank=rank, **options)
