"""A training step of ResNet-20, beside the same network of convolutions."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

from kernelyard.addernet import models

from ..harness import Case, Run, Work, find_record, graphed
from . import peers

_WORK = Work(0, 5 * 1.03e10)
# Whether our side and the peer have the residual blocks' own batch normalisation. The first row is
# what a user gets from `models` and from torch. The others show what the adders alone cost.
_NORMS = {
    "a training step": (True, False),
    "torch's batch norm on both sides": (False, False),
    "our batch norm on both sides": (True, True),
}


def _step(device: torch.device, *, adders: bool, our_norm: bool, in_graph: bool) -> Run:
    model = models.resnet20()
    if not adders:
        peers.swap_adders_for_convolutions(model)
    if not our_norm:
        peers.use_torchs_batch_norm(model)
    optimizer = torch.optim.SGD(model.to(device).parameters(), 0.1, 0.9, weight_decay=5e-4)
    images, labels = torch.randn(256, 3, 32, 32, device=device), torch.randint(10, [256]).to(device)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()

    run = peers.with_cudnn(step, tf32=True)
    return graphed(run) if in_graph else run


def cases(device: torch.device) -> Iterator[Case]:
    on_gpu = device.type == "cuda"
    for name, (our_norm, peers_norm) in _NORMS.items():
        for in_graph in (False, True) if on_gpu else (False,):
            step = partial(_step, device, in_graph=in_graph)
            operation = f"{name}, a CUDA graph" if in_graph else name
            yield Case(
                operation,
                step(adders=True, our_norm=our_norm),
                partial(step, adders=False, our_norm=peers_norm),
                _WORK,
                find_record("addernet", "ResNet-20", operation),
                tolerance=None,
            )
        if not on_gpu:  # the CPU always has torch's batch normalisation
            break
