"""Registers operators with torch.library: kernel, fake and gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .arguments import require_same_device

Function = Callable[..., Any]
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _refuse_tangents(name: str, tensors: list[Tensor]) -> None:
    """torch.library would drop them in silence."""
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError(f"{name} does not support forward-mode differentiation")


def _needs_dispatcher(tensors: list[Tensor]) -> bool:
    """Whether torch would do anything with this call but hand it to the kernel."""
    try:
        for x in tensors:
            # Meta and lazily zero tensors have no address; nor, harmlessly, do empty ones.
            if type(x) not in _PLAIN_TYPES or x.is_neg() or not x.data_ptr():
                return True
    except RuntimeError:
        return True  # it has no storage
    if not (tensors[0].is_cuda or tensors[0].is_cpu):
        return True
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch._C._autograd._profiler_enabled()
    )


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

        # A list of tensors is for constants that lie where the other tensors do.
        kinds = [str(argument.type) for argument in operator._schema.arguments]
        positions = [i for i, kind in enumerate(kinds) if kind in ("Tensor", "Optional[Tensor]")]

        def forward(ctx: Any, *arguments: Any) -> Any:
            output = kernel(*arguments)
            setup(ctx, arguments, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient)}
        function: Any = type(name, (torch.autograd.Function,), methods)
        # `Function.apply` adds only what torch.func needs, and those calls go to the dispatcher.
        apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]

        # The dispatcher and its autograd wrapper cost more than a small kernel takes, so plain
        # eager calls go round them.
        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling():
                return operator(*arguments)
            tensors = [arguments[i] for i in positions if arguments[i] is not None]
            if forward_ad._current_level >= 0:
                _refuse_tangents(qualified, tensors)
            if _needs_dispatcher(tensors):
                return operator(*arguments)
            if torch.is_grad_enabled():
                for tensor in tensors:
                    if tensor.requires_grad:
                        return apply(*arguments)
            return kernel(*arguments)

        return call
