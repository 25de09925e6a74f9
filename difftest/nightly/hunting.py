"""A suite's hunt. The models in which it has ever found something join the suite, and so its history."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..atomic import write_file
from ..hunt.corpus import MODELS, file_name
from ..hunt.run import CASES, TIMEOUT, HuntConfig, run_hunt
from ..options import Options
from ..results import Hunt
from ..runner.run import Observer
from .suite import HuntStep, Suite

FOLDER = "hunt"


def hunt_for(
    suite: Suite, step: HuntStep, seed: int, observer: Observer
) -> tuple[Hunt | None, dict[str, Options]]:
    """Its coverage, and each kept model's path with the options to check it by."""
    out = Path(suite.options.out)
    options = suite.options_of_hunt(step, {"timeout": TIMEOUT, "cases": CASES})
    observer.warned(f"hunting for {step.seconds:g} s")
    config = HuntConfig(step.seconds, step.operators, step.formats)
    result = run_hunt(config, replace(options, out=out / FOLDER, seed=seed), Observer())
    assert result.hunt is not None
    for case in (out / FOLDER).glob("remembered/*/*.npz"):
        write_file(out / case.relative_to(out / FOLDER), case.read_bytes())
    specs = dict(
        zip(
            result.named_backends,
            (spec for spec in options.backends if spec.backend != "reference"),
            strict=False,
        )
    )
    models: dict[str, Options] = {}
    for backend in sorted(result.hunt.verdicts, key=len):  # so that litert-ref's are not taken for litert's
        own = replace(options, backends=list(dict.fromkeys(["reference", specs.get(backend, backend)])))
        prefix = file_name(f"{backend}-")
        models |= {str(path): own for path in sorted((out / FOLDER / MODELS).glob(f"{prefix}*"))}
    return result.hunt, models
