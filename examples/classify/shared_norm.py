"""Batch normalisation over several processes. torch's `SyncBatchNorm` does this on GPUs alone."""

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_reduce


def mean_over_processes(values: Tensor) -> Tensor:
    """Gradients flow back through it to every process."""
    return all_reduce(values) / distributed.get_world_size()


class SharedNorm(nn.BatchNorm2d):
    """Normalises by the batches of all processes, which must be of one size.

    It updates its running statistics only under `no_grad`, as in `update_bn`.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled()):
            return super().forward(input)
        # Two passes, since an adder's outputs are a small signal on a large offset.
        centred = input - mean_over_processes(input.mean((0, 2, 3), keepdim=True))
        variance = mean_over_processes(centred.square().mean((0, 2, 3), keepdim=True))
        scale = self.weight.view(-1, 1, 1) * (variance + self.eps).rsqrt()
        return centred * scale + self.bias.view(-1, 1, 1)


def share_norms(model: nn.Module) -> None:
    """Turns each of the model's `BatchNorm2d` into a `SharedNorm`, in place."""
    for module in model.modules():
        if type(module) is nn.BatchNorm2d:
            module.__class__ = SharedNorm
