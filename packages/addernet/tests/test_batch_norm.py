"""The residual blocks' batch normalisation, which has kernels of its own on a GPU."""

import copy

import pytest
import torch
from torch import nn

from kernelyard.addernet import models
from kernelyard.addernet._ops import normalised
from kernelyard_testing import assert_all_near, needs_gpu, with_gradients


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("has_shortcut", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 3, 2, 2), (37, 5, 18, 20), (3, 700, 4, 1), (4, 3, 7, 7)], ids=str
)
def test_it_is_torchs_in_float64(device, shape, has_shortcut, relu):
    norm = nn.BatchNorm2d(shape[1], eps=0.1, momentum=0.3)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    exact = copy.deepcopy(norm).double()
    tensors = [5 * torch.randn(shape) - 500, *[torch.randn(shape)] * has_shortcut]

    def results(norm, function, tensors):
        inputs = [x.to(norm.weight).requires_grad_() for x in tensors]
        output = function(*inputs)
        # Its gradient is zero where the ReLU bends, so rounding there does not matter.
        (output.square() * torch.arange(shape[3]).to(output).cos()).sum().backward()
        return [output, *(x.grad for x in (*inputs, *norm.parameters())), *norm.buffers()]

    def plain(x, shortcut=0):
        return (exact(x) + shortcut).relu() if relu else exact(x) + shortcut

    expected = results(exact, plain, tensors)
    actual = results(norm.to(device), lambda *x: normalised(norm, *x, relu=relu), tensors)
    is_ours = "_BatchNorm" in actual[0].grad_fn.name()
    assert is_ours == (device.type == "cuda" and shape[3] != 7)
    assert_all_near([actual[0], *actual[-3:]], [expected[0], *expected[-3:]], 2e-5)
    assert_all_near(actual, expected, 1e-3)  # the gradients feel the mean's rounding


@needs_gpu
def test_running_statistics_that_are_views_are_updated():
    norm, x = nn.BatchNorm2d(3, momentum=1).cuda(), torch.randn(4, 3, 2, 2, device="cuda")
    norm.running_mean, norm.running_var = torch.ones(4, 2, device="cuda")[1:].unbind(1)
    assert "_BatchNorm" in normalised(norm, x, relu=True).grad_fn.name()
    assert_all_near([norm.running_mean, norm.running_var], [x.mean((0, 2, 3)), x.var((0, 2, 3))])


def test_a_hook_or_an_option_gets_torchs_own(device):
    block = models.resnet20().layer2[0].to(device)
    x = torch.randn(3, 16, 8, 8, device=device)
    expected, seen = with_gradients(block, [x]), []
    for module in (block.bn1, block.downsample):
        module.register_forward_hook(lambda module, *_: seen.append(module))
    block.bn2.momentum = None
    assert_all_near(with_gradients(block, [x]), expected, 1e-3)
    assert seen == [block.bn1, block.downsample]
    assert block.bn2.num_batches_tracked == 2


@pytest.mark.unsanitized
def test_a_block_compiles_whole(device):
    block, x = models.resnet20().layer2[0].to(device), torch.randn(3, 16, 8, 8, device=device)
    compiled = torch.compile(block, fullgraph=True, backend="eager")
    assert_all_near(with_gradients(compiled, [x]), with_gradients(block, [x]), 1e-3)
