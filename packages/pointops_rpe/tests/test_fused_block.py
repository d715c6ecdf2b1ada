"""On a GPU, a block runs as one autograd node. test_model_reference.py has its reference."""

import pytest
import torch
from torch import nn

from kernelyard.pointops_rpe import PairPlan, WindowAttention
from kernelyard.pointops_rpe._layers import Block
from kernelyard_testing import assert_all_near, needs_gpu

pytestmark = needs_gpu


def make(channels=48, heads=3, points=700, drop_path=0.3):
    block = Block(WindowAttention(channels, 0.2, heads, 0.05), drop_path).cuda()
    with torch.no_grad():
        for parameter in block.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    plan = PairPlan.from_windows(torch.rand(points, 3).cuda(), torch.tensor([points]), 0.2, 0.05)
    return block, torch.randn(points, channels).cuda() + 3, plan


def is_fused(output):
    return output.grad_fn.name() == "FusedBlockBackward"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("channels", "heads", "points"),
    [(4, 1, 1), (20, 2, 90), (48, 3, 20_000), (132, 11, 67), (512, 32, 3000)],
)
def test_it_matches_the_layers_and_repeats(dtype, channels, heads, points):
    # The layers draw their dropped paths in the features' dtype, and may then get others.
    block, feats, plan = make(channels, heads, points, 0.3 if dtype == torch.float32 else 0)
    feats, incoming = feats.to(dtype).requires_grad_(), torch.randn_like(feats, dtype=dtype)

    def results(fused):
        torch.manual_seed(1)
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            output = block(feats, plan)
        assert is_fused(output) == fused
        return [output, *torch.autograd.grad(output, [feats, *block.parameters()], incoming)]

    actual = results(fused=True)
    assert all(map(torch.equal, actual, results(fused=True)))
    block.norm1.register_forward_hook(lambda *_: None)
    expected = results(fused=False)
    assert [x.dtype for x in actual] == [x.dtype for x in expected]
    if points == 1:  # a lone key leaves its scores' tables only rounding errors for gradients
        actual, expected = actual[:2], expected[:2]
    assert_all_near(actual, expected, max(2e-5, 4 * torch.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_dropped_paths_in_half_precision(dtype):
    block, feats, plan = make()

    def results(feats):
        torch.manual_seed(1)
        with torch.autocast("cuda", dtype, enabled=feats.dtype == dtype):
            output = block(feats.requires_grad_(), plan)
        assert is_fused(output)
        return [output, *torch.autograd.grad(output.sum(), [feats, block.mlp.fc2.bias])]

    rounded = feats.to(dtype)
    exact = results(rounded.float())
    assert_all_near(results(rounded), exact, 4 * torch.finfo(dtype).eps)


def test_no_points():
    block, feats, plan = make(points=0)
    assert block(feats, plan).shape == (0, 48)


class OwnLinear(nn.Linear):
    pass


@pytest.mark.parametrize(
    "change",
    [
        lambda block: block.attn.register_forward_pre_hook(lambda *_: None),
        lambda block: block.mlp.fc2.register_full_backward_hook(lambda *_: None),
        lambda block: setattr(block.attn, "qkv", OwnLinear(48, 144).cuda()),
        lambda block: setattr(block.attn.proj, "forward", lambda x: x),
        lambda block: setattr(block.attn.proj_drop, "p", 0.1),
        lambda block: setattr(block.attn, "relative_pos_key_table", None),
        lambda block: nn.utils.parametrizations.weight_norm(block.mlp.fc1),
    ],
)
def test_a_block_that_a_user_has_changed_runs_its_layers(change):
    block, feats, plan = make()
    assert is_fused(block(feats, plan))
    change(block)
    assert not is_fused(block(feats, plan))


def test_a_global_hook_sees_every_layer():
    block, feats, plan = make()
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        block(feats, plan)
    assert set(seen) == set(block.modules())
