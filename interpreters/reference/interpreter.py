"""Stored reproducers import `Interpreter` from here."""

from difftest.ops.interpreter import Interpreter

__all__ = ["Interpreter"]
