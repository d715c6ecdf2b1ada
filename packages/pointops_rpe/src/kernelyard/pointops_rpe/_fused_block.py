"""A whole block of a Stratified Transformer as one autograd node, for a GPU.

`Block` in `_layers.py` is the definition. Run layer by layer it is 70 small kernels under 40 nodes,
and the host cannot issue those as fast as a GPU finishes them.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

from ._ops.attention import attend, attend_backward
from ._ops.norm import add_and_norm, add_and_norm_backward
from ._plan import PairPlan


class Parameters(NamedTuple):
    """A block's parameters, all in float32, or their gradients."""

    norm1_weight: Tensor
    norm1_bias: Tensor
    qkv_weight: Tensor
    qkv_bias: Tensor
    table_q: Tensor
    table_k: Tensor
    table_v: Tensor
    proj_weight: Tensor
    proj_bias: Tensor
    norm2_weight: Tensor
    norm2_bias: Tensor
    fc1_weight: Tensor
    fc1_bias: Tensor
    fc2_weight: Tensor
    fc2_bias: Tensor


class Constants(NamedTuple):
    plan: PairPlan
    heads: int
    scale: float
    """Of the queries."""
    eps: tuple[float, float]
    """Of each norm."""
    gains: tuple[Tensor | None, Tensor | None]
    """For each branch, [N, 1] in float32, the factors with which paths are dropped, if any are."""


def _linear_gradients(grad: Tensor, input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the input, the weight and the bias. Autograd casts the weight's to float32."""
    return grad.mm(weight), grad.t().mm(input), grad.sum(0, dtype=torch.float32)


class FusedBlock(torch.autograd.Function):
    """The products are in the dtype of `feats`, and the sums and norms in float32."""

    @staticmethod
    def forward(ctx: Any, feats: Tensor, constants: Constants, *parameters: Tensor) -> Tensor:
        given, dtype = Parameters(*parameters), feats.dtype
        plan, heads, scale, eps, gains = constants
        norm1, norm2 = (
            (given.norm1_weight, given.norm1_bias),
            (given.norm2_weight, given.norm2_bias),
        )
        tables = given.table_q, given.table_k, given.table_v
        weights = given.qkv_weight, given.proj_weight, given.fc1_weight, given.fc2_weight
        qkv, proj, fc1, fc2 = (weight.to(dtype) for weight in weights)

        first, normed1 = add_and_norm(feats, None, None, *norm1, eps[0])
        packed = linear(normed1, qkv, given.qkv_bias.to(dtype))
        q, k, v = packed.unflatten(1, (3, heads, -1)).unbind(1)
        q.mul_(scale)
        out, normalizer = attend(q, k, v, *tables, plan._tensors(), list(plan.table_lengths))
        mixed = out.flatten(1).to(dtype)
        branch = linear(mixed, proj, given.proj_bias.to(dtype))

        second, normed2 = add_and_norm(branch, first, gains[0], *norm2, eps[1])
        hidden = linear(normed2, fc1, given.fc1_bias.to(dtype))
        activated = gelu(hidden)
        branch = linear(activated, fc2, given.fc2_bias.to(dtype))

        ctx.constants = constants
        ctx.save_for_backward(
            first, normed1, q, k, v, out, normalizer, mixed, second, normed2, hidden, activated,
            qkv, proj, fc1, fc2, *norm1, *norm2, *tables,
        )  # fmt: skip
        if gains[1] is None:
            return torch.add(second, branch, out=branch)
        return torch.addcmul(second, branch, gains[1], out=branch)

    @staticmethod
    @torch.autograd.function.once_differentiable
    @torch.autocast("cuda", enabled=False)  # type: ignore[untyped-decorator]
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        (
            first, normed1, q, k, v, out, normalizer, mixed, second, normed2, hidden, activated,
            qkv, proj, fc1, fc2, weight1, bias1, weight2, bias2, table_q, table_k, table_v,
        ) = ctx.saved_tensors  # fmt: skip
        plan, _heads, scale, eps, gains = ctx.constants

        branch = grad if gains[1] is None else torch.mul(grad, gains[1], out=torch.empty_like(grad))
        branch, *of_fc2 = _linear_gradients(branch, activated, fc2)
        branch = torch.ops.aten.gelu_backward.default(branch, hidden)
        branch, *of_fc1 = _linear_gradients(branch, normed2, fc1)
        branch, of_first, *of_norm2 = add_and_norm_backward(
            branch, grad.float(), second, gains[0], weight2, bias2, eps[1]
        )

        branch, *of_proj = _linear_gradients(branch, mixed, proj)
        of_q, of_k, of_v, *of_tables = attend_backward(
            q, k, v, table_q, table_k, table_v, plan._tensors(), list(plan.table_lengths),
            out, normalizer, branch.float().view_as(out),
        )  # fmt: skip
        branch = torch.cat([of_q.mul_(scale), of_k, of_v], 1).flatten(1)
        branch, *of_qkv = _linear_gradients(branch, normed1, qkv)
        of_feats, _, *of_norm1 = add_and_norm_backward(
            branch, of_first, first, None, weight1, bias1, eps[0]
        )
        return of_feats, None, *of_norm1, *of_qkv, *of_tables, *of_proj, *of_norm2, *of_fc1, *of_fc2
