import pytest
import torch

from kernelyard.addernet import reference
from kernelyard.addernet.compat import adder_cuda
from kernelyard_testing import assert_all_near, for_reference, golden


def run_all(x, w, g, *sizes):
    y, gx, gw = (torch.full_like(t, 7) for t in (g, x, w))
    assert adder_cuda.forward(x, w, y, *sizes) == 1
    assert adder_cuda.backward_input(g, x, w, gx, *sizes) == 1
    assert adder_cuda.backward_weight(g, x, w, gw, *sizes) == 1
    return y, gx, gw


@pytest.mark.parametrize("name", [f"c{number:02}" for number in range(12)])
def test_golden(device, name):
    case = golden("addernet/adder.npz", device, f"{name}_")
    SH, SW, PH, PW, groups = case["geom"].tolist()
    KH, KW = case["w"].shape[2:]
    extra = (groups, groups) if groups > 1 else ()
    actual = run_all(case["x"], case["w"], case["gy"], KW, KH, SW, SH, PW, PH, *extra)
    assert_all_near(actual, [case["y"], case["gx"], case["gw_raw"]])


def test_width_comes_first_and_buffers_may_have_any_layout(device):
    shapes = [(2, 4, 9, 8), (5, 4, 3, 2), (2, 5, 5, 7)]
    tensors = [torch.randn(s, device=device).to(memory_format=torch.channels_last) for s in shapes]
    actual = run_all(*tensors, 2, 3, 1, 2, 0, 1)
    x, w, g = map(for_reference, tensors)
    window = {"stride": (2, 1), "padding": (1, 0)}
    expected = [
        reference.adder2d(x, w, **window),
        reference.input_gradient(g, x, w, **window),
        reference.weight_gradient(g, x, w, eta=None, **window),
    ]
    assert_all_near(actual, expected)


def test_bad_arguments(device):
    shapes = [(1, 2, 5, 5), (3, 2, 3, 2), (1, 3, 3, 4)]
    x, w, y = (torch.zeros(shape, device=device) for shape in shapes)
    sizes = (2, 3, 1, 1, 0, 0)
    with pytest.raises(ValueError, match="KW, KH: expected the weight's 2, 3"):
        adder_cuda.forward(x, w, y, 3, 2, *sizes[2:])
    with pytest.raises(ValueError, match=r"output: expected shape \[1, 3, 3, 4\]"):
        adder_cuda.forward(x, w, y.mT, *sizes)
    with pytest.raises(TypeError, match="output: expected dtype float32, got float64"):
        adder_cuda.forward(x, w, y.double(), *sizes)
    with pytest.raises(ValueError, match="grad_output: expected shape"):
        adder_cuda.backward_input(y.mT, x, w, x.clone(), *sizes)
