"""Cases for a language model whose cache has a fixed size, and is written at the positions of the tokens.

LiteRT's models take the cache as inputs and give it back. ExecuTorch's keep it as state.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, cycle

import numpy as np

from ..deadline import Deadline
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Tensor
from ..formats.storage import is_float, numpy_dtype
from ..ops.exact import Exact
from ..ops.inputs.values import is_plain_integer
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized, to_stored
from ..ops.step import Step
from . import overrides
from .case import Aim, Case
from .dry_run import LARGE_WORK, DryRun, Limits, attempt
from .expansion import Slot, expand
from .inference import infer, kept_small, stored_domain
from .language import is_cache, roles_in
from .recipes import Fill, Recipe

_HIDDEN = -1e4  # in an additive mask. It is finite in float16 too.
_TILE = 128  # positions
_PROMPTS = (7, 19, 1, 2)  # tokens, where the model leaves that open
_STEPS = (1, 1, 3)  # the tokens of the calls after a prompt
_LONG_PROMPTS, _LONG_STEPS = (255, 127, 63, 31), (130, 66, 34, 18)
_PAST_OR_PRESENT = re.compile(r"past(_key_values)?|present(_key_values)?")


@dataclass(frozen=True)
class _Call:
    subgraph: int
    start: int  # the position of its first token
    tokens: int
    fresh: bool = True
    aim: Aim | None = None


class _Entry:
    """Makes one signature's inputs. Creating it raises UnsupportedError unless that has such a cache."""

    def __init__(self, graph: Graph, subgraph: int, ranges: Mapping[str, tuple[float, float]]) -> None:
        body, names = graph.subgraphs[subgraph], overrides.input_names(graph, subgraph)
        self.subgraph, self.tensors = subgraph, body.input_tensors
        results = {tensor.name: at for at, tensor in enumerate(body.output_tensors)}
        for signature in (item for item in graph.signatures if item.subgraph == subgraph):
            results |= {name: body.outputs.index(at) for name, at in signature.outputs if at in body.outputs}
        results = {_PAST_OR_PRESENT.sub("", name, 1): at for name, at in results.items()}
        # By input: its name, and the output that continues it.
        self.caches = {
            at: (key, results[key])
            for at, own in enumerate(names)
            if is_cache(own[0]) and (key := _PAST_OR_PRESENT.sub("", own[0], 1)) in results
        }
        self._masks = [at for at, own in enumerate(names) if "mask" in own[0].lower()]
        roles = roles_in(names) if self.caches else _roles_beside_state(body.input_tensors, body.tensors)
        given = overrides.matched(ranges, names)
        if "positions" not in roles or {roles["positions"], *self.caches, *self._masks} & set(given):
            raise UnsupportedError
        if self.caches and (graph.is_stateful or any(tensor.dynamic_axes for tensor in self.tensors)):
            raise UnsupportedError
        self._positions, counted = roles["positions"], self.tensors[roles.get("tokens", roles["positions"])]
        self.most_tokens, self.is_open = (counted.shape or (1,))[-1], bool(counted.dynamic_axes)
        self._domains = [
            overrides.given_range(tensor, *given[at])
            if at in given
            else stored_domain(tensor, kept_small(tensor, need)).for_any_size()
            for at, (tensor, need) in enumerate(
                zip(self.tensors, infer(graph, subgraph, {}).needs, strict=True)
            )
        ]
        if (at := roles.get("tokens")) is not None and at not in given:
            self._domains[at] = replace(self._domains[at], low=max(float(self._domains[at].low), 0))

    def fitting(self, tokens: int) -> int:
        return min(tokens, self.most_tokens) if self.is_open else self.most_tokens

    def inputs(self, call: _Call, seed: int, filled: Mapping[str, tuple[int, Array]]) -> tuple[Array, ...]:
        """`filled` has each cache's axis of time, and values along it that are repeated up to the start."""
        made: dict[int, Array] = {}
        places = call.start + np.arange(call.tokens)
        for at, tensor in enumerate(self.tensors):
            shape = tuple(
                call.tokens if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)
            )
            if at == self._positions:  # of every token, or only of the first
                made[at] = np.resize(places, shape).astype(numpy_dtype(tensor.dtype))
            elif at in self._masks and shape:
                made[at] = _mask(tensor, shape, places)
            elif at in self.caches:
                made[at] = to_stored(Exact(np.zeros(shape, np.float32)), tensor)
                if call.start and self.caches[at][0] in filled:
                    axis, values = filled[self.caches[at][0]]
                    np.moveaxis(made[at], axis, 0)[: call.start] = values[np.arange(call.start) % len(values)]
            else:
                slot = Slot(replace(tensor, shape=shape), self._domains[at])
                (made[at],) = expand([slot], [Recipe(seed, Fill.UNIFORM)], at)
        return tuple(made.values())


