import copy
import math
import pickle
import random

import pytest
import torch

from kernelyard.pointops_rpe import (
    PairPlan,
    WindowAttention,
    check_indices,
    reference,
    rpe_attention,
)
from kernelyard_testing import assert_all_near, assert_near, for_reference, golden, with_gradients
from kernelyard_testing.contract import Case, OperatorContract

TABLES = ("table_q", "table_k", "table_v")


def make(pairs=90, queries=13, keys=17, heads=2, size=8, length=7, axes=3, device="cpu"):
    """The pairs, and the six tensors by name."""
    indices = (
        torch.randint(queries, [pairs]),
        torch.randint(keys, [pairs]),
        torch.randint(length, [pairs, axes]),
    )
    tensors = {"q": torch.randn(queries, heads, size) / size**0.5}
    tensors |= {name: torch.randn(keys, heads, size) for name in "kv"}
    tensors |= {name: torch.randn(length, heads, size, axes) / size**0.5 for name in TABLES}
    return [x.to(device) for x in indices], {name: x.to(device) for name, x in tensors.items()}


def run(function, tensors, **fixed):
    return with_gradients(
        lambda *x: function(**dict(zip(tensors, x, strict=True)), **fixed), tensors.values()
    )


def check(indices, tensors, tolerance=2e-5):
    plan = PairPlan.from_pairs(*indices, len(tensors["q"]), len(tensors["k"]))
    named = dict(zip(("index0", "index1", "rel_idx"), map(for_reference, indices), strict=True))
    expected = run(
        reference.rpe_attention, {n: for_reference(x) for n, x in tensors.items()}, **named
    )
    assert_all_near(run(rpe_attention, tensors, plan=plan), expected, tolerance)


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        plan = PairPlan.from_pairs(*make()[0], 13, 17)
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        plans = {torch.device(name): plan.to(name) for name in ("cpu", "meta", *gpus)}

        def function(q, k, v, *tables):
            return rpe_attention(q, k, v, plans[q.device] if torch.is_tensor(q) else plan, *tables)

        return Case(function, lambda size: make(heads=size + 1)[1])


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes(backend, seed):
    choose = random.Random(seed).choice
    sizes = {"heads": choose([1, 3]), "size": [1, 5, 8, 16, 16, 24, 32, 67][seed % 8]}
    sizes |= {"length": choose([2, 64, 300]), "axes": choose([1, 3, 3, 6, 9])}
    indices, tensors = make(
        choose([200, 1500]), choose([3, 40]), choose([9, 50]), **sizes, device=backend
    )
    for bit, name in enumerate(TABLES):
        if seed // 3 >> bit & 1:
            del tensors[name]
    check(indices, tensors, 5e-5)


# Head size, table length and axes: on a GPU, each way of keeping the tables.
LAYOUTS = [(16, 64, 3), (16, 5, 3), (8, 40, 9), (32, 64, 3), (6, 9, 2), (16, 300, 3), (261, 4, 3)]
LAYOUTS += [(16, 200, 3)]  # so long that even a large GPU keeps them as a small one does


@pytest.mark.parametrize(("size", "length", "axes"), LAYOUTS)
def test_many_points_agree_and_repeat(backend, size, length, axes):
    points = 40 if size > 100 else 2000
    indices, tensors = make(4 * points, points, points + 7, 24, size, length, axes, backend)
    check(indices, tensors, 5e-5)
    plan = PairPlan.from_pairs(*indices, points, points + 7)
    assert all(map(torch.equal, *(run(rpe_attention, tensors, plan=plan) for _ in range(2))))


