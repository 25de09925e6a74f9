"""What a backend provides. Workers import this in other Python environments, so it needs only NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Refusal(Exception):
    """The runtime, or its installed version, does not support the model, the case or the import path."""


class Port(NamedTuple):
    """An input or output as the file declares it."""

    tensor: int  # its index in the subgraph
    name: str
    dtype: str
    shape: tuple[int, ...]
    has_constant: bool = False  # the file also stores data for it
    is_primitive: bool = False  # the runtime takes a plain scalar for it, or None for an empty array
    dim_order: tuple[int, ...] = ()  # its axes in the runtime's memory, unless that is their own order
    is_dynamic: bool = False  # a case may give it another shape


class Interface(NamedTuple):
    """A subgraph that may be run."""

    signature: str  # "" if it has none
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class Source:
    """What to load."""

    path: str  # the lane's private copy of the model, alone in a folder that the lane may write to
    interfaces: Mapping[int, Interface] = field(default_factory=dict)  # by subgraph
    options: Mapping[str, str] = field(default_factory=dict)  # the user's, among `Backend.option_help`
    custom_operators: tuple[str, ...] = ()  # the names of those in the model
    taps: int = 0  # how many of the last outputs are inner tensors, which the judge has added
    tries_threads: bool = False  # the option `threads` is the import path's, and not the user's
    is_stateful: bool = False
    elements: int = 0  # of all its tensors, as a measure of an inference's work
    tick: Callable[[], None] | None = None  # restarts the timeout; the worker gives it

    @property
    def cache(self) -> str:
        """The folder for a path that `caches`. It exists."""
        return self.path + ".cache"


PortFacts = tuple[str, tuple[int, ...], int]  # a tensor's dtype, largest shape and bytes


class Session:
    """One loaded model. A stateful model is reset by loading it again."""

    # A private buffer that the runtime reads the model from, to be checked for changes.
    model_buffer: bytes | bytearray | None = None
    notes: tuple[str, ...] = ()  # facts for the report
    precision: str = ""  # one that `--precision` takes, if the runtime says that it computes in that
    device: str = ""  # the GPU and its driver, or another accelerator
    concurrent_runs: int = 0  # how many inferences it runs at once, if several

    # For the method checks of ExecuTorch programs; without one, its check is not run. The first two also
    # take the subgraph as their last argument, unless it is 0.
    # What the runtime says of the inputs, and of the outputs. A primitive is None.
    describe_method: Callable[..., tuple[list[PortFacts | None], list[PortFacts | None]]] | None = None
    # As `run`, given also a uint8 array or None for each output to be written to.
    run_into: Callable[..., list[NDArray[Any]]] | None = None
    # Gives the `run` of a new owner, after which this one must raise.
    hand_over: Callable[[], Callable[..., list[NDArray[Any]]]] | None = None

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        """Inputs and outputs are in the subgraph's order."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def take_facts(self, inner: Session) -> None:
        """For a session that wraps another."""
        for name in ("notes", "model_buffer", "precision", "device"):
            setattr(self, name, getattr(inner, name))


@dataclass(frozen=True)
class ImportPath:
    """One way for a model's constants to reach the runtime."""

    load: Callable[[Source], Session]  # any exception is a refusal of the model
    description: str
    # Python source that defines `load(path)` as a script backend does, for reproducers. It may use
    # `np`, `Path`, the reproducer's folder `HERE`, the backend's `OPTIONS`, and `DIM_ORDERS`, which has
    # each subgraph's `Port.dim_order` by input.
    script: str
    # Paths with the same name here must agree in every byte. Others are judged, as backends are.
    kernels: str = ""
    formats: tuple[str, ...] = ()  # if it exists for only some of the backend's
    layout: str = ""  # how the model is rewritten first; see formats/layouts.py
    copies: bool = False  # it needs the file no longer once it has loaded; gives the path `scrubbed`
    caches: bool = False  # it uses `Source.cache`; becomes the paths `cache-cold` and `cache-warm`
    is_default: bool = False  # it runs beside `copy` and `no-copy` when the user names no paths
    optimization: str = ""  # the optimiser's level, if not the usual one. "none" is tried when a load fails.
    environment: Mapping[str, str] = field(default_factory=dict)  # variables that its process starts with
    threads: int = 0  # its value for the option `threads`. If it `is_default`, the user's goes first.
    base: str = ""  # the path from which it differs only in its threads


@dataclass(frozen=True)
class Backend:
    """Its module must import without the runtime, which only the loaders import."""

    description: str
    formats: tuple[str, ...]  # best first; TFLite and Circle are repacked as each other when needed
    paths: Mapping[str, ImportPath]  # the first is the baseline
    module: str  # whose presence shows that the runtime is installed
    distribution: str  # whose version is reported
    is_default: bool = False  # used when the user names no backend
    runs_signatures: bool = False  # if not, it is handed one model for each signature
    # Layouts that its runtime no longer loads, each with the one to which such a model is converted.
    conversions: Mapping[str, str] = field(default_factory=dict)
    option_help: Mapping[str, str] = field(default_factory=dict)  # its options, by name or by glob
    # pip's arguments for an environment of its own, with `{}` for `==VERSION`. Default: `distribution`.
    install: tuple[str, ...] = ()
    default_version: str = ""  # installed when the user names none. Default: the newest
    keeps_state: bool = True  # if not, a stateful model is compared only on runs from its initial state
    static_shapes: bool = False  # cases whose inputs have other than the declared shapes are refused
    # Settings to try on a finding, as OPTION=VALUE. The finding names the first with which it passes, and
    # adds that setting's advice, if it has any.
    remedies: Mapping[str, str] = field(default_factory=dict)
    verifier: str = ""  # a regular expression for the refusals which say that the file is malformed
    install_advice: str = ""  # for when the runtime installs, and then does not import
    needs_gpu: bool = False  # it gets the software Vulkan driver too, if that is installed
    shares_module: bool = False  # with another distribution, so that the module proves nothing
    # It takes the option `threads`, which is 1 unless given. That gives the paths `default` and `threads`.
    has_threads: bool = False
    may_have_threads: bool = False  # it gets only the path `threads`, and refuses that if it has none
    is_thread_safe: bool = False  # several threads may run one session at once
    serial_because: str = ""  # why no two sessions can run at once. It then has no path `concurrent`.
    is_npm: bool = False  # `distribution` is an npm package, which runs as WebAssembly under Node
    # The backend whose runtime this is a build of, and whose catalogue it shares. Default: the one that its
    # name starts with, as in litert-web.
    runtime: str = ""
    version: str = ""  # if it states its own. Default: that of `distribution`
    operators: tuple[str, ...] = ()  # if it names those that it takes, a hunt tries no others
    dtypes: tuple[str, ...] = ()  # likewise
    hands_over_outputs: bool = False  # they stay as they are through later runs, and after the session's end
