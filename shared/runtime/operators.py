"""Registers operators with torch.library: kernel, fake and gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .arguments import require_same_device

Function = Callable[..., Any]


def _wants_gradient(arguments: tuple[object, ...]) -> bool:
    if forward_ad._current_level >= 0:  # so that forward mode raises rather than drops tangents
        return True
    if torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                return True
    return False


def _save_nothing(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """The set-up of an operator that has no gradient."""


class Operators:
    """The operators of one plugin, in `torch.ops.<namespace>`."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._library: Any = torch.library.Library(namespace, "DEF")

    def define(
        self,
        schema: str,
        *,
        kernel: Function,
        fake: Function,
        setup: Function = _save_nothing,
        backward: Function | None = None,
    ) -> Function:
        """Registers an operator and returns the cheapest correct way to call it.

        `setup(ctx, inputs, output)` and `backward(ctx, *gradients)` are as for
        `torch.library.register_autograd`. Without them, differentiating the operator raises.
        """
        name = schema[: schema.index("(")]
        qualified = f"{self._namespace}::{name}"
        self._library.define(schema)
        operator = getattr(getattr(torch.ops, self._namespace), name).default
        names = [argument.name for argument in operator._schema.arguments]

        def checked_fake(*arguments: Any) -> Any:
            # One meta tensor among real ones lands here, and would return uninitialised memory.
            require_same_device(**dict(zip(names, arguments, strict=True)))
            return fake(*arguments)

        def refuse(ctx: Any, *gradients: Tensor) -> None:
            raise RuntimeError(
                f"{qualified} has no gradient"
                + (", so second derivatives are not available" if "backward" in name else "")
            )

        gradient = backward or refuse
        for key in ("CPU", "CUDA"):
            self._library.impl(name, kernel, key)
        torch.library.register_fake(qualified, checked_fake, lib=self._library)
        torch.library.register_autograd(qualified, gradient, setup_context=setup, lib=self._library)

        def call_kernel(*arguments: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator(*arguments)

        def forward(ctx: Any, *arguments: Any) -> Any:
            output = call_kernel(*arguments)
            setup(ctx, arguments, output)
            return output

        # Eagerly, this costs a third of the registered gradient, which tracing still needs.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient)}
        eager: Any = type(name, (torch.autograd.Function,), methods)

        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return operator(*arguments)
            if _wants_gradient(arguments):
                return eager.apply(*arguments)
            return call_kernel(*arguments)

        return call
