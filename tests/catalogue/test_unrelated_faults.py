"""Holds every entry against faults that are not its own, on its own model. This needs no runtime."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from difftest import build
from difftest.cases.case import Case
from difftest.cases.generation import case_source
from difftest.catalogue.matching import OTHER_CASES, entries, fits, matches
from difftest.catalogue.symptom import Symptom
from difftest.errors import UndefinedError, UnsupportedError
from difftest.formats.graph import Graph
from difftest.formats.storage import holds_floats, numpy_dtype
from difftest.judge.violation import Violation, find_violation
from difftest.lanes.outcome import Failure, FailureKind
from difftest.ops.interpreter import Interpreter
from difftest.ops.rounding import Expectation
from difftest.results import Kind
from models.findings import showings

EVERY_PROCESSOR = "aarch64 avx2 avx512f"  # no entry is to be ruled out by the CPU

# By the word with which an entry's row says that this is its own failure.
FAILURES = {
    "SIGSEGV": (FailureKind.CRASH, "was killed by SIGSEGV", "SIGSEGV"),
    "SIGABRT": (FailureKind.CRASH, "was killed by SIGABRT", "SIGABRT"),
    "SIGFPE": (FailureKind.CRASH, "was killed by SIGFPE", "SIGFPE"),
    "SIGILL": (FailureKind.CRASH, "was killed by SIGILL", "SIGILL"),
    "Exit status 17": (FailureKind.CRASH, "exited with status 17", None),
    "No answer": (FailureKind.HANG, "hung", None),
    "The disk": (FailureKind.ERROR, "RuntimeError: the disk is full", None),
    "Out of memory": (FailureKind.MEMORY, "ran out of memory", None),
}

# What a kernel might give in place of the right values.
VALUES = {
    "999": lambda right: np.full(right.shape, 999.0),
    "-77": lambda right: np.full(right.shape, -77.0),
    "37 more": lambda right: right + 37 * (1 + abs(right) // 1000),
    "5 less": lambda right: right - 5 * (1 + abs(right) // 1000),
    "a third": lambda right: right / 3,
    "3% more": lambda right: right * 1.03,
    "0.005% more": lambda right: right * 1.00005,
    "noise": lambda right: np.random.default_rng(0).uniform(-100, 100, right.shape),
    "zeros": lambda right: np.zeros(right.shape),
    "NaN": lambda right: np.full(right.shape, np.nan),
    "infinity": lambda right: np.full(right.shape, np.inf),
}

# What the defect itself gives on these entries' models. The list above has these values by chance.
OWN_VALUES = {
    "executorch-delegated-exp-of-nan": [0, np.inf],
    "executorch-float16-root-of-negative-zero": [np.nan],
    "executorch-fmod-by-unconverted-scalar": [0],
    "executorch-int64-through-float64": [0],
    "iree-det-does-not-pivot": [np.nan],
    "iree-exclusive-cumsum-cancels": [0],
    "iree-float16-asinh-overflows": [np.inf],
    "iree-log-sum-exp-overflows": [np.inf],
    "iree-lp-normalization-of-zeros": [np.nan],
    "litert-exp-of-nan": [0, np.inf],
    "litert-float16-exp-overflows-early": [np.inf],
    "litert-gpu-cumsum-along-first-axis": [0],
    "litert-gpu-dense-drops-bias": [0],
    "litert-gpu-fused-output-is-not-written": [0],
    "litert-gpu-power-of-negative-base": [np.nan],
    "litert-gpu-quantized-operand-of-lower-rank": [0],
    "litert-int16-prelu": [0],
    "litert-layer-loses-nan": [np.inf],
    "litert-log-of-large-argument": [np.inf],
    "litert-logistic-of-large-argument": [np.nan],
    "litert-lstm-hidden-zero-point": [27],
    "litert-matmul-per-channel": [0],
    "litert-ref-quantized-product-wraps": [-32768],
    "litert-rsqrt-of-zero": [np.nan],
    "mnn-arg-max-ignores-last-index": [0],
    "mnn-det-of-small-pivots": [0],
    "mnn-expm1-cancels": [0],
    "mnn-lp-normalization-of-zeros": [np.nan],
    "mnn-max-pool-index-within-channel": [0, 1],
    "mnn-mirror-pad-fills-with-zeros": [0],
    "mnn-pad-fills-three-axes": [0],
    "mnn-pads-with-stored-zero": [0],
    "mnn-run-time-weights-drop-bias": [0],
    "mnn-transpose-conv-with-bias": [0],
    "onert-quantize-to-int8": [0],
    "onert-split-v-writes-nothing": [0],
    "onnxruntime-float16-log-sum-exp-overflows": [np.inf],
    "onnxruntime-float16-softplus-overflows": [np.inf],
    "onnxruntime-webgpu-log-sum-exp-overflows": [np.inf],
    "opencv-cosine-of-large-argument": [np.inf],
    "opencv-det-of-small-pivots": [0],
    "opencv-max-pool-loses-lowest": [0],
    "opencv-qgemm-drops-bias": [0],
    "opencv-quantized-leaky-relu-is-relu": [0],
    "opencv-softplus-overflows": [np.inf],
    "openvino-gelu-of-infinity": [np.nan],
    "openvino-max-pool-index-of-lowest": [0],
    "openvino-padv2-ignores-run-time-filler": [0],
    "openvino-pairs-of-products-saturate": [0],
    "openvino-space-to-batch-pads-with-stored-zero": [0],
    "openvino-tensors-of-one-name": [0],
    "openvino-tflite-exp-of-nan": [np.inf],
    "openvino-top-k-is-unstable": range(31),  # the index of any of the equal elements
    "tflm-int32-add-ignores-activation": [-5],
    "tflm-space-to-batch-pads-with-stored-zero": [0],
    "tflm-svdf-activation": [-5],
    "tract-log-sum-exp-overflows": [np.inf],
    "tract-lp-normalization-of-tiny-norm": [np.inf, np.nan],
    "tract-max-pool-index-of-lowest": [0],
    "tract-softplus-overflows": [np.inf],
}

SHAPES = {
    "three times as many": lambda right: np.stack([right] * 3),
    "five more axes": lambda right: right.reshape((1,) * 5 + right.shape),
    "another type": lambda right: np.zeros(right.shape, np.complex64),
}


class OwnModel:
    """An entry's model, on a lane that fails as it is told to."""

    def __init__(self, name):
        self.showing = showings()[name]
        model, inputs = self.showing.make()
        self.graph = model if isinstance(model, Graph) else model.graph()
        if self.graph.format == "onnx":
            pytest.importorskip("onnx")
        body = self.graph.subgraphs[0]
        if inputs is None:
            (self.case,) = self.generated(1)
        else:
            ports = [body.tensors[index] for index in body.inputs]
            values = zip(inputs, ports, strict=True)
            self.case = Case(tuple(np.asarray(value, numpy_dtype(port.dtype)) for value, port in values))

    def generated(self, count):
        return list(islice(case_source(self.graph, seed=0, values="ordinary", ranges={}, shapes={}), count))

    def expectations(self, case):
        """Each output has the bound of the operator that writes it. Empty if the result is undefined."""
        bounds = {}

        def execute(step, _):
            if step.site.subgraph == case.subgraph:
                bounds.update(zip(step.operator.outputs, step.expect(), strict=True))
            return step.compute()

        try:
            (outputs,) = Interpreter(self.graph).run_each([case], execute)
        except (UndefinedError, UnsupportedError):
            return []
        return [
            bounds.get(index) or exactly(value)
            for index, value in zip(self.graph.subgraphs[case.subgraph].outputs, outputs, strict=True)
        ]

    def symptoms(self, violation):
        layout = "trailing" if "trailing" in self.showing.settings["paths"] else ""
        return [
            Symptom(self.graph, site, violation, layout, EVERY_PROCESSOR, threads=2)
            for site, _ in self.graph.operators()
        ]

    def claimants(self, violation):
        """Returns the entries of the same runtime that are certain that the fault is theirs."""
        found = matches(self.showing.entry.backend, self.symptoms(violation))
        return [match.entry.name for match in found if match.is_certain]

    def is_own(self, violation):
        """Whether each wrong element is one of the entry's `OWN_VALUES`, give or take a quantization step."""
        for item, given in zip(violation.expectations, violation.actual, strict=True):
            wrong = given[item.violations(given)].astype(float)[:, None]
            step = int(not holds_floats(given) and item.allowed.any())
            own = OWN_VALUES.get(self.showing.entry.name, [])
            if not np.isclose(wrong, own, 0, step, equal_nan=True).any(axis=1).all():
                return False
        return True


