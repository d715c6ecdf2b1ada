import copy

import pytest
import torch
from torch import nn

from kernelyard.addernet import Adder2d, AdderLinear, StepRescaler, convert, models, quantize
from kernelyard_testing import assert_near

each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
pytestmark = pytest.mark.filterwarnings("error:an adder layer's outputs")


def network():
    return nn.Sequential(
        Adder2d(4, 6, 3), nn.BatchNorm2d(6), nn.Flatten(), AdderLinear(24, 8), nn.Linear(8, 2)
    )


@each_half
def test_a_whole_model_runs_trains_and_quantizes(device, dtype):
    model = network().to(device, dtype)
    x = torch.randn(8, 4, 4, 4, device=device, dtype=dtype)
    exact = copy.deepcopy(model).float()
    assert model(x).dtype == dtype
    assert_near(model(x), exact(x.float()), 8 * torch.finfo(dtype).eps)
    rescaler = StepRescaler(model)
    model(x).mean().backward()
    rescaler.rescale()
    assert model[0].weight.grad.float().square().mean().sqrt().item() == pytest.approx(0.2, 1e-2)
    exact = copy.deepcopy(model).float().eval()
    for small in (quantize(model, x), quantize(exact, x.float()).to(dtype)):
        assert small[0].offset.dtype == torch.float32
        assert small(x).dtype == dtype
        assert_near(small(x), exact(x.float()), 0.05)


@each_half
def test_which_layers_round_their_output(dtype):
    x = torch.randn(2, 4, 3, 3, dtype=dtype)
    layer = Adder2d(4, 6, 3)
    assert layer(x).dtype == layer.cpu()(x).dtype == torch.float32
    assert layer.to(dtype)(x).dtype == Adder2d(4, 6, 3, dtype=dtype)(x).dtype == dtype
    assert layer(x.float()).dtype == torch.float32
    layer.rounds_output = False
    assert layer.cpu()(x).dtype == torch.float32
    assert layer.float().to(dtype).float()(x).dtype == torch.float32
    converted = convert(nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6)).to(dtype))
    assert converted(x).dtype == dtype


def test_a_cast_that_would_hide_the_signal_warns():
    def trained():
        layer = Adder2d(32, 2, 3)
        nn.init.normal_(layer.weight, std=10)
        return layer

    trained().half()
    with pytest.warns(UserWarning, match="bfloat16 loses much of how they vary"):
        trained().bfloat16()


def test_the_networks_normalise_in_float32(device):
    model = models.resnet20().to(device)
    for layer in model.modules():
        if isinstance(layer, Adder2d):  # as wide as trained weights, and exact in bfloat16
            layer.weight.data = (10 * layer.weight.data).bfloat16().float()
    x = torch.randn(4, 16, 8, 8, device=device).relu().bfloat16()
    block, rough = model.layer2[0], copy.deepcopy(model).bfloat16()
    assert rough.layer2[0].bn1.running_mean.dtype == torch.float32
    assert_near(rough.layer2[0](x), block(x.float()), 1e-2)
    images = torch.randn(2, 3, 8, 8, device=device)
    logits = rough(images.bfloat16())
    logits.square().sum().backward()
    assert logits.dtype == rough.layer1[0].conv1.weight.grad.dtype == torch.bfloat16
    assert rough.float()(images).dtype == torch.float32
