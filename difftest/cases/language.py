"""The inputs that a language model really gets: padded batches, and a cache that its own runs have filled."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, islice

import numpy as np

from ..deadline import Deadline
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Tensor
from ..formats.storage import numpy_dtype
from ..ops.cost import cost_of
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from . import overrides
from .case import Aim, Case
from .dry_run import LARGE_WORK, is_costly
from .inference import infer

_ROLES = {
    "tokens": r"(decoder_)?input_ids|tokens",
    "mask": r"(attention|input)_mask",
    "positions": r"position_ids|cache_position|input_pos",
    "segments": r"token_type_ids|segment_ids",
    "has_cache": r"use_cache_branch",
}
_PAST, _PRESENT = re.compile(r"past(_key_values)?"), re.compile(r"present(_key_values)?")
_CACHE = re.compile(r"(past|present)(_key_values|_key|_value)?([._\d]|$)|kv_cache")
_COMMON_HEAD_SIZES = (64, 128, 32, 16, 80, 96, 256)
# A batch, the length of its prompts, and whether they are padded.
_PROMPTS = ((2, 6, True), (1, 7, False), (3, 5, True), (1, 1, False), (1, 9, True), (1, 19, False))
_DECODE_STEPS = 3
# The first of each that is valid and affordable is used. Steps cross such a length of the cache.
_LONG_PROMPTS, _LONG_CACHES, _LARGE_BATCH = (300, 129, 65, 33), (256, 128, 64, 32), (9, 2)
_CONVERSATIONS, _CONVERSATIONS_IF_COSTLY = 12, 1  # that the reference runs. Later cases reuse their caches.


def roles_in(names: Sequence[Sequence[str]]) -> dict[str, int]:
    """Returns the position of each input whose name says what it is."""
    return {
        role: at
        for at, own in enumerate(names)
        for role, pattern in _ROLES.items()
        if any(re.fullmatch(pattern, name) for name in own)
    }


def roles_of(names: Sequence[Sequence[str]]) -> dict[str, int]:
    """Likewise, if one input holds token ids."""
    return found if "tokens" in (found := roles_in(names)) else {}


def is_cache(name: str) -> bool:
    return bool(_CACHE.match(name))


def completed(graph: Graph, subgraph: int, given: Mapping[int, Array]) -> dict[int, Array]:
    """Returns the inputs by position, with those that a first prompt implies, such as an empty cache."""
    tensors, roles = graph.subgraphs[subgraph].input_tensors, roles_of(overrides.input_names(graph, subgraph))
    if (
        (tokens := given.get(roles.get("tokens", -1))) is None
        or tokens.ndim != 2
        or len(given) == len(tensors)
    ):
        return dict(given)
    mask, caches = given.get(roles.get("mask", -1), np.ones(tokens.shape)), {}
    if (
        any(at in given for at, tensor in enumerate(tensors) if is_cache(tensor.name))
        or mask.shape != tokens.shape
    ):
        return dict(given)  # it is no first prompt
    with contextlib.suppress(UnsupportedError):
        caches = _decoder(graph).empty_caches(len(tokens))
    return _inputs_of(_Turn(tokens.shape[1], mask, caches), tokens, roles, tensors) | dict(given)


@lru_cache(1)
def _decoder(graph: Graph) -> DecoderSource:
    return DecoderSource(graph, 0, {}, Deadline(), has_large=False)


def _inputs_of(
    turn: _Turn, tokens: Array, roles: Mapping[str, int], tensors: Sequence[Tensor]
) -> dict[int, Array]:
    made = {
        "tokens": tokens,
        "mask": turn.mask,
        "positions": _positions(turn.mask)[:, -turn.tokens :],
        "segments": np.zeros(tokens.shape),
        "has_cache": np.array([turn.mask.shape[1] > turn.tokens]),
    }
    values = {**turn.caches, **{at: made[role] for role, at in roles.items()}}
    if (at := roles.get("positions")) is not None and len(tensors[at].shape) == 1:
        values[at] = np.arange(turn.mask.shape[1])[-turn.tokens :]
    return {at: np.ascontiguousarray(value, numpy_dtype(tensors[at].dtype)) for at, value in values.items()}


def as_padded(inputs: Sequence[Array], roles: Mapping[str, int], given: Collection[int]) -> tuple[Array, ...]:
    """Moves a generated mask's ones to one side, keeps at least one, and numbers the tokens by it."""
    at, result = roles.get("mask"), list(inputs)
    if at is None or at in given or inputs[at].ndim != 2 or not inputs[at].size:
        return tuple(inputs)
    length, ones = inputs[at].shape[1], np.count_nonzero(inputs[at], axis=1)
    lengths = np.where((ones % 2 == 0) & (np.arange(len(ones)) == 0), length, np.maximum(ones, 1))
    result[at] = mask = _mask(lengths, length, on_left=bool(inputs[at][0, -1])).astype(inputs[at].dtype)
    if (at := roles.get("positions")) is not None and at not in given and inputs[at].shape == mask.shape:
        result[at] = _positions(mask).astype(inputs[at].dtype)
    return tuple(result)


