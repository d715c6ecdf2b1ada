"""The modules that hold other modules, or only mark them as sparse."""

from collections import OrderedDict
from typing import Any

from torch import nn

from ._tensor import SparseConvTensor


class SparseModule(nn.Module):
    """The base of the modules that take a whole `SparseConvTensor`, and not just its features."""

    def __init__(self, name: Any = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: Any) -> bool:
    return isinstance(module, SparseModule)


class Identity(SparseModule):
    def forward(self, input: Any) -> Any:
        return input


class SparseSequential(SparseModule, nn.Sequential):
    """Calls its modules in turn. Those that are not sparse get only the features."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        listed = args[0].items() if is_named else ((None, module) for module in args)
        for name, module in [*listed, *kwargs.items()]:
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module: expected a torch.nn.Module, got {type(module).__name__}")
        if not isinstance(name, str | None):
            raise TypeError(f"name: expected a string, got {type(name).__name__}")
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"name: there is already a module called {name!r}")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices):  # a batch norm would refuse no points
                input = input.replace_feature(module(input.features))
        return input
