"""The operators in `torch.ops.kernelyard_fastblend`."""

import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor

from . import _C
from ._runtime import IndexGuard, Native, Operators, as_int32, require_rank

_native = Native(_C)
_operators = Operators("kernelyard_fastblend")
_guard = IndexGuard(_native, "nnf", "nnf_a", "nnf_b")
backend = _native.backend
check_indices = _guard.check_indices

_OPTIONS = "int patch_size, int pad_size, bool check"


def _run(
    kernel: Callable[..., None], result: Tensor, options: tuple[Any, ...], **inputs: Any
) -> Tensor:
    patch_size, pad_size, check = options
    if patch_size % 2 == 0:
        warnings.warn(f"patch_size {patch_size} is even and acts as {patch_size - 1}", stacklevel=2)
    fields = {name: x for name, x in inputs.items() if name.startswith("nnf") and x is not None}
    passed = [as_int32(name, x) if name in fields else x for name, x in inputs.items()]
    flag = _guard.flag(result.device, check)
    _native.run(kernel, result.device, *passed, patch_size, pad_size, flag, result)
    if flag is not None:
        _guard.read(flag, **{name: (x, tuple(x.shape[1:3])) for name, x in fields.items()})
    return result


def _empty_image(source: Tensor, *_: object) -> Tensor:
    return source.new_empty(source.shape)


def _remap(source: Tensor, nnf: Tensor, *options: Any) -> Tensor:
    return _run(_C.remap, _empty_image(source), options, source=source, nnf=nnf)


remap = _operators.define(
    f"remap(Tensor source, Tensor nnf, {_OPTIONS}) -> Tensor", kernel=_remap, fake=_empty_image
)


def _empty_error(source: Tensor, nnf: Tensor, name: str) -> Tensor:
    require_rank(name, nnf, "B", "H", "W", "2")
    return source.new_empty(nnf.shape[:3])


def _patch_error(source: Tensor, nnf: Tensor, target: Tensor, *options: Any) -> Tensor:
    error = _empty_error(source, nnf, "nnf")
    return _run(_C.patch_error, error, options, a=source, nnf=nnf, b=target, nnf_b=None)


patch_error = _operators.define(
    f"patch_error(Tensor source, Tensor nnf, Tensor target, {_OPTIONS}) -> Tensor",
    kernel=_patch_error,
    fake=lambda source, nnf, *_: _empty_error(source, nnf, "nnf"),
)


def _pairwise_patch_error(
    a: Tensor, nnf_a: Tensor, b: Tensor, nnf_b: Tensor, *options: Any
) -> Tensor:
    error = _empty_error(a, nnf_a, "nnf_a")
    return _run(_C.patch_error, error, options, a=a, nnf_a=nnf_a, b=b, nnf_b=nnf_b)


pairwise_patch_error = _operators.define(
    f"pairwise_patch_error(Tensor source_a, Tensor nnf_a, Tensor source_b, Tensor nnf_b,"
    f" {_OPTIONS}) -> Tensor",
    kernel=_pairwise_patch_error,
    fake=lambda source_a, nnf_a, *_: _empty_error(source_a, nnf_a, "nnf_a"),
)
