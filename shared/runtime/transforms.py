"""Lets `torch.func` differentiate and batch an operator that has a batching rule."""

from collections.abc import Callable
from typing import Any

import torch

BatchingRule = Callable[..., tuple[Any, Any]]


def transformable(
    operator: Any,
    setup: Callable[..., None],
    gradient: Callable[..., Any],
    batching_rule: BatchingRule,
) -> Callable[..., Any]:
    """The operator as the kind of autograd function that the transforms take.

    They refuse the one that `torch.library.register_autograd` makes. This kind costs several times
    as much to call, so it serves only while a transform is at work.
    """
    name = operator.name()

    def refuse_tangents(ctx: Any, *tangents: Any) -> None:
        raise NotImplementedError(f"{name} does not support forward-mode differentiation")

    methods = {
        "forward": lambda *arguments: operator(*arguments),
        "setup_context": setup,
        "backward": gradient,
        "vmap": batching_rule,
        "jvp": refuse_tangents,
    }
    namespace = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name.partition("::")[2], (torch.autograd.Function,), namespace)
    return function.apply
