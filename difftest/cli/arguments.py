"""The flags that commands share. Nothing heavy is imported here."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from ..errors import UsageError
from ..options import BY_FLAG

DATA_FLAGS = ("data", "pixels", "bgr", "numbers")  # the samples, and how they are read


class Parser(argparse.ArgumentParser):
    """Gives one line for bad usage, as for any other bad input."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a longer flag is added.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    """Adds the flags of the named options, or of all."""
    for name in names or BY_FLAG:
        parser.add_argument(f"--{name}", **BY_FLAG[name].argparse_settings())


def add_verbose_flag(parser: argparse.ArgumentParser) -> None:
    help = "also print the table of every comparison, and the lanes' notes"
    parser.add_argument("-v", "--verbose", action="store_true", help=help)


def add_model_flag(parser: argparse.ArgumentParser, required: bool = True) -> None:
    help = "a model file, a folder or a glob; repeatable"
    parser.add_argument("--model", action="extend", nargs="+", metavar="PATH", required=required, help=help)