@pytest.mark.parametrize(("size", "length", "axes"), LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(device, dtype, size, length, axes):
    indices, tensors = make(300, size=size, length=length, axes=axes, device=device)
    plan = PairPlan.from_pairs(*indices, 13, 17)
    halves = tensors | {name: tensors[name].to(dtype) for name in "qkv"}
    actual = run(rpe_attention, halves, plan=plan)
    expected = run(rpe_attention, {name: x.float() for name, x in halves.items()}, plan=plan)
    assert [x.dtype for x in actual] == [torch.float32, *(x.dtype for x in halves.values())]
    for got, wanted in zip(actual, expected, strict=True):
        assert_near(got, wanted, 1e-5 if got.dtype == torch.float32 else torch.finfo(dtype).eps)


def test_tables_may_be_longer_than_the_plan_needs(backend):
    indices, tensors = make(size=16, device=backend)
    indices[2][:, 1] //= 2
    check(indices, tensors | {"table_k": torch.randn(11, 2, 16, 3, device=backend)})


def test_a_plan_can_be_saved_and_moved(device, tmp_path):
    indices, tensors = make(device=device)
    plan = PairPlan.from_pairs(*indices, 13, 17)
    expected = run(rpe_attention, tensors, plan=plan)
    for saved in (plan, plan.to("cpu")):
        torch.save(saved, tmp_path / "plan.pt")
        for target in (device, "cpu"):
            loaded = torch.load(tmp_path / "plan.pt", target, weights_only=False)
            moved = {name: x.to(target) for name, x in tensors.items()}
            assert_all_near(run(rpe_attention, moved, plan=loaded), expected)


@pytest.mark.parametrize("name", ["csr_d16", "csr_d32_long"])
def test_golden(backend, name):
    case = golden("pointops_rpe/pointops.npz", backend, f"{name}/")
    plan = PairPlan.from_pairs(
        case["index0"], case["index1"], case["rel_idx"], len(case["q"]), len(case["k"])
    )
    inputs = {name: case[name].requires_grad_() for name in (*"qkv", *TABLES)}
    out = rpe_attention(**inputs, plan=plan)
    actual = [out, *torch.autograd.grad(out, list(inputs.values()), case["grad_points"])]
    assert_all_near(actual, [case["chain.out"], *(case[f"chain.grad_{name}"] for name in inputs)])


def test_tables_in_parts_of_different_lengths(backend):
    (index0, index1, near), tensors = make(device=backend)
    far = torch.randint(20, [90, 2], device=backend)
    indices, longer = (
        [index0, index1, torch.cat([near, far], 1)],
        torch.randn(25, 2, 8, 2).to(backend),
    )
    plan, floats = PairPlan.from_pairs(*indices, 13, 17), [*list(tensors.values())[:4], longer]
    actual = with_gradients(lambda q, k, v, *x: rpe_attention(q, k, v, plan, x, None, x), floats)
    exact = list(map(for_reference, indices))
    expected = with_gradients(
        lambda q, k, v, *x: reference.rpe_attention(q, k, v, *exact, x, None, x),
        map(for_reference, floats),
    )
    assert_all_near(actual, expected)


def test_a_long_row_with_large_scores(backend):
    indices, tensors = make(20_000, 1, 3000, size=16, device=backend)
    tensors["q"] *= 4
    tensors["k"] += 12 * tensors["q"] / tensors["q"].norm(dim=2, keepdim=True)
    check(indices, tensors, 5e-4)


def test_rows_of_no_pairs_and_of_one(backend):
    _, tensors = make(device=backend)
    one = torch.tensor([4], device=backend)
    plan = PairPlan.from_pairs(one, one + 1, None, 13, 17)
    out, grad_q, *_ = run(rpe_attention, {name: tensors[name] for name in "qkv"}, plan=plan)
    assert_near(out[4], tensors["v"][5])
    assert out.abs().sum((1, 2)).nonzero().tolist() == [[4]]
    assert grad_q.abs().max() < 1e-5


@pytest.mark.parametrize("queries", [0, 5])
def test_no_pairs(backend, queries):
    indices, tensors = make(0, 5, device=backend)
    tensors["q"] = tensors["q"][:queries]
    results = run(rpe_attention, tensors, plan=PairPlan.from_pairs(*indices, queries, 17))
    assert_all_near(results, [torch.zeros_like(x) for x in (tensors["q"], *tensors.values())])


def test_a_nan_reaches_just_the_queries_that_see_it(backend):
    (index0, index1, rel_idx), tensors = make(40, device=backend)
    tensors["k"][index1[0]] = math.nan
    out = rpe_attention(**tensors, plan=PairPlan.from_pairs(index0, index1, rel_idx, 13, 17))
    assert torch.equal(
        out.isnan().all(2).all(1).nonzero()[:, 0], index0[index1 == index1[0]].unique()
    )


def test_threads_beyond_the_heads_agree_and_repeat():
    indices, tensors = make(100_000, 3000, 3000, heads=2, size=16)
    plan, threads = PairPlan.from_pairs(*indices, 3000, 3000), torch.get_num_threads()
    try:
        torch.set_num_threads(7)
        check(indices, tensors)
        assert all(map(torch.equal, *(run(rpe_attention, tensors, plan=plan) for _ in range(2))))
    finally:
        torch.set_num_threads(threads)


def test_float64_passes_gradcheck():
    indices, tensors = make(20, 4, 5, size=2, length=3)
    plan, leaves = (
        PairPlan.from_pairs(*indices, 4, 5),
        [x.double().requires_grad_() for x in tensors.values()],
    )
    assert torch.autograd.gradcheck(lambda q, k, v, *x: rpe_attention(q, k, v, plan, *x), leaves)


@pytest.mark.parametrize("part", ["_offsets", "_columns", "_bins", "_order"])
@pytest.mark.parametrize("size", [8, 16, 200])
def test_a_plan_that_was_tampered_with_is_reported(device, size, part):
    indices, tensors = make(size=size, device=device)
    plan = PairPlan.from_pairs(*indices, 13, 17)
    getattr(plan, part)[3] = 200
    run(rpe_attention, tensors, plan=plan)
    with pytest.raises(IndexError, match=f"plan on {device.type}"):
        check_indices()


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("q", (12, 2, 8), r"q: expected shape \[13, 2, 8\]"),
        ("k", (17, 2, 4), r"k: expected shape \[17, 2, 8\]"),
        ("table_k", (6, 2, 8, 3), r"table_k: expected axes of at least \[7, 7, 7\] rows"),
        ("table_v", (7, 2, 8, 2), "table_v: expected axes of at least"),
        ("table_q", (3, 7, 2, 8), r"table_q: expected shape \[L, 2, 8, A\]"),
    ],
)
def test_bad_shapes(device, name, shape, message):
    indices, tensors = make(device=device)
    with pytest.raises(ValueError, match=message):
        rpe_attention(
            **{**tensors, name: torch.ones(shape, device=device)},
            plan=PairPlan.from_pairs(*indices, 13, 17),
        )


