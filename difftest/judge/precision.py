"""Tells whether a lane computes a whole dtype in less precision, which is one cause at every operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..cases.case import Case
from ..formats.model import Model
from ..formats.table import FORMATS
from ..results import Cause, Kind, Reason
from .check import Fault

_LOWER = {"float64": ("fp32", "tf32", "fp16", "bf16"), "float32": ("tf32", "fp16", "bf16")}  # finest first
_VALUES = np.sqrt(np.linspace(2, 3, 64))  # with every digit in use
_BEYOND_FLOAT16 = 1e6


def of_lower_precision(faults: Sequence[Fault], dtype: str) -> list[Fault]:
    """Returns those faults of one lane that a declared precision would accept, blamed on that.

    It returns none unless a plain sum and a plain product in `dtype` both need that precision too.
    """
    own = [item for item in faults if item.violation.kind is Kind.WRONG_VALUE and _has(item, dtype)]
    if not own:
        return []
    check, format = own[0].check, own[0].example.model.graph.format
    values, build = _VALUES.astype(dtype), FORMATS[format].module("builder").weighted_model
    adding = build(format, (), values[::-1].copy())
    multiplying = build(format, {item.name for _, item in adding.operators()}, values[::-1].copy())
    plain = [Model(adding), Model(multiplying)]
    cases = [Case((values,)), Case((values * _BEYOND_FLOAT16,))]
    if not all(check.violation(model, cases[:1]) for model in plain):
        return []
    for precision in _LOWER[dtype]:
        declared = replace(check, tolerance=replace(check.tolerance, precision=precision))
        if declared.passes(plain[0], cases[:1]) and not any(
            declared.violation(item, cases) for item in plain
        ):
            flag = f"--precision {check.lane.name.backend}={precision}"
            remark = f"it computes all {dtype} in {precision}, which {flag} accepts"
            return [
                item.blaming(reason=Reason.ANY_MODEL, causes=(Cause.PRECISION,), remarks=(remark,))
                for item in own
                if not declared.violation(item.example.model, item.violation.cases)
            ]
    return []


def _has(fault: Fault, dtype: str) -> bool:
    return any(tensor.dtype == dtype for tensor in fault.example.model.graph.tensors())
