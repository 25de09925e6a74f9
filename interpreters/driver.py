"""Makes import paths from a driver: a NumPy-only module whose source reproducers carry too."""

from __future__ import annotations

from typing import Any, Protocol

from numpy.typing import NDArray

from difftest.lanes.backend import Refusal, Session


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
