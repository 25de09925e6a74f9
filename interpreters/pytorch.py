"""PyTorch, as the source of a conversion. It runs a .pt2 program, which is as trusted as any program."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.lanes.backend import Backend, ImportPath, Refusal, Session, Source

_WEIGHTED = re.compile(
    r"conv.*|linear|addmm|b?mm|matmul|einsum|embedding|lstm|gru|rnn.*|scaled_dot_product.*"
)
_MOVING = re.compile(
    r"(_unsafe_)?view|reshape|permute|transpose|t|(un)?flatten|(un)?squeeze|contiguous|clone|alias|detach"
    r"|dropout|expand|slice|select|getitem|to|type_as"
)
_CLAMPING = re.compile(r"relu6?|hardtanh|clamp.*|clip")
_FRAME = re.compile(r'File "([^"]*)", line (\d+)')
_WRAPPER = re.compile(r"^difftest_module\.?")


class _Stop(Exception):
    pass


def _is_training(node: Any) -> bool:
    """Whether it drops elements, or uses its batch's statistics in place of running ones."""
    parameters = getattr(getattr(node.target, "_schema", None), "arguments", ())
    given = {item.name: value for item, value in zip(parameters, node.args)} | dict(node.kwargs)  # noqa: B905
    trains = given.get("train", given.get("training", "dropout_p" in given)) is not False
    drops = any(given.get(name) for name in ("p", "dropout", "dropout_p"))
    return trains and (drops or given.get("running_mean") is not None)


class _Program(Session):
    def __init__(self, source: Source) -> None:
        import torch

        torch.set_num_threads(1)
        with open(source.path, "rb") as file:
            self._module = torch.export.load(file).module()
        self._torch, nodes = torch, list(self._module.graph.nodes)
        for node in filter(_is_training, nodes):
            raise Refusal(f"its node {node.name} is in training mode; export it after .eval()")
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        leaves = torch.utils._pytree.tree_leaves(nodes[-1].args)
        self._outputs = [item for item in leaves if isinstance(item, torch.fx.Node) and self._is_tensor(item)]
        varying = set(self._inputs)
        for node in nodes[:-1]:
            if varying.intersection(node.all_input_nodes) and "sym_" not in str(node.target):
                varying.add(node)
        self._numbers = {
            node: at for at, node in enumerate(nodes) if node in varying or node in self._outputs
        }

    def _is_tensor(self, node: Any) -> bool:
        return isinstance(node.meta.get("val"), self._torch.Tensor)

    def structure(self) -> tuple[dict[int, tuple[Any, ...]], list[Any], list[Any]]:
        """Returns the fields of each `conversion.source.Node`, and the inputs and outputs."""

        def port(node: Any) -> tuple[int, str, str, tuple[int, ...]]:
            value = node.meta["val"]
            sizes = tuple(size if isinstance(size, int) else -1 for size in value.shape)
            return self._numbers[node], node.name, str(value.dtype).removeprefix("torch."), sizes

        nodes = {number: self._facts(node) for node, number in self._numbers.items()}
        return (
            nodes,
            [port(node) for node in self._inputs if self._is_tensor(node)],
            list(map(port, self._outputs)),
        )

    def _facts(self, node: Any) -> tuple[Any, ...]:
        if node.op == "placeholder":
            return (node.name,)
        operator = str(getattr(node.target, "__name__", node.target)).partition(".")[0].removesuffix("_")
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        own = [frame for frame in frames if not re.search(r"[/\\](torch|difftest)[/\\]", frame[0])] or frames
        reads = tuple(self._numbers[item] for item in node.all_input_nodes if item in self._numbers)
        kinds = (bool(pattern.fullmatch(operator)) for pattern in (_WEIGHTED, _MOVING, _CLAMPING))
        name = _WRAPPER.sub("", modules[-1] if modules else "") or node.name
        return node.name, operator, name, self._numbers[node], reads, *kinds, ":".join(own[-1]) if own else ""

    def trace(
        self, inputs: Sequence[NDArray[Any]], substitutes: Mapping[int, NDArray[Any]], until: int | None
    ) -> dict[int, NDArray[Any]]:
        """See `conversion.source.Source.run`."""
        torch, values, given = self._torch, {}, iter(inputs)
        interpreter = torch.fx.Interpreter(self._module)
        run_node = interpreter.run_node

        def traced(node: Any) -> Any:
            result, number = run_node(node), self._numbers.get(node)
            if number is not None and torch.is_tensor(result):
                wide = result.float() if result.dtype == torch.bfloat16 else result
                values[number] = np.array(wide.numpy())  # a copy, since a later operator may work in place
                if (
                    number in substitutes
                    and result.is_floating_point()
                    and substitutes[number].size == result.numel()
                ):
                    other = np.array(substitutes[number], np.float64).reshape(result.shape)
                    result = torch.empty_like(result).copy_(torch.from_numpy(other))  # with its strides
            if number is not None and number == until:
                raise _Stop
            return result

        interpreter.run_node = traced
        arguments = [
            torch.from_numpy(np.array(next(given))) if self._is_tensor(node) else node.meta.get("val")
            for node in self._inputs
        ]
        buffers = {name: value.clone() for name, value in self._module.named_buffers()}
        try:
            with torch.no_grad():
                interpreter.run(*arguments, enable_io_processing=False)
        except _Stop:
            pass
        finally:
            for name, value in self._module.named_buffers():  # each run starts from the saved state
                value.copy_(buffers[name])
        return values

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        values = self.trace(inputs, {}, None)
        return [values[self._numbers[node]] for node in self._outputs]


TORCH = Backend(
    "PyTorch, for a program that --against names",
    formats=("pt2",),
    paths={"against": ImportPath(_Program, "PyTorch loads the program", script="")},
    module="torch",
    distribution="torch",
)
