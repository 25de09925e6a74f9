import ast
from pathlib import Path

import pytest

import difftest
from difftest.ops.table import table_of
from difftest.ops.tflite import OPERATORS

PROMISED = """
ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DENSIFY DEPTHWISE_CONV_2D
DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR
FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GELU GREATER GREATER_EQUAL GRU HARD_SWISH IF
INSTANCE_NORM L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION LOG
LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX LSTM MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD
MUL NEG NOT_EQUAL ONE_HOT PACK PAD PADV2 POW PRELU QUANTIZE RANGE RANK READ_VARIABLE REDUCE_ALL
REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR
RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RMS_NORM ROUND RSQRT SCATTER_ND SELECT SELECT_V2 SHAPE SIGN SIN SLICE
SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
STABLEHLO_COMPOSITE STRIDED_SLICE SUB SUM SVDF TANH TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV
UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHERE WHILE ZEROS_LIKE
"""


def test_every_promised_operator_is_defined():
    names = set(PROMISED.split())
    assert len(names) == 122
    assert [name for name in names if OPERATORS[name].kernel is None] == []


@pytest.mark.parametrize("format", ["tflite", "onnx", "pte"])
def test_every_operator_has_a_generator_or_a_reason(format):
    table = table_of(format)
    in_patterns = {name for pattern in table if "+" in pattern for name in pattern.split("+")}
    for name, record in table.items():
        if record.kernel is not None:
            is_generated = bool(record.generators) or name in in_patterns
            assert is_generated != bool(record.not_generated), name


def test_no_operator_is_named_outside_its_record():
    names = {name for format in ("tflite", "onnx", "pte") for name in table_of(format)} - {"move", "view"}
    for package in ("cases", "judge", "lanes", "runner", "reproducer", "hunt", "report"):
        for file in (Path(difftest.__file__).parent / package).rglob("*.py"):
            texts = {
                node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)
            }
            assert not texts & names, file
