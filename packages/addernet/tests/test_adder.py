import io
import sys
import types
from unittest.mock import patch

import pytest
import torch
from torch import nn

from kernelyard.addernet import QuantizedAdder, compat, quantize, reference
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


def test_a_masked_layer_that_has_not_run_is_masked_in_8_bits(device):
    layer, x = Adder2D(8, 8, 3, sparsity=0.5).to(device), torch.rand(1, 8, 4, 4, device=device)
    small = QuantizedAdder(layer, 0, 1)
    assert_near(small(x), layer(x), 5e-3)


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


def loaded_on_compat(kind, parameters, **attributes):
    """Saves a whole model as upstream's `main.py` does, with a class that has only these."""
    upstream = types.ModuleType("adder")
    setattr(upstream, kind, type(kind, (nn.Module,), {"__module__": "adder"}))
    layer = getattr(upstream, kind)()
    for name, tensor in parameters.items():
        layer.register_parameter(name, nn.Parameter(tensor))
    vars(layer).update(attributes)
    with patch.dict(sys.modules, adder=upstream):
        torch.save(nn.Sequential(layer), file := io.BytesIO())
        compat.install()
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


SIZES = {"input_channel": 8, "output_channel": 6, "kernel_size": 3, "stride": 2, "padding": 1}


@pytest.mark.parametrize(
    ("kind", "bias_name", "attributes"),
    [
        ("adder2d", None, {"bias": False}),
        ("adder2d", "b", {"bias": True}),
        ("Adder2D", "b", {"bias": True, "eta": 0.5, "quantize": False, "sparsity": 0}),
        ("Adder2D", "bias", {"eta": 0.1, "groups": 2}),
    ],
    ids=["AdderNet", "AdderNet with a bias", "ShiftAddNet", "a fork with groups"],
)
def test_a_whole_model_that_upstream_pickled_runs_and_trains(device, kind, bias_name, attributes):
    groups = attributes.get("groups", 1)
    weight, bias = torch.randn(6, 8 // groups, 3, 3), torch.randn(6) if bias_name else None
    parameters = {"adder": weight} | ({bias_name: bias} if bias_name else {})
    model = loaded_on_compat(kind, parameters, **SIZES, **attributes).to(device)
    x = torch.randn(2, 8, 5, 5)
    y = model(x.to(device))
    assert_near(y, reference.adder2d(x, weight, bias, 2, 1, groups=groups))
    y.square().sum().backward()
    eta = attributes.get("eta", 0.2)
    assert model[0].adder.grad.square().mean().sqrt().item() == pytest.approx(eta, 1e-5)
    assert list(model.state_dict()) == ["0.adder", "0.b"][: len(parameters)]
    assert_near(quantize(model, x)(x.to(device)), y, 1e-2)


def test_a_pickled_layer_that_we_cannot_run_is_refused():
    with pytest.raises(NotImplementedError, match="fake quantisation"):
        loaded_on_compat("Adder2D", {"adder": torch.ones(6, 8, 3, 3)}, **SIZES, quantize=True)
    with pytest.raises(ValueError, match="a 4-D parameter named 'adder'"):
        loaded_on_compat("adder2d", {"kernel": torch.ones(6, 8, 3, 3)}, **SIZES)
