"""The layout of ExecuTorch's files. Its own bindings need torch; a test holds this against its .fbs files."""

from __future__ import annotations

from .flat import BYTES, Schema

# By ScalarType.
DTYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
# The bytes of an element of complex, quantised, raw and float8 types, which only a runtime interprets.
OPAQUE_BYTES = {8: 4, 9: 8, 10: 16, 12: 1, 13: 1, 14: 4, 16: 1, 17: 1, 22: 2, 23: 1, 24: 1, 25: 1, 26: 1}
STATIC, BOUNDED = 0, 1  # TensorShapeDynamism
EXTERNAL = 1  # TensorDataLocation
IN_SEGMENT = 1  # DataLocation

# By table: the field that holds its value.
PRIMITIVES = {"Int": "int_val", "Bool": "bool_val", "Double": "double_val", "String": "string_val"}
LITERAL_LISTS = ("DoubleList", "BoolList")  # the other lists hold indices of values

_SHARED: Schema = {
    "Int": {"int_val": "long"},
    "Bool": {"bool_val": "bool"},
    "Double": {"double_val": "double"},
}
_SEGMENT: Schema = {"DataSegment": {"offset": "ulong", "size": "ulong"}}
_VALUES = ("Null", "Int", "Bool", "Double", "Tensor", "String", "IntList", "DoubleList", "BoolList")

# Fields at the end of a table that difftest has no use for are left out.
PROGRAM: Schema = {
    **_SHARED,
    **_SEGMENT,
    "Program": {
        "version": "uint",
        "execution_plan": "[ExecutionPlan]",
        "constant_buffer": "[Buffer]",
        "backend_delegate_data": "[BackendDelegateInlineData]",
        "segments": "[DataSegment]",
        "constant_segment": "SubsegmentOffsets",
        "mutable_data_segments": "[SubsegmentOffsets]",
        "named_data": "[NamedData]",
    },
    "Buffer": {"storage": BYTES},
    "BackendDelegateInlineData": {"data": BYTES},
    "SubsegmentOffsets": {"segment_index": "uint", "offsets": "[ulong]"},
    "NamedData": {"key": "string", "segment_index": "uint"},
    "ExecutionPlan": {
        "name": "string",
        "container_meta_type": "ContainerMetadata",
        "values": "[EValue]",
        "inputs": "[int]",
        "outputs": "[int]",
        "chains": "[Chain]",
        "operators": "[Operator]",
        "delegates": "[BackendDelegate]",
        "non_const_buffer_sizes": "[long]",
    },
    "ContainerMetadata": {"encoded_inp_str": "string", "encoded_out_str": "string"},
    "EValue": {"val": (*_VALUES, "TensorList", "OptionalTensorList")},
    "Null": {},
    "String": {"string_val": "string"},
    "IntList": {"items": "[long]"},
    "DoubleList": {"items": "[double]"},
    "BoolList": {"items": "[bool]"},
    "TensorList": {"items": "[int]"},
    "OptionalTensorList": {"items": "[int]"},
    "Tensor": {
        "scalar_type": "byte",
        "storage_offset": "int",
        "sizes": "[int]",
        "dim_order": "[ubyte]",
        "requires_grad": "bool",
        "data_buffer_idx": "uint",
        "allocation_info": "AllocationDetails",
        "layout": "byte",
        "shape_dynamism": "byte",
        "extra_tensor_info": "ExtraTensorInfo",
    },
    "AllocationDetails": {"memory_id": "uint", "memory_offset_low": "uint", "memory_offset_high": "uint"},
    "ExtraTensorInfo": {
        "mutable_data_segments_idx": "ulong",
        "fully_qualified_name": "string",
        "location": "byte",
    },
    "Chain": {"inputs": "[int]", "outputs": "[int]", "instructions": "[Instruction]"},
    "Instruction": {"instr_args": ("KernelCall", "DelegateCall", "MoveCall", "JumpFalseCall", "FreeCall")},
    "KernelCall": {"op_index": "int", "args": "[int]"},
    "DelegateCall": {"delegate_index": "int", "args": "[int]", "scratch": "[DelegateScratch]"},
    "DelegateScratch": {"allocation": "AllocationDetails", "size": "ulong"},
    "MoveCall": {"move_from": "int", "move_to": "int"},
    "JumpFalseCall": {"cond_value_index": "int", "destination_instruction": "int"},
    "FreeCall": {"value_index": "int"},
    "Operator": {"name": "string", "overload": "string"},
    "BackendDelegate": {
        "id": "string",
        "processed": "BackendDelegateDataReference",
        "compile_specs": "[CompileSpec]",
    },
    "BackendDelegateDataReference": {"location": "byte", "index": "uint"},
    "CompileSpec": {"key": "string", "value": BYTES},
}

TENSOR_FILE: Schema = {
    **_SEGMENT,
    "FlatTensor": {"version": "uint", "segments": "[DataSegment]", "named_data": "[NamedData]"},
    "NamedData": {"key": "string", "segment_index": "uint", "tensor_layout": "TensorLayout"},
    "TensorLayout": {"scalar_type": "byte", "sizes": "[int]", "dim_order": "[ubyte]"},
}

BUNDLE: Schema = {
    **_SHARED,
    "BundledProgram": {"version": "uint", "method_test_suites": "[BundledMethodTestSuite]", "program": BYTES},
    "BundledMethodTestSuite": {"method_name": "string", "test_cases": "[BundledMethodTestCase]"},
    "BundledMethodTestCase": {"inputs": "[Value]", "expected_outputs": "[Value]"},
    "Value": {"val": ("Tensor", "Int", "Bool", "Double")},
    "Tensor": {"scalar_type": "byte", "sizes": "[int]", "data": BYTES, "dim_order": "[ubyte]"},
}
