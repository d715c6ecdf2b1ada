"""The operators of the three patch kernels."""

import warnings

from torch import Tensor

from .. import _C
from .._plugin import guard, operators
from .._runtime import as_int32, empty_like, require_rank

_OPTIONS_SCHEMA = "int patch_size, int pad_size, bool check"


def _warn_if_even(patch_size: int) -> None:
    if patch_size % 2 == 0:
        warnings.warn(f"patch_size {patch_size} is even and acts as {patch_size - 1}", stacklevel=3)


def _field_error(bits: int, **fields: Tensor) -> IndexError:
    """Names the first entry that lies outside the image, whose sides are those of its field."""
    return guard.error(bits, **{name: (x, tuple(x.shape[1:3])) for name, x in fields.items()})


def _empty_error(source: Tensor, nnf: Tensor, name: str) -> Tensor:
    require_rank(name, nnf, "B", "H", "W", "2")
    batch, height, width, _ = nnf.shape
    return source.new_empty(batch, height, width)


def _remap(source: Tensor, nnf: Tensor, patch_size: int, pad_size: int, check: bool) -> Tensor:
    _warn_if_even(patch_size)
    output = empty_like(source)
    if bits := _C.remap(source, as_int32("nnf", nnf), patch_size, pad_size, output, check):
        raise _field_error(bits, nnf=nnf)
    return output


remap = operators.define(
    f"remap(Tensor source, Tensor nnf, {_OPTIONS_SCHEMA}) -> Tensor",
    kernel=_remap,
    fake=lambda source, **_: empty_like(source),
)


def _patch_error(
    source: Tensor, nnf: Tensor, target: Tensor, patch_size: int, pad_size: int, check: bool
) -> Tensor:
    _warn_if_even(patch_size)
    error, field = _empty_error(source, nnf, "nnf"), as_int32("nnf", nnf)
    if bits := _C.patch_error(source, field, target, patch_size, pad_size, error, check):
        raise _field_error(bits, nnf=nnf)
    return error


patch_error = operators.define(
    f"patch_error(Tensor source, Tensor nnf, Tensor target, {_OPTIONS_SCHEMA}) -> Tensor",
    kernel=_patch_error,
    fake=lambda source, nnf, **_: _empty_error(source, nnf, "nnf"),
)


def _pairwise_patch_error(
    source_a: Tensor, nnf_a: Tensor, source_b: Tensor, nnf_b: Tensor,
    patch_size: int, pad_size: int, check: bool,
) -> Tensor:  # fmt: skip
    _warn_if_even(patch_size)
    error = _empty_error(source_a, nnf_a, "nnf_a")
    field_a, field_b = as_int32("nnf_a", nnf_a), as_int32("nnf_b", nnf_b)
    bits = _C.pairwise_patch_error(
        source_a, field_a, source_b, field_b, patch_size, pad_size, error, check
    )
    if bits:
        raise _field_error(bits, nnf_a=nnf_a, nnf_b=nnf_b)
    return error


pairwise_patch_error = operators.define(
    f"pairwise_patch_error(Tensor source_a, Tensor nnf_a, Tensor source_b, Tensor nnf_b,"
    f" {_OPTIONS_SCHEMA}) -> Tensor",
    kernel=_pairwise_patch_error,
    fake=lambda source_a, nnf_a, **_: _empty_error(source_a, nnf_a, "nnf_a"),
)
