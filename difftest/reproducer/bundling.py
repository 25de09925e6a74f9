"""Makes a script stand alone, by copying in what it imports from difftest."""

from __future__ import annotations

import ast
import importlib.util
from functools import cache
from pathlib import Path

_OURS = ("difftest", "difftest_interpreters")


def bundled(script: str) -> str:
    """Replaces each top-level `from difftest... import NAME` by that definition and all that it uses.

    A definition is one statement. Imports inside functions stay. Annotations are not followed, so the result
    must postpone them.
    """
    bundle, lines = _Bundle(), script.split("\n")
    nodes = ast.parse(script).body
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (module := _imported(node, "")).partition(".")[0] in (
            *_OURS,
            "__future__",
        ):
            lines[node.lineno - 1 : node.end_lineno] = [""] * (1 + (node.end_lineno or 0) - node.lineno)
            for alias in node.names if module != "__future__" else ():
                bundle.add(module, alias.name)
    parts = ("\n".join(sorted(bundle.imports)), *bundle.definitions, "\n".join(lines).strip())
    return "\n\n\n".join(filter(None, parts)) + "\n"


def names_used(node: ast.AST) -> list[str]:
    """Returns the names that a piece of code reads, but for those in annotations."""
    fields = (value for name, value in ast.iter_fields(node) if name not in ("annotation", "returns"))
    children = [item for value in fields for item in (value if isinstance(value, list) else [value])]
    own = [node.id] if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) else []
    return own + [name for child in children if isinstance(child, ast.AST) for name in names_used(child)]


class _Bundle:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._homes: dict[str, str] = {}  # by name: the module that defines it

    def add(self, module: str, name: str) -> None:
        lines, bindings = _parsed(module)
        node = bindings.get(name)
        if (
            isinstance(node, ast.ImportFrom)
            and (source := _imported(node, module)).partition(".")[0] in _OURS
        ):
            self.add(source, name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            alias = next(item for item in node.names if _bound_by(item) == name)
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            self.imports.add(f"{origin}import {ast.unparse(alias)}")
        elif node is not None and self._homes.get(name) != module:
            assert name not in self._homes, f"{module} and {self._homes[name]} both define {name}"
            self._homes.update({other: module for other, item in bindings.items() if item is node})
            for used in names_used(node):
                self.add(module, used)
            first = min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))
            self.definitions.append("\n".join(lines[first - 1 : node.end_lineno]))


@cache
def _parsed(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    """Returns the module's lines, and the top-level statement that binds each name."""
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    source = Path(spec.origin).read_text("utf-8")
    bindings: dict[str, ast.stmt] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            bindings.update(dict.fromkeys(map(_bound_by, node.names), node))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            bindings[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            bindings.update(
                {
                    item.id: node
                    for target in targets
                    for item in ast.walk(target)
                    if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Store)
                }
            )
    return source.split("\n"), bindings


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _imported(node: ast.ImportFrom, within: str) -> str:
    return importlib.util.resolve_name("." * node.level + (node.module or ""), within.rpartition(".")[0])