@pytest.mark.unsanitized
def test_no_tables_through_the_dispatcher(device):
    indices, tensors = make(device=device)
    plan = PairPlan.from_pairs(*indices, len(tensors["q"]), len(tensors["k"]))
    bare = {name: tensors[name] for name in "qkv"}
    compiled = torch.compile(rpe_attention, fullgraph=True, backend="aot_eager")
    assert_all_near(run(compiled, bare, plan=plan), run(rpe_attention, bare, plan=plan))


@pytest.mark.unsanitized
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_plan_compiles(device, duplicate):
    indices, tensors = make(device=device)
    plan = PairPlan.from_pairs(*indices, 13, 17)
    compiled = torch.compile(rpe_attention, fullgraph=True)
    expected = run(rpe_attention, tensors, plan=plan)
    assert_all_near(run(compiled, tensors, plan=duplicate(plan)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("size", "length", "axes"), [*LAYOUTS, (4, 9, 3), (5, 9, 3)])
def test_parts_of_a_packed_tensor_are_read_where_they_lie(
    backend, monkeypatch, dtype, size, length, axes
):
    indices, tensors = make(300, 17, 17, 3, size, length, axes, backend)
    plan = PairPlan.from_pairs(*indices, 17, 17)
    q, k, v = (tensors[name].to(dtype) for name in "qkv")
    expected = run(rpe_attention, tensors | {"q": q, "k": k, "v": v}, plan=plan)
    # Each gets a stride of its own.
    parts = {
        name: torch.stack([*[torch.full_like(x, math.nan)] * gaps, x], 1)[:, gaps]
        for gaps, (name, x) in enumerate({"q": q, "k": k, "v": v}.items(), start=1)
    }
    monkeypatch.setattr(torch.Tensor, "clone", None)  # the runtime copies with it
    for actual, wanted in zip(
        run(rpe_attention, tensors | parts, plan=plan), expected, strict=True
    ):
        assert torch.equal(actual, wanted)


def test_one_key_may_stand_for_all(backend):
    indices, tensors = make(device=backend)
    check(indices, tensors | {"k": tensors["k"][:1].expand_as(tensors["k"])})


def test_window_attention_copies_neither_keys_nor_values(device, monkeypatch):
    layer = WindowAttention(dim=32, window_size=0.5, num_heads=2, quant_size=0.25).to(device)
    xyz, feats = torch.rand(40, 3, device=device), torch.randn(40, 32, device=device)
    plan = PairPlan.from_windows(xyz, torch.tensor([40], device=device), 0.5, 0.25)
    expected = with_gradients(lambda x: layer(x, plan), [feats])
    monkeypatch.setattr(torch.Tensor, "clone", None)  # the runtime copies with it
    assert_all_near(with_gradients(lambda x: layer(x, plan), [feats]), expected)
