"""Each pass of single layers, and a training step of ResNet-20."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from kernelyard.addernet import Adder2d, QuantizedAdder, adder2d, models, reference

# The single gradients have no public function. Through torch.ops they would pay for the
# dispatcher, which a layer's backward pass skips and which takes longer than the smallest kernels.
from kernelyard.addernet._ops import backward_input, backward_weight

from ..harness import Case, Run, Work, find_record, graphed, size_of
from . import peers
from .workloads import LAYERS, OTHER_LAYERS, RESNET_LAYERS, SMALL_LAYERS

METHOD = (
    "The peer is `torch.compile` of the reference, and the weight gradient is the raw one. In 8"
    " bits the peer is our float32, and for the network it is one of float32 convolutions."
)

GPU_WORKLOADS = [*RESNET_LAYERS, *OTHER_LAYERS, "tiny", "ResNet-20"]
CPU_WORKLOADS = [*SMALL_LAYERS, "ResNet-20"]

Window = tuple[list[int], list[int], list[int], int]


def _training_step(x: Tensor, w: Tensor, g: Tensor, stride: int, padding: int, work: Work) -> Case:
    """Forward and backward through autograd, on both sides."""

    def step(layer: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        y = layer(x, w, None, stride, padding)
        return y, *torch.autograd.grad(y, (x, w), g)

    def make_peer() -> Run:
        return partial(step, peers.compiled_layer(x, w, stride, padding))

    x.requires_grad_()
    w.requires_grad_()
    return Case("forward + backward", partial(step, adder2d), make_peer, work)


def _network_step(device: torch.device, adders: bool) -> Run:
    model = models.resnet20()
    if not adders:
        peers.swap_adders_for_convolutions(model)
    optimizer = torch.optim.SGD(model.to(device).parameters(), 0.1, 0.9, weight_decay=5e-4)
    images, labels = torch.randn(256, 3, 32, 32, device=device), torch.randint(10, [256]).to(device)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()

    return peers.in_float32(step)


def _network_cases(device: torch.device) -> Iterator[Case]:
    ours, peer = (partial(_network_step, device, adders) for adders in (True, False))
    work = Work(0, 5 * 1.03e10)
    record = partial(find_record, "addernet", "ResNet-20")
    name = "a training step"
    yield Case(name, ours(), peer, work, record(name), tolerance=None)
    if device.type == "cuda":
        name = "the same, a CUDA graph"
        yield Case(
            name, graphed(ours()), lambda: graphed(peer()), work, record(name), tolerance=None
        )


def _in_8_bits(x: Tensor, w: Tensor, window: Window, work: Work) -> Case:
    layer = Adder2d(x.shape[1], len(w), w.shape[2:], *window, bias=False, device=x.device)
    layer.requires_grad_(False).weight.copy_(w)
    small = QuantizedAdder(layer, 0, float(x.max()))
    return Case("8-bit forward", partial(small, x), lambda: partial(layer, x), work, tolerance=5e-3)


def _beside_cudnn(x: Tensor, w: Tensor, g: Tensor, window: Window, work: Work) -> Case:
    """Ours with its correction and rescaling, and cuDNN's deterministic one without."""
    ours = graphed(partial(backward_weight, g, x, w, *window, 0.2))
    plain = partial(conv2d_weight, x, w.shape, g, *window)
    name = "weight gradient beside cuDNN, graphs"
    return Case(
        name,
        ours,
        lambda: graphed(peers.in_float32(plain, deterministic=True)),
        work,
        tolerance=None,
    )


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    if workload == "ResNet-20":
        yield from _network_cases(device)
        return
    batch, channels, side, filters, kernel, stride, groups, dtype = LAYERS[workload]
    padding = kernel // 2
    options = stride, padding, 1, groups
    record = partial(find_record, "addernet", workload)
    x = torch.randn(batch, channels, side, side, device=device, dtype=dtype).relu()
    w = torch.randn(filters, channels // groups, kernel, kernel, device=device, dtype=dtype)
    g = torch.randn_like(adder2d(x, w, None, *options))
    terms, moved = g.numel() * w[0].numel(), size_of(x, w, g)
    terms *= dtype.itemsize // 4  # Hopper runs float64 at half the rate
    if workload == "tiny":
        yield _training_step(x, w, g, stride, padding, Work(3 * moved, 5 * terms))
        return

    window = ([stride] * 2, [padding] * 2, [1, 1], groups)
    yield Case(
        "forward",
        partial(adder2d, x, w, None, *options),
        peers.compiled_call(reference.adder2d, x, w, None, *options),
        Work(moved, 2 * terms),
        record("forward"),
    )
    yield Case(
        "input gradient",
        partial(backward_input, g, x, w, *window),
        peers.compiled_call(reference.input_gradient, g, x, w, *options),
        Work(moved + size_of(x), 2 * terms),
        record("input gradient"),
    )
    yield Case(
        "weight gradient",
        partial(backward_weight, g, x, w, *window, None),
        peers.compiled_call(reference.weight_gradient, g, x, w, *options, eta=None),
        Work(moved, terms),
        record("weight gradient"),
    )
    if device.type == "cuda":
        yield _beside_cudnn(x, w, g, window, Work(moved, terms))
    if groups == 1 and dtype == torch.float32:  # an instruction takes four terms, at half the rate
        yield _in_8_bits(x, w, window, Work(moved, terms / 2))
