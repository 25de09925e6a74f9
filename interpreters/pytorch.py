"""PyTorch, as the source of a conversion. It runs a .pt2 program, which is as trusted as any program."""

from __future__ import annotations

import pickle
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source

Array = NDArray[Any]
Port = tuple[int, str, str, tuple[int, ...]]  # its node, name, dtype and sizes
Structure = tuple[dict[int, dict[str, Any]], list[Port], list[Port], dict[int, float]]

_EAGER = b"difftest eager module 1\n"  # begins what `conversion.exporting` saves in place of a program
_WEIGHTED = re.compile(
    r"conv.*|linear|addmm|b?mm|matmul|einsum|embedding|lstm|gru|rnn.*|scaled_dot_product.*"
)
_MOVING = re.compile(
    r"(_unsafe_)?view|reshape|permute|transpose|t|(un)?flatten|(un)?squeeze|contiguous|clone|alias|detach"
    r"|dropout|expand|slice|select|getitem|to|type_as"
)
_CLAMPING = re.compile(r"relu6?|hardtanh|clamp.*|clip")
_ACCUMULATING = re.compile(r"(scatter|index)_(add|reduce)")
_ROUNDOFFS = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
_FRAME = re.compile(r'File "([^"]*)", line (\d+)')
_WRAPPER = re.compile(r"^difftest_module\.?")


def _arguments(node: Any) -> list[tuple[Any, Any]]:
    """Returns each parameter of its schema that is given, with the value."""
    parameters = getattr(getattr(node.target, "_schema", None), "arguments", ())
    named = [(item, node.kwargs[item.name]) for item in parameters if item.name in node.kwargs]
    return [*zip(parameters, node.args), *named]  # noqa: B905


def _is_training(node: Any) -> bool:
    """Whether it drops elements, or uses its batch's statistics in place of running ones."""
    given = {item.name: value for item, value in _arguments(node)}
    trains = given.get("train", given.get("training", "dropout_p" in given)) is not False
    drops = any(given.get(name) for name in ("p", "dropout", "dropout_p"))
    return trains and (drops or given.get("running_mean") is not None)


def _written(node: Any) -> list[Any]:
    """Returns the operands that it changes in place."""
    return [value for item, value in _arguments(node) if item.alias_info and item.alias_info.is_write]


def _is_private(node: Any) -> bool:
    """Whether only one operator can see its result, so that changing that in place shows nowhere else."""
    schema = getattr(getattr(node, "target", None), "_schema", None)
    if schema is None or len(node.users) > 1:
        return False
    return not any(item.alias_info for item in schema.returns) or bool(_written(node))


