"""`difftest backends install`: an environment of its own for one version of a runtime."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial

import numpy as np

from ..cases.case import Case
from ..errors import ModelError, UsageError
from ..formats.model import Model
from ..formats.table import FORMATS
from ..processes.child import Limits
from ..specs import VERSION
from . import emulation, environments
from .discovery import (
    STARTUP_SECONDS,
    BackendSpec,
    describe_in_worker,
    known_backend,
    portable_target,
    registered,
)
from .pool import Pool, scratch_folder


def install(request: str, cpu: str = "") -> tuple[str, environments.Environment]:
    """`request` is NAME or NAME==VERSION. Returns the name too."""
    name, pinned, version = (part.strip() for part in request.replace("@", "==", 1).partition("=="))
    backend = known_backend(name)
    if not backend.has_runtime_of_its_own:
        raise UsageError(f"backend {name} is part of difftest, and has nothing to install")
    if pinned and not VERSION.fullmatch(version):
        raise UsageError(f"{request}: a version is written as in {name}==1.2.3")

    if cpu and (backend.needs_gpu or backend.is_npm):
        raise UsageError(f"{name} runs {'under Node' if backend.is_npm else 'on a GPU'}, and takes no --cpu")
    recipe = backend.install or (
        backend.distribution + "{}",
        *(() if backend.is_npm else ("numpy", "ml_dtypes")),
    )
    build = partial(emulation.build, cpu) if cpu else environments.build_for_node if backend.is_npm else None
    distribution = emulation.distribution_on(cpu, backend.distribution) if cpu else backend.distribution
    # So that only the processor differs from the plain backend's.
    alike = backend.version if (cpu or backend.needs_gpu) and VERSION.fullmatch(backend.version or "") else ""
    try:
        made = environments.install(
            distribution,
            version or alike or backend.default_version,
            recipe,
            partial(_proven_on_gpu, backend)
            if backend.needs_gpu
            else partial(_proven, replace(backend, cpu=cpu)),
            build,
        )
    except (UsageError, ModelError, OSError) as error:
        advice = f"; {backend.install_advice}" if backend.install_advice and "import" in str(error) else ""
        raise UsageError(f"{request} was not installed: {str(error).rstrip('.')}{advice}") from None
    if cpu or not pinned:
        environments.make_default(distribution, made)
    return name, made


def _proven_on_gpu(backend: BackendSpec, python: str) -> str:
    try:
        return _proven(backend, python)
    except UsageError as error:
        if sys.platform != "linux" or "there is no GPU" not in str(error):
            raise
    environments.set_up_vulkan()
    return _proven(backend, python)


def _proven(backend: BackendSpec, python: str) -> str:
    """Returns the version of the runtime in that Python, once it has run a model rightly."""
    target = portable_target(registered()[backend.name])
    python = emulation.python_on(backend.cpu, python) if backend.cpu else python
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        facts = describe_in_worker(target, scratch, python, "try_runtime")
        if isinstance(facts, str):
            raise UsageError(f"{backend.module} does not import: {facts}")
        lane = pool.lane(replace(backend, target=target, python=python), next(iter(backend.paths)))
        lane.limits = Limits(STARTUP_SECONDS)
        format, values = backend.formats[0], np.array([[1, 2, 3, 4]], np.float32)
        with lane.open(Model(FORMATS[format].module("builder").weighted_model(format, (), values))) as loaded:
            (outcome,) = loaded.run([Case((values,))])
    if outcome.failure:
        raise UsageError(f"it does not run a model of one addition: {outcome.failure.explanation}")
    if not np.array_equal(outcome.outputs, [2 * values]):
        raise UsageError("it gives a wrong result for a model of one addition")
    return str(facts["version"])
