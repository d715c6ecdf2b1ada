"""`torch.func` and `torch.fx` on the functions and the layers."""

import itertools
import pickle
from functools import partial

import pytest
import torch
from torch import func, fx, nn

from kernelyard.addernet import (
    Adder1d,
    Adder2d,
    AdderLinear,
    QuantizedAdder,
    adder2d,
    cdist,
    compat,
    models,
    quantize,
)
from kernelyard_testing import assert_all_near, assert_near, with_gradients
from kernelyard_testing.contract import Recorder

MEMBERS = 3
LAYER = partial(adder2d, stride=(2, 1), padding=1, groups=2)
LAYER_SHAPES = [(2, 4, 5, 6), (6, 2, 3, 2), (6,)]
FUNCTIONS = {
    "adder2d": (LAYER, LAYER_SHAPES),
    "exact and raw": (partial(LAYER, eta=None, gradient="exact"), LAYER_SHAPES[:2]),
    "cdist": (cdist, [(2, 4, 3), (2, 5, 3)]),
}
each_mapping = pytest.mark.parametrize(
    ("name", "axes"),
    [
        (name, axes)
        for name, (_, shapes) in FUNCTIONS.items()
        for axes in itertools.product([None, -1], *[[None, 0]] * (len(shapes) - 1))
        if set(axes) != {None}
    ],
    ids=str,
)


def tensors_for(name, axes, device):
    def make(shape, axis):
        if axis is None:
            return torch.randn(shape, device=device)
        return torch.randn(MEMBERS, *shape, device=device).movedim(0, axis)

    return [make(*pair) for pair in zip(FUNCTIONS[name][1], axes, strict=True)]


def members_of(tensors, axes):
    for member in range(MEMBERS):
        pairs = zip(tensors, axes, strict=True)
        yield [x if axis is None else x.select(axis, member) for x, axis in pairs]


@each_mapping
def test_each_members_gradients_are_those_of_a_loop(device, name, axes):
    tensors = tensors_for(name, axes, device)

    def loss(*tensors):
        return FUNCTIONS[name][0](*tensors).square().sum()

    actual = func.vmap(func.grad(loss, tuple(range(len(axes)))), axes)(*tensors)
    for number, member in enumerate(members_of(tensors, axes)):
        member = [x.detach().requires_grad_() for x in member]
        assert_all_near([x[number] for x in actual], torch.autograd.grad(loss(*member), member))


@each_mapping
def test_autograd_and_grad_pass_through_vmap(device, name, axes):
    """Weights of their own are rescaled one by one. A shared one's sum is rescaled once."""
    function, tensors = FUNCTIONS[name][0], tensors_for(name, axes, device)
    if name == "adder2d" and axes[1] is None:
        function = partial(function, eta=None)

    def by_loop(*tensors):
        return torch.stack([function(*member) for member in members_of(tensors, axes)])

    mapped = func.vmap(function, axes)
    assert_all_near(with_gradients(mapped, tensors), with_gradients(by_loop, tensors))
    everything = tuple(range(len(axes)))
    actual, expected = (
        func.grad(lambda *x, f=f: f(*x).square().sum(), everything)(*tensors)
        for f in (mapped, by_loop)
    )
    assert_all_near(actual, expected)


def test_per_sample_gradients_of_a_model_take_a_few_calls(device):
    model = nn.Sequential(Adder2d(4, 6, 3), nn.GroupNorm(2, 6), nn.Flatten(), AdderLinear(24, 2))
    parameters = dict(model.to(device).named_parameters())
    images = torch.randn(7, 4, 4, 4, device=device)

    def loss(parameters, image):
        return func.functional_call(model, parameters, image[None]).square().sum()

    with Recorder() as recorder:
        actual = func.vmap(func.grad(loss), (None, 0))(parameters, images)
    assert len(recorder.calls) == 5
    expected = torch.autograd.grad(loss(parameters, images[5]), list(parameters.values()))
    assert_all_near([x[5] for x in actual.values()], expected, 1e-4)


