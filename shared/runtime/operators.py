"""Registers operators with torch.library, and calls them by the cheapest correct route."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from .arguments import require_same_device
from .eager import eager
from .torch_internals import (
    direct_apply,
    is_torch_intercepting,
    is_torch_watching,
    may_be_transforming,
)
from .transforms import BatchingRule, transformable

P = ParamSpec("P")
Result = TypeVar("Result")
Setup = Callable[[Any, Any, Any], None]
Gradient = Callable[..., Any]

# The tag with which `torch.compile` leaves an operator out of CUDA graphs, if torch has it.
_WAITING_TAGS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

# One argument of a schema, such as "Tensor? bias" or "int[2] stride=[1, 1]".
_ARGUMENT = re.compile(r"(?:\(|, )(?P<type>[A-Za-z]\S*) (?P<name>\w+)(?P<default>=)?")


def _parse(schema: str) -> list[re.Match[str]]:
    return list(_ARGUMENT.finditer(schema.partition(" -> ")[0]))


def _require_schemas_parameters(schema: str, kernel: Callable[..., Any]) -> None:
    """The dispatcher passes arguments by position, and leaves out those that have their default."""
    declared = [(argument["name"], bool(argument["default"])) for argument in _parse(schema)]
    parameters = inspect.signature(kernel).parameters.values()
    if declared != [(each.name, each.default is not each.empty) for each in parameters]:
        raise TypeError(
            f"kernel: expected the parameters of {schema}, got {[*map(str, parameters)]}"
        )


def _refuse_tangents(name: str, arguments: Sequence[object]) -> None:
    """Raises for forward-mode differentiation, whose tangents torch.library drops in silence."""
    for argument in arguments:
        if isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None:
            raise NotImplementedError(f"{name} does not support forward-mode differentiation")


def _are_plain(arguments: Sequence[Any], positions: Sequence[int]) -> bool:
    """Whether the tensors at these positions are no more than their memory, or are None."""
    try:
        for position in positions:
            if (tensor := arguments[position]) is None:
                continue
            if (kind := type(tensor)) is not Tensor and kind is not Parameter:
                return False
            # Meta and lazily zero tensors have no address; nor, harmlessly, do empty ones.
            if tensor.is_neg() or not tensor.data_ptr():
                return False
    except RuntimeError:  # a tensor has no storage
        return False
    return True


def is_plain_call(*tensors: Tensor | None) -> bool:
    """Whether a kernel that is no registered operator may take these tensors."""
    if is_dynamo_compiling() or is_torch_intercepting():
        return False
    return _are_plain(tensors, range(len(tensors)))


def _is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()  # importing it is slow


def _require_flags(declared: Sequence[re.Match[str]], arguments: Sequence[Any]) -> None:
    """A binding takes for a flag what has `__bool__`, and refuses the rest without naming it."""
    for argument, value in zip(declared, arguments, strict=True):
        if argument["type"] == "bool" and not hasattr(value, "__bool__"):
            raise TypeError(f"{argument['name']}: expected True or False, got {value!r}") from None


def _save_nothing(ctx: Any, inputs: object, output: object) -> None:
    """The set-up of an operator that has no gradient."""


def _no_gradient(name: str) -> Gradient:
    message = f"{name} has no gradient"
    if "backward" in name:
        message += ", so second derivatives are not available"

    def refuse(ctx: Any, *gradients: Tensor) -> None:
        raise RuntimeError(message)

    return refuse


def _with_autograd(
    name: str, kernel: Callable[..., Any], setup: Setup, gradient: Gradient
) -> Callable[..., Any]:
    """The kernel as one autograd node."""

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = kernel(*arguments)
        setup(ctx, arguments, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient)}
    return direct_apply(type(name, (torch.autograd.Function,), methods))


class Operators:
    """The operators of one plugin, in `torch.ops.<namespace>`."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._library: Any = torch.library.Library(namespace, "DEF")

    def define(
        self,
        schema: str,
        *,
        kernel: Callable[P, Result],
        fake: Callable[..., Any],
        setup: Setup = _save_nothing,
        backward: Gradient | None = None,
        waits: bool = False,
        dynamic_size: bool = False,
        batching_rule: BatchingRule | None = None,
        for_onnx: Callable[..., Any] | None = None,
    ) -> Callable[P, Result]:
        """Registers an operator, and returns a function that calls it.

        Args:
            schema: torch.library's. Its first argument is a tensor that is always given. A list of
                tensors is for constants that lie where the other tensors do.
            kernel: allocates the results and fills them. Its parameters are the schema's.
            fake: returns results of the right shapes and types, without their values. It gets the
                arguments as keywords, so it can name those that it needs and end in `**_`.
            setup, backward: as for `torch.library.register_autograd`. Without them,
                differentiating the operator raises.
            waits: whether every call waits for the GPU, so that no CUDA graph can hold it.
            dynamic_size: whether a result's size can depend on values. The fake tells which calls
                have such a result, and the compiler leaves just those out of its CUDA graphs.
            batching_rule: the `vmap` of an autograd function, for eager calls. With one,
                `torch.func.grad` works too, if the operators that `backward` calls also have one.
            for_onnx: the same in torch's own operators, which `torch.onnx.export` gets instead.

        Returns:
            A function with the kernel's signature. Keywords cost a few microseconds more.
        """
        _require_schemas_parameters(schema, kernel)
        name, declared = schema.partition("(")[0], _parse(schema)
        qualified = f"{self._namespace}::{name}"
        gradient = backward or _no_gradient(qualified)
        signature = inspect.signature(kernel)

        def by_name(*arguments: Any, **keywords: Any) -> dict[str, Any]:
            """Every argument, in the schema's order."""
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            return bound.arguments

        def checked_fake(*arguments: Any) -> Any:
            named = by_name(*arguments)
            # One meta tensor among real ones lands here, and would return uninitialised memory.
            require_same_device(**named)
            return fake(**named)

        self._library.define(schema, tags=_WAITING_TAGS if waits else [])
        # The compiler may break its graph at a dynamic size, and would then trace into the kernel.
        dispatched = eager(kernel) if dynamic_size else kernel
        for key in ("CPU", "CUDA"):
            self._library.impl(name, dispatched, key)
        torch.library.register_fake(qualified, checked_fake, lib=self._library)
        torch.library.register_autograd(qualified, gradient, setup_context=setup, lib=self._library)
        operator = getattr(getattr(torch.ops, self._namespace), name).default
        tracked = _with_autograd(name, kernel, setup, gradient)
        tensors_at = [i for i, each in enumerate(declared) if each["type"] in ("Tensor", "Tensor?")]
        count = len(declared)

        transformed = batching_rule and transformable(operator, setup, gradient, batching_rule)

        def dispatch(*arguments: Any) -> Any:
            if for_onnx and _is_exporting_onnx():
                return for_onnx(*arguments)
            if transformed and may_be_transforming():
                return transformed(*arguments)
            _refuse_tangents(qualified, arguments)
            return operator(*arguments)

        # The dispatcher and its autograd wrapper cost more than a small kernel takes, so a call on
        # plain tensors that torch is not watching goes round them.
        def call(*arguments: Any, **keywords: Any) -> Any:
            if is_dynamo_compiling():
                return operator(*arguments, **keywords)
            if keywords or len(arguments) != count:
                arguments = tuple(by_name(*arguments, **keywords).values())
            if is_torch_watching() or not _are_plain(arguments, tensors_at):
                return dispatch(*arguments)
            if not (arguments[0].is_cuda or arguments[0].is_cpu):
                return dispatch(*arguments)
            try:
                if is_grad_enabled():
                    for position in tensors_at:
                        if (tensor := arguments[position]) is not None and tensor.requires_grad:
                            return tracked(*arguments)
                return kernel(*arguments)  # type: ignore[call-arg]
            except TypeError:
                _require_flags(declared, arguments)
                raise

        return call
