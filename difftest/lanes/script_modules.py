"""Finds the modules that a script backend imports from its own folder, without running it."""

from __future__ import annotations

import ast
import glob
import os
from collections.abc import Iterator
from pathlib import Path

_SUFFIXES = (".py", ".so")
_IMPORTING_FUNCTIONS = ("import_module", "__import__", "run_module")
_OURS = ("difftest", "difftest_interpreters")


def own_modules(script: Path) -> dict[str, str]:
    """Returns the absolute path of each module's file, by its path relative to the script's folder.

    Imports inside functions count, and so do the imports of each module found. A package counts whole. A
    folder below the script's is searched if the source or PYTHONPATH names it, as it may be on `sys.path`.
    """
    home = script.parent
    roots = {home, *_inside(home, home, os.environ.get("PYTHONPATH", "").split(os.pathsep))}
    names: set[str] = set()
    found: set[Path] = set()
    pending = {script}
    while pending:
        found |= pending
        named: set[Path] = set()
        for file in pending:
            nodes = syntax_nodes(file)
            names.update(name for node in nodes for name in _imported(node, file.relative_to(home)))
            texts = [text for node in nodes for text in _spelled_paths(node)]
            named.update(path for base in {home, file.parent} for path in _inside(home, base, texts))
        roots.update(filter(os.path.isdir, named))
        pending = {path for path in named if path.suffix == ".py"}
        pending.update(file for root in roots for name in names for file in _files_of(name, root))
        pending = set(filter(os.path.isfile, pending)) - found
    return {file.relative_to(home).as_posix(): str(file) for file in sorted(found - {script})}


def syntax_nodes(file: Path) -> list[ast.AST]:
    """Returns every node of a Python source, or none if it cannot be parsed. A worker reports that error."""
    try:
        return list(ast.walk(ast.parse(file.read_bytes()))) if file.suffix == ".py" else []
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _imported(node: ast.AST, file: Path) -> Iterator[str]:
    """Yields the dotted names that a node may import. `file` is its source, relative to the script."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        package = file.parts[: -node.level] if node.level else ()
        yield from (".".join(filter(None, (*package, node.module, alias.name))) for alias in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTING_FUNCTIONS):
        yield from (text for argument in node.args[:1] for text in _literals(argument))


def _literals(node: ast.AST) -> Iterator[str]:
    """Yields the strings in an expression, from left to right."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _literals(child)


def _spelled_paths(node: ast.AST) -> Iterator[str]:
    """Yields a string, or the path that `HERE / "a" / "b"` or `join(HERE, "a", "b")` spells."""
    if isinstance(node, ast.Constant | ast.BinOp | ast.Call):
        yield "/".join(_literals(node))


def _inside(home: Path, base: Path, texts: list[str]) -> Iterator[Path]:
    """Yields what the texts name below `home`, taken from `base`. An installed environment is left out."""
    for text in set(texts):
        for path in {Path(os.path.normpath(base / spelling)) for spelling in (text, text.lstrip("/"))}:
            is_below = path.is_relative_to(home) and "site-packages" not in path.relative_to(home).parts
            if is_below and os.path.exists(path):
                yield path


def _files_of(name: str, root: Path) -> Iterator[Path]:
    """Yields the files that importing a dotted name from `root` may read."""
    folder = root
    for part in name.split("."):
        if not part.isidentifier() or part in _OURS:
            return
        if os.path.isfile(folder / part / "__init__.py"):
            yield from (file for suffix in _SUFFIXES for file in (folder / part).rglob(f"*{suffix}"))
            return
        yield from (folder / f"{part}{suffix}" for suffix in _SUFFIXES)
        yield from (folder / file for file in glob.glob(f"{part}.*.so", root_dir=folder))
        folder /= part
        if not os.path.isdir(folder):
            return
