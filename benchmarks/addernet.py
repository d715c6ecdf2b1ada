"""The layers of ResNet-20 (c1 to c7) and of ResNet-18 and 50 (i1 to i7)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from kernelyard.addernet import Adder2d, QuantizedAdder, _ops, adder2d, models, reference

from .harness import Case, Run, Work, compiled, graphed, size_of

METHOD = (
    "The peer is `torch.compile` of the reference, and the weight gradient is the raw one. In 8"
    " bits the peer is our float32, and for the network it is one of float32 convolutions."
)

# N, C, H = W, M, K, stride; then the peer's recorded forward, input and weight gradient.
LAYERS = {
    "c1": ((256, 16, 32, 16, 3, 1), (0.63, 2.02, 0.40)),
    "c2": ((256, 16, 32, 32, 3, 2), (0.35, 0.38, 0.28)),
    "c3": ((256, 32, 16, 32, 3, 1), (0.60, 2.03, 0.40)),
    "c4": ((256, 32, 16, 64, 3, 2), (0.19, 0.48, 0.23)),
    "c5": ((256, 64, 8, 64, 3, 1), (0.53, 1.16, 0.40)),
    "c6": ((256, 16, 32, 32, 1, 2), (0.029, 0.088, 0.033)),
    "c7": ((256, 32, 16, 64, 1, 2), (0.036, 0.067, 0.043)),
    "i1": ((32, 64, 56, 64, 3, 1), (6.77, 12.6, 6.92)),
    "i2": ((32, 64, 56, 128, 3, 2), (2.22, 1.70, 3.95)),
    "i3": ((32, 256, 14, 256, 3, 1), (8.28, 2.26, 5.73)),
    "i4": ((32, 512, 7, 512, 3, 1), (8.13, 3.70, 7.22)),
    "i5": ((32, 256, 56, 64, 1, 1), (0.89, 2.89, 1.48)),
    "i6": ((32, 256, 14, 1024, 1, 1), (1.03, 0.78, 1.08)),
    "i7": ((32, 512, 28, 1024, 1, 2), (1.91, 2.14, 8.69)),
}
SMALL_LAYERS = {"c3, N = 32": (32, 32, 16, 32, 3, 1), "tiny": (2, 4, 8, 6, 3, 1)}
SMALL_LAYERS |= {"i3, N = 4": (4, 256, 14, 256, 3, 1), "depthwise": (8, 96, 28, 96, 3, 1)}
OTHER_LAYERS = {"depthwise, N = 32": (32, 96, 56, 96, 3, 1), "c3 in float64": LAYERS["c3"][0]}
GPU_WORKLOADS = [*LAYERS, *OTHER_LAYERS, "tiny", "ResNet-20"]
CPU_WORKLOADS = [*SMALL_LAYERS, "ResNet-20"]
RECORDED_STEP, RECORDED_GRAPHED_STEP = 11.5, 8.7

Window = tuple[list[int], list[int], list[int], int]


def _peer(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Run]:
    return lambda: partial(compiled(function), *arguments, **options)


def _training_step(x: Tensor, w: Tensor, g: Tensor, stride: int, padding: int, work: Work) -> Case:
    """Forward and backward through autograd, on both sides."""

    def step(layer: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        y = layer(x, w, None, stride, padding)
        return y, *torch.autograd.grad(y, (x, w), g)

    def make_peer() -> Run:
        forward, of_input, of_weight = map(
            compiled, (reference.adder2d, reference.input_gradient, reference.weight_gradient)
        )

        class Layer(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *arguments: Any) -> Any:
                return forward(*arguments)

            @staticmethod
            def backward(ctx: Any, grad: Tensor) -> Any:
                arguments = (grad, x, w, stride, padding)
                return of_input(*arguments), of_weight(*arguments), None, None, None

        return partial(step, Layer.apply)

    x.requires_grad_(), w.requires_grad_()
    return Case("forward + backward", partial(step, adder2d), make_peer, work)


def _in_float32(run: Run, deterministic: bool = False) -> Run:
    """cuDNN's default is TF32. The setting outlasts the call, so that it costs no time."""
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = False, True, deterministic
    return run


def _network_step(device: torch.device, adders: bool) -> Run:
    model = models.resnet20()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Adder2d) and not adders:
            window: tuple[Any, Any, Any] = layer.kernel_size, layer.stride, layer.padding
            parent, _, child = name.rpartition(".")
            plain = nn.Conv2d(layer.in_channels, layer.out_channels, *window, bias=False)
            model.get_submodule(parent).add_module(child, plain)
    optimizer = torch.optim.SGD(model.to(device).parameters(), 0.1, 0.9, weight_decay=5e-4)
    images, labels = torch.randn(256, 3, 32, 32, device=device), torch.randint(10, [256]).to(device)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()

    return _in_float32(step)


def _network_cases(device: torch.device) -> Iterator[Case]:
    ours, peer = (partial(_network_step, device, adders) for adders in (True, False))
    work = Work(0, 5 * 1.03e10)
    yield Case("a training step", ours(), peer, work, RECORDED_STEP, None)
    if device.type == "cuda":
        name, recorded = "the same, a CUDA graph", RECORDED_GRAPHED_STEP
        yield Case(name, graphed(ours()), lambda: graphed(peer()), work, recorded, None)


def _in_8_bits(x: Tensor, w: Tensor, window: Window, work: Work) -> Case:
    layer = Adder2d(x.shape[1], len(w), w.shape[2:], *window, bias=False, device=x.device)
    layer.requires_grad_(False).weight.copy_(w)
    small = QuantizedAdder(layer, 0, float(x.max()))
    return Case("8-bit forward", partial(small, x), lambda: partial(layer, x), work, None, 5e-3)


def _beside_cudnn(x: Tensor, w: Tensor, g: Tensor, window: Window, work: Work) -> Case:
    """Ours with its correction and rescaling, and cuDNN's deterministic one without."""
    ours = graphed(partial(_ops.backward_weight, g, x, w, *window, 0.2))
    plain = partial(conv2d_weight, x, w.shape, g, *window)
    name = "weight gradient beside cuDNN, graphs"
    return Case(name, ours, lambda: graphed(_in_float32(plain, True)), work, None, None)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    if workload == "ResNet-20":
        yield from _network_cases(device)
        return
    shape, recorded = LAYERS.get(workload) or ((SMALL_LAYERS | OTHER_LAYERS)[workload], [None] * 3)
    batch, channels, side, filters, kernel, stride = shape
    padding, groups = kernel // 2, channels if "depthwise" in workload else 1
    options = stride, padding, 1, groups
    dtype = torch.float64 if "float64" in workload else torch.float32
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
        _peer(reference.adder2d, x, w, None, *options),
        Work(moved, 2 * terms),
        recorded[0],
    )
    yield Case(
        "input gradient",
        partial(_ops.backward_input, g, x, w, *window),
        _peer(reference.input_gradient, g, x, w, *options),
        Work(moved + size_of(x), 2 * terms),
        recorded[1],
    )
    yield Case(
        "weight gradient",
        partial(_ops.backward_weight, g, x, w, *window, None),
        _peer(reference.weight_gradient, g, x, w, *options, eta=None),
        Work(moved, terms),
        recorded[2],
    )
    if device.type == "cuda":
        yield _beside_cudnn(x, w, g, window, Work(moved, terms))
    if groups == 1 and dtype == torch.float32:  # an instruction takes four terms, at half the rate
        yield _in_8_bits(x, w, window, Work(moved, terms / 2))
