"""Makes import paths from a driver: a NumPy-only module whose source reproducers carry too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from difftest.lanes.backend import ImportPath, Refusal, Session, Source


class Driver(Protocol):
    """It cannot import Refusal, so it raises NotImplementedError to refuse a model or an option's value."""

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Raises NotImplementedError for what the runtime does not support."""

    def close(self) -> None: ...


class DriverSession(Session):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        try:
            return self._driver.run(inputs)
        except NotImplementedError as error:
            raise Refusal(str(error)) from error

    def close(self) -> None:
        self._driver.close()


def driver_script(module: str, construction: str, *others: str) -> str:
    """`construction` is an expression of `path` and `OPTIONS` that makes a driver. It may use `others`."""
    names = ", ".join([construction.partition("(")[0], *others])
    return f"from {__package__}.{module} import {names}\n\n\ndef load(path):\n    return {construction}.run\n"


class Ports(NamedTuple):
    """The model's inputs and outputs in order: their names, and each one's dtype and declared shape."""

    input_names: list[str]
    output_names: list[str]
    inputs: list[tuple[str, tuple[int, ...]]]
    outputs: list[tuple[str, tuple[int, ...]]]
    may_resize: bool = True  # whether a case may give an input another shape

    def require_types(self, dtypes: Collection[str]) -> None:
        ports = zip((*self.input_names, *self.output_names), (*self.inputs, *self.outputs))  # noqa: B905
        for name, (dtype, _) in ports:
            if dtype not in dtypes:
                raise NotImplementedError(f'it has no inputs or outputs of {dtype}, as "{name}" is')


def thread_count(options: Mapping[str, str]) -> int:
    text = options.get("threads", "1")
    if not text.isdecimal() or not int(text):
        raise NotImplementedError(f"option threads must be a whole number from 1 up, not {text!r}")
    return int(text)


def check_thread_count(options: Mapping[str, str]) -> None:
    """For a session that has no driver, and so raises its refusals itself."""
    try:
        thread_count(options)
    except NotImplementedError as error:
        raise Refusal(str(error)) from None


def driver_path(driver: Callable[..., Driver], description: str, **settings: Any) -> ImportPath:
    """Returns the path on which `driver(path, options, ports, **settings)` runs a model."""

    def load(source: Source) -> Session:
        sides = source.interfaces[0].inputs, source.interfaces[0].outputs
        names = [[port.name for port in side] for side in sides]
        types = [[(port.dtype, port.shape) for port in side] for side in sides]
        ports = Ports(names[0], names[1], types[0], types[1], any(port.is_dynamic for port in sides[0]))
        return DriverSession(driver(source.path, source.options, ports, **settings))

    keywords = "".join(f", {name}={value!r}" for name, value in settings.items())
    ports = "Ports(INPUT_NAMES, OUTPUT_NAMES, INPUT_PORTS, OUTPUT_PORTS)"
    construction = f"{driver.__name__}(path, OPTIONS, {ports}{keywords})"
    script = driver_script(driver.__module__.rpartition(".")[2], construction, "Ports")
    return ImportPath(load, description, script)


def without_custom_operators(path: ImportPath) -> ImportPath:
    """For a runtime that dies on a custom operator that it lacks, or returns memory that it never wrote."""

    def load(source: Source) -> Session:
        for name in source.custom_operators:
            raise Refusal(f"it has no custom operator {name}")
        return path.load(source)

    return replace(path, load=load)
