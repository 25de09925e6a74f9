"""tract, Sonos's runtime in Rust. Its Python binding reads ONNX."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from difftest.lanes.backend import Backend

from .driver import Ports, driver_path

_TRACT_TYPES = ["bool", "float16", "float32", "float64"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
# It looks at some types only when an operator first runs, and has none for a size as an output.
_TRACT_REFUSAL = re.compile(
    r"(not |un)(support|implement)|\bTDim\b|not a valid DatumType|expected F32|is not a number|not defined",
    re.I,
)


def _tract_reason(error: Exception) -> str:
    return " ".join(str(error).replace("Caused by:", ";").split())


class Tract:
    def __init__(self, path: str, options: Mapping[str, str], ports: Ports, caches: bool = False) -> None:
        os.environ["RUST_BACKTRACE"] = "0"  # or it would push a panic's message out of the log
        import tract

        ports.require_types(_TRACT_TYPES)
        self._path: str | None = None  # set if the model has to be built anew for each set of input shapes
        self._facts: list[str] = []
        self._error, cached = tract.TractError, os.path.join(path + ".cache", "model.nnef.tar")
        try:
            if caches:
                nnef = tract.nnef().with_onnx().with_tract_extra().with_extended_identifier_syntax()
                if not os.path.exists(cached):
                    nnef.write_model_to_tar(tract.onnx().load(path).into_model(), cached + ".new")
                    os.rename(cached + ".new", cached)
                model = nnef.load(cached)
            else:
                model = tract.onnx().load(path).into_model()
            self._runnable = model.into_runnable()
        except self._error as error:
            if caches or not ports.may_resize:
                # NNEF has fewer operators than tract, and no other path tells which.
                raise (NotImplementedError if caches else RuntimeError)(_tract_reason(error)) from None
            self._path = path

    def _build_for(self, path: str, inputs: list[NDArray[Any]]) -> None:
        """States the inputs' shapes, which tract needs if it cannot follow the model's dynamic sizes."""
        import tract

        kinds = ("bool" if item.dtype == bool else f"{item.dtype.kind}{8 * item.itemsize}" for item in inputs)
        facts = [",".join([*map(str, item.shape), kind]) for item, kind in zip(inputs, kinds)]  # noqa: B905
        if facts != self._facts:
            try:
                model = tract.onnx().load(path)
                for place, fact in enumerate(facts):
                    model.set_input_fact(place, fact)
                self._runnable, self._facts = model.into_model().into_runnable(), facts
            except self._error as error:
                raise NotImplementedError(_tract_reason(error)) from None

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        if self._path:
            self._build_for(self._path, inputs)
        try:
            return [value.to_numpy() for value in self._runnable.run(inputs)]
        except (self._error, ValueError) as error:
            kind = NotImplementedError if _TRACT_REFUSAL.search(str(error)) else RuntimeError
            raise kind(_tract_reason(error)) from None

    def close(self) -> None:
        self._runnable = None


TRACT = Backend(
    "tract",
    formats=("onnx",),
    paths={
        "copy": replace(driver_path(Tract, "tract copies each initialiser"), copies=True),
        "cache": replace(
            driver_path(Tract, "the model goes through a file of NNEF", caches=True),
            kernels="nnef",
            caches=True,
        ),
    },
    module="tract",
    distribution="tract",
    install=("tract{}", "numpy"),
    is_thread_safe=True,
    hands_over_outputs=True,
)
