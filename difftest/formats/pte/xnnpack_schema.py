"""The layout of an XNNPACK delegate's blob. A test holds this against the wheel's .fbs file."""

from __future__ import annotations

import struct

from .flat import Schema

BACKEND = "XnnpackBackend"
HEADER = struct.Struct("<4x4sHIIIQ")  # magic, its own length, the flatbuffer's place and size, the constants'
MAGIC, IDENTIFIERS = b"XH00", (b"XN00", b"XN01")
NO_VALUE = 2**32 - 1
IS_INPUT, IS_OUTPUT = 1, 2  # a value's flags

# By XNNDatatype: the dtype that a tensor of a Graph gets.
DTYPES = {
    1: "float32",
    2: "float16",
    3: "int8",
    4: "uint8",
    5: "int32",
    6: "int8",
    7: "int32",
    8: "uint8",
    10: "uint8",
    12: "int32",
    14: "bfloat16",
}
SIGNED_BYTES, PER_CHANNEL_4_BITS, DYNAMIC, BLOCKS_OF_4_BITS = 3, 8, 9, 10


def _uints(names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "uint")


_ENDS = _uints("input_id output_id flags")
_PADDING = "padding_top padding_right padding_bottom padding_left"
_UNARY, _BINARY = _ENDS, _uints("input1_id input2_id output_id flags")
_CONCATENATION = _uints("axis input1_id input2_id input3_id input4_id output_id flags input5_id")
_CONVOLUTION = _uints(
    f"{_PADDING} kernel_height kernel_width subsampling_height subsampling_width dilation_height"
    " dilation_width group_input_channels group_output_channels groups adjustment_height adjustment_width"
    " input1_id filter_id bias_id output_id flags"
)
_POOL = _uints(f"{_PADDING} pooling_height pooling_width")
_STRIDED_POOL = _POOL | _uints("stride_height stride_width dilation_height dilation_width") | _ENDS

# In the order of their union. A field whose name ends in _id holds a value's number.
NODES: dict[str, dict[str, str]] = {
    "XNNAdd": _BINARY,
    "XNNFullyConnected": _uints("input1_id filter_id bias_id output_id flags"),
    "XNNSoftmax": _UNARY,
    "XNNSigmoid": _UNARY,
    "XNNStaticTranspose": {"num_dims": "uint", "perm": "[uint]"} | _ENDS,
    "XNNClamp": _UNARY,
    "XNNConv2d": _CONVOLUTION,
    "XNNDiv": _BINARY,
    "XNNStaticResizeBilinear2D": _uints("new_height new_width") | _ENDS,
    "XNNStaticConstantPad": {"pre_paddings": "[uint]", "post_paddings": "[uint]", "padding_value": "float"}
    | _ENDS,
    "XNNAvgPooling2d": _STRIDED_POOL,
    "XNNMinimum": _BINARY,
    "XNNDepthwiseConv2d": _CONVOLUTION,
    "XNNMaxPooling2d": _STRIDED_POOL,
    "XNNMultiply": _BINARY,
    "XNNSubtract": _BINARY,
    "XNNFloor": _UNARY,
    "XNNConvert": _UNARY,
    "XNNGlobalAvgPooling2d": _UNARY,
    "XNNStaticReshape": {"num_dims": "uint", "new_shape": "[uint]"} | _ENDS,
    "XNNArgMaxPooling2d": _POOL | _uints("input_id output_value_id output_index_id flags"),
    "XNNSquareRoot": _UNARY,
    "XNNCeiling": _UNARY,
    "XNNHardswish": _UNARY,
    "XNNLeakyReLU": {"negative_slope": "float"} | _ENDS,
    "XNNMaximum": _BINARY,
    "XNNNegate": _UNARY,
    "XNNSquare": _UNARY,
    "XNNELU": {"alpha": "float"} | _ENDS,
    "XNNAbs": _UNARY,
    "XNNPReLU": _BINARY,
    "XNNConcatenate2": _CONCATENATION,
    "XNNConcatenate3": _CONCATENATION,
    "XNNConcatenate4": _CONCATENATION,
    "XNNStaticSlice": {"num_dims": "uint", "offsets": "[uint]", "sizes": "[uint]"} | _ENDS,
    "XNNScaledDotProductAttention": _uints("query_id key_id value_id scale_id mask_id output_id flags"),
    "XNNBatchMatrixMultiply": _BINARY,
    "XNNConcatenate5": _CONCATENATION,
    "XNNConvTranspose2d": _CONVOLUTION,
    **dict.fromkeys(("XNNReciprocalSquareRoot", "XNNLog", "XNNGelu", "XNNTanh", "XNNExp"), _UNARY),
    **dict.fromkeys(("XNNSin", "XNNCopy", "XNNCos", "XNNApproxGelu"), _UNARY),
}
_SCALES_APART = _uints("scale_buffer_idx num_scales")

GRAPH: Schema = {
    **NODES,
    "PerChannelQuant": {"scale": "[float]", "channel_dim": "int", **_SCALES_APART},
    "PerTensorQuant": {"scale": "float", "zero_point": "int"},
    "PerTokenDynamicQuant": {"num_nonbatch_dims": "int"},
    "PerChannelGroupQuant": {
        "scale": "[float]",
        "channel_dim": "int",
        "group_size": "int",
        "scale_bf16": "[ushort]",
        **_SCALES_APART,
    },
    "XNNTensorValue": {
        "datatype": "short",
        "num_dims": "uint",
        "dims": "[uint]",
        **_uints("constant_buffer_idx external_id flags id_out"),
        "dq_datatype": "short",  # older exporters' way to say that an input is quantised at run time
    },
    "XNNQuantizedTensorValue": {
        "tensor_value": "XNNTensorValue",
        "quant_params": ("PerChannelQuant", "PerTensorQuant", "PerTokenDynamicQuant", "PerChannelGroupQuant"),
    },
    "OutputMinMax": {"output_min": "float", "output_max": "float"},
    "XNode": {"xnode_union": tuple(NODES), "debug_handle": "uint", "output_min_max": "OutputMinMax"},
    "XValue": {"xvalue_union": ("XNNTensorValue", "XNNQuantizedTensorValue")},
    "Buffer": {"storage": "bytes"},
    "ConstantDataOffset": {"offset": "ulong", "size": "ulong", "named_key": "string"},
    "XNNGraph": {
        "version": "string",
        "xnodes": "[XNode]",
        "xvalues": "[XValue]",
        "num_externs": "uint",
        "input_ids": "[uint]",
        "output_ids": "[uint]",
        "constant_buffer": "[Buffer]",
        "mem_buffer_sizes": "[uint]",
        "constant_data": "[ConstantDataOffset]",
    },
}


def ports(node: str) -> tuple[list[str], list[str]]:
    """Returns the fields that hold a node's inputs, and its outputs."""
    fields = [field for field in NODES[node] if field.endswith("_id")]
    inputs = [field for field in fields if not field.startswith("output")]
    count = int(node[-1]) if NODES[node] is _CONCATENATION else len(inputs)
    return inputs[:count], [field for field in fields if field.startswith("output")]
