"""Other Python environments: the user's own, and those that `difftest backends install` makes."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ..atomic import PARTIAL_PREFIX, locked, require_writable, write_file
from ..errors import UsageError
from ..processes.child import without_our_packages
from ..specs import VERSION
from .folder_marks import is_ours, mark_as_ours

HOME_VARIABLE = "DIFFTEST_ENVIRONMENTS"
FORMAT = 1
_VULKAN = "vulkan"
_OLDEST_NODE = 20
_RECORD = "difftest-environment.json"

# From a Python to the version of the runtime that works in it. Raises UsageError if none does.
Verifier = Callable[[str], str]
Builder = Callable[[Path, Sequence[str]], None]  # makes an environment with these requirements


@dataclass(frozen=True)
class Environment:
    folder: Path
    version: str

    @property
    def python(self) -> str:
        return _python_in(self.folder)


def home() -> Path:
    chosen = os.environ.get(HOME_VARIABLE)
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("difftest") / "environments"


def python_at(place: str) -> str:
    """Links stay as they are: a virtual environment's Python is one, and its target knows no packages."""
    path = os.path.abspath(os.path.expanduser(place))
    if not os.path.lexists(path):
        raise UsageError(f"there is no environment or Python at {path}")
    names = ("bin/python", "bin/python3", "python", "python3")
    for python in [os.path.join(path, name) for name in names] if os.path.isdir(path) else [path]:
        if os.path.isfile(python) and os.access(python, os.X_OK):
            return python
    raise UsageError(f"{path} is no Python, and no environment with a working bin/python")


def installed(distribution: str) -> list[Environment]:
    """Oldest version first."""
    found = filter(None, map(_read, home().glob(f"{_stem(distribution)}@*")))
    return sorted(found, key=lambda item: [int(number) for number in re.findall(r"\d+", item.version)])


def find(distribution: str, version: str) -> Environment | None:
    return _read(_folder(distribution, version)) if VERSION.fullmatch(version) else None


def default(distribution: str) -> Environment | None:
    """The one that was installed without naming a version."""
    return find(distribution, _recorded_version(_default_record(distribution)))


@contextlib.contextmanager
def installing() -> Iterator[None]:
    """One install runs at a time. It clears away what a killed one has left."""
    require_writable(home(), home())
    home().mkdir(parents=True, exist_ok=True)
    with locked(home() / ".lock", lambda: print("waiting for another install to end", file=sys.stderr)):
        for abandoned in filter(is_ours, home().glob(PARTIAL_PREFIX + "*")):
            shutil.rmtree(abandoned, ignore_errors=True)
        yield


def programs(name: str, specs: Sequence[str], platform: str = "") -> Path:
    """Returns a folder of conda-forge's packages, which is fetched once. Call it while `installing`."""
    target = home() / name
    if not target.is_dir():
        if not importlib.util.find_spec("rattler"):
            raise UsageError(f"it needs {specs[0]}, and py-rattler, which fetches that, is missing")
        with _partial_folder() as partial:
            command = [
                sys.executable,
                "-m",
                f"{__package__}.conda",
                partial + "/new",
                str(target),
                platform,
                *specs,
            ]
            _call(f"fetching {', '.join(specs)}", command, Path(partial))
            Path(partial, "new").rename(target)
    return target


def set_up_vulkan() -> None:
    programs(_VULKAN, ["mesa-lavapipe", "libvulkan-loader"])


def vulkan_variables() -> dict[str, str]:
    """They add the software driver to the system's own, among which a runtime prefers a real GPU."""
    folder = home() / _VULKAN
    added = {"VK_ADD_DRIVER_FILES": folder / "share/vulkan/icd.d", "LD_LIBRARY_PATH": folder / "lib"}
    joined = {
        name: os.pathsep.join(filter(None, (str(path), os.environ.get(name)))) for name, path in added.items()
    }
    return joined if folder.is_dir() else {}


def _partial_folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=home(), ignore_cleanup_errors=True)
    mark_as_ours(Path(folder.name))
    return folder


