"""`difftest record`."""

from __future__ import annotations

import argparse

from ..options import DEFAULT_CASES, DEFAULT_OUT, given_options
from ..specs import split_lane
from .arguments import DATA_FLAGS, add_flags, add_model_flag


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_flag(parser)
    parser.add_argument(
        "--backend",
        "--lane",
        dest="lane",
        metavar="SPEC[:PATH]",
        default="",
        help="default: the first installed runtime that takes the model, else the reference",
    )
    parser.add_argument("--cases", metavar="N", type=int, help=f"default: {DEFAULT_CASES}")
    parser.add_argument(
        "--out",
        metavar="DIR|FILE.npz",
        default=f"{DEFAULT_OUT}/recordings",
        help="a folder, or a file for a single model (default: %(default)s)",
    )
    add_flags(
        parser, "seed", "values", *DATA_FLAGS, "range", "shape", "backend-option", "timeout", "memory-limit"
    )


def execute(arguments: argparse.Namespace) -> int:
    from ..options import Options
    from .recorder import record

    spec, path = split_lane(arguments.lane)
    return record(
        arguments.model, path, Options(**given_options(vars(arguments)), backends=[spec] if spec else [])
    )
