"""Both levels of pointops2's interface, but for the four functions of test_pointops2_cuda.py."""

import pytest
import torch

from kernelyard.pointops_rpe.compat import pointops, pointops2_cuda
from kernelyard_testing import assert_all_near, assert_near, golden

# A function's arguments by their golden names. Then its extension functions' stem, version and
# arguments, where + marks a buffer that is added to and = one that is overwritten.
COO = {
    "attention_step1": (
        "q k index0 index1",
        "attention_step1",
        "",
        "N M h C q k index0 index1 +out",
        "N M h C g index0 index1 q k +q +k",
    ),
    "attention_step2": (
        "attn v index0 index1",
        "attention_step2",
        "",
        "N M h C attn v index0 index1 +out",
        "N M h C g index0 index1 attn v +attn +v",
    ),
    "attention_step2_v2": (
        "attn v index0 index1",
        "attention_step2",
        "_v2",
        "N M h C attn v index0 index1 +out",
        "N M h C g index0 index1 attn v +attn +v",
    ),
    "dot_prod_with_idx": ("q index0 table_q rel_idx",),
    "attention_step2_with_rel_pos_value": ("attn v index0 index1 table_v rel_idx",),
}
DOT_V2 = "q index0 k index1 table_q table_k rel_idx"
DOT_V3 = "q offsets k index1 table_q table_k rel_idx"
CSR = {
    "attention_step1_v2": (
        "q k index1 offsets n_max",
        "attention_step1",
        "_v2",
        "N M h C n_max q k offsets index1 =out",
        "N M h C n_max g offsets index1 q k =q +k",
    ),
    "dot_prod_with_idx_v2": (
        DOT_V2,
        "dot_prod_with_idx",
        "_v2",
        f"N M h d n_max N {DOT_V2} offsets index0 =out",
        f"N M h d n_max N g {DOT_V2} offsets index0 +q +k +table_q +table_k",
    ),
    "dot_prod_with_idx_v3": (
        "q offsets n_max k index1 table_q table_k rel_idx",
        "dot_prod_with_idx",
        "_v3",
        f"N M h d n_max {DOT_V3} =out",
        f"N M h d n_max g {DOT_V3} =q +k +table_q +table_k",
    ),
    "attention_step2_with_rel_pos_value_v2": (
        "attn v offsets n_max index1 table_v rel_idx",
        "attention_step2_with_rel_pos_value",
        "_v2",
        "N M h d n_max attn v offsets index1 table_v rel_idx =out",
        "N M h d n_max g offsets index1 attn v table_v rel_idx =attn +v +table_v",
    ),
}
COARSE = "new_xyz xyz coarse_feat new_offset offset"
GEOMETRY = {
    "queryandgroup": ("grad_group", "K xyz new_xyz feat none offset new_offset"),
    "interpolation": ("grad_fine", COARSE),
    "interpolation2": ("grad_fine", COARSE),
    "interpolation_v2": ("grad_fine", COARSE),
    "grouping": (
        "grad_sub",
        "a self_idx",
        "grouping",
        "",
        "n s c a self_idx =out",
        "n s c g self_idx +a",
    ),
    "subtraction": (
        "grad_sub",
        "a b self_idx",
        "subtraction",
        "",
        "n s c a b self_idx =out",
        "n s c self_idx g +a +b",
    ),
    "aggregation": (
        "grad_agg",
        "a position weight self_idx",
        "aggregation",
        "",
        "n s c w a position weight self_idx +out",
        "n s c w a position weight self_idx g +a =position +weight",
    ),
}


def check(case, function, arguments, stem=None, version="", *signatures):
    prefix = f"{function}.grad_"
    expected = {name.removeprefix(prefix): x for name, x in case.items() if name.startswith(prefix)}
    leaves = {name: case[name].clone().requires_grad_() for name in expected}
    out = getattr(pointops, function)(*((case | leaves)[name] for name in arguments.split()))
    assert_near(out, case[f"{function}.out"])
    out.backward(case["g"])
    assert leaves
    for name, leaf in leaves.items():
        assert_near(leaf.grad, expected[name], 2e-5)

    expected["out"] = case[f"{function}.out"]
    for direction, signature in zip(("forward", "backward"), signatures, strict=False):
        buffers = {n: torch.ones_like(expected[n[1:]]) for n in signature.split() if n[0] in "+="}
        call = getattr(pointops2_cuda, f"{stem}_{direction}_cuda{version}")
        assert call(*((case | buffers)[name] for name in signature.split())) is None
        for name, buffer in buffers.items():
            assert_near(buffer, expected[name[1:]] + (name[0] == "+"), 2e-5)


@pytest.mark.parametrize(
    ("name", "function"),
    [(name, function) for name in ("coo_rect", "coo_d16") for function in COO]
    + [(name, function) for name in ("csr_d16", "csr_d32_long") for function in CSR],
)
def test_golden_attention(backend, name, function):
    case = golden("pointops_rpe/pointops.npz", backend, f"{name}/")
    (queries, heads, size), out = case["q"].shape, case[f"{function}.out"]
    case |= {"N": queries, "M": len(case["attn"]), "h": heads, "d": size, "C": heads * size}
    case["g"] = case["grad_pairs"] if out.dim() == 2 else case["grad_points"][: len(out)]
    check(case, function, *(COO | CSR)[function])


