"""Stored reproducers import `PlannedInterpreter` from here."""

from difftest.ops.planned import PlannedInterpreter

__all__ = ["PlannedInterpreter"]
