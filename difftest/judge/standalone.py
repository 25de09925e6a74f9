"""Writes a reproducer's script, which needs only NumPy and the runtime at fault."""

from __future__ import annotations

import inspect
import textwrap

from ..formats.graph import Graph
from ..lanes import method_checks
from ..lanes.lane import Lane
from .methods import method_facts
from .symptoms import METHOD_TESTS, Symptom, Test

_HEAD = '''\
"""Exits with a status other than 0 while the fault that README.md describes reproduces."""

import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
'''

_RUNNING = '''
def cases():
    """Each run's inputs, and whether it starts a sequence."""
    stored = np.load(HERE / "inputs.npz")
    for number, _, fresh, _ in stored["plan"]:
        prefix = f"earlier{{number}}_" if number else ""
        yield [stored[f"{{prefix}}input_{{at}}"]{cast} for at in range({inputs})], fresh


def last_outputs(load, model, runs):
    run = None
    for inputs, fresh in runs:
        if run is None{reset}:
            run = load(str(model))
        outputs = [np.array(output) for output in run(inputs)]
    return outputs
'''

_SAME_BYTES = """
def require_same_bytes(first, second):
    if len(first) != len(second):
        sys.exit(f"{len(first)} outputs against {len(second)}")
    for at, (one, other) in enumerate(zip(first, second)):
        if (one.dtype, one.shape, one.tobytes()) != (other.dtype, other.shape, other.tobytes()):
            sys.exit(f"output {at} differs:\\n{one!r}\\n{other!r}")
"""

_WITHIN = """
expected = np.load(HERE / "expected.npz")
outputs = last_outputs(load, MODEL, cases())
if len(outputs) != sum(key.startswith("output_") for key in expected):
    sys.exit(f"{len(outputs)} outputs are not as many as the model has")
for at, actual in enumerate(outputs):
    right, exact, allowed = (expected[f"{key}_{at}"] for key in ("output", "exact", "allowed"))
    if actual.dtype.kind in "VO":  # .npy has no name for these
        actual = actual.astype(right.dtype.kind if right.dtype.kind == "S" else right.dtype)
    if (actual.dtype, actual.shape) != (right.dtype, right.shape):
        sys.exit(f"output {at} is {actual.dtype}{list(actual.shape)}, not {right.dtype}{list(right.shape)}")
    fine = (actual == right) | ((actual != actual) & (right != right)) | np.isinf(allowed)
    if exact.dtype.kind == "f":
        with np.errstate(all="ignore"):
            fine = fine | (np.abs(actual.astype(np.float64) - exact) <= allowed)
    for element in map(tuple, np.argwhere(~fine)[:1].tolist()):
        sys.exit(
            f"output {at}{list(element)}: exact {exact[element]}, got {actual[element]},"
            f" allowed {allowed[element]:.3g} ({np.sum(~fine)} of {fine.size} elements are wrong)"
        )
"""

_METHOD_CHECK = """
FACTS = {facts!r}
DTYPES = {dtypes!r}


def calls():
    stored = np.load(HERE / "inputs.npz")
    for number, method, _, _ in stored["plan"].tolist():
        method, prefix = {method}, f"earlier{{number}}_" if number else ""
        yield method, [stored[f"{{prefix}}input_{{at}}"].astype(to) for at, to in enumerate(DTYPES[method])]


try:
    MethodChecks(lambda: load(str(MODEL)), FACTS).{name}(list(calls()))
except Failed as failure:
    sys.exit(str(failure))
print("The fault does not reproduce.")
"""