@pytest.fixture
def geometry(backend):
    case = golden("pointops_rpe/pointops.npz", backend, "geometry/")
    sizes = {"K": 8, "n": 143, "s": 3, "c": 4, "w": 2, "none": None}
    return case | sizes | {"new_xyz": case["xyz"][case["fps_idx"]]}


@pytest.mark.parametrize("function", GEOMETRY)
def test_golden_gathering(geometry, function):
    incoming, *signatures = GEOMETRY[function]
    check(geometry | {"g": geometry[incoming]}, function, *signatures)


def events_of(function, *arguments):
    """The names of what the profiler sees a call run."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*arguments)
    return {event.name for event in profile.events()}


def call_gathering_backward(stem, idx, grad_columns=4):
    """Calls the extension's backward function for 5 points, 3 neighbours and 4 channels."""
    points, pairs, weights = torch.ones(5, 4), torch.ones(5, 3, 4), torch.ones(5, 3, 2)
    of_points, of_pairs = torch.ones(5, grad_columns), torch.ones(5, 3, grad_columns)
    arguments = {
        "grouping": (5, 3, 4, of_pairs, idx, points),
        "interpolation": (5, 4, 3, of_points, idx, weights[..., 0], points),
        "subtraction": (5, 3, 4, idx, of_pairs, points, points),
        "aggregation": (5, 3, 4, 2, points, pairs, weights, idx, of_points, points, pairs, weights),
    }
    getattr(pointops2_cuda, f"{stem}_backward_cuda")(*arguments[stem])


@pytest.mark.unsanitized
@pytest.mark.parametrize("stem", ["grouping", "interpolation", "subtraction", "aggregation"])
def test_gathering_backward_checks_its_arguments_and_runs_no_forward_pass(stem):
    idx = torch.randint(5, [5, 3])
    names = events_of(call_gathering_backward, stem, idx)
    assert not [name for name in names if name.startswith("autograd::engine")]
    assert ("aten::index_select" in names) == (stem == "aggregation")  # for the weights' gradient
    with pytest.raises(IndexError, match=r"idx\[0, 0\] is"):
        call_gathering_backward(stem, idx + 5)
    with pytest.raises(ValueError, match="grad_out: expected shape"):
        call_gathering_backward(stem, idx, grad_columns=3)


def test_golden_sampling_and_neighbours(geometry):
    xyz, new_xyz, *ends = (geometry[name] for name in ("xyz", "new_xyz", "offset", "new_offset"))
    assert torch.equal(pointops.furthestsampling(xyz, *ends), geometry["fps_idx"])
    idx, dist = pointops.knnquery(8, xyz, new_xyz, *ends)
    assert torch.equal(idx, geometry["knn_idx"])
    assert torch.allclose(dist, geometry["knn_dist"])

    samples, indices, squares = (torch.zeros_like(x) for x in (geometry["fps_idx"], idx, dist))
    pointops2_cuda.furthestsampling_cuda(3, 0, xyz, *ends, xyz.new_full([143], 1e10), samples)
    pointops2_cuda.knnquery_cuda(37, 8, xyz, new_xyz, *ends, indices, squares)
    assert torch.equal(samples, geometry["fps_idx"])
    assert torch.equal(indices, idx)
    assert torch.allclose(squares, dist.square())


def test_golden_interpolation_by_given_weights(geometry):
    idx, dist = pointops.knnquery(
        3, *(geometry[n] for n in ("new_xyz", "xyz", "new_offset", "offset"))
    )
    weight = torch.nn.functional.normalize(1 / (dist + 1e-8), 1)
    output, grad = torch.ones_like(geometry["grad_fine"]), torch.ones_like(geometry["coarse_feat"])
    pointops2_cuda.interpolation_forward_cuda(
        143, 3, 3, geometry["coarse_feat"], idx, weight, output
    )
    pointops2_cuda.interpolation_backward_cuda(143, 3, 3, geometry["grad_fine"], idx, weight, grad)
    assert_near(output, geometry["interpolation.out"] + 1)
    assert_near(grad, geometry["interpolation.grad_coarse_feat"] + 1)


def test_patches_and_grouping_around_the_points_themselves(device):
    xyz, offset = torch.rand(50, 3, device=device), torch.tensor([20, 50], device=device)
    idx, new_offset = pointops.Divide2Patch(4, xyz, offset, True, 10)
    assert new_offset.tolist() == [2, 5]
    assert torch.equal(idx[:, 0], pointops.furthestsampling(xyz, offset, new_offset))
    grouped, idx = pointops.queryandgroup(4, xyz, None, xyz, None, offset, None, True, True)
    assert_near(grouped, torch.cat([xyz[idx] - xyz[:, None], xyz[idx]], 2))


