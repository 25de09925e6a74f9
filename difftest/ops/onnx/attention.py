"""Attention and rotary embeddings: ONNX's own, and the fused ones of ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ...formats.onnx.terms import DTYPES
from ..arithmetic import OF_DTYPE, Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output, keeping_noise
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use, ValidInputs
from ..kernels.attention import Scoring, attend, hiding, merge_heads, rotate, split_heads, window
from ..kernels.indexing import check_indices
from ..kernels.products import Weights, matmul
from ..kernels.tracking import Estimate, Tracker, joined, tracked
from ..traits import Trait
from . import OPERATORS
from .quantized import floats_of, per_column
from .schemas import takes


def _results(call: Call, run: Callable[[Tracker], Sequence[Estimate]]) -> list[Exact]:
    return tracked(lambda arithmetic: run(Tracker(arithmetic))[: call.output_count])


def _operand(call: Call, position: int) -> Estimate:
    return Estimate(call.real(position))


def _after(call: Call, past: int, new: Estimate) -> Estimate:
    return joined([_operand(call, past), new], 2) if call.has(past) else new


def _scale(call: Call) -> float | None:
    """To ONNX Runtime's operators, 0 means the default."""
    return call.option("scale", None) or None


def _is_on(call: Call, flag: str) -> bool:
    """ONNX Runtime's operators take any value but 1 for off."""
    return bool(call.option(flag) == 1)


@sizes.rule(6, indices=True)
def _valid_lengths(use: Use) -> dict[int, Domain]:
    keys = use.shape(1)[-2]
    return {6: sizes.between(min(use.shape(0)[-2], keys), keys)}


@OPERATORS.define("Attention", inputs=_valid_lengths)
def _attention(call: Call) -> list[Output]:
    query, key, value = (_operand(call, position) for position in range(3))
    is_flat = query.value.ndim == 3
    if is_flat:
        query = split_heads(query, call.option("q_num_heads"))
        key, value = (split_heads(item, call.option("kv_num_heads")) for item in (key, value))
    if {item.value.ndim for item in (query, key, value)} != {4} or call.has(4) != call.has(5):
        raise UndefinedError("its operands do not fit each other")
    offset: Array | int = call.stored(4).shape[2] if call.has(4) else 0
    key, value = _after(call, 4, key), _after(call, 5, value)
    queries, keys, biases = query.value.shape[2], key.value.shape[2], []
    if call.has(3):
        mask = call.real(3)
        if mask.dtype.kind in "iu" or not mask.ndim or mask.shape[-1] > keys:
            raise UnsupportedError("ONNX does not say what such a mask means")
        padding = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
        biases.append(np.pad(hiding(mask) if mask.dtype == bool else mask, padding, constant_values=-np.inf))
    if call.has(6):
        check_indices(call.stored(6), keys + 1)
        offset = call.stored(6) - queries
        biases.append(hiding(np.arange(keys) < call.stored(6).reshape(-1, 1, 1, 1)))
    ahead = 0 if call.option("is_causal") else call.option("right_window_size", -1)
    biases.append(window(queries, keys, offset, call.option("left_window_size", -1), ahead))
    coarsest = OF_DTYPE.get(DTYPES.get(call.option("softmax_precision"), ""))
    scoring = Scoring(call.option("scale", None), call.option("softcap"), tuple(biases), coarsest=coarsest)
    if (mode := call.option("qk_matmul_output_mode")) not in range(4):
        raise UndefinedError(f"it has no qk_matmul_output_mode {mode}")

    def run(tracker: Tracker) -> list[Estimate]:
        stages = attend(tracker, query, key, value, scoring)
        return [merge_heads(stages.output) if is_flat else stages.output, key, value, stages[mode]]

    results = _results(call, run)
    return [Moved(item.value) if place in (1, 2) else item for place, item in enumerate(results)]


def _angles(call: Call, first: int, positions: Array) -> tuple[Array, Array]:
    """Looks the positions up in the operands `first` and `first + 1`."""
    check_indices(positions, len(np.atleast_1d(call.stored(first))))
    with OPERANDS_MUST_FIT:
        cos, sin = (call.stored(at)[positions].astype(np.float64) for at in (first, first + 1))
    return cos, sin


def _rotated(call: Call, heads: int, interleaved: bool, cos: Array, sin: Array) -> list[Exact]:
    x, width = _operand(call, 0), call.option("rotary_embedding_dim")
    split = x if x.value.ndim == 4 else split_heads(x, heads)
    if 2 * cos.shape[-1] != (width or split.value.shape[-1]):
        raise UnsupportedError("runtimes disagree on angles that are not as many as the pairs to turn")

    def run(tracker: Tracker) -> list[Estimate]:
        turned = rotate(tracker, split, cos, sin, interleaved)
        return [turned if split is x else merge_heads(turned)]

    return _results(call, run)


