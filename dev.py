#!/usr/bin/env python3
"""Sets up a virtual environment in this checkout when needed, then does one job.

python3 dev.py run ARGS...                           difftest ARGS...
python3 dev.py test [--all-runtimes] [PYTEST ARGS]   the tests; --all-runtimes adds runtimes and slow tests
python3 dev.py lint                                  ruff, mypy and import-linter
python3 dev.py bench [--all-runtimes] [NAME...]      the benchmarks
python3 dev.py findings [NAME...]                    reruns the defects of docs/findings.md
"""

# An old Python must get as far as the version check, so this file keeps to the syntax of 3.8.
from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent
OLDEST_PYTHON = (3, 11)
OWN_ENVIRONMENTS = ("executorch", "iree", "litert-web", "mnn", "onnxruntime-web", "opencv", "tract")


class SetupError(Exception):
    pass


def program(environment: Path, name: str) -> str:
    return str(environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}"))


def optional_extras() -> set[str]:
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return {"all"} & set(project["optional-dependencies"])


@contextmanager
def locked(environment: Path) -> Iterator[None]:
    """A second command waits until the first has set the environment up."""
    with (environment / "dev.lock").open("w") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def succeeds(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def set_up_step(failure: str, *command: str) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, cwd=ROOT).returncode:
        raise SetupError(failure)


def create(environment: Path) -> None:
    if importlib.util.find_spec("ensurepip") is None:
        raise SetupError(
            "this Python lacks ensurepip, so it cannot make a virtual environment;"
            " on Debian or Ubuntu, run `sudo apt install python3-venv`"
        )
    for link in environment.glob("bin/python*"):  # venv keeps links to a Python that is gone
        link.unlink()
    set_up_step(f"could not make {environment}", sys.executable, "-m", "venv", str(environment))


def prepare(extras: set[str], name: str = ".venv") -> Path:
    environment = ROOT / name
    python = program(environment, "python")
    # An editable install holds the checkout's path, so a moved checkout is installed again.
    source = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = environment / "dev.json"
    environment.mkdir(exist_ok=True)
    with locked(environment):
        try:
            state = json.loads(stamp.read_text())
        except (OSError, ValueError):
            state = {}
        installed = set(state.get("extras", ()))
        if state.get("source") == source and extras <= installed and os.path.exists(python):
            return environment
        print(f"dev.py: setting up {environment}", file=sys.stderr, flush=True)
        options = ["--quiet", "--disable-pip-version-check"]
        if not succeeds(python, "-m", "pip", "--version"):
            create(environment)
        elif state.get("installing"):  # pip takes a half-written package for a whole one
            options.append("--force-reinstall")
        wanted = sorted(extras | installed)
        stamp.write_text(json.dumps({"installing": True, "extras": sorted(installed)}))
        target = f".[{','.join(wanted)}]" if wanted else "."
        failure = "pip could not install the project; its reason is above"
        set_up_step(failure, python, "-m", "pip", "install", *options, "--editable", target)
        stamp.write_text(json.dumps({"source": source, "extras": wanted}))
    return environment


def become(*command: str) -> NoReturn:
    if os.name == "nt":  # where exec does not keep the exit status
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def run(arguments: list[str]) -> NoReturn:
    become(program(prepare(set()), "difftest"), *arguments)


def test(arguments: list[str]) -> NoReturn:
    if "--all-runtimes" in arguments:
        arguments.remove("--all-runtimes")
        environment = prepare_all_runtimes()
        os.environ["DIFFTEST_SLOW_TESTS"] = "1"
    else:
        environment = prepare({"dev"})
        keep_runtimes_in(environment)
    enter_checkout()
    become(program(environment, "python"), "-m", "pytest", "-n", "auto", *arguments)


def prepare_all_runtimes() -> Path:
    environment = prepare({"dev"} | optional_extras(), ".venv-all")
    keep_runtimes_in(environment)
    failure = "a runtime could not be installed; the reason is above"
    set_up_step(failure, program(environment, "difftest"), "backends", "install", *OWN_ENVIRONMENTS)
    return environment


def keep_runtimes_in(environment: Path) -> None:
    """So that the tests neither see nor change those that the user has installed."""
    os.environ["DIFFTEST_ENVIRONMENTS"] = str(environment / "runtimes")


def lint(arguments: list[str]) -> NoReturn:
    environment = prepare({"dev"})
    checks = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports", "--no-cache"])
    failures = [
        subprocess.call([program(environment, tool), *rest, *arguments], cwd=ROOT) for tool, *rest in checks
    ]
    sys.exit(1 if any(failures) else 0)


def bench(arguments: list[str]) -> NoReturn:
    if "--all-runtimes" in arguments:
        arguments.remove("--all-runtimes")
        environment = prepare_all_runtimes()
    else:
        environment = prepare(set())
        keep_runtimes_in(environment)
    enter_checkout()
    become(program(environment, "python"), "-m", "benchmarks", *arguments)


def findings(arguments: list[str]) -> NoReturn:
    python = program(prepare_all_runtimes(), "python")
    os.environ["PYTHONPATH"] = str(ROOT)
    become(python, "-m", "models.findings", *arguments)


def enter_checkout() -> None:
    if corpus := os.environ.get("DIFFTEST_CORPUS"):
        os.environ["DIFFTEST_CORPUS"] = os.path.abspath(corpus)
    os.chdir(ROOT)


def main(arguments: list[str]) -> int:
    jobs = {"run": run, "test": test, "lint": lint, "bench": bench, "findings": findings}
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    if not arguments or arguments[0] not in jobs:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        if sys.version_info < OLDEST_PYTHON:
            found = ".".join(map(str, sys.version_info[:2]))
            raise SetupError(f"difftest needs Python 3.11 or later, and {sys.executable} is {found}")
        jobs[arguments[0]](arguments[1:])
    except (SetupError, OSError) as error:
        print(f"dev.py: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