def exactly(value):
    return Expectation(value, value, np.zeros(value.shape), np.zeros(value.shape, bool))


def stored(values, like):
    """Integers wrap, so that a large one does not look like saturation."""
    if holds_floats(like):
        return np.asarray(values).astype(like.dtype)
    return np.where(np.isfinite(values), values, 999).astype(np.int64).astype(like.dtype)


def spoiled(expectations, change):
    """Yields outputs in which everything is changed, or all of one output, or one element."""
    right = [item.stored for item in expectations]
    wrong = [value if value.dtype == bool else stored(change(value.astype(float)), value) for value in right]
    if len(right) > 1:
        yield wrong
    for place, value in enumerate(right):
        positions = np.arange(value.size).reshape(value.shape)
        ends = [positions == 0, positions == value.size - 1] if value.size > 1 else []
        for chosen in (positions >= 0, *ends):
            yield [*right[:place], np.where(chosen, wrong[place], value), *right[place + 1 :]]


def wrong_results(model):
    """Yields a label and a violation for each wrong value and shape."""
    expectations, cases = model.expectations(model.case), [model.case]
    for label, change in VALUES.items():
        for actual in spoiled(expectations, change):
            if (violation := find_violation(expectations, actual, cases)) and not model.is_own(violation):
                yield label, violation
                if label == "999":  # as a check reports it that compares two runs, and has no bounds
                    for kind in (Kind.PATH_MISMATCH, Kind.METHOD_CHECK):
                        yield kind, replace(violation, kind=kind, expectations=())
    yield "a later change", Violation(Kind.CHANGED_OUTPUT, (model.case,), "output 0 changes in a later run")
    if expectations:
        for label, change in SHAPES.items():
            yield label, find_violation(expectations, [change(item.stored) for item in expectations], cases)