@sizes.rule(3, indices=True)
def _valid_positions(use: Use) -> dict[int, Domain]:
    return {3: sizes.index_into(use.shape(1), 0)}


@OPERATORS.define("RotaryEmbedding", inputs=_valid_positions)
def _rotary_embedding(call: Call) -> list[Exact]:
    angles = _angles(call, 1, call.stored(3)) if call.has(3) else (call.real(1), call.real(2))
    return _rotated(call, call.option("num_heads"), call.option("interleaved"), *angles)


@sizes.rule(1, indices=True)
def _valid_offset(use: Use) -> dict[int, Domain]:
    later = use.shape(0)[-2] - 1 if len(use.shape(1)) < 2 else 0
    return {1: sizes.between(0, use.shape(2)[0] - 1 - later)}


@OPERATORS.define(
    "com.microsoft.RotaryEmbedding",
    objection=takes("num_heads rotary_embedding_dim interleaved", range(4), scale=1.0, is_packed_batching=0),
    inputs=_valid_offset,
)
def _fused_rotary_embedding(call: Call) -> list[Exact]:
    """One position is that of the first token."""
    shape, positions = call.stored(0).shape, call.stored(1)
    if len(shape) not in (3, 4) or call.stored(2).ndim != 2 or not call.stored(2).size:
        raise UndefinedError("its operands do not fit each other")
    if positions.ndim < 2 and positions.size == 1:
        positions = positions.reshape(1, 1) + np.arange(shape[-2])
    heads = call.option("num_heads") or shape[-1] // (2 * call.stored(2).shape[1])
    return _rotated(call, heads, _is_on(call, "interleaved"), *_angles(call, 2, positions))


def _padding_bias(call: Call, position: int, batch: int, keys: int) -> list[Array]:
    """The mask is 0 or 1 for each key, or gives the ends and then perhaps the starts of the sequences."""
    if not call.has(position):
        return []
    mask, places = call.stored(position), np.arange(keys)
    if mask.shape in ((batch,), (2 * batch,)):
        check_indices(mask, keys + 1)
        ends, starts = mask[:batch, None], mask[batch:, None] if len(mask) > batch else 0
        mask = (places < ends) & (places >= starts)
    if mask.shape in ((batch, 1), (1, 1)):  # it is the same for every key, and so changes nothing
        return []
    if mask.ndim not in (2, 3) or mask.shape[-1] != keys:
        raise UnsupportedError(f"the reference interpreter lacks a mask of {list(mask.shape)}")
    bias = np.where(mask > 0, 0.0, call.option("mask_filter_value", -10000.0))
    return [bias.reshape(len(mask), 1, -1, keys)]


def _valid_mask(position: int, keys: int = 0) -> ValidInputs:
    """`keys` is the operand that has a row for each new key."""

    @sizes.rule(position, indices=True)
    def rule(use: Use) -> dict[int, Domain]:
        is_index = len(use.shape(position)) == 1
        return {position: sizes.between(1, use.shape(keys)[-2]) if is_index else values.MASK}

    return rule


def _scoring(call: Call, query: Estimate, key: Estimate, past: int, mask: int, bias: Array | None) -> Scoring:
    """The causal mask starts after the `past` keys, and never covers the last query."""
    (batch, _, queries, _), keys = query.value.shape, key.value.shape[2]
    biases = _padding_bias(call, mask, batch, keys) + ([] if bias is None else [bias])
    if _is_on(call, "unidirectional"):
        is_last = np.arange(queries)[:, None] == queries - 1
        biases.append(np.where(is_last, 0.0, window(queries, keys, past, -1, 0)))
    return Scoring(_scale(call), biases=tuple(biases))


def _thirds(x: Estimate, widths: Sequence[int]) -> list[Estimate]:
    if sum(widths) != x.value.shape[-1] or len(widths) != 3:
        raise UndefinedError(
            f"{list(x.value.shape)} does not hold a query, a key and a value of {list(widths)}"
        )
    ends = np.cumsum([0, *widths])
    return [x.moved(lambda part, at=at: part[..., ends[at] : ends[at + 1]]) for at in range(3)]  # type: ignore[misc]