_CHECKS = {
    Test.PATHS: _SAME_BYTES
    + """

require_same_bytes(last_outputs(load, MODEL, cases()), last_outputs(other_lane(), OTHER_MODEL, cases()))
""",
    Test.STABILITY: _SAME_BYTES
    + """

runs = list(cases())
start = max(at for at, (_, fresh) in enumerate(runs) if fresh)
require_same_bytes(last_outputs(load, MODEL, cases()), last_outputs(load, MODEL, runs[start:]))
""",
    Test.INPUTS: """
runs = list(cases())
last_outputs(load, MODEL, runs)
for (used, _), (original, _) in zip(runs, cases()):
    for at in range(len(used)):
        if used[at].tobytes() != original[at].tobytes():
            sys.exit(f"the run changed input {at}")
""",
    Test.MODEL: """
import shutil
import tempfile

with tempfile.TemporaryDirectory() as folder:
    copy = Path(shutil.copytree(HERE, folder, dirs_exist_ok=True), MODEL.name)
    last_outputs(load, copy, cases())
    if copy.read_bytes() != MODEL.read_bytes():
        sys.exit("the run changed the model's bytes")
""",
    Test.FAILURE: """
import faulthandler
import resource


def repeated_cases():
    for _ in range(4):  # a failure that depends on stray memory may take more runs in this process
        faulthandler.dump_traceback_later({timeout}, exit=True)
        yield from cases()


faulthandler.enable()
resource.setrlimit(resource.RLIMIT_DATA, ({memory}, resource.getrlimit(resource.RLIMIT_DATA)[1]))
last_outputs(load, MODEL, repeated_cases())
""",
}


def standalone_script(symptom: Symptom, graph: Graph, model_names: dict[Lane, str]) -> str:
    """No text from the model goes into it."""
    lane, other = symptom.lane, symptom.other
    dtypes = [tensor.dtype for tensor in graph.subgraphs[0].input_tensors]
    sections = [_HEAD + f"MODEL = HERE / {model_names[lane]!r}\n", _loader(lane, graph)]
    if symptom.test in METHOD_TESTS:
        return "\n\n".join([*sections, *_method_check(symptom.test, graph)])
    if "bfloat16" in dtypes:
        sections.insert(1, f"import ml_dtypes\n\nBFLOAT16 = {[dtype == 'bfloat16' for dtype in dtypes]}\n")
    if other is not None and symptom.test is Test.PATHS:
        sections[0] += f"OTHER_MODEL = HERE / {model_names[other]!r}\n"
        sections.append(
            f"def other_lane():\n{textwrap.indent(_loader(other, graph), '    ')}\n    return load\n"
        )
    sections.append(
        _RUNNING.format(
            inputs=len(dtypes),
            reset=" or fresh" if graph.is_stateful else "",
            cast=".astype(ml_dtypes.bfloat16 if BFLOAT16[at] else stored[f'{prefix}input_{at}'].dtype)"
            if "bfloat16" in dtypes
            else "",
        )
    )
    check = _CHECKS.get(symptom.test, _WITHIN)
    if symptom.test is Test.FAILURE:
        check = check.format(
            timeout=symptom.timeout or lane.limits.seconds, memory=int(lane.limits.memory_bytes)
        )
    sections.append(check + 'print("The fault does not reproduce.")\n')
    return "\n\n".join(section.lstrip("\n") for section in sections)


def _method_check(test: Test, graph: Graph) -> list[str]:
    """But for the isolation check, the method in question stands first in the model."""
    dtypes = [
        ["S" if tensor.dtype == "string" else tensor.dtype for tensor in body.input_tensors]
        for body in graph.subgraphs
    ]
    method = "method" if test is Test.ISOLATION else "0"
    return [
        "import ml_dtypes\n" * any("bfloat16" in each for each in dtypes)
        + inspect.getsource(method_checks).partition("\n\n")[2],
        _METHOD_CHECK.format(facts=method_facts(graph), dtypes=dtypes, method=method, name=test.value),
    ]


def _loader(lane: Lane, graph: Graph) -> str:
    script = lane.backend.paths[lane.path].script
    body = graph.subgraphs[0]
    for name, tensors in (("OUTPUT_PORTS", body.output_tensors), ("INPUT_PORTS", body.input_tensors)):
        if name in script:  # for a runner that sees only raw bytes
            script = f"{name} = {[(item.dtype, tuple(map(int, item.shape))) for item in tensors]!r}\n{script}"
    if "DIM_ORDERS" in script:
        orders = [
            [tuple(map(int, item.dim_order)) for item in each.input_tensors] for each in graph.subgraphs
        ]
        script = f"DIM_ORDERS = {dict(enumerate(orders))!r}\n{script}"
    return f"OPTIONS = {dict(lane.backend.options)!r}\n\n\n{script}" if "OPTIONS" in script else script
