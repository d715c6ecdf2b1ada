import torch
from torch import nn

from kernelyard.addernet import Adder1d, Adder2d, AdderLinear, QuantizedAdder, adder2d, reference
from kernelyard_testing.properties import for_each_case


def any_layer(draw):
    """The shapes of an input and a weight, and stride, padding, dilation and groups."""
    groups = draw.choice([1, 1, 1, 2, 3, draw.size(20)])
    channels, filters = (draw.size(max(2, 36 // groups)) for _ in range(2))
    kernel, stride, dilation = ([draw.choice([1, 1, 2, 3, n]) for _ in "yx"] for n in (5, 4, 1))
    padding = [draw.choice([0, 1, 1, 3]) for _ in "yx"]
    if usual := draw.chance(0.4):  # these have kernels of their own
        side = draw.choice([1, 3, 3])
        kernel, stride, dilation = [side] * 2, [draw.choice([1, 1, 2])] * 2, [1, 1]
        padding = [side // 2] * 2
    sides = (
        max(1, d * (k - 1) + 1 - 2 * p) for k, d, p in zip(kernel, dilation, padding, strict=True)
    )
    size = [side + draw.size(n, 0) for side, n in zip(sides, (15 if usual else 5, 18), strict=True)]
    batch = 7 if usual and draw.chance(0.2) else draw.size(3, 0)
    shapes = (batch, groups * channels, *size), (groups * filters, channels, *kernel)
    return *shapes, (stride, padding, dilation, groups)


class Exact(torch.autograd.Function):
    """The reference, with its surrogate gradients."""

    @staticmethod
    def forward(ctx, x, w, window, eta):
        ctx.given, ctx.eta = (x, w, *window), eta
        return reference.adder2d(x, w, None, *window)

    @staticmethod
    def backward(ctx, grad):
        of_weight = reference.weight_gradient(grad, *ctx.given, eta=ctx.eta)
        return reference.input_gradient(grad, *ctx.given), of_weight, None, None


@for_each_case
def test_adder2d(draw):
    images, filters, window = any_layer(draw)
    tensors, eta = (
        [draw.floats(*s) for s in (images, filters, filters[:1])],
        draw.choice([None, 0.2]),
    )
    draw.poison(*tensors)
    draw.compare(
        lambda x, w, b: adder2d(x, w, b, *window, eta=eta),
        lambda x, w, b: Exact.apply(x, w, window, eta) + b[:, None, None],
        tensors,
    )


@for_each_case
def test_layers_of_one_axis_and_none(draw):
    channels, filters, kernel, stride = draw.size(20), draw.size(20), draw.size(5), draw.size(3)
    mode, padding = draw.choice(["zeros", "reflect", "replicate", "circular"]), draw.size(2, 0)
    if linear := draw.chance(0.5):
        layer = AdderLinear(channels, filters)
        x = draw.floats(*(draw.size(5, 0) for _ in range(draw.size(3, 0))), channels)
    else:
        layer = Adder1d(channels, filters, kernel, stride, padding, padding_mode=mode)
        x = draw.floats(draw.size(3), channels, draw.size(40, 5))

    def ours(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    def exact(x, weight, bias):
        if linear:
            images = x.reshape(-1, channels, 1, 1), weight[..., None, None]
            return Exact.apply(*images, (), 0.2).view(*x.shape[:-1], filters) + bias
        x = nn.functional.pad(x, [padding] * 2, mode.replace("zeros", "constant"))
        return (
            Exact.apply(x[:, :, None], weight[:, :, None], (stride,), 0.2)[:, :, 0] + bias[:, None]
        )

    tensors = [x, draw.floats(*layer.weight.shape), draw.floats(filters)]
    draw.poison(*tensors)
    # In half precision, padding's own gradient is summed in half precision.
    draw.compare(ours, exact, tensors, max(2e-5, 2 * torch.finfo(x.dtype).eps * (mode != "zeros")))


@for_each_case
def test_8_bits_are_exact_on_their_grid(draw):
    images, filters, window = any_layer(draw)
    layer, zero = Adder2d(images[1], filters[0], filters[2:], *window), draw.size(255, 0)
    layer.weight.data = torch.randint(-900, 900, filters) / 64
    low, high = -zero / 64, (255 - zero) / 64
    x = (torch.randint(-20, 276, images) - zero) / 64
    x = x.to(draw.choice([torch.float32, torch.float16]))
    draw.poison(x, values=(torch.nan, torch.inf, -torch.inf))

    def exact(x):
        y = reference.adder2d(
            x.clamp(low, high), layer.weight.double(), layer.bias.double(), *window
        )
        return y.where(~x.isnan().flatten(1).any(1).view(-1, 1, 1, 1), torch.nan)

    small = QuantizedAdder(layer, low, high).to(draw.device)
    draw.compare(lambda x: small(x.detach()), exact, [x], 1e-6, gradients=False)