def _as_array(tensor: Any) -> Array:
    is_exotic = tensor.is_floating_point() and _dtype(tensor) not in ("float16", "float32", "float64")
    return np.array((tensor.float() if is_exotic else tensor).detach().numpy(), order="C")


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class _Program(Session):
    """Runs a program node by node. No node changes a tensor that another one reads."""

    def __init__(self, program: Any) -> None:
        self._torch = torch = sys.modules["torch"]
        module = program.module()
        for node in filter(_is_training, module.graph.nodes):
            raise Refusal(f"its node {node.name} is in training mode; export it after .eval()")
        if not all(_is_private(item) for node in module.graph.nodes for item in _written(node)):
            module = program.run_decompositions({}).module()
        self._interpreter, self._nodes = torch.fx.Interpreter(module), list(module.graph.nodes)
        self._inputs = [node for node in self._nodes if node.op == "placeholder"]
        leaves = torch.utils._pytree.tree_leaves(self._nodes[-1].args)
        self._outputs = [item for item in leaves if isinstance(item, torch.fx.Node) and self._is_tensor(item)]
        # What is left of writing in place only updates the buffers, and each run starts from the saved ones.
        self._steps = [node for node in self._nodes[:-1] if all(map(_is_private, _written(node)))]
        self._varying = set(filter(self._is_tensor, self._inputs))
        for node in self._steps:
            if self._varying.intersection(node.all_input_nodes) and "sym_" not in str(node.target):
                self._varying.add(node)
        own = (node for node in self._steps if node in self._varying or node in self._outputs)
        tensors = set(filter(self._is_tensor, own))
        self._numbers = {node: at for at, node in enumerate(self._nodes) if node in tensors}
        self._fixed: dict[Any, Any] = {}  # the sizes and constants of the last run

    def _is_tensor(self, node: Any) -> bool:
        return isinstance(node.meta.get("val"), self._torch.Tensor)

    def _reads(self, node: Any) -> list[Any]:
        """Returns the tensors that it needs. A node that gives several, or a number, is looked through."""
        own = (item for item in node.all_input_nodes if item in self._varying)
        found = (read for item in own for read in ([item] if item in self._numbers else self._reads(item)))
        return list(dict.fromkeys(found))

    def structure(self) -> Structure:
        """Returns the fields of each `conversion.flow.Node`, the ports, and the roundoffs of the halves."""

        def port(node: Any) -> Port:
            sizes = tuple(size if isinstance(size, int) else -1 for size in node.meta["val"].shape)
            return self._numbers[node], node.name, _dtype(node.meta["val"]), sizes

        dtypes = {number: _dtype(node.meta["val"]) for node, number in self._numbers.items()}
        return (
            {number: self._facts(node) for node, number in self._numbers.items()},
            [port(node) for node in self._inputs if node in self._numbers],
            list(map(port, self._outputs)),
            {number: _ROUNDOFFS[dtype] for number, dtype in dtypes.items() if dtype in _ROUNDOFFS},
        )

    def _facts(self, node: Any) -> dict[str, Any]:
        if node.op == "placeholder":
            return {"tensor": node.name}
        works = next(
            (at for at in node.all_input_nodes if at in self._varying and at not in self._numbers), node
        )
        target = works.target if "getitem" in str(node.target) else node.target
        operator = str(getattr(target, "__name__", target)).partition(".")[0].removesuffix("_")
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        own = [frame for frame in frames if not re.search(r"[/\\](torch|difftest)[/\\]", frame[0])] or frames
        given = {item.name: value for item, value in _arguments(node)}
        return {
            "tensor": node.name,
            "operator": operator,
            "name": _WRAPPER.sub("", modules[-1] if modules else "") or node.name,
            "number": self._numbers[node],
            "reads": tuple(self._numbers[item] for item in self._reads(node)),
            "has_weights": bool(_WEIGHTED.fullmatch(operator)),
            "moves": bool(_MOVING.fullmatch(operator)),
            "clamps": bool(_CLAMPING.fullmatch(operator)),
            "accumulates": bool(_ACCUMULATING.fullmatch(operator)) or given.get("accumulate") is True,
            "line": ":".join(own[-1]) if own else "",
        }

    def _fed(self, node: Any, value: Array) -> Any:
        return self._torch.from_numpy(np.array(value)).to(node.meta["val"].dtype)

    def _step(self, node: Any, values: dict[Any, Any]) -> Any:
        for item in node.all_input_nodes:
            if item not in values:
                values[item] = self._fixed[item] if item in self._fixed else self._step(item, values)
        self._interpreter.env = values
        with self._torch.no_grad():
            return self._interpreter.run_node(node)

    def trace(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """Returns every tensor that depends on the inputs."""
        given, found, values = iter(inputs), {}, dict[Any, Any]()
        for node in self._steps:
            if node.op != "placeholder":
                # A copy, since the operator may change it, and a constant is kept.
                copies = {item: values[item].clone() for item in _written(node)}
                values[node] = self._step(node, values | copies if copies else values)
            else:
                values[node] = self._fed(node, next(given)) if node in self._numbers else node.meta.get("val")
            if node in self._numbers:
                found[self._numbers[node]] = _as_array(values[node])
        self._fixed = {node: value for node, value in values.items() if node not in self._varying}
        self._interpreter.env = {}
        return found

    def compute(self, number: int, operands: Mapping[int, Array], constants: Mapping[int, Array]) -> Array:
        """Runs one node. `constants` replace its operands, by their position."""
        node = self._nodes[number]
        values = {self._nodes[read]: self._fed(self._nodes[read], value) for read, value in operands.items()}
        values |= {item: self._fixed[item].clone() for item in _written(node) if item in self._fixed}
        for slot, value in constants.items():
            item = node.all_input_nodes[slot]
            values[item] = self._torch.from_numpy(np.array(value)).to(self._fixed[item].dtype)
        return _as_array(self._step(node, values))

    def constants(self, number: int) -> dict[int, Array]:
        values = enumerate(map(self._fixed.get, self._nodes[number].all_input_nodes))
        tensors = ((slot, value) for slot, value in values if self._torch.is_tensor(value))
        return {
            slot: _as_array(value)
            for slot, value in tensors
            if value is not None and value.is_floating_point()
        }

    def run(self, inputs: list[Array], subgraph: int = 0) -> list[Array]:
        values = self.trace(inputs)
        return [values[self._numbers[node]] for node in self._outputs]


class _Eager(Session):
    """A module that cannot be traced. Its only nodes are its inputs and its outputs."""

    def __init__(self, module: Any, inputs: list[Port], outputs: list[Port]) -> None:
        self._module, self._inputs, self._outputs = module, inputs, outputs
        self._buffers = {name: value.clone() for name, value in module.named_buffers()}

    def structure(self) -> Structure:
        reads = tuple(number for number, *_ in self._inputs)
        nodes: dict[int, dict[str, Any]] = {number: {"tensor": name} for number, name, *_ in self._inputs}
        for number, name, *_ in self._outputs:
            nodes[number] = {"tensor": name, "operator": "model", "name": name, "reads": reads}
        halves = {number: _ROUNDOFFS[dtype] for number, _, dtype, _ in self._outputs if dtype in _ROUNDOFFS}
        return nodes, self._inputs, self._outputs, halves

    def trace(self, inputs: Sequence[Array]) -> dict[int, Array]:
        numbers = (number for number, *_ in (*self._inputs, *self._outputs))
        return dict(zip(numbers, [*inputs, *self.run(list(inputs))], strict=True))

    def run(self, inputs: list[Array], subgraph: int = 0) -> list[Array]:
        torch = sys.modules["torch"]
        with torch.no_grad():
            for name, value in self._module.named_buffers():  # each run starts from the saved state
                value.copy_(self._buffers.get(name, value))
            return list(
                map(_as_array, self._module(*(torch.from_numpy(np.array(value)) for value in inputs)))
            )


def _load(source: Source) -> Session:
    import torch

    torch.set_num_threads(1)
    with open(source.path, "rb") as file:
        if file.read(len(_EAGER)) == _EAGER:
            sys.path += pickle.load(file)  # the caller's, which has the module's own classes
            return _Eager(*pickle.load(file))
        file.seek(0)
        return _Program(torch.export.load(file))


TORCH = Backend(
    "PyTorch, for a program that --against names",
    formats=("pt2",),
    paths={"against": ImportPath(_load, "PyTorch loads the program", script="")},
    module="torch",
    distribution="torch",
)
