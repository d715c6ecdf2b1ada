"""Replacing layers inside a model."""

from collections.abc import Iterable, Mapping

from torch import nn

from ._runtime import require_iterable


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")


def modules_outside(model: nn.Module, skip: str | Iterable[str]) -> dict[nn.Module, str]:
    """Maps each of the model's modules to its name, except those in `skip` and all inside them."""
    require_module(model)
    require_iterable("skip", skip, "a module's name, or several")
    skipped: set[nn.Module] = set()
    for name in [skip] if isinstance(skip, str) else skip:
        try:
            skipped.update(model.get_submodule(name).modules())
        except AttributeError:
            raise ValueError(f"skip: the model has no module named {name!r}") from None
    return {layer: name for name, layer in model.named_modules() if layer not in skipped}


def replaced(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """Swaps modules in place, under every name that they have.

    Returns the model, or its replacement if it is itself one of the modules to swap.
    """
    for parent in list(model.modules()):
        # `named_children` would give a module that has two names only once.
        for name, child in parent._modules.items():
            if child is not None and child in replacements:
                parent._modules[name] = replacements[child]
    return replacements.get(model, model)


def listed(names: Iterable[str]) -> str:
    """Modules' names for a message. The model's own name is empty."""
    return ", ".join(name or "the model" for name in names)
