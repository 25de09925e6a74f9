"""What the result of a check depends on, so that it is reused only while all of that is the same."""

from __future__ import annotations

import ast
import contextlib
import os
import platform
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path

from ..cases.recorded_search import recorded_files
from ..errors import ModelError
from ..formats.model import open_model
from ..lanes.backend_files import MOST_FILES, backend_files, option_words
from ..lanes.discovery import BackendSpec
from ..lanes.processor import describe_cpu
from ..lanes.script_modules import syntax_nodes
from ..options import Options
from ..runner.against import other_model_path
from ..runner.job import Job
from ..runner.out_folder import digest, file_hash
from ..versions import code_digest, versions_of

_LIBRARY = re.compile(r"[\w.+-]+\.(so(\.\d+)*|dylib)")
_DEVICE_OPTIONS = ("device", "provider")
# The variables that choose which code is loaded, or which kernels a runtime takes.
_VARIABLES = re.compile(r"PYTHON(PATH|HOME)|(DY)?LD_\w+|(OMP|MKL|OPENBLAS|ONEDNN|DNNL|NPY|TF|ORT|OV|XNN)_\w+")


def model_files(model: str, options: Options) -> list[Path]:
    """Returns the files of the model and of the one that it is held against, with their external data."""
    files = [Path(model), *([Path(options.ptd)] if options.ptd else [])]
    others = [other_model_path(str(options.against), model)] if options.against else []
    for path in (Path(model), *others):
        with contextlib.suppress(ModelError, OSError):  # the check itself will report the error
            files += open_model(path, None if path in others else options.ptd, options.memory_limit).files
    return list(dict.fromkeys([*files, *others]))


def unknown_dependency(job: Job) -> str:
    """Returns why a job's result may depend on something that cannot be checked, or ""."""
    for backend in job.backends:
        devices = (backend.options.get(name, "CPU").upper() for name in _DEVICE_OPTIONS)
        if backend.is_command:
            return f"{backend.name} runs commands, which may use any program or device"
        if backend.needs_gpu or any(device != "CPU" for device in devices):
            return f"{backend.name} runs on a device whose state is not known"
        for word in option_words(backend):
            if _LIBRARY.fullmatch(word) and not os.path.isfile(word):
                return f"the system chooses which {word} {backend.name} loads"
        if len(backend_files(backend)) >= MOST_FILES:
            return f"an option of {backend.name} names a folder with too many files to check"
    return ""


def conditions_of(job: Job) -> str:
    """Returns a digest of all that can be told about a job's result before its check has run."""
    options = job.options
    named = filter(os.path.isfile, options.files)
    files = [
        *model_files(job.path, options),
        *recorded_files(job.path, options, job.run),
        *map(Path, named),
    ]
    return digest(
        vars(options)
        | {
            "out": None,
            "jobs": None,
            "seed": (job.seed, options.seed),
            "files": [(str(file), file_hash(file)) for file in files],
            "backends": (bool(options.backends), list(map(_of_backend, job.backends))),
            "versions": (versions_of(job.backends), code_digest(), _packages(sys.executable)),
            "machine": _machine(),
            "variables": {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)},
        }
    )


def _of_backend(backend: BackendSpec) -> object:
    files = backend_files(backend)
    hashes = {str(file): file_hash(file) for file in files}
    spelled = {text for file, content in hashes.items() for text in _strings_in(file, content)}
    variables = {name: value for name, value in os.environ.items() if name in spelled}
    return backend.name, dict(backend.options), hashes, variables, backend.python, _packages(backend.python)


@cache
def _strings_in(file: str, _content: str) -> frozenset[object]:
    """Returns the constants of a Python source, among which are the environment variables that it reads."""
    return frozenset(node.value for node in syntax_nodes(Path(file)) if isinstance(node, ast.Constant))


@cache
def _packages(python: str) -> str:
    """Returns a digest of the packages installed for a Python. It tells two builds of one version apart."""
    folders = set(Path(python).parent.parent.glob("lib/python*/site-packages"))
    if python == sys.executable:
        folders.add(Path(sysconfig.get_path("platlib")))
    return digest(sorted(file_hash(file) for folder in folders for file in folder.glob("*.dist-info/RECORD")))


@cache
def _machine() -> tuple[object, ...]:
    models = []
    with contextlib.suppress(OSError):
        models = re.findall(r"(?m)^(?:model name|CPU part)\s*:(.*)", Path("/proc/cpuinfo").read_text())
    return describe_cpu(), sorted(set(models)), platform.release(), platform.libc_ver()
