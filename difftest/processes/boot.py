"""Starts a child process: `python boot.py MODULE DESCRIPTORS... PACKAGE=FOLDER...`.

The Python may be another environment's, so the named packages are imported from their folders, and
nothing else of the parent's environment comes along.
"""

import gc
import importlib
import importlib.util
import os
import resource
import sys


def main(module: str, *arguments: str) -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("its Python is " + sys.version.split()[0] + ", and 3.10 or later is needed")
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    gc.set_threshold(10_000)  # importing makes many objects and no garbage
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected; core files are litter
    for name, folder in (argument.split("=", 1) for argument in arguments if "=" in argument):
        spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    descriptors = [int(argument) for argument in arguments if "=" not in argument]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    wire = importlib.import_module("difftest.processes.wire")
    wire.die_with_parent(descriptors[0])
    importlib.import_module(module).serve(wire.Channel(*descriptors[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
