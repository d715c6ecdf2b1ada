"""The adaptive learning rate, applied once to the finished gradient."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ._layers import Trainable
from ._ops.gradients import LEAST_NORM
from ._runtime import float64_norms, multiply_each
from ._surgery import require_module


class StepRescaler:
    """Moves the rescaling of adder weights' gradients from each backward pass to the step.

    It then follows gradient accumulation, DDP's averaging and a GradScaler's unscaling, so that a
    step does not depend on how its batch was split or its loss scaled.

    Given an optimizer, it takes over that optimizer's adder layers and acts inside each `step()`.
    Without one it takes all of the model's, and you call `rescale()`: before clipping, say.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> None:
        require_module(model)
        if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(f"optimizer: expected an Optimizer, got {type(optimizer).__name__}")
        groups = optimizer.param_groups if optimizer else []
        stepped = {id(parameter) for group in groups for parameter in group["params"]}
        self._layers: list[Trainable] = []
        for name, layer in model.named_modules():
            if not isinstance(layer, Trainable) or layer.eta is None:
                continue
            weight = layer._operands()[0]
            if not isinstance(weight, nn.Parameter):
                raise ValueError(f"model: the weight of {name!r} is pruned or parametrised")
            if optimizer is None or id(weight) in stepped:
                self._layers.append(layer)
        if not self._layers:
            whose = "" if optimizer is None else " that this optimizer updates"
            raise ValueError(f"model: it has no adder layer with an eta{whose}")
        for layer in self._layers:
            layer._rescaled_later = True
        self._hook = optimizer and optimizer.register_step_pre_hook(self._before_step)

    def rescale(self) -> None:
        """Gives each weight's gradient a root mean square of its layer's eta."""
        self._rescale(None)

    def remove(self) -> None:
        """Hands the rescaling back to the backward pass."""
        for layer in self._layers:
            layer._rescaled_later = False
        if self._hook:
            self._hook.remove()

    @torch.no_grad()
    def _rescale(self, loss_scale: Tensor | None) -> None:
        """Takes a few kernels for each device, however many layers it has, and never waits."""
        # For each device: each gradient, and the norm that it must get.
        by_device: dict[torch.device, dict[Tensor, float]] = {}
        for layer in self._layers:
            grad = layer._operands()[0].grad
            if grad is not None and grad.numel() and layer.eta is not None:
                by_device.setdefault(grad.device, {})[grad] = layer.eta * math.sqrt(grad.numel())
        for device, wanted in by_device.items():
            grads = list(wanted)
            norms = torch.stack(list(float64_norms(grads)))
            if loss_scale is not None:
                norms /= loss_scale.to(device)
            factors = norms.clamp_(min=LEAST_NORM).reciprocal_().unbind()
            multiply_each(factors, list(wanted.values()))
            multiply_each(grads, factors)

    def _before_step(
        self, optimizer: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The optimizer's hook. A closure computes gradients anew, so each call of it rescales."""

        def rescale() -> None:
            # A fused optimizer divides by the loss scale itself, after this.
            self._rescale(getattr(optimizer, "grad_scale", None))

        def then_rescaled(closure: Callable[[], Any]) -> Callable[[], Any]:
            def run() -> Any:
                loss = closure()
                rescale()
                return loss

            return run

        if callable(options.get("closure")):
            return arguments, {**options, "closure": then_rescaled(options["closure"])}
        if len(arguments) > 1 and callable(arguments[1]):  # the first is the optimizer
            return (arguments[0], then_rescaled(arguments[1]), *arguments[2:]), options
        rescale()
        return None