def _roles_beside_state(inputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> dict[str, int]:
    """A program's inputs have no names. Those of a language model are a matrix of ids, and its positions."""
    ranks = [len(tensor.shape) for tensor in inputs if is_plain_integer(tensor) and not tensor.is_primitive]
    has_cache = any(tensor.is_variable and len(tensor.shape) > 2 for tensor in tensors)
    if not has_cache or len(inputs) != 2 or sorted(ranks) != [1, 2]:
        return {}
    return {"tokens": ranks.index(2), "positions": ranks.index(1)}


def _mask(tensor: Tensor, shape: tuple[int, ...], places: Array) -> Array:
    """Each token sees itself and those before it. A mask without a row for each is that of the last."""
    has_rows = len(shape) > 2 and shape[-2] == len(places)
    is_seen = np.broadcast_to(np.arange(shape[-1]) <= (places[:, None] if has_rows else places[-1]), shape)
    if is_quantized(tensor) or (is_float(tensor.dtype) and len(shape) > 2):
        return to_stored(Exact(np.where(is_seen, 0.0, _HIDDEN)), tensor)
    return np.ascontiguousarray(is_seen, numpy_dtype(tensor.dtype))


class FixedCacheSource:
    """Creating it raises UnsupportedError unless each signature has such a cache, and the reference runs."""

    def __init__(
        self,
        graph: Graph,
        seed: int,
        ranges: Mapping[str, tuple[float, float]],
        deadline: Deadline,
        has_large: bool,
    ) -> None:
        self.warnings: list[str] = []
        self.unmatched = overrides.unmatched(graph, ranges)
        self._graph, self._seed, self._deadline, self._has_large = graph, seed, deadline, has_large
        self._entries = {entry.subgraph: _Entry(graph, entry.subgraph, ranges) for entry in graph.entries}
        by_length = sorted(self._entries.values(), key=lambda entry: entry.most_tokens)
        self._step = by_length[0]
        self._prompt = next((entry for entry in by_length if entry.most_tokens > 1), self._step)
        self._filled: dict[str, tuple[int, Array]] = {}
        self._length = 0  # of the shortest cache that is an input
        if self._prompt.caches:
            self._fill()
        elif not self._reaches(sum(self._talk(_PROMPTS[0]))):
            raise UnsupportedError
        self._calls: list[_Call] = []
        self._unplanned = self._with_inputs() if self._prompt.caches else self._with_state()

    def __iter__(self) -> Iterator[Case]:
        return map(self._case, count())

    def shrink(
        self, number: int, still_fails: Callable[[Sequence[Case]], bool], max_calls: int = 100
    ) -> list[Case]:
        """Returns the conversation as it is, since its inputs must agree with each other."""
        cases = [self._case(number)]
        while not cases[0].fresh:
            cases.insert(0, self._case(cases[0].number - 1))
        return cases

    def _case(self, number: int) -> Case:
        while len(self._calls) <= number:
            self._calls.append(next(self._unplanned))
        call = self._calls[number]
        inputs = self._entries[call.subgraph].inputs(call, self._seed + number, self._filled)
        return Case(inputs, call.subgraph, call.fresh, number=number, aim=call.aim)

    def _fill(self) -> None:
        """Runs the first prompt, to see along which axis it fills each cache, and with what."""

        def execute(step: Step) -> list[Array]:
            self._deadline.check()
            return step.compute()

        entry = self._prompt
        inputs = entry.inputs(_Call(entry.subgraph, 0, entry.most_tokens), self._seed, {})
        try:
            outputs = Interpreter(self._graph).run(inputs, entry.subgraph, execute)
        except UndefinedError:
            raise UnsupportedError from None
        lengths = []
        for at, (name, place) in entry.caches.items():
            before, after = inputs[at], outputs[place]
            if before.shape != after.shape:
                raise UnsupportedError
            for axis in sorted(range(before.ndim), key=lambda axis: -before.shape[axis]):
                later = np.moveaxis(before != after, axis, 0)[entry.most_tokens :]
                if later.size and not later.any():
                    self._filled[name] = axis, np.moveaxis(after, axis, 0)[: entry.most_tokens].copy()
                    lengths.append(before.shape[axis])
                    break
        if len(lengths) < len(entry.caches):
            raise UnsupportedError
        self._length = min(lengths)

    def _with_inputs(self) -> Iterator[_Call]:
        """Yields a prompt, a step after it, the other signatures, and then steps deep into the cache."""
        prompt, step = self._prompt, self._step
        calls = [(prompt, 0), (step, prompt.most_tokens)]
        calls += [(entry, 0) for entry in self._entries.values() if entry not in (prompt, step)]
        calls += [(step, prompt.most_tokens + 1), (prompt, prompt.most_tokens + 2), (step, 0)]
        near = [
            _Call(entry.subgraph, start, entry.most_tokens)
            for entry, start in calls
            if not start or start + entry.most_tokens <= self._length
        ]
        yield from near
        ends = dict.fromkeys([self._length, _TILE + 1, _TILE]) if self._has_large else ()
        far = []
        for end in (end for end in ends if step.most_tokens < end <= self._length and self._reaches(end)):
            far.append(_Call(step.subgraph, end - step.most_tokens, step.most_tokens))
            yield replace(far[-1], aim=Aim.SIZE)
        yield from cycle(near + far)

    def _with_state(self) -> Iterator[_Call]:
        """Yields conversations, of which the second is long. None skips a position, which would be unset."""
        short = [self._talk(length) for length in _PROMPTS]
        yield from self._conversation(short[0])
        if self._has_large and (long := next(self._long_talks(), None)):
            yield from self._conversation(long, Aim.SIZE)
        for counts in cycle([item for item in dict.fromkeys(short) if self._reaches(sum(item))]):
            yield from self._conversation(counts)

    def _talk(self, prompt: int) -> tuple[int, ...]:
        """Returns the number of tokens of each call."""
        return self._prompt.fitting(prompt), *map(self._step.fitting, _STEPS)

    def _conversation(self, counts: Sequence[int], aim: Aim | None = None) -> Iterator[_Call]:
        for place, (start, tokens) in enumerate(zip(accumulate([0, *counts]), counts, strict=False)):
            yield _Call((self._step if place else self._prompt).subgraph, start, tokens, not place, aim)

    def _long_talks(self) -> Iterator[tuple[int, ...]]:
        """Yields those that are valid and affordable, the longest first."""
        tokens = self._step.fitting(1)
        work = self._trial(self._step, 0, tokens).work
        if self._prompt.is_open:
            few = self._prompt.fitting(_PROMPTS[0])
            rate = max(self._trial(self._prompt, 0, few).work - work, 0) / few
            talks = [self._talk(length) for length in _LONG_PROMPTS if rate * length <= LARGE_WORK]
        else:
            steps = (total // tokens for total in _LONG_STEPS if work * total / tokens <= 2 * LARGE_WORK)
            talks = [(self._prompt.most_tokens, *[tokens] * number) for number in steps]
        return (counts for counts in talks if self._reaches(sum(counts)))

    def _reaches(self, end: int) -> bool:
        """Whether the model takes that many tokens in all."""
        tokens = self._step.fitting(1)
        return self._trial(self._step, end - tokens, tokens).is_valid

    def _trial(self, entry: _Entry, start: int, tokens: int) -> DryRun:
        inputs = entry.inputs(_Call(entry.subgraph, start, tokens), self._seed, self._filled)
        return attempt(self._graph, entry.subgraph, inputs, Limits(), True, self._deadline)
