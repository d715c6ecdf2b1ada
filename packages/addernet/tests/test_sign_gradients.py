import pickle
from functools import partial

import pytest
import torch

from kernelyard.addernet import Adder1d, Adder2d, AdderLinear, adder2d, reference
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients

# One layer for each of the GPU's kernels: channels, filters, side, kernel, stride and groups.
LAYERS = {
    "3x3 of 8 rows": (12, 20, 16, 3, 1, 1),
    "3x3 of 7 rows": (8, 9, 14, 3, 1, 1),
    "3x3 of one band": (8, 9, 7, 3, 1, 1),
    "strided 3x3": (8, 18, 16, 3, 2, 2),
    "1x1": (12, 70, 6, 1, 1, 1),
    "strided 1x1": (12, 70, 8, 1, 2, 1),
    "any window": (5, 7, 7, 2, 1, 1),
    "depthwise": (5, 5, 9, 3, 1, 5),
    "narrow groups": (4, 6, 7, 3, 2, 2),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_exact_gradients_are_autograds_of_the_definition(backend, name, dtype):
    channels, filters, side, kernel, stride, groups = LAYERS[name]
    window = {"stride": stride, "padding": kernel // 2, "groups": groups}
    x = torch.randn(2, channels, side, side, dtype=dtype).relu()  # both have zeros, which tie
    w = torch.randn(filters, channels // groups, kernel, kernel, dtype=dtype).relu()
    layer = partial(adder2d, **window, eta=None, gradient="exact")
    expected = with_gradients(partial(reference.adder2d, **window), map(for_reference, (x, w)))
    assert_all_near(with_gradients(layer, [x.to(backend), w.to(backend)]), expected)


def test_sign_changes_the_inputs_gradient_alone_and_eta_rescales_either_weights(device):
    inputs = [torch.randn(2, 4, 6, 6, device=device), torch.randn(5, 4, 3, 3, device=device)]
    (_, _, surrogate_w), (_, sign_x, sign_w), (_, exact_x, exact_w) = (
        with_gradients(partial(adder2d, gradient=kind), inputs)
        for kind in ("surrogate", "sign", "exact")
    )
    _, true_x, true_w = with_gradients(reference.adder2d, map(for_reference, inputs))
    assert_all_near([sign_x, exact_x, sign_w], [true_x, true_x, surrogate_w])
    assert_near(exact_w, true_w * 0.2 / true_w.square().mean().sqrt())


def test_the_exact_weight_gradient_takes_a_large_batch_in_parts(device, monkeypatch):
    inputs = [torch.randn(5, 4, 6, 6, device=device), torch.randn(5, 4, 3, 3, device=device)]
    whole = with_gradients(partial(adder2d, gradient="exact"), inputs)
    monkeypatch.setattr("kernelyard.addernet._ops.gradients._MOST_UNFOLDED", 1200)
    assert_all_near(with_gradients(partial(adder2d, gradient="exact"), inputs), whole)


@pytest.mark.parametrize(
    ("kind", "sizes", "shape"),
    [
        (AdderLinear, (3, 2), (4, 3)),
        (Adder1d, (2, 3, 2), (2, 2, 4)),
        (Adder2d, (2, 2, 2), (2, 3, 3)),
    ],
)
def test_layers_take_the_option(device, kind, sizes, shape):
    layer = kind(*sizes, device=device, dtype=torch.float64, eta=None, gradient="exact")
    layer = pickle.loads(pickle.dumps(layer))
    assert repr(layer).endswith("gradient='exact')")
    x = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, _: layer(x), (x, layer.weight))


def test_an_unknown_gradient_is_refused_before_the_backward_pass():
    with pytest.raises(ValueError, match="gradient: expected one of 'surrogate', 'sign', 'exact'"):
        Adder2d(2, 2, 1, gradient="true")
    layer = Adder2d(2, 2, 1)
    layer.gradient = "true"
    with pytest.raises(ValueError, match="gradient: expected one of"):
        layer(torch.ones(2, 3, 3))
