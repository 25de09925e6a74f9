"""The planted faults, and the backends that differ from the real runtimes but are correct."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from difftest.ops.interpreter import Interpreter

from . import effects as e
from .effects import at, bf16, constant, fp16, fused, options
from .engines import litert
from .fault import Fault
from .graph_faults import FUSING, GRAPH_FAULTS
from .node import OUTPUT, Node
from .runtime import Twist

CONV, DEPTHWISE, DENSE = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
F32 = "float32"


Fusion = partial(Fault, is_kernel=False)
FusionIntoNext = partial(Fusion, blames=Node.readers)  # the second operator does the work
Systemic = partial(Fault, is_kernel=False)
no_bias = constant(2, np.zeros_like)
no_activation = options(fused_activation_function="NONE")

# fmt: off
_FAULTS = (
    # Something is dropped.
    Fault("conv-bias", "convs.float32", when=at(CONV, F32), rewrite=no_bias),
    Fault("conv-bias-int16", "convs.int16", when=at(CONV, "int16"), rewrite=no_bias),
    Fault("dense-bias-uint8", "mlp.uint8", when=at(DENSE, "uint8"), rewrite=no_bias),
    Fault("dense-bias-hybrid", "mlp.hybrid", when=at(DENSE, "hybrid"), rewrite=no_bias),
    Fault("depthwise-last-bias-int8", "convs.int8", when=at(DEPTHWISE, "int8"),
          rewrite=constant(2, e.zero_tail)),
    Fault("dense-tail", "mlp.float32", when=at(DENSE, F32), rewrite=constant(1, e.zero_tail)),
    Fault("dense-tail-hybrid", "mlp.hybrid", when=at(DENSE, "hybrid"), rewrite=constant(1, e.zero_tail)),
    Fault("long-dot-tail", "long_dot.float32", when=at(DENSE, F32), rewrite=constant(1, e.zero_tail)),
    Fault("long-dot-tail-int8", "long_dot.int8", when=at(DENSE, "int8"), rewrite=constant(1, e.zero_tail)),
    Fault("add-tail", "arithmetic.float32", when=at("ADD", F32), result=e.wrong_tail),
    Fault("mul-tail-int16", "arithmetic.int16", when=at("MUL", "int16"), result=e.wrong_tail),
    Fault("max-tail-int8", "reductions.int8", when=at("REDUCE_MAX", "int8"),
          feed=lambda x: np.concatenate([x[..., :-1], x[..., :1]], axis=-1)),
    Fault("lstm-forget-bias", "lstm.float32", when=at(LSTM, F32), rewrite=constant(13, np.zeros_like)),
    Fault("lstm-tail-hybrid", "lstm.hybrid", when=at(LSTM, "hybrid"), rewrite=constant(7, e.zero_tail)),
    Fault("loop-dense-bias", "loop.float32", when=at(DENSE, F32), rewrite=no_bias),
    # An option is ignored.
    Fault("dilation", "convs.float32", when=at(DEPTHWISE, F32), rewrite=e.undilated),
    Fault("dilation-uint8", "convs.uint8", when=at(DEPTHWISE, "uint8"), rewrite=e.undilated),
    Fault("sub-activation-int8", "arithmetic.int8", when=at("SUB", "int8"), rewrite=no_activation),
    Fault("relu6-as-relu", "convs.float32", rewrite=options(fused_activation_function="RELU"),
          when=at(CONV, F32, lambda n: n.operator.options["fused_activation_function"] == "RELU6")),
    Fault("softmax-beta", "mlp.float32", when=at("SOFTMAX", F32), rewrite=options(beta=1.0)),
    Fault("softmax-beta-int8", "mlp.int8", when=at("SOFTMAX", "int8"), rewrite=options(beta=1.0)),
    Fault("align-corners", "decoder.float32", when=at("RESIZE_BILINEAR"),
          rewrite=options(align_corners=False)),
    Fault("half-pixel", "decoder.float32", when=at("RESIZE_NEAREST_NEIGHBOR"),
          rewrite=options(half_pixel_centers=False)),
    Fault("per-channel-scales", "convs.int8", when=at(CONV, "int8"), rewrite=e.one_scale),
    Fault("prelu-first-slope", "decoder.float32", when=at("PRELU", F32),
          rewrite=constant(1, e.first_for_all)),
    Fault("prelu-shared-slope", "decoder.float32", rewrite=constant(1, np.zeros_like),
          when=at("PRELU", F32, lambda n: n.tensor(1).size == 1)),
    Fault("leaky-alpha", "curves.float32", when=at("LEAKY_RELU"), rewrite=options(alpha=0.2)),
    Fault("gelu-approximate", "curves.float32", when=at("GELU", F32), rewrite=options(approximate=True)),
    Fault("matmul-adjoint", "attention.float32", rewrite=options(adj_y=False),
          when=at("BATCH_MATMUL", F32,
                  lambda n: n.operator.options["adj_y"] and len({*n.tensor(1).shape[-2:]}) == 1)),
    Fault("lstm-cell-clip", "lstm.float32", when=at(LSTM), rewrite=options(cell_clip=0.0)),
    # Padding and indexing.
    Fault("conv-padding-side", "convs.float32", result=e.shifted,
          when=at(CONV, F32, lambda n: n.operator.options["stride_w"] > 1)),
    Fault("average-counts-padding", "convs.float32", when=at("AVERAGE_POOL_2D", F32),
          result=e.padding_counted),
    Fault("max-pool-from-zero", "convs.float32", when=at("MAX_POOL_2D", F32),
          result=lambda c: np.maximum(c.y, 0)),
    Fault("mirror-mode", "movement.float32", when=at("MIRROR_PAD"), rewrite=options(mode="SYMMETRIC")),
    Fault("gather-last-row", "movement.int32", when=at("GATHER"),
          rewrite=constant(1, lambda rows: np.minimum(rows, max(rows.max(initial=0) - 1, 0)))),
    Fault("arg-max-last-tie", "reductions.int8", when=at("ARG_MAX"),
          result=lambda c: c.x.shape[axis := c.operand(1).item()] - 1 - np.flip(c.x, axis).argmax(axis)),
    # Less precision than declared.
    Fault("conv-fp16", "convs.float32", when=at(CONV, F32), rewrite=constant(1, fp16), feed=fp16),
    Fault("matmul-bf16", "attention.float32", when=at("BATCH_MATMUL", F32), feed=bf16),
    Fault("long-dot-fp16-weights", "long_dot.float32", when=at(DENSE, F32), rewrite=constant(1, fp16)),
    Fault("long-dot-bf16-inputs", "long_dot.float32", when=at(DENSE, F32), feed=bf16),
    Fault("long-dot-fp16-sum", "long_dot.float32", when=at(DENSE, F32, e.is_plain_dense),
          result=lambda c: e.summed_backwards(c, np.float16)),
    Fault("long-matmul-fp16", "long_matmul.float32", when=at("BATCH_MATMUL", F32), feed=fp16),
    Fault("exp-fp16", "curves.float32", when=at("EXP", F32), result=lambda c: fp16(c.y)),
    Fault("rsqrt-estimate", "curves.float32", when=at("RSQRT", F32), result=lambda c: bf16(c.y)),
    Fault("softmax-fp16", "attention.float32", when=at("SOFTMAX", F32), result=lambda c: fp16(c.y)),
    Fault("mean-fp16", "reductions.float32", when=at("MEAN", F32), feed=fp16),
    Fault("concatenation-fp16", "movement.float32", when=at("CONCATENATION", F32), feed=fp16),
    Fault("lstm-fp16", "lstm.float32", when=at(LSTM, F32), feed=fp16, result=lambda c: fp16(c.y)),
    Fault("loop-tanh-fp16", "loop.float32", when=at("TANH", F32), result=lambda c: fp16(c.y)),
    Fault("int32-through-float", "integers.int32", when=at("MAXIMUM", "int32"), witness=2**24 + 1,
          result=lambda c: np.clip(c.y.astype(np.float32), -(2**31), 2**31 - 128)),
    # Rounding and zero points.
    Fault("dense-floors-int8", "mlp.int8", when=at(DENSE, "int8", e.is_plain_dense),
          result=lambda c: e.requantised(c, e.dense(c), np.floor)),
    Fault("mul-truncates-uint8", "arithmetic.uint8", when=at("MUL", "uint8"),
          result=lambda c: e.requantised(c, c.real(0) * c.real(1), np.trunc)),
    Fault("quantize-truncates", "quantiser.float32", when=at("QUANTIZE", F32),
          result=lambda c: e.requantised(c, c.x, np.trunc)),
    Fault("floor-div-truncates", "integers.int32", when=at("FLOOR_DIV", "int32"),
          result=lambda c: np.trunc(c.x / c.operand(1))),
    Fault("floor-mod-sign", "integers.int32", when=at("FLOOR_MOD"),
          result=lambda c: np.fmod(c.x, c.operand(1))),
    Fault("conv-input-zero-point", "convs.int8", when=at(CONV, "int8"),
          rewrite=e.zero_point(0, np.zeros_like)),
    Fault("add-zero-point-by-one", "arithmetic.int8", when=at("ADD", "int8"),
          rewrite=e.zero_point(OUTPUT, lambda zero: np.minimum(zero + 1, 127))),
    Fault("weight-zero-point-uint8", "convs.uint8", when=at(CONV, "uint8"),
          rewrite=e.zero_point(1, lambda zero: np.maximum(zero - 1, 0))),
    Fault("pad-zero-point", "movement.int8", when=at("PAD", "int8"), result=e.padded_with(0)),
    # Rare triggers.
    Fault("mul-least-squared", "arithmetic.int8", when=at("MUL", "int8"), witness=-128,
          result=lambda c: np.where((c.x == -128) & (c.operand(1) == -128), -128, c.y)),
    Fault("logistic-overflow", "curves.float32", when=at("LOGISTIC", F32), witness=100,
          result=lambda c: np.where(c.x > 88.7, np.nan, c.y)),
    Fault("sin-large-argument", "curves.float32", when=at("SIN", F32), witness=600,
          result=lambda c: np.where(np.abs(c.x) > 512, 0, c.y)),
    Fault("hard-swish-at-three", "curves.float32", when=at("HARD_SWISH", F32), witness=3,
          result=lambda c: np.where(c.x == 3, 0, c.y)),
    Fault("sub-equal-operands", "arithmetic.float32", when=at("SUB", F32), witness=0,
          result=lambda c: np.where(c.x == c.operand(1), 1, c.y)),
    Fault("softmax-unshifted", "mlp.float32", when=at("SOFTMAX", F32), witness=1000,
          result=lambda c: np.where(c.x.max(axis=-1, keepdims=True) > 88.7, np.nan, c.y)),
    # Hidden by what follows.
    Fault("deep-depthwise-bias", "saturated.float32", when=at(DEPTHWISE, F32),
          rewrite=constant(2, e.zero_tail)),
    Fault("deep-conv-fp16", "classifier.float32", when=at(CONV, F32), rewrite=constant(1, fp16)),
    Fault("deep-padding-int8", "saturated.int8", result=e.shifted,
          when=at(DEPTHWISE, "int8", lambda n: n.operator.options["stride_w"] > 1)),
    Fault("deep-mean-int8", "classifier.int8", when=at("MEAN", "int8"),
          rewrite=e.zero_point(OUTPUT, lambda zero: np.minimum(zero + 4, 127))),
    # Fusions.
    Fusion("fused-scale-skips-bias", "fusable.float32", when=fused(CONV, "MUL", F32),
           rewrite=e.unscaled_bias),
    FusionIntoNext("fused-pad-max-pool", "fusable.float32", when=fused("PAD", "MAX_POOL_2D", F32),
                   result=e.padded_with(-3e38)),
    FusionIntoNext("fused-pad-conv-int8", "fusable.int8", when=fused("PAD", CONV, "int8"),
                   result=e.padded_with(0)),
    Fusion("fused-add-relu6-int8", "fusable.int8", when=fused("ADD", "RELU6", "int8"),
           rewrite=options(fused_activation_function="RELU_N1_TO_1")),
    FusionIntoNext("fused-transpose-lost", "attention.float32",
                   when=fused("TRANSPOSE", "BATCH_MATMUL", F32), result=lambda c: c.x.reshape(c.y.shape)),
    Fusion("fused-add-mul-fp16", "arithmetic.float32", when=fused("ADD", "MUL", F32),
           result=lambda c: fp16(c.y), blames=lambda n: [n, *n.readers()]),
    Fusion("deep-fused-residual", "saturated.float32", when=fused(CONV, "ADD", F32), rewrite=no_bias),
    Fusion("deep-fused-residual-int8", "saturated.int8", when=fused(CONV, "ADD", "int8"), rewrite=no_bias),
    # Memory and sessions.
    Systemic("in-place-while-live", "branches.float32",
             result=e.over_its_input, blames=lambda n: [n, *n.readers(0)],
             when=at("TANH", "", lambda n: n.is_inner(0) and n.readers(0))),
    Systemic("arena-overlap-int8", "saturated.int8", when=at(DEPTHWISE, "int8", e.waiting),
             result=e.over_a_live_tensor,
             blames=lambda n: [n, *(other.readers()[-1] for other in e.waiting(n))]),
    Systemic("weight-cache-by-shape", "mlp.float32", when=at(DENSE, F32, e.twins), rewrite=e.stale_weights),
    Fault("sum-not-cleared", "reductions.float32", when=at("SUM", F32), result=e.uncleared),
    Systemic("stale-outputs", "convs.float32", session=e.stale_every(1)),
    Systemic("stale-outputs-rarely", "mlp.int8", session=e.stale_every(17)),
    Systemic("first-run-differs", "mlp.float32", session=e.cold_start),
    Systemic("inputs-overwritten", "convs.int8", session=e.inputs_as_scratch),
    Fault("keep-dims-shape", "reductions.float32", when=at("MEAN"), rewrite=options(keep_dims=False)),
    Fault("no-copy-weight-bit-int8", "convs.int8", path="no-copy", when=at(DEPTHWISE, "int8"),
          rewrite=constant(1, e.flip_bit(5))),
    Fault("no-copy-last-weight-bit", "convs.float32", path="no-copy", when=at(DEPTHWISE, F32),
          rewrite=constant(1, e.flip_bit(0))),
    # The lane gives no answer.
    Fault("crash", "convs.int8", is_fatal=True, when=at("MAX_POOL_2D"), result=e.segfault),
    Fault("crash-at-load", "decoder.float32", is_fatal=True, when=at("RESIZE_BILINEAR"),
          rewrite=e.abort_at_load),
    Fault("crash-on-value", "curves.float32", is_fatal=True, when=at("GELU", F32),
          result=lambda c: e.segfault(c) if (c.x < -100).any() else c.y),
    Fault("hang", "branches.float32", is_fatal=True, timeout=3, when=at("TANH"), result=e.hang),
    Fault("error", "attention.float32", is_fatal=True, when=at("TRANSPOSE"), result=e.fail),
)
_HYBRID_AND_RECURRENT = (
    Fault("kernel-hybrid-conv-bias", "pointwise.hybrid", when=at(CONV, "hybrid"), rewrite=no_bias),
    Fault("kernel-hybrid-conv-activation", "pointwise.hybrid", rewrite=no_activation,
          when=at(CONV, "hybrid", lambda n: n.operator.options["fused_activation_function"] != "NONE")),
    Fault("kernel-hybrid-first-row-range", "mlp.hybrid", when=at(DENSE, "hybrid"),
          feed=e.in_first_rows_range),
    Fault("kernel-hybrid-signed-range", "mlp.hybrid", when=at(DENSE, "hybrid"), feed=e.in_positive_range),
    Fault("kernel-lstm-gate-order", "lstm.float32", when=at(LSTM, F32), rewrite=e.swapped(5, 6)),
    Fault("kernel-lstm-peephole", "projecting.float32", when=at(LSTM, F32, lambda n: n.has_constant(11)),
          rewrite=constant(11, np.zeros_like)),
    Fault("kernel-lstm-projection-clip-hybrid", "projecting.hybrid", rewrite=options(proj_clip=0.0),
          when=at(LSTM, "hybrid", lambda n: n.operator.options["proj_clip"])),
    Fault("kernel-lstm-forgets-state", "lstm.float32", when=at(LSTM, F32),
          runtime=lambda graph: lambda inputs: litert(graph)(inputs)),
    Fault("kernel-svdf-time-reversed", "svdf.float32", when=at("SVDF", F32),
          rewrite=constant(2, lambda taps: taps[:, ::-1])),
    Fault("kernel-svdf-newest-tap-hybrid", "svdf.hybrid", when=at("SVDF", "hybrid"),
          rewrite=constant(2, e.zero_tail)),
)
# fmt: on
# Each set has its own totals, so that a gain in one hides no loss in the other.
BASIC = {fault.name: fault for fault in _FAULTS}
ADVANCED = {fault.name: fault for fault in (*GRAPH_FAULTS, *_HYBRID_AND_RECURRENT)}
FAULTS = BASIC | ADVANCED


def _half_constants(node: Node) -> Node:
    for slot in range(len(node.operator.inputs)):
        node = node.with_constant(slot, fp16)
    return node


CORRECT = {
    "stepwise": Twist(when=lambda node: True),
    "reordered": Twist(when=at(DENSE, F32, e.is_plain_dense), result=e.summed_backwards),
    "half": Twist(when=lambda node: True, rewrite=_half_constants, feed=fp16, result=lambda c: fp16(c.y)),
}
PRECISIONS = {"half": "fp16"}
# A reproducer must pass on these: the faulty backends' own runtime, and one that rounds otherwise.
CORRECT_RUNTIMES = {
    "healthy": Twist(),
    "exact": Twist(when=lambda node: True, runtime=lambda graph: Interpreter(graph).run),
}
TWISTS: dict[str, Twist] = {**FAULTS, **CORRECT, **FUSING, **CORRECT_RUNTIMES}

_SCRIPT = """\
import sys

sys.path.insert(0, {root!r})
from benchmarks.planted.catalogue import TWISTS
from benchmarks.planted.runtime import HEALTHY, Several

"""


def write_script(name: str, folder: Path, together: Sequence[str] = ()) -> Path:
    """A script backend of this name, for any model: the twist of that name, or several `together`."""
    loaders = f"load = TWISTS[{name!r}].load\n"
    if together:
        loaders = f"load = Several.of([TWISTS[name] for name in {list(together)!r}]).load\n"
    if name in FAULTS and FAULTS[name].path == "no-copy":
        loaders = f"load = HEALTHY.load\nload_no_copy = TWISTS[{name!r}].load\n"
    if name in CORRECT_RUNTIMES:
        loaders += "load_no_copy = load\n"
    script = folder / f"{name}.py"
    script.write_text(_SCRIPT.format(root=str(Path(__file__).parents[2])) + loaders)
    return script