def _mask(lengths: Array, length: int, on_left: bool) -> Array:
    return np.ascontiguousarray((np.arange(length) < lengths[:, None])[:, :: -1 if on_left else 1])


def _positions(mask: Array) -> Array:
    return np.asarray(np.maximum(np.cumsum(mask != 0, axis=1) - 1, 0))


@dataclass(frozen=True, eq=False)
class _Turn:
    """All of one run but its tokens."""

    tokens: int  # of each sequence
    mask: Array  # over the cached tokens and the new ones
    caches: Mapping[int, Array]  # by input
    aim: Aim | None = None


class DecoderSource:
    """Each prefill is followed by decode steps, whose `past` is the reference's `present` of the run before.

    Creating it raises UnsupportedError unless the model is such a decoder, and the reference runs it.
    """

    def __init__(
        self,
        graph: Graph,
        seed: int,
        ranges: Mapping[str, tuple[float, float]],
        deadline: Deadline,
        has_large: bool,
    ) -> None:
        self._has_large, self._work = has_large, list[tuple[int, float]]()  # each run's tokens, and its work
        self.warnings: list[str] = []
        self.unmatched = overrides.unmatched(graph, ranges)
        self._graph, self._seed, self._deadline = graph, seed, deadline
        body, names = graph.subgraphs[0], overrides.input_names(graph, 0)
        self._tensors, self._roles = body.input_tensors, roles_of(names)
        presents = {_PRESENT.sub("", tensor.name, 1): at for at, tensor in enumerate(body.output_tensors)}
        self._sources = {  # the output that each cache comes from
            at: presents[key]
            for at, tensor in enumerate(self._tensors)
            if (key := _PAST.sub("", tensor.name, 1)) != tensor.name
            and key in presents
            and tensor.dynamic_axes
        }
        given = overrides.matched(ranges, names)
        is_known = self._roles and len(self._roles) + len(self._sources) == len(self._tensors)
        if not (is_known and self._sources) or len(graph.entries) > 1 or set(given) - {self._roles["tokens"]}:
            raise UnsupportedError
        at = self._roles["tokens"]
        self._tokens = self._tensors[at]
        domain = infer(graph, 0, {}).needs[at].domain.for_any_size()
        self._low, self._high = given.get(at, (max(float(domain.low), 0), float(domain.high)))
        if len(self._tokens.shape) != 2 or not self._low <= self._high < np.inf:
            raise UnsupportedError
        self._turns: list[_Turn] = []
        self._head_sizes: Sequence[int] = (*_COMMON_HEAD_SIZES, *range(2, 257, 2))
        self._most = _CONVERSATIONS_IF_COSTLY if is_costly(graph) else _CONVERSATIONS
        self._unplayed = self._conversations()
        if (first := next(self._unplayed, None)) is None:
            raise UnsupportedError
        self._turns.append(first)

    def __iter__(self) -> Iterator[Case]:
        return map(self._case, count())

    def shrink(
        self, number: int, still_fails: Callable[[Sequence[Case]], bool], max_calls: int = 100
    ) -> list[Case]:
        """Its inputs must agree with each other. The operator that is cut out has simpler ones anyway."""
        return [self._case(number)]

    def _case(self, number: int) -> Case:
        while len(self._turns) <= number and (turn := next(self._unplayed, None)):
            self._turns.append(turn)
        # A large turn comes only once.
        turns = self._turns if number < len(self._turns) else [item for item in self._turns if not item.aim]
        turn = turns[number % len(turns)]
        return Case(self._inputs(turn, number), number=number, aim=turn.aim)

    def _conversations(self) -> Iterator[_Turn]:
        played = 0
        for attempt in range(self._most + len(_PROMPTS)):
            batch, length, is_padded = _PROMPTS[attempt % len(_PROMPTS)]
            batch, length = (
                self._size(self._tokens, axis, size) for axis, size in enumerate((batch, length))
            )
            random = np.random.default_rng([self._seed, attempt])
            lengths = random.integers(1, length + 1, batch) if is_padded else np.full(batch, length)
            lengths[: batch > 1] = length
            with contextlib.suppress(UndefinedError):
                yield from self._conversation(_mask(lengths, length, on_left=bool(random.integers(2))))
                played += 1
                if played == 1 and self._has_large:
                    yield from (replace(turn, aim=Aim.SIZE) for turn in self._large_turns())
            if played == self._most:
                return

    def _large_turns(self) -> Iterator[_Turn]:
        """Yields those that are affordable: a long prompt, steps deep into a chat, and a large batch."""
        (few, least), (many, most) = min(self._work), max(self._work)
        affordable = LARGE_WORK * (many - few) / (most - least) if most > least else 0  # tokens
        single = self._size(self._tokens, 0, 1)
        prompts = ((single, length) for length in _LONG_PROMPTS if single * length <= affordable)
        yield from islice(filter(None, map(self._prompt, prompts)), 1)
        for length in _LONG_CACHES:
            with contextlib.suppress(UndefinedError):
                turns = [self._deep(total) for total in (length + 1, length)]
                self._run(turns[0], len(self._turns))
                yield from turns
                break
        if math.prod(_LARGE_BATCH) <= affordable:
            yield from filter(None, [self._prompt(_LARGE_BATCH)])

    def _prompt(self, shape: tuple[int, int]) -> _Turn | None:
        with contextlib.suppress(UndefinedError):
            return self._prefill(np.ones(shape, bool))[0]
        return None

    def _deep(self, total: int) -> _Turn:
        """Returns a step that brings one sequence to `total` tokens. Its cache repeats a short one's."""
        batch, tokens, caches = self._size(self._tokens, 0, 1), self._size(self._tokens, 1, 1), {}
        if total <= tokens:
            raise UndefinedError
        for at, value in self._turns[1].caches.items():
            if not value.size:
                raise UndefinedError
            empty = self._empty_shape(self._tensors[at], batch, self._head_sizes[0])
            sizes = [size or total - tokens for size in empty]
            caches[at] = value[
                np.ix_(*(np.arange(new) % old for new, old in zip(sizes, value.shape, strict=True)))
            ]
        return _Turn(tokens, np.ones((batch, total), bool), caches)

    def _conversation(self, mask: Array) -> Iterator[_Turn]:
        turn, outputs = self._prefill(mask)
        for step in range(_DECODE_STEPS):
            yield turn
            # A single sequence also goes on with several tokens at once, as in a chat.
            tokens = self._size(self._tokens, 1, 3 if len(mask) == 1 and step == _DECODE_STEPS - 1 else 1)
            caches = {at: outputs[source] for at, source in self._sources.items()}
            turn = _Turn(tokens, np.pad(turn.mask, [(0, 0), (0, tokens)], constant_values=True), caches)
            if step < _DECODE_STEPS - 1:
                outputs = self._run(turn, len(self._turns))
        if self._most > 1:  # a model that takes only one token after a cache must not get three
            self._run(turn, len(self._turns))
        yield (
            turn
            if turn.tokens == 1 or self._most > 1
            else _Turn(1, turn.mask[:, : 1 - turn.tokens], turn.caches)
        )

    def _prefill(self, mask: Array) -> tuple[_Turn, list[Array]]:
        """Some exporters leave the size of a head open. It is then the first with which the model runs."""
        tried = set()
        for size in self._head_sizes:
            caches = self.empty_caches(len(mask), size)
            if (shapes := tuple(value.shape for value in caches.values())) not in tried:
                tried.add(shapes)
                with contextlib.suppress(UndefinedError):
                    turn = _Turn(mask.shape[1], mask, caches)
                    outputs, self._head_sizes = self._run(turn, len(self._turns)), [size]
                    return turn, outputs
        raise UndefinedError

    def empty_caches(self, batch: int, head_size: int = 0) -> dict[int, Array]:
        tensors, size = {at: self._tensors[at] for at in self._sources}, head_size or self._head_sizes[0]
        return {
            at: np.zeros(self._empty_shape(own, batch, size), numpy_dtype(own.dtype))
            for at, own in tensors.items()
        }

    @staticmethod
    def _size(tensor: Tensor, axis: int, wanted: int) -> int:
        return wanted if axis in tensor.dynamic_axes else tensor.shape[axis]

    def _empty_shape(self, tensor: Tensor, batch: int, head_size: int) -> tuple[int, ...]:
        symbols = tensor.extras.get("symbols") or [""] * len(tensor.shape)
        named = (axis for axis in tensor.dynamic_axes if re.search("past|seq", symbols[axis], re.IGNORECASE))
        time = next(named, len(tensor.shape) - 2)
        sizes = [0 if axis == time else batch if axis < time else head_size for axis in range(len(symbols))]
        return tuple(self._size(tensor, axis, size) for axis, size in enumerate(sizes))

    def _inputs(self, turn: _Turn, number: int) -> tuple[Array, ...]:
        random, shape = np.random.default_rng([self._seed, number, 0]), (len(turn.mask), turn.tokens)
        tokens = random.integers(int(self._low), int(self._high), shape, endpoint=True)
        tokens = np.where(random.random(shape) < 0.1, random.choice([self._low, self._high], shape), tokens)
        made = _inputs_of(turn, tokens, self._roles, self._tensors)
        inputs = tuple(made[at] for at in range(len(self._tensors)))
        if any(map(overrides.shape_misfit, self._tensors, (value.shape for value in inputs))):
            raise UndefinedError
        return inputs

    def _run(self, turn: _Turn, number: int) -> list[Array]:
        def execute(step: Step) -> list[Array]:
            self._deadline.check()
            outputs = step.compute()
            costs.append(cost_of(step, outputs))
            return outputs

        costs: list[float] = []
        outputs = Interpreter(self._graph).run(self._inputs(turn, number), 0, execute)
        self._work.append((len(turn.mask) * turn.tokens, sum(costs)))
        return outputs