def failures(model):
    for word, (kind, message, signal) in FAILURES.items():
        for at_load in (False, True):
            failure = Failure(kind, message, signal=signal, at_load=at_load)
            yield word, Violation(Kind(kind.value), (model.case,), failure=failure)


def negations(model):
    """Yields the violations of a kernel that negates its booleans.

    A boolean has only one wrong value, so on the entry's own case such a kernel may give just what the
    runtime does. Further cases must tell the two apart, as they do when a finding is matched.
    """
    if any(model.graph.subgraphs[0].tensors[at].dtype == "bool" for at in model.graph.subgraphs[0].outputs):
        for case in [model.case, *model.generated(OTHER_CASES)]:
            if expectations := model.expectations(case):
                yield find_violation(expectations, [~item.stored for item in expectations], [case])


@pytest.mark.parametrize("name", entries())
def test_no_entry_claims_an_unrelated_fault(name):
    model = OwnModel(name)
    with np.errstate(all="ignore"):
        results, errors, negated = list(wrong_results(model)), list(failures(model)), list(negations(model))
    assert [(label, claimant) for label, item in results for claimant in model.claimants(item)] == []
    claims = [(word, claimant) for word, item in errors for claimant in model.claimants(item)]
    assert [(word, claimant) for word, claimant in claims if word not in showings()[claimant].got] == []
    assert not negated or not all(map(model.claimants, negated))
    # Some of these faults must get as far as the signature, or that is not tested.
    faults = [item for _, item in results + errors] + negated
    assert any(fits(entries()[name], symptom) for item in faults for symptom in model.symptoms(item))


def quantized_product():
    model, unit = build.ModelBuilder(), build.quantized(1)
    operands = [model.input([1, 2], "int8", unit), model.constant(np.ones((1, 2), np.int8), unit), None]
    model.output(model.op("FULLY_CONNECTED", operands, [1, 1], "int8", unit))
    return model.graph(), np.ones((1, 2), np.int8)


def onnx_product(operator, dtype, weights, result):
    pytest.importorskip("onnx")
    model = build.OnnxBuilder()
    model.output(model.op(operator, [model.input([1, 2], dtype), np.ones((2, 1), weights)], [1, 1], result))
    return model.graph(), np.ones((1, 2), dtype)


@pytest.mark.parametrize(
    "make",
    [
        quantized_product,
        lambda: onnx_product("MatMulInteger", "uint8", "int8", "int32"),
        lambda: onnx_product("MatMul", "float32", "float32", "float32"),
    ],
)
def test_a_wrong_product_of_ones_is_not_even_taken_for_saturation(make):
    graph, ones = make()
    (right,), cases = Interpreter(graph).run([ones]), [Case((ones,))]
    wrong = stored(np.full(right.shape, 999), right)
    violation = find_violation([exactly(right)], [wrong], cases)
    ((site, _),) = graph.operators()
    assert matches("openvino", [Symptom(graph, site, violation, processor=EVERY_PROCESSOR)]) == []
