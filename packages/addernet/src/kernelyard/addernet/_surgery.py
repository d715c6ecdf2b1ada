"""Replacing layers inside a model."""

from collections.abc import Iterable, Mapping

from torch import nn


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")


def modules_outside(model: nn.Module, skip: str | Iterable[str]) -> dict[nn.Module, str]:
    """With their names, less the named modules and all inside those."""
    require_module(model)
    skipped: set[nn.Module] = set()
    for name in [skip] if isinstance(skip, str) else skip:
        try:
            skipped.update(model.get_submodule(name).modules())
        except AttributeError:
            raise ValueError(f"skip: the model has no module named {name!r}") from None
    return {layer: name for name, layer in model.named_modules() if layer not in skipped}


def replaced(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """In place, and under every name that a layer has."""
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child is not None and child in replacements:
                parent._modules[name] = replacements[child]
    return replacements.get(model, model)


def listed(names: Iterable[str]) -> str:
    return ", ".join(name or "the model" for name in names)
