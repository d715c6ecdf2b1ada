import math
import random
from functools import partial

import numpy as np
import pytest
import torch

from kernelyard.addernet import adder2d, reference
from kernelyard_testing import (
    assert_all_near,
    assert_near,
    for_reference,
    golden,
    needs_gpu,
    with_gradients,
)
from kernelyard_testing.contract import Case, OperatorContract

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12}

# The reference takes far longer than the kernels, so the back ends of a case share its results.
_EXPECTED = {}
sharing_references = pytest.mark.xdist_group("adder references")


def expected_results(x, w, b, g, eta, window):
    key = repr([eta, window, *((t.shape, t.sum().item()) for t in (x, w, b, g))])
    if key not in _EXPECTED:
        _EXPECTED[key] = (
            reference.adder2d(x, w, b, **window),
            reference.input_gradient(g, x, w, **window),
            reference.weight_gradient(g, x, w, eta=eta, **window),
        )
    return _EXPECTED[key]


def check(device, batch, channels, filters, size, kernel, dtype=torch.float32, eta=None, **window):
    x = torch.randn(batch, channels, *size, dtype=dtype)
    w = torch.randn(filters, channels // window.get("groups", 1), *kernel, dtype=dtype)
    inputs = [t.to(device).requires_grad_() for t in (x, w, torch.randn(filters, dtype=dtype))]
    y = adder2d(*inputs, eta=eta, **window)
    g = torch.randn(y.shape, dtype=dtype)
    gx, gw, gb = torch.autograd.grad(y, inputs, g.to(device))
    x, w, b, g = map(for_reference, (*inputs, g))
    assert y.dtype == dtype
    expected = expected_results(x, w, b, g, eta, window)
    for actual, wanted in zip((y, gx, gw), expected, strict=True):
        assert_near(actual, wanted, TOLERANCE[dtype])
    assert_near(gb, g.sum((0, 2, 3)), 10 * TOLERANCE[dtype])


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        def make(size):
            x = torch.randn(2 * size, 6, 8 + size, 9)
            return {"input": x, "weight": torch.randn(8, 3, 3, 2), "bias": torch.randn(8)}

        return Case(lambda x, w, b: adder2d(x, w, b, (2, 1), 1, groups=2), make)


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(backend, seed):
    draw = random.Random(seed)
    groups = draw.choice([1, 1, 2, 3])
    channels, filters = (groups * draw.choice([1, 2, 3, 5, 8, 17, 33]) for _ in range(2))
    kernel, stride, dilation = ((draw.randint(1, n), draw.randint(1, n)) for n in (4, 4, 3))
    padding = (draw.randint(0, 4), draw.randint(0, 4))
    size = [
        max(1, d * (k - 1) + 1 - 2 * p) + draw.randint(0, 9)
        for k, p, d in zip(kernel, padding, dilation, strict=True)
    ]
    check(
        backend, draw.randint(1, 3), channels, filters, size, kernel,
        dtype=draw.choice([torch.float32] * 3 + [torch.float64]), eta=draw.choice([None, 0.2, 1.5]),
        stride=stride, padding=padding, dilation=dilation, groups=groups,
    )  # fmt: skip


@pytest.mark.parametrize("filters", [16, 32, 70, 128])
@pytest.mark.parametrize(("channels", "kernel"), [(16, 3), (32, 1), (128, 1), (96, 3)])
def test_every_tile_shape(backend, filters, channels, kernel):
    check(backend, 3, channels, filters, (7, 6), (kernel, kernel), padding=kernel // 2)


@sharing_references
@pytest.mark.parametrize("seed", range(40))
def test_3x3_layers(backend, seed):
    draw = random.Random(seed)
    groups, size = draw.choice([1, 1, 2]), [draw.choice([7, 8, 13, 14, 16, 23]) for _ in "yx"]
    channels, filters = (groups * draw.choice([3, 14, 16, 30, 70]) for _ in range(2))
    window = {"stride": draw.choice([1, 1, 2]), "padding": draw.choice([1, 1, 1, 0, (2, 1)])}
    check(
        backend,
        draw.choice([1, 7, 8, 14]),
        channels,
        filters,
        size,
        (3, 3),
        groups=groups,
        **window,
    )


@sharing_references
@pytest.mark.parametrize("seed", range(24))
def test_1x1_layers(backend, seed):
    draw = random.Random(seed)
    groups, size = draw.choice([1, 1, 2]), [draw.choice([1, 7, 8, 14]) for _ in "yx"]
    channels, filters = (groups * draw.choice(n) for n in ([4, 12, 72, 320], [3, 9, 70, 330]))
    window = {"stride": draw.choice([1, 1, 2, (1, 3)]), "groups": groups}
    check(backend, draw.choice([1, 5]), channels, filters, size, (1, 1), **window)


@pytest.mark.parametrize(
    ("channels", "filters", "size", "kernel", "stride"),
    [
        pytest.param(9, 20, (7, 9), 3, 1, id="one band"),
        pytest.param(9, 20, (14, 5), 3, 1, id="two bands"),
        pytest.param(9, 20, (8, 10), 3, 2, id="strided pairs"),
        pytest.param(9, 20, (8, 9), 3, 2, id="strided, of odd width"),
        pytest.param(44, 70, (6, 8), 1, 2, id="halving"),
    ],
)
def test_the_input_gradients_own_shapes(device, channels, filters, size, kernel, stride):
    check(device, 3, channels, filters, size, (kernel, kernel), stride=stride, padding=kernel // 2)


@needs_gpu
@pytest.mark.parametrize(("channels", "filters"), [(124, 20), (60, 124), (124, 70)])
def test_a_block_of_a_large_1x1_layer_makes_several_passes(channels, filters):
    """Each image is one block's pixels, and the images fill the GPU evenly."""
    copies = 4 * torch.cuda.get_device_properties(0).multi_processor_count
    x, w = torch.randn(1, channels, 8, 16).cuda(), torch.randn(filters, channels, 1, 1).cuda()
    g = torch.randn(1, filters, 8, 16).cuda()

    def results(copies):
        images = x.repeat(copies, 1, 1, 1).requires_grad_()
        y = adder2d(images, w)
        return y, *torch.autograd.grad(y, images, g.expand_as(y))

    assert_all_near(results(copies), [t.expand(copies, -1, -1, -1) for t in results(1)])


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 3), (8, 8), (19, 37)])
@pytest.mark.parametrize("padding", [1, 2])
def test_depthwise_layers(backend, stride, size, padding):
    check(backend, 3, 5, 5, size, (3, 3), groups=5, stride=stride, padding=padding)


