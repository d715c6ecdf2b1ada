"""What the training examples need to run under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_reduce

from .files import interruptible


@contextmanager
def own_device() -> Iterator[torch.device]:
    """Joins the other processes if torchrun started this one."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count():
            raise SystemExit("each process needs a GPU; CUDA_VISIBLE_DEVICES= runs on the CPU")
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with interruptible():
            yield device
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def mean(values: Tensor) -> Tensor:
    """Over the processes, with a gradient."""
    return all_reduce(values) / count() if count() > 1 else values


def in_parallel(model: nn.Module) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model) if count() > 1 else model


class SharedNorm(nn.BatchNorm2d):
    """Normalises by all processes' equal batches. torch's `SyncBatchNorm` needs GPUs."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled()):
            return super().forward(input)
        # Two passes, since an adder's outputs are a small signal on a large offset.
        centred = input - mean(input.mean((0, 2, 3), keepdim=True))
        variance = mean(centred.square().mean((0, 2, 3), keepdim=True))
        scale = self.weight.view(-1, 1, 1) * (variance + self.eps).rsqrt()
        return centred * scale + self.bias.view(-1, 1, 1)


def share_norms(model: nn.Module) -> None:
    """Running statistics are then kept only under `no_grad`, as in `update_bn`."""
    for module in model.modules() if count() > 1 else ():
        if type(module) is nn.BatchNorm2d:
            module.__class__ = SharedNorm
