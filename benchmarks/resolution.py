"""Whether a float result that is zeroed, negated or a tenth too large is caught, for every operator."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random

from difftest.cases.generation import CaseSource
from difftest.formats.files import model_bytes, parse_model
from difftest.formats.graph import Graph
from difftest.formats.model import Model
from difftest.formats.storage import holds_floats
from difftest.judge.judgement import Judgement
from difftest.judge.observations import Trial
from difftest.judge.run_judge import RunJudge
from difftest.judge.tolerance import Tolerance
from difftest.lanes.discovery import resolve
from difftest.lanes.pool import Pool, scratch_folder
from difftest.ops.choices import steering
from difftest.ops.graph_builder import GraphBuilder, InvalidOperator
from difftest.ops.inputs.use import Shape
from difftest.ops.table import generators_for

from . import Ratio
from ._wide_layers import WIDTH, wide_layers

FORMATS = ("tflite", "circle", "onnx", "pte")
DTYPES = {"float32": "", "float16": "fp16", "bfloat16": "bf16"}  # with what a lane declares to compute so
FAULTS = (0.0, -1.0, 1.1)
_CASES, _ATTEMPTS = 6, 8


@dataclass(frozen=True)
class Trying:
    """How one operator fared."""

    is_judged: bool  # on a correct lane
    resolution: float | None
    is_false_alarm: bool
    missed: tuple[float, ...]  # the factors that passed, with the operator counted as judged


class _WideBuilder(GraphBuilder):
    most_elements = 2**21

    def shape(self, rank: int | range = range(1, 5), least: int = 1) -> Shape:
        sizes = super().shape(rank, least)
        return (*(max(min(size, 2), least) for size in sizes[:-1]), WIDTH) if sizes else ()


def generated(format: str, dtype: str, is_wide: bool = False) -> Iterator[tuple[str, Graph]]:
    """Yields a model of each float operator. Where the generator lacks `dtype`, it is in float32."""
    generators = generators_for(format)
    for name in sorted({name for name, scheme in generators if scheme == "float32" and "+" not in name}):
        if format == "circle" and not generators[name, "float32"].only_format:
            continue
        scheme = dtype if (name, dtype) in generators else "float32"
        choices, generator = steering(Random(f"{format} {name}"), Counter()), generators[name, scheme]
        for _ in range(_ATTEMPTS):
            graph = (_WideBuilder if is_wide else GraphBuilder)(
                format, choices, generator.least_opset, generator.most_opset
            )
            graph.generator, graph.scheme = name, scheme
            with contextlib.suppress(InvalidOperator):
                generator.make(graph, name)
                yield name, graph.finish()
                break


@contextlib.contextmanager
def scaled_lanes() -> Iterator[Callable[[Graph, str], Trying | None]]:
    """Yields a function that tries a model in a dtype. It gives None if no float result is other than 0."""
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        (backend,) = resolve([str(Path(__file__).parent / "planted" / "scaled.py")], scratch)
        lanes = {
            factor: pool.lane(replace(backend, options={"factor": str(factor)}), "copy", f"times{factor}")
            for factor in (1.0, *FAULTS)
        }

        def trying(graph: Graph, dtype: str) -> Trying | None:
            model = Model(parse_model(model_bytes(graph)))
            is_declared = all(tensor.dtype != dtype for tensor in graph.tensors())
            tolerance = Tolerance(DTYPES[dtype] if is_declared else "")
            cases = [replace(case, fresh=True) for case in islice(CaseSource(model.graph, seed=1), _CASES)]
            found: dict[float, Judgement] = {}
            for factor, lane in lanes.items():
                with lane.open(model) as loaded:
                    outcomes = loaded.run(cases)
                results = [value for outcome in outcomes for value in outcome.outputs if holds_floats(value)]
                if factor == 1 and not any((abs(value) > 0).any() for value in results):
                    return None
                pairs = zip(cases, outcomes, strict=True)
                trials = [Trial((case,), {lane.name: [own]}) for case, own in pairs if not own.failure]
                with contextlib.closing(RunJudge(model, lane, tolerance, pool)) as judge:
                    (found[factor],) = judge.judge(trials)
            right = found.pop(1.0)
            return Trying(
                not right.unjudged,
                max((item.fraction for item in right.resolutions.values()), default=None),
                bool(right.wrong),
                tuple(factor for factor, own in found.items() if not own.wrong and not own.unjudged),
            )

        yield trying


def measure() -> Iterator[Ratio]:
    """`DIFFTEST_DTYPES` may name some of the types."""
    with scaled_lanes() as trying:
        for dtype in os.environ.get("DIFFTEST_DTYPES", " ".join(DTYPES)).split():
            groups = {
                "small": (item for format in FORMATS for item in generated(format, dtype)),
                "wide": (item for format in FORMATS for item in generated(format, dtype, True)),
                "layers": wide_layers(dtype),
            }
            for label, models in groups.items():
                tried = [(name, own) for name, graph in models if (own := trying(graph, dtype))]
                unjudged = [name for name, own in tried if not own.is_judged]
                failed = [f"{name} {own}" for name, own in tried if own.missed or own.is_false_alarm]
                print(
                    f"  {dtype}, {label}: {len(tried)} operators; not judged: {', '.join(unjudged) or 'none'}"
                )
                print(*(f"    {line}\n" for line in failed), sep="", end="")
                yield Ratio(
                    f"{dtype}, {label}: share with a wrong verdict", len(failed) / len(tried), under=1e-9
                )
                if label == "layers":
                    yield Ratio(f"{dtype}, {label}: share not judged", len(unjudged) / len(tried), under=1e-9)
                    worst = max(own.resolution or 0 for _, own in tried)
                    yield Ratio(f"{dtype}, {label}: worst resolution, in percent", 100 * worst, under=10)