@pytest.mark.parametrize("side", [14, 32])
def test_a_batch_that_fills_a_gpu_gives_its_parts_results(device, side):
    """It gets other tiles, and long sums, in which tensor cores' truncation would show."""
    x, w = torch.rand(8, 16, side, side, device=device), torch.rand(16, 16, 3, 3, device=device) - 1
    copies = 2**15 // side**2 + 1

    def results(x):
        y = adder2d(x.requires_grad_(), w.requires_grad_(), padding=1, eta=None)
        return y, *torch.autograd.grad(y, (x, w), x.detach())

    whole, (y, gx, gw) = results(x.repeat(copies, 1, 1, 1)), results(x)
    assert_all_near(whole, [*(t.repeat(copies, 1, 1, 1) for t in (y, gx)), copies * gw], 3e-6)


def test_a_window_of_many_taps(backend):
    check(backend, 2, 3, 5, (1, 90), (1, 40), padding=(0, 7))


@pytest.mark.parametrize("groups", [5, 16, 37])
@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (1, 3), (2, 1), (4, 4), (9, 2)])
def test_narrow_groups(backend, groups, channels, filters):
    window = {"groups": groups, "padding": 1, "stride": 1 + groups % 2}
    check(backend, 2, groups * channels, groups * filters, (9, 18), (3, 3), **window)


@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (4, 1), (4, 2)])
def test_many_pixels(backend, channels, stride):
    check(backend, 5, channels, channels, (96, 90), (3, 3), eta=0.2, stride=stride, padding=1)


@pytest.mark.parametrize("name", [f"c{number:02}" for number in range(12)])
def test_golden(backend, name):
    case = golden("addernet/adder.npz", backend, f"{name}_")
    *sizes, groups = case["geom"].tolist()
    layer = partial(adder2d, stride=sizes[:2], padding=sizes[2:], groups=groups)
    inputs = [case["x"].requires_grad_(), case["w"].requires_grad_()]
    y = layer(*inputs, eta=None)
    actual = [y, *torch.autograd.grad(y, inputs, case["gy"])]
    assert_all_near(actual, [case["y"], case["gx"], case["gw_raw"]], TOLERANCE[y.dtype])
    if "ref_gw_scaled" in case:
        y = layer(*inputs)
        actual = [y, *torch.autograd.grad(y, inputs, case["gy"])]
        expected = [case["ref_y"], case["ref_gx"], case["ref_gw_scaled"]]
        assert_all_near(actual, expected, TOLERANCE[y.dtype])


def test_a_padded_tap_adds_the_weights_magnitude(backend):
    w = torch.randn(4, 3, 2, 2, device=backend)
    y = adder2d(torch.randn(1, 3, 2, 2, device=backend), w, padding=3)
    assert_near(y[0, :, 0, 0], -w.abs().sum((1, 2, 3)))


