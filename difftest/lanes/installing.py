"""`difftest backends install`: an environment of its own for one version of a runtime."""

from __future__ import annotations

from ..errors import UsageError
from ..specs import VERSION
from . import environments
from .discovery import describe_in_worker, known_backend, portable_target, registered
from .pool import scratch_folder


def install(request: str) -> tuple[str, environments.Environment]:
    """`request` is NAME or NAME==VERSION. Returns the name too."""
    name, pinned, version = (part.strip() for part in request.replace("@", "==", 1).partition("=="))
    backend = known_backend(name)
    if not backend.has_runtime_of_its_own:
        raise UsageError(f"backend {name} is part of difftest, and has nothing to install")
    if pinned and not VERSION.fullmatch(version):
        raise UsageError(f"{request}: a version is written as in {name}==1.2.3")

    def verify(python: str) -> str:
        with scratch_folder() as scratch:
            facts = describe_in_worker(portable_target(registered()[name]), scratch, python, "try_runtime")
        if isinstance(facts, str):
            raise UsageError(f"{backend.module} does not import: {facts}")
        return str(facts["version"])

    recipe = backend.install or (backend.distribution + "{}", "numpy", "ml_dtypes")
    try:
        made = environments.install(backend.distribution, version or backend.default_version, recipe, verify)
    except (UsageError, OSError) as error:
        raise UsageError(f"{request} was not installed: {error}") from None
    if not pinned:
        environments.make_default(backend.distribution, made)
    return name, made
