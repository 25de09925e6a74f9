"""Known causes in LiteRT's GPU kernels."""

from .entry import Entry

ENTRIES: tuple[Entry, ...] = ()
