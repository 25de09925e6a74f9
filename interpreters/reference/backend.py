"""The reference interpreter as a backend."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from difftest.errors import DifftestError, InternalError, UnsupportedError
from difftest.formats.graph import Array
from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source

if TYPE_CHECKING:
    from difftest.ops.interpreter import Interpreter

_SCRIPT = """\
def load(path):
    from difftest.ops.{module} import {interpreter}
    from difftest_interpreters.reference.importers import {importer}
    from difftest_interpreters.reference.owner import Owner

    return Owner({interpreter}({importer}(path))).run
"""
_plain_script = partial(_SCRIPT.format, module="interpreter", interpreter="Interpreter")


class ReferenceSession(Session):
    def __init__(self, copy: bool, source: Source, planned: bool = False) -> None:
        from difftest.ops.interpreter import Interpreter

        from .importers import import_copied, import_mapped
        from .owner import Owner

        self.graph = import_copied(source.path) if copy else import_mapped(source.path)
        if planned or "arena" in source.options:
            self._interpreter = self._planned(source.options.get("arena"))
        else:
            self._interpreter = Interpreter(self.graph)
        for site, reason in self._interpreter.missing().items():
            raise Refusal(f"operator {self.graph.number(site)}, {self.graph.operator(site).name}: {reason}")
        self._owner = owner = Owner(self._interpreter)
        self.describe_method, self.run_into = owner.describe_method, owner.run_into
        self.hand_over = owner.hand_over

    def _planned(self, arena: str | None) -> Interpreter:
        from difftest.ops.planned import PlannedInterpreter

        if self.graph.format != "pte":
            raise Refusal("it has a fixed arena only for .pte programs, which carry a memory plan")
        if arena is not None and not arena.isdecimal():
            raise Refusal(f"arena must be a number of bytes, not {arena}")
        try:
            interpreter = PlannedInterpreter(self.graph, None if arena is None else int(arena))
        except UnsupportedError as error:
            raise Refusal(str(error)) from None
        self.notes = (f"needs an arena of {interpreter.needed} bytes",)
        return interpreter

    def run(self, inputs: list[Array], subgraph: int = 0) -> list[Array]:
        try:
            return self._owner.run(inputs, subgraph)
        except UnsupportedError as error:
            raise Refusal(str(error)) from error
        except (DifftestError, MemoryError) as error:
            raise RuntimeError(str(error)) from error
        except Exception as error:  # a worker would take a RuntimeError for a report
            raise InternalError.of(error) from error


def _load(copy: bool, source: Source, planned: bool = False) -> Session:
    try:
        return ReferenceSession(copy, source, planned)
    except (Refusal, DifftestError, MemoryError):
        raise
    except Exception as error:  # a worker would take a RuntimeError for a refusal
        raise InternalError.of(error) from error


REFERENCE = Backend(
    "difftest's NumPy interpreter, in float64 and exact integers",
    formats=("tflite", "circle", "pte", "onnx"),
    paths={
        "copy": ImportPath(
            partial(_load, True),
            "every constant is copied out of the file, which is then closed",
            _plain_script(importer="import_copied"),
            copies=True,
        ),
        "no-copy": ImportPath(
            partial(_load, False),
            "constants are read-only views into the mapped file",
            _plain_script(importer="import_mapped"),
        ),
        "planned": ImportPath(
            partial(_load, False, planned=True),
            "every tensor lies in fixed arenas, where the program's memory plan says",
            _SCRIPT.format(importer="import_mapped", module="planned", interpreter="PlannedInterpreter"),
            formats=("pte",),
        ),
    },
    module="numpy",
    distribution="model-difftest",
    is_default=True,
    runs_signatures=True,
    option_help={"arena": "bytes for a .pte method's planned tensors; too few are refused"},
    serial_because="it is no runtime, and has no threads to test",
)