def test_long_rows_of_any_head_size_between_different_clouds(device):
    q, k = (torch.randn(n, 2, 24, device=device, requires_grad=True) for n in (3, 40))
    offsets, keys = (
        torch.tensor([0, 1025, 1025, 1030], device=device),
        torch.randint(40, [1030], device=device),
    )
    scores = pointops.attention_step1_v2(q, k, keys, offsets, 8)  # n_max is understated
    expected = (q.repeat_interleave(offsets.diff(), 0) * k[keys]).sum(2)
    assert_near(scores, expected)
    for actual, wanted in zip(
        *(torch.autograd.grad(x.sum(), (q, k)) for x in (scores, expected)), strict=True
    ):
        assert_near(actual, wanted)
    with pytest.raises(ValueError, match=r"index0_offsets: expected shape \[4\]"):
        pointops.attention_step1_v2(q, k, offsets, keys, 8)  # in the first version's order
    with pytest.raises(ValueError, match="index0_offsets: expected to start at 0"):
        pointops.attention_step1_v2(q, k, keys, offsets.clamp(min=1), 8)
    assert pointops.attention_step2(scores[:0], k, keys[:0], keys[:0]).shape == (0, 2, 24)


@pytest.mark.parametrize("function", [pointops.interpolation, pointops.interpolation_v2])
def test_features_of_another_cloud_are_refused(function):
    xyz, offset = torch.rand(9, 3), torch.tensor([9])
    with pytest.raises(ValueError, match=r"feat: expected shape \[9, 2\], got \[20, 2\]"):
        function(xyz, xyz, torch.rand(20, 2), offset, offset)


def test_a_bad_buffer_leaves_the_others_alone():
    q, index, grad_q = torch.ones(2, 1, 4), torch.arange(2), torch.zeros(2, 1, 4)
    with pytest.raises(ValueError, match="grad_k: expected shape"):
        pointops2_cuda.attention_step1_backward_cuda(
            2, 2, 1, 4, q[..., 0], index, index, q, q, grad_q, torch.zeros(3)
        )
    assert not grad_q.any()


BACKWARD_FUNCTIONS = {name: spec for name, spec in (COO | CSR).items() if len(spec) > 1}


def call_backward(function, device, dtype=torch.float32, **changes):
    """Calls the extension's backward function on a small case, and returns its buffers."""
    _, stem, version, _, signature = BACKWARD_FUNCTIONS[function]
    generator = torch.Generator().manual_seed(0)

    def floats(*shape):  # half precision holds these exactly
        return torch.randint(-4, 5, shape, generator=generator).to(device, dtype) / 4

    def indices(limit, *shape):
        return torch.randint(limit, shape, generator=generator).to(device)

    case = {"N": 3, "M": 8, "h": 2, "d": 4, "C": 8, "n_max": 5}
    case |= {"q": floats(3, 2, 4), "k": floats(6, 2, 4), "v": floats(6, 2, 4), "attn": floats(8, 2)}
    case |= {f"table_{x}": floats(5, 2, 4, 3) for x in "qkv"}
    case |= {"index1": indices(6, 8), "rel_idx": indices(5, 8, 3)}
    case["offsets"] = torch.tensor([0, 5, 5, 8], device=device)
    case["index0"] = torch.repeat_interleave(case["offsets"].diff())
    case["g"] = floats(3, 2, 4) if "step2" in function else floats(8, 2)
    buffers = {n: torch.ones_like(case[n[1:]]) for n in signature.split() if n[0] in "+="}
    case |= buffers | {name: change(case[name]) for name, change in changes.items()}
    call = getattr(pointops2_cuda, f"{stem}_backward_cuda{version}")
    call(*(case[name] for name in signature.split()))
    return list(buffers.values())


@pytest.mark.parametrize("function", BACKWARD_FUNCTIONS)
def test_backward_functions_take_half_precision(device, function):
    halves = call_backward(function, device, torch.float16)
    assert_all_near(halves, call_backward(function, device))


@pytest.mark.parametrize("function", BACKWARD_FUNCTIONS)
def test_backward_functions_check_their_arguments(device, function):
    with pytest.raises(IndexError, match="index"):
        call_backward(function, device, index1=lambda index: index + 6)
    with pytest.raises(ValueError, match="grad_out: expected"):
        call_backward(function, device, g=lambda grad: grad[..., 1:])


@pytest.mark.unsanitized
@pytest.mark.parametrize("function", BACKWARD_FUNCTIONS)
def test_backward_functions_do_not_repeat_the_forward_pass(function):
    names = events_of(call_backward, function, "cpu")
    ours = {name for name in names if name.startswith("kernelyard")}
    if "step1" in function:  # its gradients are weighted sums
        expected = "attention_step2_with_rel_pos_value"
    else:
        expected = "_value_backward" if "step2" in function else "_dot_backward"
    assert ours == {f"kernelyard_pointops_rpe::{expected}"}
