"""The two unusual ways in which gsplat hands back gradients."""

from typing import Any

import torch
from torch import Tensor

from ..._scene import Gaussians


class _Absgrad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, owner: list[Tensor]) -> Tensor:
        (ctx.owner,) = owner
        return anchor.view_as(anchor)

    @staticmethod
    def backward(ctx: Any, magnitudes: Tensor) -> tuple[None, None]:
        ctx.owner.absgrad = magnitudes
        return None, None


def absgrad_probe(means2d: Tensor) -> Tensor:
    """A tensor whose gradient becomes the attribute `means2d.absgrad`.

    It hangs from `means2d`, so that `torch.autograd.grad` reaches it just as `backward` does.
    """
    anchor = means2d if means2d.requires_grad else means2d.detach().requires_grad_()
    return _Absgrad.apply(anchor, [means2d])


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, seen: list[Tensor]) -> Tensor:
        ctx.seen = seen
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        rows = ctx.seen[0].unique()
        sparse = torch.sparse_coo_tensor(
            rows[None], grad[rows], grad.shape, is_coalesced=True, check_invariants=False
        )
        return sparse, None


def sparse_gradients(gaussians: Gaussians, seen: list[Tensor], *names: str) -> Gaussians:
    """The named tensors get COO gradients, in the rows that the caller will have put in `seen`."""
    fields = gaussians._asdict().items()
    return gaussians._make(
        _Sparse.apply(x, seen) if name in names and isinstance(x, Tensor) else x
        for name, x in fields
    )