def test_uncovered_pixels_get_exactly_zero(backend):
    x = torch.randn(2, 8, 7, 7, device=backend, requires_grad=True)
    adder2d(x, torch.randn(8, 8, 1, 1, device=backend), stride=2).sum().backward()
    assert x.grad[:, :, ::2, ::2].all()
    assert not x.grad[:, :, 1::2].any()
    assert not x.grad[:, :, :, 1::2].any()


@pytest.mark.parametrize(("scale", "expected"), [(0.0, 0.0), (1.0, 0.2), (1e25, 0.2)])
def test_weight_gradient_has_the_rms_eta(backend, scale, expected):
    w = torch.randn(8, 4, 3, 3, device=backend, requires_grad=True)
    (adder2d(torch.randn(2, 4, 6, 6, device=backend), w) * scale).sum().backward()
    assert w.grad.square().mean().sqrt().item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("poisoned", [0, 1])
def test_nan_reaches_the_output(backend, poisoned):
    inputs = [torch.randn(2, 4, 3, 3, device=backend), torch.randn(5, 4, 3, 3, device=backend)]
    inputs[poisoned][1, 2, 1, 1] = math.nan
    nan = adder2d(*inputs).isnan()
    assert nan.select(poisoned, 1).all()
    assert not nan.select(poisoned, 0).any()


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [((0, 4, 5, 5), (8, 4, 3, 3)), ((2, 4, 5, 5), (0, 4, 3, 3)), ((2, 0, 5, 5), (8, 0, 3, 3))],
)
def test_empty_tensors(backend, x_shape, w_shape):
    inputs = [torch.randn(shape, device=backend) for shape in (x_shape, w_shape)]
    actual = with_gradients(adder2d, inputs)
    shapes = [(x_shape[0], w_shape[0], 3, 3), x_shape, w_shape]
    assert_all_near(actual, [torch.zeros(shape) for shape in shapes])


def test_one_image_without_a_batch_axis(device):
    x, w = torch.randn(4, 6, 6, device=device), torch.randn(5, 4, 3, 3, device=device)
    assert torch.equal(adder2d(x, w), adder2d(x[None], w)[0])


def test_results_repeat_bit_for_bit(device):
    inputs = [torch.randn(16, 16, 20, 20, device=device), torch.randn(16, 16, 3, 3, device=device)]
    first, second = (with_gradients(adder2d, inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_options_may_be_numpy_or_tensors():
    inputs = [torch.randn(2, 4, 6, 6), torch.randn(5, 4, 3, 3)]
    actual = with_gradients(partial(adder2d, stride=np.int64(2), eta=torch.tensor(0.5)), inputs)
    assert_all_near(actual, with_gradients(partial(adder2d, stride=2, eta=0.5), inputs))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride: expected"),
        ({"stride": 1.5}, TypeError, "stride: expected an integer"),
        ({"stride": (1, 1, 1)}, ValueError, "stride: expected"),
        ({"stride": 2**30}, ValueError, "stride: expected 1 to"),
        ({"padding": (0, -1)}, ValueError, "padding: expected"),
        ({"padding": "same"}, TypeError, "padding: expected an integer"),
        ({"dilation": 3}, ValueError, r"weight: the kernel spans \(7, 7\)"),
        ({"groups": 4}, ValueError, "groups: expected a divisor of the 6 filters"),
        ({"groups": 2}, ValueError, "input: expected 8 channels"),
        ({"eta": "0.2"}, TypeError, "eta: expected a number"),
        ({"eta": math.nan}, ValueError, "eta: expected"),
        ({"bias": torch.zeros(5)}, ValueError, r"bias: expected shape \[M=6\], got \[5\]"),
        ({"weight": torch.zeros(6, 4, 0, 3)}, ValueError, "weight: the kernel"),
        ({"weight": torch.zeros(6, 4, 3, 3).double()}, TypeError, "weight: expected dtype float32"),
    ],
)
def test_bad_arguments(device, change, error, message):
    arguments = {"input": torch.zeros(1, 4, 5, 5), "weight": torch.zeros(6, 4, 3, 3), **change}
    with pytest.raises(error, match=message):
        adder2d(**{k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()})


@pytest.mark.huge
def test_offsets_past_2_to_the_31(device):
    x = torch.zeros(2**15 + 1, 4, 128, 128, device=device)
    x[-1].normal_()
    w = torch.randn(4, 4, 1, 1, device=device, requires_grad=True)
    y = adder2d(x.requires_grad_(), w, eta=None)
    last, w64 = for_reference(x[-1:]), for_reference(w)
    assert_near(y[-1:], reference.adder2d(last, w64))
    g = torch.zeros_like(y)
    g[-1].normal_()
    gx, gw = torch.autograd.grad(y, (x, w), g)
    g = for_reference(g[-1:])
    assert_near(gx[-1:], reference.input_gradient(g, last, w64))
    assert_near(gw, reference.weight_gradient(g, last, w64, eta=None))