def _self_attention(call: Call, projected: Exact, mask: int, past: int, bias: Array | None) -> list[Exact]:
    """`projected` has the query, the key and the value side by side. A cache stacks the last two."""
    widths = call.option("qkv_hidden_sizes", ()) or [projected.value.shape[-1] // 3] * 3

    def run(tracker: Tracker) -> list[Estimate]:
        parts = _thirds(tracker.of(projected), widths)
        query, *cache = (split_heads(part, call.option("num_heads")) for part in parts)
        if call.has(past):
            with OPERANDS_MUST_FIT:
                cache = [joined([Estimate(call.real(past)[at]), new], 2) for at, new in enumerate(cache)]
        held = cache[0].value.shape[2] - query.value.shape[2]
        scoring = _scoring(call, query, cache[0], held, mask, bias)
        output = merge_heads(attend(tracker, query, cache[0], cache[1], scoring).output)
        stacked = (item.moved(lambda part: part[None]) for item in cache)
        return [output, *([joined(list(stacked), 0)] if call.output_count > 1 else [])]

    return _results(call, run)


_OF_ATTENTION = "num_heads scale mask_filter_value unidirectional"
_UNSHARED = {"do_rotary": 0, "past_present_share_buffer": 0}


def _check_projection(call: Call) -> None:
    if (call.stored(0).ndim, call.stored(1).ndim) != (3, 2):
        raise UndefinedError("its input and its weights do not have 3 and 2 axes")


@OPERATORS.define(
    "com.microsoft.Attention",
    objection=takes(f"{_OF_ATTENTION} qkv_hidden_sizes rotary_embedding_dim", range(6), 2, **_UNSHARED),
    inputs=_valid_mask(3),
)
def _fused_attention(call: Call) -> list[Exact]:
    _check_projection(call)
    projected = matmul(call.real(0), Weights(call.stored(1).T), call.optional(2))
    return _self_attention(call, projected, 3, 4, call.optional(5))


@OPERATORS.define(
    "com.microsoft.QAttention",
    objection=takes(_OF_ATTENTION, range(9), 2, **_UNSHARED),
    inputs=_valid_mask(5),
)
def _quantized_attention(call: Call) -> list[Exact]:
    _check_projection(call)
    with OPERANDS_MUST_FIT:
        sums = (floats_of(call, 0) - floats_of(call, 6)) @ (floats_of(call, 1) - per_column(call, 7))
        scaled = sums * floats_of(call, 3) * per_column(call, 4)
        projected = Exact(scaled + call.real(2), lambda arithmetic: 3 * arithmetic.unit * np.abs(scaled))
    return _self_attention(call, projected, 5, 8, None)


@OPERATORS.define(
    "com.microsoft.MultiHeadAttention", objection=takes(_OF_ATTENTION, range(8), 4), inputs=_valid_mask(4, 1)
)
def _multi_head_attention(call: Call) -> list[Exact]:
    """A key and a value of four axes are split into heads already, and have their bias."""
    if call.stored(0).ndim != 3 or not call.has(2) or call.stored(1).ndim not in (3, 4):
        raise UnsupportedError("the reference interpreter lacks packed operands")
    if call.output_count > 3 and _is_on(call, "unidirectional"):
        raise UnsupportedError("nothing says which score its causal mask gives a hidden key")
    operands, width = [_operand(call, position) for position in range(3)], call.stored(0).shape[2]

    def run(tracker: Tracker) -> list[Estimate]:
        parts = list(operands)
        for at, bias in enumerate(np.split(call.real(3), [width, 2 * width]) if call.has(3) else ()):
            parts[at] = tracker.add(parts[at], Estimate(bias)) if parts[at].value.ndim == 3 else parts[at]
        heads = call.option("num_heads")
        query, key, value = (part if part.value.ndim == 4 else split_heads(part, heads) for part in parts)
        keys, held_values = _after(call, 6, key), _after(call, 7, value)
        held = keys.value.shape[2] - key.value.shape[2]
        scoring = _scoring(call, query, keys, held, 4, call.optional(5))
        stages = attend(tracker, query, keys, held_values, scoring)
        return [merge_heads(stages.output), keys, held_values, stages.biased]

    return _results(call, run)


@sizes.rule(5, 6, indices=True)
def _valid_totals(use: Use) -> dict[int, Domain]:
    total = use.shape(0)[1] + (use.shape(3)[2] if use.has(3) else 0)
    return {5: sizes.between(total - 1, total - 1), 6: sizes.between(total, total)}


@sizes.rule(9, indices=True)
def _valid_position_ids(use: Use) -> dict[int, Domain]:
    return {9: sizes.between(0, use.shape(7)[0] - use.shape(0)[1])}


def _positions(call: Call, places: Array, is_first_prompt: bool) -> Array:
    """A first prompt counts on from the first of the given positions, in every sequence."""
    if not call.has(9):
        return places
    given, (batch, count) = call.stored(9), places.shape
    if given.ndim != 2 or len(given) != batch or given.shape[1] < count or not given.size:
        raise UndefinedError(f"positions of {list(given.shape)} do not fit its tokens")
    if is_first_prompt:
        return np.asarray(given[0, 0] + places)
    if batch > 1 and given.shape[1] > count:
        raise UnsupportedError("nothing says which of more positions than tokens it takes")
    return given[:, :count]


@OPERATORS.define(
    "com.microsoft.GroupQueryAttention",
    objection=takes(
        "num_heads kv_num_heads scale softcap do_rotary rotary_interleaved local_window_size smooth_softmax"
        " causal qk_norm_epsilon q_norm_epsilon k_norm_epsilon",  # these three act on operands 14 and 15
        range(12),
        3,
        kv_cache_bit_width=0,
        qk_output=0,
        sliding_window_cache=0,
        k_quant_type="NONE",
        v_quant_type="NONE",
    ),
    traits=Trait.CHOOSES,
    inputs=_valid_totals | _valid_position_ids,
)
def _group_query_attention(call: Call) -> list[Exact]:
    """Each sequence has a length of its own. Its cache, and a first prompt, are padded on the right."""
    heads, shared = call.option("num_heads"), call.option("kv_num_heads")
    parts = [_operand(call, position) for position in range(3) if call.has(position)]
    if len(parts) != 3:
        width = parts[0].value.shape[-1] // max(heads + 2 * shared, 1)
        parts = _thirds(parts[0], [heads * width, shared * width, shared * width])
    query, key, value = map(split_heads, parts, (heads, shared, shared))
    (batch, _, count, _), (total, *_) = query.value.shape, call.integers(6) or [0]
    lengths, held = call.stored(5).reshape(-1) + 1, call.stored(3).shape[2] if call.has(3) else 0
    starts = np.zeros(batch, int) if count == total else lengths - count
    if (
        len(lengths) != batch
        or not ((lengths > 0) & (lengths <= total) & (starts >= 0) & (starts <= held)).all()
    ):
        raise UndefinedError("its lengths do not fit its tokens and its cache")
    if batch > 1 and 1 < count != total:
        raise UndefinedError("it takes a later prompt only for one sequence")
    room, places = max(total, held), starts[:, None] + np.arange(count)
    reach, causal = call.option("local_window_size", -1), call.option("causal", 1)
    if not reach or causal not in (0, 1) or (reach > 0 and not causal):
        raise UnsupportedError("runtimes disagree on what its window means")
    biases = [window(count, room, starts, reach - 1 if reach > 0 else -1, 0 if causal else -1)]
    biases.append(hiding(np.arange(room) < lengths.reshape(-1, 1, 1, 1)))
    if call.has(10):
        biases.append(np.pad(call.real(10), [(0, 0)] * 3 + [(0, max(room - call.stored(10).shape[-1], 0))]))
    sink = call.real(11) if call.has(11) else np.zeros(1) if _is_on(call, "smooth_softmax") else None
    scoring = Scoring(_scale(call), call.option("softcap"), tuple(biases), sink)

    def cached(past: int, new: Estimate) -> Estimate:
        def filled(start: Array | None, rows: Array | float) -> Array:
            cache = np.zeros((batch, shared, room, new.value.shape[3]))
            with OPERANDS_MUST_FIT:
                if start is not None:
                    if start.shape != (batch, shared, held, cache.shape[3]):
                        raise UndefinedError(
                            f"a cache of {list(start.shape)} does not fit {list(new.value.shape)}"
                        )
                    cache[:, :, :held] = np.where(
                        (np.arange(held) < starts[:, None])[:, None, :, None], start, 0
                    )
                cache[np.arange(batch)[:, None], :, places] = np.broadcast_to(rows, new.value.shape).swapaxes(
                    1, 2
                )
            return cache

        return Estimate(filled(call.optional(past), new.value), filled(None, new.error))

    def run(tracker: Tracker) -> list[Estimate]:
        turned = [query, key]
        if _is_on(call, "do_rotary"):
            angles = _angles(call, 7, _positions(call, places, count == total))
            turned = [rotate(tracker, item, *angles, _is_on(call, "rotary_interleaved")) for item in turned]
        keys, held_values = cached(3, turned[1]), cached(4, value)
        return [merge_heads(attend(tracker, turned[0], keys, held_values, scoring).output), keys, held_values]

    unused = (np.arange(room) >= lengths[:, None])[:, None, :, None]
    padding = [(places >= lengths[:, None])[..., None], unused, unused]
    return [_unless(call, at, item, padding[at]) for at, item in enumerate(_results(call, run))]


def _unless(call: Call, place: int, result: Exact, padding: Array) -> Exact:
    """Padding may hold anything, so the lane's own is taken where the judge has it."""
    if not padding.any():
        return result
    seen = call.seen(place, result.value.shape)

    def bound(arithmetic: Arithmetic) -> Array:
        assert result.bound is not None
        return np.where(padding, np.inf if seen is None else 0.0, result.bound(arithmetic))

    return replace(
        result,
        value=result.value if seen is None else np.where(padding, seen, result.value),
        bound=keeping_noise(result.bound, bound),
    )
