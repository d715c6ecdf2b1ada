"""Every private name of torch that the plugins use, each with a public fallback.

The private names only save time. A torch that lacks one gives the same results, more slowly.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor


def _private(path: str) -> Any:
    """`torch.<path>`, or None if this torch has no such name."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


# --- Whether a call may go round the dispatcher ---

_dispatch_modes = _private("_C._len_torch_dispatch_stack")
_function_mode = _private("_C._is_torch_function_mode_enabled")
_transforming = _private("_C._are_functorch_transforms_active")
_tracing = _private("_C._get_tracing_state")
_profiling = _private("_C._autograd._profiler_enabled")
_forward_ad: Any = torch.autograd.forward_ad
_CAN_TELL = (
    all([_dispatch_modes, _function_mode, _transforming, _tracing, _profiling])
    and _private("autograd.forward_ad._current_level") is not None
)


def is_torch_watching() -> object:
    """True if a mode, a transform, the tracer, the profiler or forward-mode AD has to see calls."""
    return (
        not _CAN_TELL  # the dispatcher is slower, and always right
        or _dispatch_modes()
        or _function_mode()
        or _transforming()
        or _tracing()
        or _profiling()
        or _forward_ad._current_level >= 0
    )


def is_torch_intercepting() -> object:
    """The same, but for the profiler, which changes nothing."""
    return (
        not _CAN_TELL
        or _dispatch_modes()
        or _function_mode()
        or _transforming()
        or _tracing()
        or _forward_ad._current_level >= 0
    )


def may_be_transforming() -> object:
    """False if no transform of `torch.func` is at work."""
    return not _transforming or _transforming()


# --- Autograd nodes ---

_FunctionBase = _private("_C._FunctionBase")


def direct_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` for a `torch.autograd.Function`, without the wrappers written in Python.

    They serve `torch.func`, whose calls go to the dispatcher, and `vjp`, which we do not define.
    """
    if _FunctionBase is None:
        return function.apply
    if node := getattr(function, "_backward_cls", None):
        node.apply = function.backward
    return vars(_FunctionBase)["apply"].__get__(None, function)


# --- The GPU's stream, the current device, and scratch memory ---


def _public_stream(gpu: int) -> int:
    return torch.cuda.current_stream(gpu).cuda_stream


def _public_enter(gpu: int) -> torch.cuda.device:
    guard = torch.cuda.device(gpu)
    guard.__enter__()
    return guard


def _public_leave(guard: torch.cuda.device) -> None:
    guard.__exit__(None, None, None)


def _public_allocate(size: int, stream: int) -> int:
    return torch.cuda.caching_allocator_alloc(size, stream=stream)


current_stream = _private("_C._cuda_getCurrentRawStream") or _public_stream
enter_device = _private("_C._cuda_exchangeDevice")
leave_device = _private("_C._cuda_maybeExchangeDevice")
if not (enter_device and leave_device):  # one takes what the other returns
    enter_device, leave_device = _public_enter, _public_leave
allocate = _private("_C._cuda_cudaCachingAllocator_raw_alloc") or _public_allocate
release = (
    _private("_C._cuda_cudaCachingAllocator_raw_delete") or torch.cuda.caching_allocator_delete
)

# DLPack's table of C functions, which torch has from 2.11 on. Without it, tensors pass as capsules.
exchange_api = _private("Tensor.__dlpack_c_exchange_api__")


# --- The compiler ---

_COMPILER = "torch._dynamo"
_COMPILER_IS_KNOWN = find_spec(_COMPILER) is not None


def may_be_compiling() -> bool:
    """False if `torch.compile` cannot be at work, because nothing has imported it yet."""
    return _COMPILER in sys.modules or not _COMPILER_IS_KNOWN


# --- One kernel for many tensors ---

_foreach_norm = _private("_foreach_norm")
_foreach_mul = _private("_foreach_mul_")


def float64_norms(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Each tensor's L2 norm."""
    if _foreach_norm:
        return _foreach_norm(tensors, 2, torch.float64)
    return [torch.linalg.vector_norm(tensor, dtype=torch.float64) for tensor in tensors]


def multiply_each(tensors: Sequence[Tensor], factors: Sequence[Tensor | float]) -> None:
    """Multiplies each tensor by its own factor, in place."""
    if _foreach_mul:
        _foreach_mul(tensors, factors)
        return
    for tensor, factor in zip(tensors, factors, strict=True):
        tensor.mul_(factor)


# --- Whether a module's layers may be skipped for one fused call ---

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_global_hooks = [
    _private("nn.modules.module._global_forward_hooks"),
    _private("nn.modules.module._global_forward_pre_hooks"),
    _private("nn.modules.module._global_backward_hooks"),
    _private("nn.modules.module._global_backward_pre_hooks"),
]
_HOOKS_ARE_KNOWN = None not in _global_hooks and set(_HOOKS) <= set(vars(torch.nn.Module()))
_own_hooks = itemgetter(*_HOOKS)


def only_runs_forward(module: torch.nn.Module) -> bool:
    """True if calling the module is known to run its class's `forward`, and no hook."""
    own = vars(module)
    return _HOOKS_ARE_KNOWN and not (any(_global_hooks) or any(_own_hooks(own)) or "forward" in own)


def unhooked_layers(module: torch.nn.Module) -> list[Any]:
    """The modules inside one, breadth first; or none, if any has a hook or torch hides that."""
    if None in _global_hooks or any(_global_hooks):
        return []
    try:
        layers = list(vars(module)["_modules"].values())
        for layer in layers:  # which grows
            state = vars(layer)
            if any(map(state.__getitem__, _HOOKS)) or "forward" in state:
                return []
            layers += state["_modules"].values()
    except (KeyError, TypeError):
        return []
    return layers
