import copy
import random

import pytest
import torch
from torch import nn

from kernelyard.addernet import Adder1d, Adder2d, AdderLinear, convert, reference
from kernelyard_testing import assert_near, for_reference


def by_convolution(conv, weight, bias, x):
    """The adder's output, with a convolution of the same options to gather its windows."""
    taps = weight[0].numel()
    picks = torch.eye(taps, dtype=x.dtype).repeat(conv.groups, 1).view(-1, *weight.shape[1:])
    windows = conv._conv_forward(x, picks, None).unflatten(1, (conv.groups, 1, taps))
    spread = [1] * (x.dim() - 2)
    distances = (windows - weight.view(conv.groups, -1, taps, *spread)).abs().sum(3)
    return bias.view(-1, *spread) - distances.flatten(1, 2)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(40))
def test_options_mean_what_they_do_in_torch(device, seed):
    draw = random.Random(seed)
    axes, groups = draw.randint(1, 2), draw.randint(1, 2)
    kernel, stride, padding, dilation = ([draw.randint(1, 3) for _ in range(axes)] for _ in "kspd")
    padding = draw.choice([padding, 0, "same", "valid"])
    mode = draw.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    stride = 1 if padding == "same" else stride
    arguments = 2 * groups, 3 * groups, kernel, stride, padding, dilation, groups, True, mode
    layer = [Adder1d, Adder2d][axes - 1](*arguments, device=device)
    conv = [nn.Conv1d, nn.Conv2d][axes - 1](*arguments)
    x = torch.randn(2, 2 * groups, *[8, 9][:axes], device=device)
    assert layer.weight.shape == conv.weight.shape
    assert_near(layer(x), by_convolution(conv, *map(for_reference, (layer.weight, layer.bias, x))))
    assert torch.equal(layer(x[0]), layer(x[:1])[0])


@pytest.mark.parametrize("leading", [(), (5,), (2, 3, 4), (0,)])
def test_linear(device, leading):
    layer = AdderLinear(7, 9, device=device, eta=0.5)
    x = torch.randn(*leading, 7, device=device, requires_grad=True)
    y = layer(x)
    g = torch.randn_like(y)
    y.backward(g)
    x64, w, b, g = map(for_reference, (x, layer.weight, layer.bias, g))
    assert_near(y, b - (x64[..., None, :] - w).abs().sum(-1))
    images = g.view(-1, 9, 1, 1), x64.view(-1, 7, 1, 1), w[..., None, None]
    if x.numel():
        assert_near(x.grad, reference.input_gradient(*images).view(x.shape))
        assert_near(layer.weight.grad, reference.weight_gradient(*images, eta=0.5).view(9, 7))


@pytest.mark.unsanitized
def test_layers_compile_whole(device):
    model = nn.Sequential(
        Adder2d(3, 4, 2, padding="same"), nn.Flatten(2), Adder1d(4, 5, 3), AdderLinear(34, 2)
    ).to(device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for batch in (2, 3):
        x = torch.randn(batch, 3, 6, 6, device=device)
        assert_near(compiled(x), model(x))


def test_initial_values_and_description():
    layer = Adder2d(64, 128, 3, 2, groups=2, dtype=torch.float64)
    assert layer.weight.std().item() == pytest.approx(1, abs=0.02)
    assert 0 <= layer.bias.min() < layer.bias.max() < 1
    assert layer.weight.dtype == layer.bias.dtype == torch.float64
    assert repr(layer) == "Adder2d(64, 128, kernel_size=(3, 3), stride=(2, 2), groups=2, eta=0.2)"
    assert repr(AdderLinear(2, 3, False, eta=None)) == "AdderLinear(2, 3, bias=False, eta=None)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Adder2d(4, 6, 3, groups=4), "groups: expected a divisor of 4 and 6"),
        (lambda: Adder2d(4, 6, 3, 2, "same"), "padding: 'same' needs a stride of 1"),
        (lambda: Adder2d(4, 6, 3, padding="full"), "padding: expected one of"),
        (lambda: Adder2d(4, 6, 3, padding_mode="wrap"), "padding_mode: expected one of"),
        (lambda: Adder1d(4, 6, (3, 3)), "kernel_size: expected an integer or a tuple of 1"),
        (lambda: AdderLinear(-1, 6), "in_features: expected"),
        (lambda: AdderLinear(1, 6, eta=-1), "eta: expected"),
        (lambda: Adder1d(4, 6, 3)(torch.ones(1, 1, 4, 5)), r"input: expected shape \[N, 4, L\]"),
        (lambda: Adder2d(4, 6, 3)(torch.ones(1, 3, 5, 5)), r"input: expected shape \[N, 4, H, W\]"),
        (lambda: AdderLinear(4, 6)(torch.ones(4, 5)), r"input: expected shape \[..., 4\]"),
        (lambda: convert(nn.Conv2d(1, 1, 1), skip="stem"), "skip: the model has no module"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "changes",
    [
        {"stride": 2},
        {"padding": [2, 0]},
        {"dilation": (1, 2), "padding": "same"},
        {"padding_mode": "reflect"},
    ],
    ids=str,
)
def test_options_can_be_changed_on_a_finished_layer(device, changes):
    layer = Adder2d(3, 4, 3, padding=1).to(device)
    wanted = Adder2d(3, 4, 3, **{"padding": 1} | changes).to(device)
    wanted.load_state_dict(layer.state_dict())
    x = torch.randn(2, 3, 7, 8, device=device)
    layer(x)
    for name, value in changes.items():
        setattr(layer, name, value)
    for each in (layer, copy.deepcopy(layer)):
        assert torch.equal(each(x), wanted(x))


def test_an_option_may_be_set_to_any_sequence():
    layer = Adder2d(3, 4, 3)
    layer.stride = torch.tensor([2, 1]).numpy()
    assert layer(torch.randn(3, 7, 8)).shape == (4, 3, 6)


def test_a_bad_option_is_refused_when_it_is_set_and_changes_nothing():
    layer, x = Adder2d(3, 4, 3), torch.randn(2, 3, 7, 8)
    before = layer(x)
    with pytest.raises(ValueError, match="stride: expected"):
        layer.stride = 0
    assert layer.stride == (1, 1)
    assert torch.equal(layer(x), before)
    layer.eta = "large"
    with pytest.raises(TypeError, match="eta: expected"):
        layer(x)
