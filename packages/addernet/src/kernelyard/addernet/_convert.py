"""Turning a convolutional network into an adder network."""

import copy
import re
import warnings
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Any

from torch import fx, nn

from ._layers import Adder1d, Adder2d, AdderLinear, Trainable
from ._surgery import listed, modules_outside, replaced

_ADDERS: dict[type, type[Trainable]] = {nn.Conv1d: Adder1d, nn.Conv2d: Adder2d}
_OPTIONS = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "padding_mode",
)
# By a module's class or a function's name: what removes an adder's offset, and what hands it on.
_NORMALISES = re.compile(r"(batch|group|instance|layer)_?norm", re.IGNORECASE)
_PASSES = re.compile(
    r".*(pool|dropout|flatten|shuffle).*|identity|upsample|interpolate|i?add_?|cat|concat|mean"
    r"|view|reshape|permute|transpose|movedim|contiguous|(un)?squeeze|getitem|float|to",
    re.IGNORECASE,
)


def _adder_for(layer: Any, eta: float | None) -> Trainable:
    if isinstance(layer, nn.Linear):
        kind, names = AdderLinear, ["in_features", "out_features"]
    else:
        kind, names = _ADDERS[type(layer)], list(_OPTIONS)  # type: ignore[assignment]
    adder = kind(
        **{name: getattr(layer, name) for name in names}, bias=layer.bias is not None,
        device=layer.weight.device, dtype=layer.weight.dtype, eta=eta,
    )  # fmt: skip
    return adder.train(layer.training)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        own = isinstance(m, Trainable) or bool(_NORMALISES.search(type(m).__name__))
        return own or super().is_leaf_module(m, module_qualified_name)


def _followers(model: nn.Module) -> dict[Any, tuple[Any, list[Any]]]:
    """For each step of the model, its module or name and the steps that take its result."""
    try:
        graph = _Tracer().trace(copy.copy(model))  # tracing leaves attributes behind
    except Exception:  # whatever the model's own code makes of symbolic inputs
        leaves = [m for m in model.modules() if not any(True for _ in m.children())]
        return {m: (m, [n] * (n is not None)) for m, n in pairwise([*leaves, None])}

    def doer(node: Any) -> Any:
        if node.op == "call_module":
            return model.get_submodule(node.target)
        return getattr(node.target, "__name__", node.target)

    return {node: (doer(node), list(node.users)) for node in graph.nodes}


def _unnormalised(model: nn.Module, layers: Collection[nn.Module]) -> set[nn.Module]:
    steps = _followers(model)

    def reaches_norm(start: Any) -> bool:
        waiting, seen = list(steps[start][1]), set()
        while waiting:
            doer, following = steps[step := waiting.pop()]
            name = doer if isinstance(doer, str) else type(doer).__name__
            if _NORMALISES.search(name):
                return True
            if step not in seen and _PASSES.fullmatch(name):
                waiting += following
            seen.add(step)
        return False

    bare = {doer for step, (doer, _) in steps.items() if doer in layers and not reaches_norm(step)}
    return bare | ({model} if model in layers else set())


def convert(
    model: nn.Module,
    *,
    skip: str | Iterable[str] = (),
    linear: bool = False,
    eta: float | None = 0.2,
) -> nn.Module:
    """Swaps each `Conv1d` and `Conv2d` for an adder of its shape, in place, and returns the model.

    The adders start from random weights, since a convolution's mean nothing to them. It warns of
    those that no normalisation follows, which it finds by tracing the model or, if that fails,
    from the order of its modules.

    Args:
        skip: names of modules to leave, with all inside them. The paper keeps the first and last.
        linear: whether `Linear` layers are swapped too.
    """
    names = modules_outside(model, skip)
    kinds = (*_ADDERS, *[nn.Linear] * linear)
    # Attention reads its projections' weights without calling them.
    attending = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
    inlined = {m for owner in names if isinstance(owner, attending) for m in owner.modules()}
    adders = {m: _adder_for(m, eta) for m in names if type(m) in kinds and m not in inlined}
    transposed = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
    similar = (nn.Conv1d, nn.Conv2d, nn.Conv3d, *transposed, *kinds)
    if left := [name for m, name in names.items() if isinstance(m, similar) and m not in adders]:
        warnings.warn(f"no adder can stand in for {listed(left)}; left as before", stacklevel=2)
    model = replaced(model, adders)
    bare = _unnormalised(model, set(adders.values()))
    if bare:
        warnings.warn(
            f"no normalisation follows {listed(names[m] for m in adders if adders[m] in bare)}. An"
            " adder layer does not train without one: add one, or name the layer in `skip`",
            stacklevel=2,
        )
    return model
