"""The calls that the method checks make. Workers and reproducers run this source, so it needs only NumPy."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...lanes.script import ability

if TYPE_CHECKING:
    from ..saved import Saved

Call = tuple[int, Sequence[NDArray[Any]]]  # a method's number, and its inputs

# What a loaded model may offer beside running. See `Session`.
ABILITIES = {
    "describe_method": "it gives no metadata",
    "run_into": "it takes no output buffers",
    "hand_over": "it cannot hand a method to a new owner",
}


class MethodFacts(NamedTuple):
    """What the file says of a method."""

    inputs: tuple[str, ...]  # each "static", "dynamic" or "primitive"
    outputs: tuple[str, ...]
    keeps_state: bool
    shareable: tuple[int, ...]  # an input and an output that may share a buffer, and its bytes; or empty


class Failed(Exception):
    pass


class NotRun(Exception):
    pass


class MethodChecks:
    """Each check raises Failed or NotRun, or else has passed. `tick` is called before each inference."""

    def __init__(
        self,
        load: Callable[[], Any],
        facts: Mapping[int, MethodFacts],
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self._load, self._facts, self._tick = load, facts, tick

    def metadata(self, calls: Sequence[Call]) -> None:
        run = self._load()
        describe = self._needing(run, "describe_method")
        for method, inputs in calls:
            real, facts = (inputs, self._valid(run, method, inputs)), self._facts[method]
            told = self._must(f"describing method {method}", describe, method)
            for at, side in enumerate(("input", "output")):
                roles = (facts.inputs, facts.outputs)[at]
                if len(real[at]) != len(roles):
                    raise NotRun(f"a run gave {len(real[at])} {side}s, not {len(roles)}")
                if len(told[at]) != len(roles):
                    raise Failed(f"method {method} has {len(roles)} {side}s, but it reports {len(told[at])}")
                for place, value in enumerate(real[at]):
                    if problem := _misdescribed(told[at][place], value, roles[place]):
                        raise Failed(f"{side} {place} of method {method} {problem}")

    def primitive(self, calls: Sequence[Call]) -> None:
        [(method, inputs)] = calls
        run = self._load()
        self._valid(run, method, inputs)
        for at, role in enumerate(self._facts[method].inputs):
            if role == "primitive" and inputs[at].size:
                other = _another(inputs[at])
                if self._accepts(run, method, [*inputs[:at], other, *inputs[at + 1 :]]):
                    raise Failed(
                        f"method {method} accepts {other} for input {at}, which was traced as {inputs[at]}"
                    )

    def aliasing(self, calls: Sequence[Call]) -> None:
        apart, together = (self._needing(self._load(), "run_into") for _ in range(2))
        facts = self._facts[calls[0][0]]
        source, target, size = facts.shareable

        def call(run_into: Any, method: int, inputs: Sequence[Any], memories: Sequence[Any]) -> list[Any]:
            placed, buffers = _copies(inputs), [None] * len(facts.outputs)
            placed[source] = np.ndarray(inputs[source].shape, inputs[source].dtype, memories[0].data)
            placed[source][...], buffers[target] = inputs[source], memories[1]
            return _copies(self._on(run_into, method, placed, buffers))

        first, second, shared = (np.full(size, 0x7B, np.uint8) for _ in range(3))
        for method, inputs in calls:
            try:
                right = call(apart, method, inputs, (first, second))
            except Exception as error:
                raise NotRun(f"a call with separate buffers failed: {error}") from None
            what = (
                f"with output {target} of method {method} in the buffer of input {source}"
                f" (shape {list(inputs[source].shape)})"
            )
            try:
                given = call(together, method, inputs, (shared, shared))
            except Exception as error:
                raise Failed(f"{what}, the call fails: {error}") from None
            if difference := _difference(given, right):
                raise Failed(f"{what}, {difference} as with separate buffers")
            if shared[: right[target].nbytes].tobytes() != right[target].tobytes():
                raise Failed(f"{what}, the result is not in that buffer")

    def move(self, calls: Sequence[Call]) -> None:
        """The last call is the new owner's."""
        old = self._load()
        hand_over = self._needing(old, "hand_over")
        right = self._history(calls)[-1]
        for method, inputs in calls[:-1]:
            self._valid(old, method, inputs)
        method, inputs = calls[-1]
        new = self._must("handing it over", hand_over, 0)
        if self._accepts(old, method, inputs):
            raise Failed(f"the old handle still runs method {method} after it was handed over")
        given = self._must(f"method {method}, run by its new owner,", new, method, _copies(inputs))
        if difference := _difference(_copies(given), right):
            self._require_repeatable(calls)
            raise Failed(f"for the new owner of method {method}, {difference} as for the old")

    def isolation(self, calls: Sequence[Call]) -> None:
        methods = list(dict.fromkeys(method for method, _ in calls))
        for victim in (method for method in methods if self._facts[method].keeps_state):
            own = [call for call in calls if call[0] == victim]
            alone = self._history(own)
            for other in (method for method in methods if method != victim):
                mixed = [call for call in calls if call[0] in (victim, other)]
                outputs = [item for at, item in enumerate(self._history(mixed)) if mixed[at][0] == victim]
                for number, difference in enumerate(map(_difference, outputs, alone), 1):
                    if difference:
                        self._require_repeatable(own)
                        raise Failed(
                            f"calling method {other} overwrites the state of method {victim}:"
                            f" in its call {number}, {difference} as when it runs alone"
                        )

    def _needing(self, run: Any, name: str) -> Any:
        if ability(run, name) is None:
            raise NotRun(ABILITIES[name])
        return ability(run, name)

    def _on(self, function: Any, method: int, *arguments: Any) -> Any:
        """A script's functions take no method's number."""
        self._tick()
        return function(*arguments, method) if method else function(*arguments)

    def _valid(self, run: Any, method: int, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return _copies(self._on(run, method, _copies(inputs)))
        except Exception as error:
            raise NotRun(f"an ordinary call failed: {error}") from None

    def _must(self, what: str, function: Any, method: int, *arguments: Any) -> Any:
        try:
            return self._on(function, method, *arguments)
        except Exception as error:
            raise Failed(f"{what} fails: {error}") from None

    def _accepts(self, run: Any, method: int, inputs: Sequence[NDArray[Any]]) -> bool:
        try:
            self._on(run, method, _copies(inputs))
        except Exception:
            return False
        return True

    def _history(self, calls: Sequence[Call]) -> list[list[NDArray[Any]]]:
        run = self._load()
        return [self._valid(run, method, inputs) for method, inputs in calls]

    def _require_repeatable(self, calls: Sequence[Call]) -> None:
        if any(map(_difference, self._history(calls), self._history(calls))):
            raise NotRun("its outputs change from one load to the next")


def check_in_worker(
    load: Callable[[], Any],
    tick: Callable[[], None],
    calls: Sequence[Call],
    name: str,
    facts: Mapping[int, MethodFacts],
) -> tuple[str, str]:
    """Returns the check's status and the reason."""
    try:
        getattr(MethodChecks(load, facts, tick), name)(calls)
    except Exception as error:
        return "failed" if isinstance(error, Failed) else "not-run", " ".join(str(error).split())[:400]
    return "passed", ""


def require_method_check(saved: Saved, name: str, facts: Mapping[int, Any]) -> None:
    """But for the isolation check, the method in question stands first in the saved model."""
    calls = [(method if name == "isolation" else 0, inputs) for method, inputs, _ in saved.calls()]
    checks = MethodChecks(lambda: saved.load(str(saved.model)), {at: MethodFacts(*facts[at]) for at in facts})
    try:
        getattr(checks, name)(calls)
    except Failed as failure:
        sys.exit(str(failure))


def _copies(values: Sequence[Any]) -> list[NDArray[Any]]:
    return [np.array(value, order="C") for value in values]


def _another(value: NDArray[Any]) -> NDArray[Any]:
    """Returns a value that is far enough from this one for any tolerance."""
    if value.dtype.kind == "S":
        return np.array(value.item() + b"?")
    return np.array(1 if abs(value.item()) < 0.5 else 0, value.dtype)


def _misdescribed(told: Any, value: NDArray[Any], role: str) -> str:
    if told is None or role == "primitive":
        kind = "a primitive" if told is None else "a tensor"
        return "" if told is None and role == "primitive" else f"is wrongly reported as {kind}"
    dtype, sizes, nbytes = told[0], tuple(told[1]), told[2]
    within = len(sizes) == value.ndim and value.size <= math.prod(sizes)
    if dtype != value.dtype.name or not (within if role == "dynamic" else sizes == value.shape):
        return f"is {value.dtype.name}{list(value.shape)}, but is reported as {dtype}{list(sizes)}"
    right = math.prod(sizes) * value.itemsize
    return "" if nbytes == right else f"takes {right} bytes, but is reported to take {nbytes}"


def _difference(given: Sequence[NDArray[Any]], right: Sequence[NDArray[Any]]) -> str:
    if len(given) != len(right):
        return f"there are {len(given)} outputs, not {len(right)}"
    for at, one in enumerate(given):
        other = right[at]
        if (one.dtype, one.shape) != (other.dtype, other.shape):
            return f"output {at} is {one.dtype}{list(one.shape)}, not {other.dtype}{list(other.shape)}"
        if one.tobytes() != other.tobytes():
            bytewise = np.frombuffer(one.tobytes(), np.uint8) != np.frombuffer(other.tobytes(), np.uint8)
            element = int(bytewise.argmax()) // one.itemsize
            return f"element {element} of output {at} is {one.flat[element]!s}, not {other.flat[element]!s}"
    return ""
