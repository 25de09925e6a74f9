"""Hypothesis strategies for tensors, a model's inputs and models, for your own `@given` tests."""

from .cases.strategies import model_inputs, tensors
from .hunt.generation import models

__all__ = ["model_inputs", "models", "tensors"]
