"""What a lane is held to: the reference's bounds, with what the user has declared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError
from ..formats.graph import Array, Graph, Tensor
from ..formats.storage import holds_floats
from ..ops.arithmetic import ARITHMETICS, UNLIMITED
from ..ops.rounding import Expectation
from ..ops.step import Step
from ..ops.traits import Trait
from ..options import DEFAULT_ATOL, DEFAULT_LAYER_SQNR, DEFAULT_RTOL, Options
from .violation import Violation, find_violation

FOLLOWS_LANE = Trait.RECURRENT | Trait.CHOOSES  # operators whose bound depends on the lane's own result


def follows_lane(step: Step) -> bool:
    return bool(step.traits & FOLLOWS_LANE)


def is_one_operator(graph: Graph) -> bool:
    """Whether the model's outputs are just one operator's, so that its own bound applies."""
    body = graph.subgraphs[0]
    return (
        len(graph.subgraphs) == 1
        and len(body.operators) == 1
        and body.operators[0].outputs == body.outputs
        and not any(tensor.dtype == "resource" for tensor in body.tensors)
    )


@dataclass(frozen=True)
class Tolerance:
    precision: str = ""  # if declared or reported
    atol: float | None = None
    rtol: float = DEFAULT_RTOL
    bounds: dict[str, float] = field(default_factory=dict)  # by operator name, in stored units
    min_sqnr: float | None = None  # this and the rest are for a conversion
    min_layer_sqnr: float | None = None
    min_top1: float | None = None
    max_kl: float | None = None
    on_samples: bool = False

    @property
    def least_layer_sqnr(self) -> float:
        return DEFAULT_LAYER_SQNR if self.min_layer_sqnr is None else self.min_layer_sqnr

    @classmethod
    def of(cls, options: Options, backend: str, reported: str = "") -> Tolerance:
        """`reported` is the precision that the runtime states, which the user's word overrides."""
        limits = (options.atol, options.rtol, dict(options.bounds), options.min_sqnr, options.min_layer_sqnr)
        return cls(options.precision.get(backend, reported), *limits, options.min_top1, options.max_kl)

    def without_overflow(self, cases: Sequence[Case]) -> Tolerance | None:
        """Returns the stricter tolerance of a lane that does not round a huge float32 to an infinity.

        An attention mask holds the lowest float32. In bfloat16 that may become an infinity, which would
        leave all that follows open. A lane whose results are right without that has them judged.
        """
        name = self.precision + UNLIMITED
        is_ordinary = not any(case.extreme for case in cases)
        return replace(self, precision=name) if name in ARITHMETICS and is_ordinary else None

    def expect(
        self,
        step: Step,
        extreme: bool,
        observed: Sequence[Array] | None = None,
        inputs: Sequence[Array | None] | None = None,
    ) -> list[Expectation]:
        expectations = step.expect(ARITHMETICS.get(self.precision), observed, inputs)
        if (bound := self.bounds.get(step.operator.name)) is not None:
            expectations = [_with_bound(expected, bound) for expected in expectations]
        return expectations if extreme else _finite_only(step, inputs or step.inputs, expectations)

    def tolerance(self, reference: Array, tensor: Tensor) -> Array:
        """`--atol` and `--rtol` around a result that has no bound, in stored units."""
        if not holds_floats(reference):
            steps = (1.0 if self.atol is None else self.atol) if tensor.quantization else 0.0
            return np.full(reference.shape, steps)
        size = np.abs(reference.astype(np.float64))
        size = np.where(np.isfinite(size), size, 0.0)
        # An element that is small by cancellation carries the error of its larger terms.
        typical = float(size.mean()) if size.size else 0.0
        return np.asarray(
            (DEFAULT_ATOL if self.atol is None else self.atol) + self.rtol * np.maximum(size, typical)
        )

    def tolerant(self, expected: Expectation, tensor: Tensor) -> Expectation:
        """Returns the expectation widened by `--atol` and `--rtol`."""
        extra = self.tolerance(expected.stored, tensor)
        if not extra.any():
            return expected
        return replace(expected, exact=expected.exact.astype(np.float64), allowed=expected.allowed + extra)

    def around(self, reference: Array, tensor: Tensor, extreme: bool) -> Expectation:
        """Takes another lane's result as the truth, within the tolerance."""
        allowed = self.tolerance(reference, tensor)
        exact = reference.astype(np.float64) if allowed.any() else reference
        undefined = ~np.isfinite(exact) if holds_floats(reference) and not extreme else False
        return Expectation(reference, exact, allowed, np.broadcast_to(undefined, reference.shape))

    def beyond(
        self,
        graph: Graph,
        cases: Sequence[Case],
        actual: Sequence[Array],
        truth: Sequence[Array],
        source: str,
    ) -> Violation | None:
        """Holds the last case's outputs against those that `source` gave, within the tolerance."""
        tensors = graph.subgraphs[cases[-1].subgraph].output_tensors
        around = [self.around(*pair, cases[-1].extreme) for pair in zip(truth, tensors, strict=False)]
        return find_violation(around, actual, cases, expected_from=source)


def _with_bound(expected: Expectation, bound: float) -> Expectation:
    if expected.exact.dtype.kind not in "fiu":
        return expected
    allowed = np.where(np.isinf(expected.allowed), np.inf, bound)
    return replace(
        expected, exact=expected.exact.astype(np.float64), allowed=allowed, unbiased=False, noise=None
    )


def _finite_only(
    step: Step, operands: Sequence[Array | None], expectations: list[Expectation]
) -> list[Expectation]:
    """Excuses results that are not finite, and those that hinge on an operand that is not."""
    excused: list[Array | np.bool] = [
        ~np.isfinite(item.stored) if holds_floats(item.stored) else np.False_ for item in expectations
    ]
    odd = [value is not None and holds_floats(value) and not np.isfinite(value).all() for value in operands]
    for sign in (1, -1) if any(odd) else ():
        stand_ins = [
            _made_finite(value, sign) if value is not None and is_odd else value
            for value, is_odd in zip(operands, odd, strict=True)
        ]
        try:
            others = [other.stored for other in step.expect(inputs=stand_ins)]
        except UndefinedError:
            others = []
        for index, item in enumerate(expectations):
            comparable = bool(others) and others[index].shape == item.stored.shape
            excused[index] = excused[index] | (others[index] != item.stored if comparable else True)
    return [
        replace(item, undefined=item.undefined | mask) if mask.any() else item
        for item, mask in zip(expectations, excused, strict=True)
    ]


def _made_finite(value: Array, nan_sign: int) -> Array:
    huge = 6e4 if value.dtype == np.float16 else 1e30
    finite: Array = np.nan_to_num(value.astype(np.float64), nan=nan_sign * huge, posinf=huge, neginf=-huge)
    return finite.astype(value.dtype)
