"""The unusual ways in which gsplat hands back gradients."""

from typing import Any

import torch
from torch import Tensor

from ..._scene import Gaussians


class _Absgrad(torch.autograd.Function):
    """Stores its result's gradient as `owner.absgrad`. The list hides the owner from autograd."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, owner: list[Tensor]) -> Tensor:
        (ctx.owner,) = owner
        return anchor.view_as(anchor)

    @staticmethod
    def backward(ctx: Any, magnitudes: Tensor) -> tuple[None, None]:
        ctx.owner.absgrad = magnitudes
        return None, None


def absgrad_probe(means2d: Tensor, *others: object) -> Tensor | None:
    """A tensor whose gradient becomes the attribute `means2d.absgrad`.

    It hangs from `means2d`, so that `torch.autograd.grad` reaches it just as `backward` does.
    There is none if no input of the image needs a gradient: the image must then need none either.
    """
    if not any(isinstance(x, Tensor) and x.requires_grad for x in (means2d, *others)):
        return None
    anchor = means2d if means2d.requires_grad else means2d.detach().requires_grad_()
    apply: Any = _Absgrad.apply
    return apply(anchor, [means2d])


class _Sparse(torch.autograd.Function):
    """Passes a tensor through, and makes its gradient a COO tensor of the visible rows."""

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
    """Gives the named tensors COO gradients, which hold only the visible Gaussians' rows.

    Those rows are known only after projection, so the caller then appends them to the list `seen`.
    """
    apply: Any = _Sparse.apply
    given = [(name, x) for name in names if isinstance(x := getattr(gaussians, name), Tensor)]
    return gaussians._replace(**{name: apply(x, seen) for name, x in given})


class _Repack(torch.autograd.Function):
    """Passes `dense` through, and sends the gradient of its `rows` to `taken`."""

    @staticmethod
    def forward(ctx: Any, taken: Tensor, dense: Tensor, rows: Tensor) -> Tensor:
        ctx.rows = rows
        return dense.view_as(dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.flatten(0, -2).index_select(0, ctx.rows), None, None


def repack(taken: Tensor, dense: Tensor, rows: Tensor) -> Tensor:
    """Returns `dense`, with the gradient of its `rows` routed through `taken`, a copy of them.

    The kernels draw from dense tensors, and users read the gradient of the packed `means2d`.
    """
    apply: Any = _Repack.apply
    return apply(taken, dense.detach(), rows)
