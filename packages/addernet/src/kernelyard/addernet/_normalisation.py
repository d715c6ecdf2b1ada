"""Finding the adder layers of a model that no normalisation follows.

An adder's outputs are all negative and far from zero, so it trains only if they are normalised.
"""

import copy
import re
from collections.abc import Collection, Hashable
from typing import NamedTuple

from torch import fx, nn

from ._layers import Trainable

# Both match the name of a module's class or of a function.
_NORMALISES = re.compile(r"(batch|group|instance|layer)_?norm", re.IGNORECASE)
# These only move or average values, so a normalisation after them serves as well.
_PASSES_THROUGH = re.compile(
    r".*(pool|dropout|flatten|shuffle).*|identity|upsample|interpolate|i?add_?|cat|concat|mean"
    r"|view|reshape|permute|transpose|movedim|contiguous|(un)?squeeze|getitem|float|to",
    re.IGNORECASE,
)


class _Node(NamedTuple):
    operation: nn.Module | str  # a module, or the name of a function or a method
    users: list[Hashable]  # the keys of the nodes that take its result


_Graph = dict[Hashable, _Node]


class _Tracer(fx.Tracer):
    """Keeps adders and users' own normalisations as single nodes."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if isinstance(m, Trainable) or _NORMALISES.search(type(m).__name__):
            return True
        return super().is_leaf_module(m, module_qualified_name)


def _chain_of_leaves(model: nn.Module) -> _Graph:
    """A guess at the graph: each innermost module feeds the one that was registered next."""
    leaves = [module for module in model.modules() if not list(module.children())]
    return {leaf: _Node(leaf, [*leaves[n + 1 : n + 2]]) for n, leaf in enumerate(leaves)}


def _graph_of(model: nn.Module) -> _Graph:
    try:
        traced = _Tracer().trace(copy.copy(model))  # a copy, as tracing leaves attributes behind
    except Exception:  # whatever the model's own code makes of symbolic inputs
        return _chain_of_leaves(model)

    def operation_of(node: fx.Node) -> nn.Module | str:
        if node.op == "call_module":
            return model.get_submodule(str(node.target))
        return getattr(node.target, "__name__", str(node.target))

    return {node: _Node(operation_of(node), list(node.users)) for node in traced.nodes}


def _reaches_normalisation(graph: _Graph, start: _Node) -> bool:
    waiting, seen = list(start.users), set()
    while waiting:
        key = waiting.pop()
        operation, users = graph[key]
        name = operation if isinstance(operation, str) else type(operation).__name__
        if _NORMALISES.search(name):
            return True
        if key not in seen and _PASSES_THROUGH.fullmatch(name):
            waiting += users
        seen.add(key)
    return False


def unnormalised_layers(model: nn.Module, layers: Collection[nn.Module]) -> set[nn.Module]:
    """Those of the model's `layers` that have a call whose result reaches no normalisation."""
    if model in layers:
        return {model}
    graph = _graph_of(model)
    return {
        node.operation
        for node in graph.values()
        if isinstance(node.operation, nn.Module)
        and node.operation in layers
        and not _reaches_normalisation(graph, node)
    }
