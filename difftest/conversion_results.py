"""The figures of a comparison with `--against`, as results hold them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class OutputFigures:
    """An output against the source's, without padded positions."""

    name: str
    lane: str  # that ran the converted model
    sqnr_db: float
    cosine: float
    top1_agreement: float | None = None  # of logits and labels: the share of rows with the same class
    kl_divergence: float | None = None  # of logits: the mean over the rows, in nats
    is_cache: bool = False


@dataclass(frozen=True)
class LayerLoss:
    """A layer of a converted model. Its local loss is against the source's layer on the same operands."""

    node: str  # in the source
    sqnr_db: float
    local_sqnr_db: float
    cosine: float = 1.0
    local_cosine: float = 1.0
    clipped: float = 0.0  # shares of its elements
    overflowed: float = 0.0
    operator: str = ""
    tensor: str = ""
    is_output: bool = False
    top1_agreement: float | None = None  # of an output
    limit_db: float | None = None  # a local signal-to-noise ratio under this raises an alarm
    is_blamed: bool = False


@dataclass(frozen=True)
class LayerAdvice:
    """What keeping one layer in float does. Losses are of the main outputs, in the advice's measure."""

    node: str  # in the source
    gain: float  # the share of the loss that goes
    added_bytes: int
    loss_with_earlier: float | None = None  # with it and the layers listed before it kept


@dataclass(frozen=True)
class Advice:
    measure: str  # "KL divergence", or "relative noise": the power of the error over that of the output
    loss: float  # with no layer kept
    layers: tuple[LayerAdvice, ...] = ()  # the most useful first
    cases: int = 0  # that it was measured on
