import pytest
import torch

from kernelyard.pointops_rpe import reference
from kernelyard.pointops_rpe.compat import pointops2_cuda
from kernelyard_testing import assert_all_near, for_reference, golden


def run_dot(q, index, table, rel_idx, grad):
    sizes = (len(q), len(index), *q.shape[1:])
    output, *gradients = map(torch.ones_like, (grad, q, table))
    inputs = (q, index, table, rel_idx)
    assert pointops2_cuda.dot_prod_with_idx_forward_cuda(*sizes, *inputs, output) is None
    assert pointops2_cuda.dot_prod_with_idx_backward_cuda(*sizes, grad, *inputs, *gradients) is None
    return output, *gradients


def run_value(attn, v, index0, index1, table, rel_idx, grad):
    sizes = (len(grad), len(attn), *v.shape[1:])
    output, *gradients = map(torch.ones_like, (grad, attn, v, table))
    pointops2_cuda.attention_step2_with_rel_pos_value_forward_cuda(
        *sizes, attn, v, index0, index1, table, rel_idx, output
    )
    pointops2_cuda.attention_step2_with_rel_pos_value_backward_cuda(
        *sizes, grad, index0, index1, attn, v, table, rel_idx, *gradients
    )
    return output, *gradients


@pytest.mark.parametrize("name", ["coo_rect", "coo_d16"])
def test_golden(device, name):
    case = golden("pointops_rpe/pointops.npz", device, f"{name}/")
    actual = run_dot(*(case[n] for n in ("q", "index0", "table_q", "rel_idx", "grad_pairs")))
    assert_all_near(actual, [case[f"ones_dot.{n}"] for n in ("out", "grad_q", "grad_table_q")])
    names = ("attn", "v", "index0", "index1", "table_v", "rel_idx", "grad_points")
    expected = [case[f"ones_value.{n}"] for n in ("out", "grad_attn", "grad_v", "grad_table_v")]
    assert_all_near(run_value(*(case[n] for n in names)), expected)


@pytest.fixture
def inputs(device):
    index, rel_idx = torch.randint(5, (30,)), torch.randint(4, (30, 3))
    tensors = (torch.randn(5, 2, 6), index, torch.randn(4, 2, 6, 3), rel_idx, torch.randn(30, 2))
    return [x.to(device) for x in tensors]


def test_results_are_added_to_the_buffers(inputs):
    q, index, table, rel_idx, grad = map(for_reference, inputs)
    output = reference.dot_prod_with_idx(q.requires_grad_(), index, table.requires_grad_(), rel_idx)
    expected = [output, *torch.autograd.grad(output, (q, table), grad)]
    assert_all_near(run_dot(*inputs), [x + 1 for x in expected])


def test_a_refused_call_changes_no_buffer(inputs):
    q, index, table, rel_idx, grad = inputs
    backward = pointops2_cuda.dot_prod_with_idx_backward_cuda
    grad_q, grad_table = torch.zeros_like(q), torch.zeros_like(table)
    with pytest.raises(ValueError, match="d: expected 6"):
        backward(5, 30, 2, 12, grad, q, index, table, rel_idx, grad_q, grad_table)
    with pytest.raises(ValueError, match="grad_table: expected shape"):
        backward(5, 30, 2, 6, grad, q, index, table, rel_idx, grad_q, grad_table[1:])
    with pytest.raises(IndexError, match="rel_idx"):
        backward(5, 30, 2, 6, grad, q, index, table, rel_idx + 1, grad_q, grad_table)
    assert not grad_q.any()
    assert not grad_table.any()
