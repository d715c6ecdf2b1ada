"""A residual sum with its layer norm, on a GPU; csrc/norm.h defines it.

`_fused_block.py` calls both passes itself. `branch`, `normed` and their gradients share a dtype,
which may be of half precision, and all else is in float32.
"""

import torch
from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like
from .block import MAX_CHANNELS

WIDTHS = range(4, MAX_CHANNELS + 1, 4)

_NORM_SCHEMA = "Tensor? kept, Tensor weight, Tensor bias, float eps"


def _empty_results(branch: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    return branch.new_empty(branch.shape, dtype=torch.float32), empty_like(branch)


def _add_and_norm(
    branch: Tensor, features: Tensor | None, kept: Tensor | None,
    weight: Tensor, bias: Tensor, eps: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    results = _empty_results(branch)
    _C.add_and_norm(branch, features, kept, (weight, bias), eps, *results)
    return results


add_and_norm = operators.define(
    f"_add_and_norm(Tensor branch, Tensor? features, {_NORM_SCHEMA})"
    " -> (Tensor sum, Tensor normed)",
    kernel=_add_and_norm,
    fake=_empty_results,
)


def _empty_gradients(
    grad_normed: Tensor, sum: Tensor, weight: Tensor, **_: object
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Those of the branch, the features, the weight and the bias."""
    return empty_like(grad_normed), empty_like(sum), empty_like(weight), empty_like(weight)


def _add_and_norm_backward(
    grad_normed: Tensor, grad_sum: Tensor | None, sum: Tensor, kept: Tensor | None,
    weight: Tensor, bias: Tensor, eps: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    grads = _empty_gradients(grad_normed, sum, weight)
    _C.add_and_norm_backward(
        grad_normed, grad_sum, sum, kept, (weight, bias), eps, grads[0], grads[1], grads[2:]
    )
    return grads


add_and_norm_backward = operators.define(
    f"_add_and_norm_backward(Tensor grad_normed, Tensor? grad_sum, Tensor sum, {_NORM_SCHEMA})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=_add_and_norm_backward,
    fake=_empty_gradients,
)
