"""Finding out what becomes of each layer's result, before the layer is swapped for an adder.

An adder's outputs are all negative and far from zero, so it trains only if they are normalised
before anything else uses them.
"""

import copy
import re
from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import Any

from torch import fx, nn

# These match the name of a function, or of a module's class or one of its bases.
_NORMALISES = re.compile(r"(batch|group|instance|layer)_?norm", re.IGNORECASE)
_HAS_FIXED_STATISTICS = re.compile("frozen", re.IGNORECASE)
# These only move, add or average values, so a normalisation after them serves as well.
_PASSES_THROUGH = re.compile(
    r".*(pool|flatten|shuffle).*|identity|upsample|interpolate|i?(add|sub)_?|cat|concat(enate)?"
    r"|stack|split|chunk|mean|sum|view(_as)?|reshape|permute|transpose|movedim|contiguous|clone"
    r"|(un)?squeeze|expand|getitem|float|to|type_as",
    re.IGNORECASE,
)
_READS_NO_VALUES = re.compile(r"size|dim|numel|len|new_(empty|full|ones|zeros)")
_PROPERTIES = ("shape", "dtype", "device", "ndim")


class Fate(IntEnum):
    """What becomes of a layer's result. Of several calls or uses, the largest counts."""

    NORMALISED = 0
    UNKNOWN = 1  # it leaves the part of the model that could be traced
    UNNORMALISED = 2
    BYPASSED = 3  # the model computes with the layer's weight itself


def _names_of(operation: nn.Module | str) -> list[str]:
    if isinstance(operation, str):
        return [operation]
    return [kind.__name__ for kind in type(operation).__mro__]


def _is_named_as_normalisation(operation: nn.Module | str) -> bool:
    """A block such as `ConvBatchNorm` has such a name too, but does more than normalise."""
    inner = [] if isinstance(operation, str) else operation.modules()
    if any(isinstance(module, (nn.Conv1d, nn.Conv2d, nn.Linear)) for module in inner):
        return False
    return any(map(_NORMALISES.search, _names_of(operation)))


def _normalises(operation: nn.Module | str) -> bool:
    is_frozen = any(map(_HAS_FIXED_STATISTICS.search, _names_of(operation)))
    return _is_named_as_normalisation(operation) and not is_frozen


class _Tracer(fx.Tracer):
    """Keeps normalisations as single nodes, and the kinds of module that have failed to trace."""

    def __init__(self, opaque: Collection[type]) -> None:
        super().__init__()
        self.opaque = opaque
        self.failed: nn.Module | None = None  # the innermost module that raised

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if type(m) in self.opaque or _is_named_as_normalisation(m):
            return True
        return super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, *rest: Any) -> Any:
        try:
            return super().call_module(m, *rest)
        except Exception:
            self.failed = m if self.failed is None else self.failed
            raise


def _graph_of(root: nn.Module, opaque: set[type]) -> fx.Graph | None:
    """Adds each kind of module that cannot be traced to `opaque`, and tries again without it."""
    while type(root) not in opaque:
        tracer = _Tracer(opaque)
        try:
            return tracer.trace(root)
        except Exception:  # whatever the model's own code makes of symbolic inputs
            if tracer.failed is None or type(tracer.failed) in opaque:
                break
            opaque.add(type(tracer.failed))
    return None


class _Trace:
    """The graph of a model, or of a part whose caller could not be traced."""

    def __init__(self, root: nn.Module, graph: fx.Graph, opaque: set[type], is_whole: bool) -> None:
        self.root, self.graph, self.opaque, self.is_whole = root, graph, opaque, is_whole

    def fates(self) -> Iterator[tuple[nn.Module, Fate]]:
        for node in self.graph.nodes:
            if node.op == "call_module":
                yield self.root.get_submodule(node.target), self._fate_of(node)
            elif node.op == "get_attr" and not all(map(self._reads_no_values, node.users)):
                owner, _, name = node.target.rpartition(".")
                if name == "weight":
                    yield self.root.get_submodule(owner), Fate.BYPASSED

    def _operation(self, node: fx.Node) -> nn.Module | str:
        if node.op == "call_module":
            return self.root.get_submodule(str(node.target))
        return getattr(node.target, "__name__", str(node.target))

    def _reads_no_values(self, node: fx.Node) -> bool:
        if node.target is getattr:
            return node.args[1] in _PROPERTIES
        return node.op != "call_module" and bool(_READS_NO_VALUES.fullmatch(self._name(node)))

    def _name(self, node: fx.Node) -> str:
        return _names_of(self._operation(node))[0]

    def _passes_through(self, node: fx.Node) -> bool:
        operation, name = self._operation(node), self._name(node).lower()
        if "dropout" in name:  # zeros among values that lie far from zero would drown them
            return bool(getattr(operation, "p", node.kwargs.get("p")) == 0)
        if name in ("mul", "truediv"):  # by a constant or a parameter
            return sum(source.op != "get_attr" for source in node.all_input_nodes) == 1
        return bool(_PASSES_THROUGH.fullmatch(name))

    def _fate_of(self, call: fx.Node) -> Fate:
        fate, waiting, seen = Fate.NORMALISED, list(call.users), set(call.users)
        while waiting:
            node = waiting.pop()
            operation = self._operation(node)
            if node.op == "output":
                fate = max(fate, Fate.UNNORMALISED if self.is_whole else Fate.UNKNOWN)
            elif _normalises(operation) or self._reads_no_values(node):
                continue
            elif type(operation) in self.opaque:
                fate = max(fate, Fate.UNKNOWN)
            elif self._passes_through(node):
                waiting += [user for user in node.users if user not in seen]
                seen.update(node.users)
            else:
                return Fate.UNNORMALISED
        return fate


def _traced_fates(
    root: nn.Module, opaque: set[type], is_whole: bool
) -> Iterator[tuple[nn.Module, Fate]]:
    """Traces as much as it can. Of a module that cannot be traced, it traces each child."""
    if not any(True for _ in root.children()):
        return
    graph = _graph_of(root, opaque)
    untraced = [root]
    if graph is not None:
        yield from _Trace(root, graph, opaque, is_whole).fates()
        called = (root.get_submodule(n.target) for n in graph.nodes if n.op == "call_module")
        untraced = [module for module in dict.fromkeys(called) if type(module) in opaque]
    for module in untraced:
        for child in module.children():
            yield from _traced_fates(child, opaque, is_whole=False)


def fates_of(model: nn.Module, layers: Collection[nn.Module]) -> dict[nn.Module, Fate]:
    """What becomes of each of the layers' results while the model trains."""
    # Tracing runs the model's own code, which may change it. So a copy is traced, which shares only
    # the parameters.
    copies: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters()}
    found: dict[nn.Module, Fate] = {}
    try:
        stand_in = copy.deepcopy(model, copies).train()
    except Exception:  # a model may hold anything, such as a lock
        return dict.fromkeys(layers, Fate.UNKNOWN)
    for module, fate in _traced_fates(stand_in, set(), is_whole=True):
        found[module] = max(fate, found.get(module, fate))
    return {layer: found.get(copies.get(id(layer), layer), Fate.UNKNOWN) for layer in layers}


def registered_before_normalisation(model: nn.Module) -> set[nn.Module]:
    """A guess for where tracing fails: the modules that have a normalisation as their next one."""
    found, previous = set(), None
    for module in model.modules():
        if _normalises(module) and previous is not None:
            found.add(previous)
        is_leaf = not any(True for _ in module.children())
        if _normalises(module) or (
            is_leaf and not _PASSES_THROUGH.fullmatch(type(module).__name__)
        ):
            previous = module
    return found
