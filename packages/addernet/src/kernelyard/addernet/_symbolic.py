"""What `torch.fx` records for our functions and layers, whose checks it cannot trace through."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.fx import Proxy

from ._runtime import only_runs_forward


def recorded(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """One node that calls the function. An argument is a proxy."""
    proxy = next(each for each in arguments if isinstance(each, Proxy))
    return proxy.tracer.create_proxy("call_function", function, arguments, options)


def recorded_layer(layer: nn.Module, forward: Callable[..., Any], input: Proxy) -> Any:
    """One node that calls the layer, as `torch.nn`'s layers get, or None if that cannot be.

    The tracer has already entered the layer. So a node that called it would run its hooks, or a
    subclass's additions to `forward`, a second time.
    """
    tracer: Any = input.tracer
    is_submodule = getattr(tracer, "root", layer) is not layer
    if not (is_submodule and type(layer).forward is forward and only_runs_forward(layer)):
        return None
    return tracer.create_proxy("call_module", tracer.path_of_module(layer), (input,), {})
