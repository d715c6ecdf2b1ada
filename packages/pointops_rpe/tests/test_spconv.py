"""The drop-in for spconv, against dense convolutions in float64."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from kernelyard.pointops_rpe.compat import spconv
from kernelyard_testing import assert_all_near, assert_near, for_reference

SHAPE = [7, 6, 5]


def sparse(device):
    indices = (torch.rand(2, *SHAPE) < 0.2).nonzero()
    indices = indices[torch.randperm(len(indices))].int().to(device)
    features = torch.randn(len(indices), 3, device=device, requires_grad=True)
    return spconv.SparseConvTensor(features, indices, SHAPE, batch_size=2)


def dense(features, tensor):
    grid = features.new_zeros(2, *tensor.spatial_shape, features.shape[1])
    return grid.index_put(tuple(for_reference(tensor.indices).T), features).movedim(-1, 1)


def assert_like_dense(layer, input, output, convolve):
    """`convolve` takes a grid, the weight as [out, in, x, y, z], and the bias."""
    ours = input.features, layer.weight, layer.bias
    features, weight, bias = plain = [for_reference(x).requires_grad_() for x in ours]
    grid = convolve(dense(features, input), weight.movedim(-1, 1), bias)
    expected = grid.movedim(1, -1)[tuple(for_reference(output.indices).T)]
    assert_near(output.features, expected)
    assert_all_near(
        torch.autograd.grad(output.features.square().sum(), ours, retain_graph=True),
        torch.autograd.grad(expected.square().sum(), plain),
    )


def test_submanifold_layers_share_only_the_neighbours_that_suit_them(device):
    x = sparse(device)
    for size, dilation in [(3, 1), (5, 1), (3, 2), ((1, 3, 5), 1), (3, 1)]:
        layer = spconv.SubMConv3d(3, 4, size, padding=1, dilation=dilation, indice_key="stem")
        y = layer.to(device)(x)
        assert y.indices is x.indices
        assert_like_dense(
            layer, x, y, lambda *given, gaps=dilation: torch.conv3d(*given, 1, "same", gaps)
        )
    assert len(x.indice_dict) == 4


@pytest.mark.parametrize("kind", [spconv.SubMConv3d, spconv.SparseConv3d])
def test_a_kernel_of_one_tap_is_read_as_spconv_reads_it(kind, device):
    x, layer = sparse(device), kind(3, 4, kernel_size=1).to(device)
    assert layer.weight.shape == (4, 1, 1, 1, 3)
    assert_near(layer(x).features, x.features @ layer.weight.view(3, 4) + layer.bias)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation"), [(2, 2, 0, 1), (3, 2, 1, 1), (3, (1, 2, 3), 2, 2)]
)
def test_down_and_back_up(size, stride, padding, dilation, device):
    x = sparse(device)
    down = spconv.SparseConv3d(3, 4, size, stride, padding, dilation, indice_key="a").to(device)
    up = spconv.SparseInverseConv3d(4, 2, size, indice_key="a").to(device)
    y = down(x)
    window = down.stride, padding, dilation
    occupied = dense(torch.ones(len(x.indices), 1), x)
    reached = torch.conv3d(occupied, torch.ones(1, 1, size, size, size), None, *window)[:, 0]
    assert y.spatial_shape == list(reached.shape[1:])
    assert y.indices.tolist() == reached.nonzero().tolist()
    assert_like_dense(down, x, y, lambda *given: torch.conv3d(*given, *window))

    def transposed(grid, weight, bias):
        fine = (2, 2, *SHAPE)
        spread = nn.grad.conv3d_input(fine, weight.transpose(0, 1), grid, *window)
        return spread + bias.view(-1, 1, 1, 1)

    z = up(y)
    assert (z.indices is x.indices, z.spatial_shape) == (True, SHAPE)
    assert_like_dense(up, y, z, transposed)


def test_a_sequence_gives_plain_layers_the_features():
    x, conv = sparse("cpu"), spconv.SubMConv3d(3, 4, 3, bias=False)
    layers = spconv.SparseSequential(OrderedDict(conv=conv, act=nn.ReLU()), last=spconv.Identity())
    layers.add(spconv.SparseSequential(nn.Tanh()))
    assert [name for name, _ in layers.named_children()] == ["conv", "act", "last", "3"]
    assert (list(layers.state_dict()), layers[0]) == (["conv.weight"], conv)
    assert torch.equal(layers(x).features, conv(x).features.relu().tanh())


def test_bad_input_is_named():
    x = sparse("cpu")
    outside = spconv.SparseConvTensor(x.features, x.indices, [2, 2, 2], 2)
    coarse = spconv.SparseConv3d(3, 3, 2, 2, indice_key="a")(x)
    for message, call in {
        "indices: expected shape": lambda: spconv.SparseConvTensor(
            x.features, x.indices[1:], SHAPE, 2
        ),
        "feature: expected shape": lambda: x.replace_feature(x.features[1:]),
        "input: expected 2 channels": lambda: spconv.SubMConv3d(2, 2, 3)(x),
        "stride: only": lambda: spconv.SubMConv3d(3, 2, 3, stride=2)(x),
        "groups: only 1": lambda: spconv.SubMConv3d(2, 2, 3, groups=2),
        "input: expected indices": lambda: spconv.SparseConv3d(3, 2, 2)(outside),
        "input: a spatial_shape": lambda: spconv.SparseConv3d(3, 2, 9)(x),
        "input: expected the cells": lambda: spconv.SparseInverseConv3d(3, 2, 2, "b")(coarse),
        "kernel_size: expected that": lambda: spconv.SparseInverseConv3d(3, 2, 3, "a")(coarse),
    }.items():
        with pytest.raises((IndexError, NotImplementedError, ValueError), match=f"^{message}"):
            call()
