"""Which options of an operator we know the meaning of. With any other set, it is left unjudged."""

from __future__ import annotations

from ...formats.graph import ABSENT, Operator, Subgraph
from ...formats.tflite.details import blocks_of
from ...formats.tflite.options import UnknownValue, table_name
from ..table import Definition

_FUSED = "fused_activation_function"
_SLIDING = f"padding stride_w stride_h {_FUSED}"
_DILATED = f"{_SLIDING} dilation_w_factor dilation_h_factor"
_LSTM = f"{_FUSED} cell_clip proj_clip asymmetric_quantize_inputs"

# By table. Kernels read these, but for those that only repeat what the tensors say, such as `out_type`.
_KNOWN = {
    **dict.fromkeys(("Add", "Sub"), f"{_FUSED} pot_scale_int16"),
    **dict.fromkeys(("ArgMax", "ArgMin"), "output_type"),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), "block_size"),
    **dict.fromkeys(("Div", "Mul", "L2Norm"), _FUSED),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), "align_corners half_pixel_centers"),
    **dict.fromkeys(("Split", "SplitV"), "num_splits"),
    "BatchMatMul": "adj_x adj_y asymmetric_quantize_inputs",
    "CallOnce": "init_subgraph_index",
    "Cast": "in_data_type out_data_type",
    "Concatenation": f"axis {_FUSED}",
    "Conv2D": f"{_DILATED} quantized_bias_type",
    "Cumsum": "exclusive reverse",
    "DepthwiseConv2D": f"{_DILATED} depth_multiplier",
    "FullyConnected": f"{_FUSED} weights_format keep_num_dims asymmetric_quantize_inputs quantized_bias_type",
    "GRU": f"{_FUSED} return_sequences time_major",
    "Gather": "axis batch_dims",
    "Gelu": "approximate",
    "If": "then_subgraph_index else_subgraph_index",
    "InstanceNorm": f"epsilon {_FUSED}",
    "LSTM": f"{_LSTM} kernel_type",
    "LeakyRelu": "alpha",
    "LocalResponseNormalization": "radius bias alpha beta",
    "MirrorPad": "mode",
    "OneHot": "axis",
    "Pack": "values_count axis",
    "Pool2D": f"{_SLIDING} filter_width filter_height",
    "Reducer": "keep_dims",
    "Reshape": "new_shape",
    "RmsNorm": "epsilon",
    "SVDF": f"rank {_FUSED} asymmetric_quantize_inputs",
    "Shape": "out_type",
    "Softmax": "beta",
    "Squeeze": "squeeze_dims",
    "StableHLOComposite": (
        "name decomposition_subgraph_index composite_attributes composite_attributes_format version"
    ),
    "StridedSlice": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset",
    "TransposeConv": f"{_SLIDING} quantized_bias_type",
    # A diagonal shows in the rank of its weights.
    "UnidirectionalSequenceLSTM": f"{_LSTM} time_major diagonal_recurrent_tensors",
    "Unpack": "num axis",
    "VarHandle": "container shared_name",
    "While": "cond_subgraph_index body_subgraph_index",
}
_TAKE_BLOCKS = (("FULLY_CONNECTED", 1), ("EMBEDDING_LOOKUP", 1))  # with the position of the weights


def objection(record: Definition, subgraph: Subgraph, operator: Operator) -> str | None:
    for position, index in enumerate(operator.inputs):
        if (
            index != ABSENT
            and blocks_of(subgraph.tensors[index])
            and (operator.name, position) not in _TAKE_BLOCKS
        ):
            return f'tensor "{subgraph.tensors[index].name}" uses blockwise quantisation'
    table = operator.options_table
    if table.startswith("Unknown"):
        return "its options are of an unknown kind"
    if table and operator.options and table.lower() != table_name(operator.name):
        return f"it has the {table} of another operator"
    known = _KNOWN.get(table.removesuffix("Options"), "").split()
    for option, value in operator.options.items():
        if isinstance(value, UnknownValue):
            return f"its option {option} has the unknown value {value.code}"
        if table and value and option not in known:
            return f'the reference interpreter lacks its option "{option}"'
    return None
