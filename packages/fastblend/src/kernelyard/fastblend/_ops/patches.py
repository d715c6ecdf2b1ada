"""The operators of the three patch kernels."""

import warnings
from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import guard, native, operators
from .._runtime import Kernel, as_int32, empty_like, require_rank

_OPTIONS = "int patch_size, int pad_size, bool check"


def _run(
    kernel: Kernel, images: tuple[Tensor, ...], result: Tensor, *options: Any, **fields: Tensor
) -> Tensor:
    patch_size, pad_size, check = options
    if patch_size % 2 == 0:
        warnings.warn(f"patch_size {patch_size} is even and acts as {patch_size - 1}", stacklevel=2)
    inputs = (*images, *(as_int32(name, field) for name, field in fields.items()))
    if bits := native.run(kernel, result, *inputs, patch_size, pad_size, result, check=check):
        raise guard.error(bits, **{name: (x, tuple(x.shape[1:3])) for name, x in fields.items()})
    return result


def _remap(source: Tensor, nnf: Tensor, *options: Any) -> Tensor:
    return _run(_C.remap, (source,), empty_like(source), *options, nnf=nnf)


remap = operators.define(
    f"remap(Tensor source, Tensor nnf, {_OPTIONS}) -> Tensor",
    kernel=_remap,
    fake=lambda source, *_: empty_like(source),
)


def _empty_error(source: Tensor, nnf: Tensor, name: str) -> Tensor:
    require_rank(name, nnf, "B", "H", "W", "2")
    return source.new_empty(*nnf.shape[:3])


def _patch_error(source: Tensor, nnf: Tensor, target: Tensor, *options: Any) -> Tensor:
    error = _empty_error(source, nnf, "nnf")
    return _run(_C.patch_error, (source, target), error, *options, nnf=nnf)


patch_error = operators.define(
    f"patch_error(Tensor source, Tensor nnf, Tensor target, {_OPTIONS}) -> Tensor",
    kernel=_patch_error,
    fake=lambda source, nnf, *_: _empty_error(source, nnf, "nnf"),
)


def _pairwise_patch_error(
    a: Tensor, nnf_a: Tensor, b: Tensor, nnf_b: Tensor, *options: Any
) -> Tensor:
    error = _empty_error(a, nnf_a, "nnf_a")
    return _run(_C.pairwise_patch_error, (a, b), error, *options, nnf_a=nnf_a, nnf_b=nnf_b)


pairwise_patch_error = operators.define(
    f"pairwise_patch_error(Tensor source_a, Tensor nnf_a, Tensor source_b, Tensor nnf_b,"
    f" {_OPTIONS}) -> Tensor",
    kernel=_pairwise_patch_error,
    fake=lambda source_a, nnf_a, *_: _empty_error(source_a, nnf_a, "nnf_a"),
)
