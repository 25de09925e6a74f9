"""Gives sizes to the named dimensions of an ONNX model's inputs, by what each seems to be."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..formats.graph import Tensor
from ..ops.inputs.use import Shape

Dimension = tuple[int, int]  # input and axis


@dataclass(frozen=True)
class Sizes:
    batch: int
    sequence: int
    image: int
    are_distinct: bool = True  # different names get different sizes, so that a mix-up of two axes shows


# The first that is valid is kept. Images are multiples of 32, which most networks can halve five times.
STARTS = (Sizes(1, 7, 64), Sizes(1, 7, 64, False), Sizes(1, 16, 224, False), Sizes(1, 1, 32, False))
USUAL = STARTS[2]  # the likeliest to be valid where that cannot be checked
VARIATIONS = (Sizes(2, 16, 96), Sizes(3, 3, 32), Sizes(1, 1, 64), Sizes(1, 37, 128))

_CHANNELS = 3


class Symbols:
    """Assigns sizes to named dimensions, with equal sizes for equal names.

    Inputs in `fixed` keep their sizes from `start`, and other dimensions with the same names get them too.
    """

    def __init__(self, tensors: Sequence[Tensor], start: Sequence[Shape], fixed: Collection[int]) -> None:
        self._tensors, self._start = tensors, start
        names = {
            (position, axis): "".join(symbols[axis].split()) or f"<{position} {axis}>"
            for position, tensor in enumerate(tensors)
            if (symbols := tensor.extras.get("symbols"))
            for axis in tensor.dynamic_axes
        }
        self._given = {name: start[at][axis] for (at, axis), name in names.items() if at in fixed}
        self._names = {dimension: name for dimension, name in names.items() if dimension[0] not in fixed}

    def __bool__(self) -> bool:
        return bool(self._names)

    def together(self, group: Collection[Dimension]) -> tuple[Dimension, ...]:
        """Returns the dimensions that must change along with those in `group`."""
        names = {self._names[one] for one in group if one in self._names} - set(self._given)
        return tuple(dimension for dimension, name in self._names.items() if name in names)

    def groups(self, kind: str) -> list[tuple[Dimension, ...]]:
        """Returns the dimensions of each name that is of this kind, such as "batch"."""
        kinds = {
            name: kind_of(self._tensors[at], axis, name) for (at, axis), name in reversed(self._names.items())
        }
        firsts = (one for one, name in self._names.items() if kinds[name] == kind)
        return list(dict.fromkeys(filter(None, (self.together([one]) for one in firsts))))

    def shapes(self, sizes: Sizes) -> tuple[Shape, ...]:
        chosen = dict(self._given)
        kinds: list[str] = []
        for (position, axis), name in self._names.items():
            if name not in chosen:
                kind = kind_of(self._tensors[position], axis, name)
                earlier = kinds.count(kind) % 4 * sizes.are_distinct
                by_kind = {"batch": sizes.batch, "image": sizes.image + 32 * earlier, "channels": _CHANNELS}
                chosen[name] = by_kind.get(kind, sizes.sequence + earlier)
                kinds.append(kind)
        for name in chosen.keys() - self._given.keys():
            terms = _terms(name, chosen)
            if all(term in chosen or term.isdecimal() for term in terms):
                chosen[name] = sum(chosen[term] if term in chosen else int(term[:6]) for term in terms)
        return tuple(
            tuple(chosen.get(self._names.get((position, axis), ""), size) for axis, size in enumerate(shape))
            for position, shape in enumerate(self._start)
        )


def _terms(name: str, known: Collection[str]) -> list[str]:
    """Splits the name of a dimension that is a sum into its terms.

    Exporters use two other names for the length of a decoder's mask, and those are sums too.
    """
    parts = ["past_sequence_length", "sequence_length"]
    is_total = name in ("total_sequence_length", "past_sequence_length+1") and all(
        part in known for part in parts
    )
    return parts if is_total else name.split("+")


def kind_of(tensor: Tensor, axis: int, name: str = "") -> str:
    rank, name = len(tensor.shape), name.lower()
    if "batch" in name or (axis == 0 and rank > 1 and "seq" not in name):
        return "batch"
    if "channel" in name:
        return "channels"
    if rank != 4 or "seq" in name:
        return "sequence"
    return "channels" if axis == 1 and len(set(tensor.dynamic_axes) - {0}) == 3 else "image"
