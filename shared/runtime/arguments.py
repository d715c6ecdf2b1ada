"""The checks that must come before an output is allocated. The bindings make the rest."""

import numbers
import operator
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

MAX_ROWS = 2**31 - 2  # kMaxRows in common.h
HALVES = (torch.float16, torch.bfloat16)


class TypeAndValueError(TypeError, ValueError):
    """A wrong type in a place where programs already catch ValueError, such as a choice."""


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def require_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name}: expected a torch.Tensor, got {type(value).__name__}")


def require_rank(name: str, tensor: Tensor, *axes: str) -> None:
    if tensor.dim() != len(axes):
        raise ValueError(f"{name}: expected shape [{', '.join(axes)}], got {list(tensor.shape)}")


def require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    require_tensors(**{name: tensor})
    if tensor.shape != shape:
        raise ValueError(f"{name}: expected shape {list(shape)}, got {list(tensor.shape)}")


def require_same_device(**arguments: object) -> None:
    devices = {name: a.device for name, a in arguments.items() if isinstance(a, Tensor)}
    in_order = list(devices.values())  # torch 2.4 cannot compile `next` with a default
    for name, device in devices.items():
        if device != in_order[0]:
            raise ValueError(f"{name}: expected device {in_order[0]}, got {device}")


def require_iterable(name: str, value: Any, expected: str) -> None:
    try:
        iter(value)
    except TypeError:
        raise TypeError(f"{name}: expected {expected}, got {type(value).__name__}") from None


def not_among(name: str, value: object, choices: tuple[str | None, ...]) -> ValueError:
    """The error for a value that is none of the choices."""
    kind = ValueError if isinstance(value, str) else TypeAndValueError
    return kind(f"{name}: expected one of {', '.join(map(repr, choices))}, got {value!r}")


def require_choice(name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise not_among(name, value, choices)


def as_float(name: str, tensor: Tensor) -> Tensor:
    """Casts half precision, autocast's included, to float32, in which the kernels compute."""
    if not isinstance(tensor, Tensor):
        require_tensors(**{name: tensor})
    return tensor.float() if tensor.dtype in HALVES else tensor


def as_int(name: str, value: Any, minimum: int = 0, maximum: int = MAX_ROWS) -> int:
    """An integer argument, from Python, NumPy or a one-element tensor."""
    if not isinstance(value, (int, torch.SymInt)):
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name}: expected an integer, got {value!r}") from None
    if not minimum <= value <= maximum:
        raise ValueError(f"{name}: expected an integer from {minimum} to {maximum}, got {value}")
    return value


def as_number(name: str, value: Any) -> float:
    """A real argument, from Python, NumPy or a one-element tensor."""
    if isinstance(value, float):
        return value
    if not (isinstance(value, numbers.Real) or (isinstance(value, Tensor) and value.numel() == 1)):
        kind = TypeAndValueError if isinstance(value, Tensor) else TypeError
        raise kind(f"{name}: expected a number, got {value!r}")
    return float(value)


def as_path(name: str, value: Any) -> Path:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name}: expected a path, got {type(value).__name__}")
    return Path(value)


def empty_like(tensor: Tensor) -> Tensor:
    """A result for a kernel to write. It is dense, whatever the layout of `tensor`."""
    if tensor.is_contiguous():
        return torch.empty_like(tensor)  # parsing the keyword doubles the cost
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def write_into(*targets: tuple[str, Tensor, Tensor], add: bool = False) -> None:
    """Puts each (name, buffer, result) in its buffer; a bad buffer leaves them all unchanged."""
    for name, buffer, result in targets:
        require_shape(name, buffer, *result.shape)
        require_same_device(**{"result": result, name: buffer})
        if buffer.dtype != result.dtype:
            raise TypeError(
                f"{name}: expected dtype {dtype_name(result)}, got {dtype_name(buffer)}"
            )
    for _, buffer, result in targets:
        if add:
            buffer.add_(result)
        else:
            buffer.copy_(result)


def require_not_capturing(name: str, tensor: Tensor) -> None:
    """Raises if the size `name` would be read back from a GPU while a graph is being captured."""
    if tensor.is_cuda:
        with torch.cuda.device(tensor.get_device()):
            if torch.cuda.is_current_stream_capturing():
                raise ValueError(f"{name}: must be given while a CUDA graph is being captured")
