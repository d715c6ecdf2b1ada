import math
import random

import pytest
import torch
from torch import nn

from kernelyard.addernet import (
    Adder1d,
    Adder2d,
    AdderLinear,
    QuantizedAdder,
    _ops,
    quantize,
    reference,
)
from kernelyard.addernet._runtime import as_float, require_tensors
from kernelyard_testing import assert_near, for_reference
from kernelyard_testing.contract import Case, OperatorContract


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        def make(size):
            return {
                "input": torch.randn(2 * size, 10, 8 + size, 9),
                "weight": torch.randint(256, (8, 5, 3, 2)).byte(),
                "step": torch.tensor([1 / 64]),
                "zero_point": torch.tensor([100]).byte(),
                "offset": torch.randn(8),
            }

        def layer(x, w, step, zero, offset):
            x, step, offset = (
                as_float(*named).detach()
                for named in (("input", x), ("step", step), ("offset", offset))
            )
            require_tensors(weight=w, zero_point=zero)
            return _ops.quantized_adder2d(x, w, step, zero, offset, [2, 1], [1, 1], [1, 1], 2)

        return Case(layer, make, differentiable=False)


def check_on_the_grid(device, batch, size, *arguments):
    """Where inputs and weights lie on the grid, 8 bits are exact, however wide the weights."""
    layer, zero = Adder2d(*arguments), random.choice([0, 77, 255])
    layer.weight.data = torch.randint(-900, 900, layer.weight.shape) / 64
    x = (torch.randint(256, (batch, layer.in_channels, *size)) - zero) / 64
    small = QuantizedAdder(layer, -zero / 64, (255 - zero) / 64).to(device)
    window = layer.stride, layer.padding, layer.dilation, layer.groups
    expected = reference.adder2d(*map(for_reference, (x, layer.weight, layer.bias)), *window)
    assert_near(small((x + (torch.rand(x.shape) - 0.5) / 70).to(device)), expected, 3e-7)


@pytest.mark.parametrize("seed", range(30))
def test_random_layers(backend, seed):
    random.seed(seed)
    groups = random.choice([1, 1, 2, 11])
    channels, filters = (groups * random.choice([1, 3, 4, 9, 17, 40]) for _ in range(2))
    kernel, stride, padding, dilation = ([random.randint(1, 3) for _ in "yx"] for _ in "kspd")
    size = [random.randint(5, 13) for _ in "yx"]
    check_on_the_grid(
        backend, 2, size, channels, filters, kernel, stride, padding, dilation, groups
    )


@pytest.mark.parametrize("filters", [16, 32, 128])
def test_deep_layers(backend, filters):
    random.seed(filters)
    check_on_the_grid(backend, 3, (7, 6), 130, filters, 3, 1, 1)


def test_inputs_saturate_and_nan_spoils_its_own_image(backend):
    layer = QuantizedAdder(Adder2d(5, 4, 1), -1, 2).to(backend)
    x = 3 * torch.randn(3, 5, 4, 4, device=backend)
    x[0, 0, 0, :2] = torch.tensor([math.inf, -math.inf])
    assert torch.equal(layer(x), layer(x.clamp(-1, 2)))
    x[1, 4, 3, 3] = math.nan
    assert layer(x).isnan().flatten(1).float().mean(1).tolist() == [0, 1, 0]


def test_a_nan_weight_spoils_its_own_filter(device):
    layer = Adder2d(4, 3, 1, device=device)
    layer.weight.data[1, 0] = math.nan
    y = QuantizedAdder(layer, 0, 1)(torch.rand(1, 4, 1, 1, device=device))
    assert y.isnan().flatten().tolist() == [False, True, False]


def network():
    return nn.Sequential(
        *(Adder2d(3, 8, 3), nn.GroupNorm(1, 8), nn.Flatten(2)),
        *(Adder1d(8, 8, 2, padding="same"), nn.GroupNorm(1, 8), nn.ReLU(), AdderLinear(16, 5)),
    )


@pytest.mark.parametrize(
    "as_calibration",
    [lambda x: x, lambda x: iter(x.split(4)), lambda x: [(x, None)], lambda x: {"input": x}],
)
def test_quantize_copies_the_model_and_stays_close(device, as_calibration):
    model, x = network().to(device), torch.randn(16, 3, 6, 6)
    small = quantize(model, as_calibration(x))
    assert [type(small[n]) for n in (0, 3, 6)] == [Adder2d, QuantizedAdder, QuantizedAdder]
    assert (type(model[3]), model.training, small.training) == (Adder1d, True, False)
    assert_near(small(x.to(device)), model(x.to(device)), 5e-3)


def test_a_saved_state_replaces_any_calibration(tmp_path):
    x = torch.randn(4, 3, 6, 6)
    small, other = quantize(network(), x), quantize(network(), torch.zeros_like(x))
    torch.save(small.state_dict(), tmp_path / "small.pt")
    other.load_state_dict(torch.load(tmp_path / "small.pt", weights_only=True))
    assert torch.equal(other(x), small(x))


def test_what_cannot_work_is_refused():
    x = torch.randn(4, 3, 6, 6)
    with pytest.raises(ValueError, match="calibration: it is empty"):
        quantize(network(), [])
    with pytest.raises(ValueError, match="calibration: it gives 3 inputs that are not finite"):
        quantize(network(), [x * math.nan, x])
    with pytest.raises(ValueError, match="model: it has no adder layer"):
        quantize(network(), x, skip=["3", "6"])
    with pytest.raises(TypeError, match="step: expected dtype float32, got float64"):
        quantize(network(), x).double()[6](torch.ones(16))
    with pytest.raises(RuntimeError, match="has no gradient"):
        quantize(network(), x)(x.requires_grad_()).sum().backward()
