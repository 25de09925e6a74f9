"""Starts a child process: `python boot.py MODULE DESCRIPTORS... PACKAGE=FOLDER...`.

The Python may be another environment's, so the named packages are imported from their folders, and
nothing else of the parent's environment comes along. DESCRIPTORS are one child's, joined by commas.
MODULE may be followed, likewise, by modules to import in advance.
Several of them make this process a launcher; see forking.py.
"""

import contextlib
import gc
import importlib
import importlib.util
import os
import resource
import signal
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
    children = [list(map(int, argument.split(","))) for argument in arguments if "=" not in argument]
    module, *imports = module.split(",")
    if len(children) > 1:
        importlib.import_module(module)
    for name in imports:
        with contextlib.suppress(ImportError):  # the child reports it, if it needs the module
            importlib.import_module(name)
    descriptors = _fork(children) if len(children) > 1 else children[0]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    wire = importlib.import_module("difftest.processes.wire")
    wire.die_with_parent(descriptors[0])
    wire.run_child(importlib.import_module(module).serve, descriptors[1:])


def _fork(children: "list[list[int]]") -> "list[int]":
    """Returns in each child, with its descriptors. The launcher stays to report how they end."""
    wire = importlib.import_module("difftest.processes.wire")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no exit status is kept
    gc.freeze()  # a collection would copy every page that holds an object
    pipes: dict[int, int] = {}  # by process id
    while children:
        pipe, log, *own = children.pop()
        if not (pid := os.fork()):
            os.setsid()
            os.dup2(log, 1)
            os.dup2(log, 2)
            wire.send(pipe, os.getpid())
            for descriptor in (pipe, log, *pipes.values(), *(item for other in children for item in other)):
                os.close(descriptor)
            return own
        pipes[pid] = pipe
        for descriptor in (log, *own):
            os.close(descriptor)
    while pipes:
        pid, status = os.wait()
        with contextlib.suppress(BrokenPipeError):
            wire.send(pipes.pop(pid), os.waitstatus_to_exitcode(status))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
