"""Each pass of single layers. The other workloads' cases come from the modules beside this."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from kernelyard.addernet import Adder2d, QuantizedAdder, adder2d, reference

from ..harness import Case, Run, Work, find_record, graphed, size_of
from . import distances, network, peers
from .workloads import DISTANCES, LAYERS, OTHER_LAYERS, RESNET_LAYERS, SMALL_LAYERS

METHOD = (
    "The peer is `torch.compile` of the reference, and the weight gradient is the raw one. For"
    " `cdist` the peer is torch's, in 8 bits it is our float32, and for the network it is one of"
    " convolutions, with torch's TF32."
)

GPU_WORKLOADS = [*DISTANCES, "ResNet-20", *RESNET_LAYERS, *OTHER_LAYERS, "tiny"]
CPU_WORKLOADS = [*DISTANCES, "ResNet-20", *SMALL_LAYERS]

# In instructions. A term of the weight gradient costs two TF32 products, and the tensor cores of a
# data centre's GPU do eight of those for each instruction that it can issue.
_TENSOR_CORE_TERM = 2 / 8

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


def _gradient(
    x: Tensor, w: Tensor, g: Tensor, window: Window, of_input: bool, **options: Any
) -> Run:
    """One gradient, from the layer's own autograd node.

    The engine is left out, because it takes longer than the smallest kernels do.
    """
    x, w = x.detach().requires_grad_(of_input), w.detach().requires_grad_(not of_input)
    output: Any = adder2d(x, w, None, *window, **options)

    @torch.no_grad()
    def run() -> Tensor:
        return output.grad_fn.apply(g)[0 if of_input else 1]

    return run


def _in_8_bits(x: Tensor, w: Tensor, window: Window, work: Work) -> Case:
    layer = Adder2d(x.shape[1], len(w), w.shape[2:], *window, bias=False, device=x.device)
    layer.requires_grad_(False).weight.copy_(w)
    small = QuantizedAdder(layer, 0, float(x.max()))
    return Case("8-bit forward", partial(small, x), lambda: partial(layer, x), work, tolerance=5e-3)


def _beside_cudnn(x: Tensor, w: Tensor, g: Tensor, window: Window, *, exact: bool) -> Run:
    """cuDNN's weight gradient, which lacks our correction and rescaling.

    It is `exact` if it is as precise and as repeatable as ours. By default it is neither.
    """
    plain = partial(conv2d_weight, x, w.shape, g, *window)
    return graphed(peers.with_cudnn(plain, tf32=not exact, deterministic=exact))


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    if workload == "ResNet-20":
        yield from network.cases(device)
        return
    if workload in DISTANCES:
        yield from distances.cases(DISTANCES[workload], device)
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
        _gradient(x, w, g, window, of_input=True),
        peers.compiled_call(reference.input_gradient, g, x, w, *options),
        Work(moved + size_of(x), 2 * terms),
        record("input gradient"),
    )
    products = Work(moved, terms * (_TENSOR_CORE_TERM if dtype == torch.float32 else 1))
    yield Case(
        "weight gradient",
        _gradient(x, w, g, window, of_input=False, eta=None),
        peers.compiled_call(reference.weight_gradient, g, x, w, *options, eta=None),
        products,
        record("weight gradient"),
    )
    if device.type == "cuda":
        ours = graphed(_gradient(x, w, g, window, of_input=False))
        for name, exact in [("cuDNN's default", False), ("cuDNN's deterministic float32", True)]:
            operation = f"weight gradient beside {name}"
            peer = partial(_beside_cudnn, x, w, g, window, exact=exact)
            yield Case(operation, ours, peer, products, record(operation), tolerance=None)
    if groups == 1 and dtype == torch.float32:  # an instruction takes four terms, at half the rate
        yield _in_8_bits(x, w, window, Work(moved, terms / 2))