def test_jacobians_and_nested_maps(device):
    x1, x2 = torch.randn(2, 3, 4, 5, device=device), torch.randn(3, 6, 5, device=device)
    assert_near(func.vmap(func.vmap(cdist), (0, None))(x1, x2), torch.cdist(x1, x2, p=1))
    expected = func.jacrev(lambda a, b: (a[:, None] - b).abs().sum(2), (0, 1))(x1[0, 0], x2[0])
    assert_all_near(func.jacrev(cdist, (0, 1))(x1[0, 0], x2[0]), expected)
    with pytest.raises(RuntimeError, match="second derivatives"):
        func.grad(lambda a: func.grad(lambda b: cdist(b, x2).square().sum())(a).sum())(x1)


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_map_compiles_whole(device):
    x1, x2 = torch.randn(2, 3, 4, device=device), torch.randn(2, 5, 4, device=device)
    compiled = torch.compile(func.vmap(cdist), fullgraph=True, backend="aot_eager")
    assert_all_near(with_gradients(compiled, [x1, x2]), with_gradients(cdist, [x1, x2]))


def test_8_bit_layers_map_over_inputs_and_over_layers(device):
    layers = [QuantizedAdder(Adder2d(4, 3, 2, device=device), -2, high) for high in (1, 2)]
    x = torch.randn(2, 3, 4, 5, 5, device=device)
    assert torch.equal(func.vmap(layers[0])(x), torch.stack([layers[0](each) for each in x]))
    _, buffers = func.stack_module_state(layers)
    actual = func.vmap(lambda own: func.functional_call(layers[0], own, x[0]))(buffers)
    assert torch.equal(actual, torch.stack([layer(x[0]) for layer in layers]))


def test_fx_keeps_each_layer_as_a_module(device):
    model, x = models.resnet20().to(device).eval(), torch.randn(2, 3, 8, 8, device=device)
    traced = fx.symbolic_trace(model)
    assert traced.get_submodule("layer2.0.conv1") is model.layer2[0].conv1
    assert torch.equal(traced(x), model(x))
    assert torch.equal(quantize(traced, x)(x), fx.symbolic_trace(quantize(model, x))(x))


class Doubled(Adder2d):
    def forward(self, input):
        return 2 * super().forward(input)


def hooked():
    layer = Adder2d(4, 3, 2)
    layer.register_forward_pre_hook(double_input)
    return nn.Sequential(layer)


def double_input(layer, arguments):
    return 2 * arguments[0]


class Functions(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4, 2, 2))

    def forward(self, x):
        y = adder2d(x, self.weight, padding=1, gradient="sign")
        return cdist(y, y[0])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: AdderLinear(4, 3), (2, 5, 4)),
        (lambda: Adder1d(4, 3, 2, padding="same", padding_mode="circular"), (4, 5)),
        (lambda: QuantizedAdder(Adder2d(4, 3, 2), -1, 1), (2, 4, 5, 5)),
        (lambda: nn.Sequential(Doubled(4, 3, 2)), (2, 4, 5, 5)),
        (lambda: nn.Sequential(compat.adder.Adder2D(4, 3, 2, sparsity=0.5)), (2, 4, 5, 5)),
        (hooked, (2, 4, 5, 5)),
        (Functions, (2, 4, 5, 5)),
    ],
    ids=["linear", "1-D", "8 bits", "subclass", "ShiftAddNet's", "hooked", "functions"],
)
def test_fx_traces_through_what_it_cannot_keep_whole(device, make, shape):
    model, x = make().to(device), torch.randn(shape, device=device)
    traced = pickle.loads(pickle.dumps(fx.symbolic_trace(model)))
    assert torch.equal(traced(x), model(x))
    if not isinstance(model, QuantizedAdder):
        assert_all_near(with_gradients(traced, [x]), with_gradients(model, [x]))
