"""How near the outputs are, in the figures that people decide by."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

import numpy as np

from ..cases import language
from ..cases.case import Case
from ..conversion_results import OutputFigures
from ..formats.graph import Array
from ..formats.storage import is_float
from ..ops.rounding import is_quantized
from .flow import is_real
from .losses import Noise, compared
from .ports import Port, Signature

_EMBEDDING = re.compile(r"hidden|embed|feature|pooler|latent", re.IGNORECASE)
_LOGITS = re.compile(r"logit|score|prob|class|label", re.IGNORECASE)
_MAKES_EMBEDDING = re.compile(r"norm", re.IGNORECASE)
_LEAST_PROBABILITY = 1e-6  # a quantised probability is often 0, which has no logarithm


def has_logits(signature: Signature, port: Port) -> bool:
    """Whether an output ranks classes. Its name decides, and else whether a normalisation ends the model."""
    names = f"{port.converted.name} {port.source.name}"
    if _LOGITS.search(names):
        return True
    nodes, key = signature.source.nodes, port.key
    while nodes[key].moves and nodes[key].reads:
        key = nodes[key].reads[0]
    is_normalized = _MAKES_EMBEDDING.search(f"{nodes[key].operator} {nodes[key].name}")
    return not (_EMBEDDING.search(names) or is_normalized or is_cache(port))


def is_cache(port: Port) -> bool:
    return language.is_cache(port.converted.name) or language.is_cache(port.source.name)


def unpadded(signature: Signature, port: Port | None, case: Case, value: Array) -> Array:
    """Returns a tensor without the positions that the case's attention mask leaves out."""
    at = signature.roles.get("mask")
    mask = None if at is None else case.inputs[at]
    if mask is None or mask.ndim != 2 or mask.all() or not np.isin(mask, (0, 1)).all() or not mask.any():
        return value
    tokens = case.inputs[signature.roles["tokens"]].shape if "tokens" in signature.roles else mask.shape
    if port and is_cache(port) and value.ndim == 4 and value.shape[::2] == mask.shape:
        return np.asarray(value.transpose(0, 2, 1, 3)[mask != 0])
    is_by_token = value.ndim > 2 or (port is not None and 1 in port.converted.dynamic_axes)
    if is_by_token and value.shape[:2] == tokens and len(mask) == tokens[0] and tokens[1] <= mask.shape[1]:
        return np.asarray(value[mask[:, mask.shape[1] - tokens[1] :] != 0])
    return value


@dataclass
class Figures:
    """Adds up one output over the cases."""

    signature: Signature
    port: Port
    noise: Noise = field(default_factory=Noise)
    elements: int = 0
    rows: int = 0
    agreeing_rows: int = 0
    divergence: float = 0.0
    nans_apart: int = 0
    largest_error: float = 0.0

    def add(self, case: Case, wanted: Array, given: Array) -> Figures:
        if wanted.size != given.size:
            return self
        is_planar = (
            wanted.ndim == 4 and not self.signature.is_channels_last and "mask" not in self.signature.roles
        )
        pair = (
            unpadded(self.signature, self.port, case, item) for item in (wanted, given.reshape(wanted.shape))
        )
        wanted, given = pair
        first, second, overflowed = compared(wanted, given)
        self.noise.add(first, second, overflowed)
        self.elements += first.size + overflowed
        largest = math.inf if overflowed else float(np.abs(first - second).max(initial=0))
        self.largest_error = max(self.largest_error, largest)
        if not is_real(wanted):
            self.rows += first.size
            self.agreeing_rows += int(np.count_nonzero(first == second))
            return self
        self.nans_apart += int(np.count_nonzero(np.isnan(wanted) != np.isnan(given)))
        wanted, given = (np.moveaxis(item, 1, -1) if is_planar else item for item in (wanted, given))
        if wanted.ndim and wanted.shape[-1] > 1 and wanted.size and has_logits(self.signature, self.port):
            self._add_classes(
                *(item.reshape(-1, wanted.shape[-1]).astype(np.float64) for item in (wanted, given))
            )
        return self

    def _add_classes(self, wanted: Array, given: Array) -> None:
        defined = np.isfinite(wanted.max(axis=1))
        wanted, given = wanted[defined], given[defined]
        self.rows += len(wanted)
        self.agreeing_rows += int(np.count_nonzero(wanted.argmax(axis=1) == given.argmax(axis=1)))
        with np.errstate(all="ignore"):
            if wanted.min(initial=0) >= 0 and np.allclose(wanted.sum(axis=1), 1, atol=0.05):
                wanted, given = (np.log(np.maximum(item, _LEAST_PROBABILITY)) for item in (wanted, given))
            first, second = _log_softmax(wanted), _log_softmax(given)
            shares = np.exp(first)
            total = float(np.sum(shares * (first - second), where=shares > 0))
        self.divergence += math.inf if math.isnan(total) else max(total, 0.0)

    @property
    def kl(self) -> float | None:
        """The mean over the rows, in nats."""
        return self.divergence / self.rows if self.rows and self.is_real else None

    @property
    def is_real(self) -> bool:
        return is_float(self.port.source.dtype) or is_quantized(self.port.source)

    def reported(self, lane: str) -> OutputFigures:
        name, key = self.port.converted.name, self.signature.key
        return OutputFigures(
            f"{key}/{name}" if key else name,
            lane,
            round(self.noise.sqnr, 2),
            round(self.noise.cosine, 6),
            self.agreeing_rows / self.rows if self.rows else None,
            self.kl,
            is_cache(self.port),
        )


def _log_softmax(rows: Array) -> Array:
    shifted = rows - rows.max(axis=1, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
