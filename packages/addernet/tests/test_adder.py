import sys
from unittest.mock import patch

import pytest
import torch

from kernelyard.addernet import compat, quantize, reference
from kernelyard.addernet.compat.adder import Adder2D, adder2d, adder2d_function
from kernelyard_testing import assert_all_near, assert_near, for_reference, golden


@pytest.mark.parametrize("name", [f"c{number:02}" for number in range(12)])
def test_golden(device, name):
    case = golden("addernet/adder.npz", device, f"{name}_")
    *sizes, groups = case["geom"].tolist()
    filters, depth, *kernel = case["w"].shape
    layer = Adder2D(depth * groups, filters, kernel, sizes[:2], sizes[2:], groups=groups)
    layer.to(case["w"]).load_state_dict({"adder": case["w"]})
    y = layer(case["x"].requires_grad_())
    y.backward(case["gy"])
    assert_all_near([y, case["x"].grad], [case["y"], case["gx"]])
    if "ref_y" in case:
        assert_near(layer.adder.grad, case["ref_gw_scaled"])
        assert_near(adder2d_function(case["x"], case["w"], sizes[0], sizes[2]), case["ref_y"])


@pytest.mark.parametrize("kind", [adder2d, Adder2D])
@pytest.mark.parametrize("key", ["b", "bias"])
def test_either_bias_key_loads(device, kind, key):
    layer = kind(4, 5, 3, 2, 1, True).to(device)
    w, b, x = torch.randn(5, 4, 3, 3), torch.randn(5), torch.randn(2, 4, 7, 7)
    layer.load_state_dict({"adder": w, key: b})
    assert list(layer.state_dict()) == ["adder", "b"]
    assert (layer.input_channel, layer.kernel_size, layer.padding, layer.bias) == (4, 3, 1, True)
    expected = reference.adder2d(*map(for_reference, (x, w, b)), 2, 1)
    assert_near(layer(x.to(device)), expected)
    assert_near(quantize(layer, x)(x.to(device)), expected, 5e-3)


def test_a_masked_weight_is_zero_and_still_counts(device):
    layer, x = Adder2D(8, 8, 3, sparsity=0.5).to(device), torch.randn(1, 8, 4, 4, device=device)
    weight = for_reference(layer.adder * (layer.s > 0.5))
    y = layer(x) + layer(x)
    y.sum().backward()
    assert_near(y, 2 * reference.adder2d(for_reference(x), weight))
    assert_near(layer.adder, weight)
    assert set(layer.state_dict()) == {"adder", "s", "adder_mask"}


def test_what_we_lack_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"^quantize: "):
        Adder2D(2, 2, 3, quantize=True)
    with pytest.raises(TypeError, match="torchshiftadd has groups in sixth place"):
        Adder2D(2, 2, 3, 1, 0, 2)
    for name, value in {"ratio_out": 0.5, "ratio_in": 2, "ratio_g": 2, "kernel": 1}.items():
        with pytest.raises(NotImplementedError, match=f"^{name}: "):
            Adder2D(2, 2, 3)(torch.ones(1, 2, 3, 3), **{name: value})


@patch.dict(sys.modules)
def test_install():
    compat.install()
    import adder as package
    import adder_cuda
    from adder import adder

    assert (package.adder2d, adder.Adder2D) == (adder2d, Adder2D)
    assert adder_cuda.forward is compat.adder_cuda.forward