def install(
    distribution: str, version: str, recipe: Sequence[str], verify: Verifier, build: Builder | None = None
) -> Environment:
    """Without a version, the newest. An environment gets its name only once its runtime has run a model."""
    with installing():
        if existing := _working(distribution, version, verify):
            return existing
        with _partial_folder() as partial:
            built = Path(partial, "new")
            (build or _build)(
                built, [item.replace("{}", f"=={version}" if version else "") for item in recipe]
            )
            version = verify(_python_in(built)) if build else _verified(built, verify)
            if not VERSION.fullmatch(version):
                raise UsageError(f"the install brought no version of {distribution}")
            if existing := _working(distribution, version, verify):  # another run may be using it
                return existing
            _record(built / _RECORD, version)
            target = _folder(distribution, version)
            with contextlib.suppress(FileNotFoundError):
                target.rename(Path(partial, "broken"))
            built.rename(target)
    return Environment(target, version)


def make_default(distribution: str, environment: Environment) -> None:
    _record(_default_record(distribution), environment.version)


def _working(distribution: str, version: str, verify: Verifier) -> Environment | None:
    environment = find(distribution, version)
    try:
        return environment if environment and verify(environment.python) == version else None
    except UsageError:
        return None


def _verified(folder: Path, verify: Verifier) -> str:
    """A runtime that was built for NumPy 1 does not say so, and fails beside NumPy 2."""
    try:
        return verify(_python_in(folder))
    except UsageError:
        with contextlib.suppress(UsageError):
            pip_install(folder, ["--only-binary=:all:", "numpy<2", "ml_dtypes"])
            return verify(_python_in(folder))
        raise


def _build(folder: Path, requirements: Sequence[str]) -> None:
    # Some systems cannot put pip into a new environment.
    without = ["--without-pip"] if importlib.util.find_spec("pip") else []
    _call("venv", [sys.executable, "-m", "venv", *without, str(folder)], folder.parent)
    pip_install(folder, requirements)


def build_for_node(folder: Path, requirements: Sequence[str]) -> None:
    """Makes a Python environment that has these npm packages in its `node_modules`."""
    _build(folder, ["numpy"])
    tools = [shutil.which("node"), shutil.which("npm")]
    if not all(tools) or _node_version(str(tools[0])) < _OLDEST_NODE:
        fetched = programs("node", ["nodejs"]) / "bin"
        tools = [str(fetched / "node"), str(fetched / "npm")]
    # Kept, so that a later run gets this Node whatever its PATH.
    (folder / "bin" / "node").symlink_to(str(tools[0]))
    quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    packages = [item.replace("==", "@") for item in requirements]
    path = {"PATH": os.pathsep.join([str(folder / "bin"), *os.get_exec_path()])}
    _call("npm", [str(tools[1]), "install", "--prefix", str(folder), *quiet, *packages], folder.parent, path)


def _node_version(node: str) -> int:
    printed = subprocess.run([node, "--version"], capture_output=True, text=True, check=False).stdout
    return int(match[1]) if (match := re.match(r"v(\d+)", printed)) else 0


def pip_install(folder: Path, requirements: Sequence[str], python: str = "") -> None:
    python = python or _python_in(folder)
    has_pip = importlib.util.find_spec("pip") is not None
    pip = [sys.executable, "-m", "pip", "--python", python] if has_pip else [python, "-m", "pip"]
    quiet = ("--no-input", "--no-compile", "--disable-pip-version-check", "--no-warn-script-location")
    _call("pip", [*pip, "install", *quiet, *requirements], folder.parent)


def _call(tool: str, command: list[str], scratch: Path, variables: Mapping[str, str] = {}) -> None:
    environment = without_our_packages(os.environ) | {"TMPDIR": str(scratch), **variables}
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=2, env=environment, start_new_session=True
    )
    try:
        status = process.wait()
    except BaseException:
        # pip works through a child of its own, which would fill the folder again as it is removed.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise
    if status:
        raise UsageError(f"{tool} failed with status {status}; its messages are on standard error")


def _python_in(folder: Path) -> str:
    return str(folder / "bin" / "python")


def _stem(distribution: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", distribution.lower()).lstrip("-")


def _folder(distribution: str, version: str) -> Path:
    return home() / f"{_stem(distribution)}@{version}"


def _default_record(distribution: str) -> Path:
    return home() / f"{_stem(distribution)}.default.json"


def _record(path: Path, version: str) -> None:
    write_file(path, json.dumps({"format": FORMAT, "version": version}))


def _recorded_version(path: Path) -> str:
    try:
        record = json.loads(path.read_bytes())
        return str(record["version"]) if record["format"] == FORMAT else ""
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def _read(folder: Path) -> Environment | None:
    """None too if the Python that it was made from has gone."""
    version = _recorded_version(folder / _RECORD)
    return Environment(folder, version) if version and os.path.exists(_python_in(folder)) else None
