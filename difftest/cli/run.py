"""`difftest run`."""

from __future__ import annotations

import argparse

from ..options import given_options
from ..specs import split_lane
from .arguments import DATA_FLAGS, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="FILE", required=True)
    parser.add_argument(
        "--backend",
        "--lane",
        dest="lane",
        metavar="SPEC[:PATH]",
        default="reference",
        help="default: reference:copy",
    )
    parser.add_argument("--paths", "--path", dest="path", metavar="NAME", help="its import path")
    parser.add_argument("--signature", metavar="KEY", help="default: the first")
    parser.add_argument(
        "--arena", metavar="BYTES", type=int, help="a fixed arena, for reference (.pte) and tflm"
    )
    add_flags(
        parser,
        "seed",
        "values",
        *DATA_FLAGS,
        "ptd",
        "range",
        "shape",
        "backend-option",
        "timeout",
        "memory-limit",
    )


def execute(arguments: argparse.Namespace) -> int:
    from ..options import Options
    from .single_run import run_once

    spec, path = split_lane(arguments.lane)
    given = given_options(vars(arguments))
    if arguments.arena is not None:
        given["backend_options"] = {**given.get("backend_options", {}), f"{spec}.arena": arguments.arena}
    options = Options(**given, backends=[spec])
    return run_once(arguments.model, arguments.path or path, arguments.signature, options)
