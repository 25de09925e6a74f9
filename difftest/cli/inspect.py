"""`difftest inspect`."""

from __future__ import annotations

import argparse

from ..options import given_options
from .arguments import add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="FILE", required=True)
    parser.add_argument("--all", action="store_true", help="list every operator and every constant")
    add_flags(parser, "backend", "ptd", "backend-option", "timeout", "memory-limit")


def execute(arguments: argparse.Namespace) -> int:
    from ..formats.model import require_model
    from ..lanes.discovery import BackendSpec, registered_backends, resolve, with_options
    from ..lanes.pool import Pool, scratch_folder
    from ..options import Options
    from ..report.inventory import inventory
    from ..report.terminal import table
    from ..runner.job import limits_for

    options = Options(**given_options(vars(arguments)))
    model = require_model(arguments.model, options.ptd, options.memory_limit)
    size = model.size
    with scratch_folder() as scratch, Pool(scratch, options.job_count) as pool:
        backends = (
            resolve(options.backends, scratch)
            if options.backends
            else [item for item in registered_backends() if not item.is_source]
        )
        backends = with_options(backends, options.backend_options)
        print(inventory(arguments.model, size, model.graph, arguments.all), flush=True)

        def acceptance(backend: BackendSpec) -> tuple[str, str]:
            if backend.version is None:
                return backend.name, f"is not installed: {backend.install_hint}"
            lane = pool.lane(backend, next(iter(backend.paths)))
            lane.limits = limits_for(options, size)
            with lane.open(model) as loaded:
                failure = loaded.load()
            if failure is None:
                return backend.name, "accepts it"
            return backend.name, failure.message if failure.is_death else f"refuses it: {failure.explanation}"

        print(f"\n{table(pool.map(acceptance, backends), ('backend', 'at load'))}")
    return 0
