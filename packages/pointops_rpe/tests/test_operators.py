import random
from functools import partial

import pytest
import torch

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import attention_step2_with_rel_pos_value as value
from kernelyard.pointops_rpe import check_indices, reference
from kernelyard.pointops_rpe import dot_prod_with_idx as dot
from kernelyard_testing import (
    assert_all_near,
    assert_near,
    for_reference,
    golden,
    needs_gpu,
    with_gradients,
)
from kernelyard_testing.contract import Case, OperatorContract, exported, outside_cuda_graphs

ARGUMENTS = {
    dot: ["q", "index", "table", "rel_idx"],
    value: ["attn", "v", "index0", "index1", "table", "rel_idx"],
}
both = pytest.mark.parametrize("function", [dot, value], ids=["dot", "value"])


def make(
    function, device="cpu", pairs=90, queries=13, keys=17, heads=2, size=8, length=7, ordered=False
):
    index = torch.randint(queries, (pairs,), dtype=torch.int32)
    index = index.sort().values if ordered else index
    tensors = {
        "q": torch.randn(queries, heads, size),
        "v": torch.randn(keys, heads, size),
        "attn": torch.randn(pairs, heads),
        "table": torch.randn(length, heads, size, 3),
        "index": index,
        "index0": index,
        "index1": torch.randint(keys, (pairs,), dtype=torch.int32),
        "rel_idx": torch.randint(length, (pairs, 3), dtype=torch.int32),
    }
    return {name: tensors[name].to(device) for name in ARGUMENTS[function]}


def check(function, tensors, tolerance=1e-5):
    expected = with_gradients(getattr(reference, function.__name__), map(for_reference, tensors))
    assert_all_near(with_gradients(function, tensors), expected, tolerance)
    if tensors[0].is_cuda:  # `backend` turns on deterministic mode, which has kernels of its own
        torch.use_deterministic_algorithms(False)
        assert_all_near(with_gradients(function, tensors), expected, tolerance)


class TestContract(OperatorContract):
    @pytest.fixture(params=[dot, value], ids=["dot", "value"])
    def case(self, request):
        function = request.param
        fixed = dot if function is dot else lambda *x: value(*x, num_queries=13)
        return Case(fixed, lambda size: make(function, pairs=90 * size**2, keys=17 * size))


@both
@pytest.mark.parametrize("seed", range(30))
def test_random_pairs(backend, function, seed):
    draw = random.Random(seed)
    tensors = make(
        function,
        backend,
        pairs=draw.choice([1, 31, 33, 257, 1500]),
        queries=draw.choice([1, 5, 100]),
        keys=draw.choice([1, 7, 60]),
        heads=draw.choice([1, 2, 3, 5, 11]),
        size=draw.choice([1, 3, 4, 5, 12, 16, 16, 24, 33, 132]),
        length=draw.choice([1, 4, 64, 200, 700]),
        ordered=draw.random() < 0.5,
    ).values()
    if seed % 4 == 0:
        check(function, [x.double() if x.is_floating_point() else x.long() for x in tensors], 1e-12)
    else:
        check(function, list(tensors))


@both
def test_many_pairs_in_few_bins(backend, function):
    sizes = {"pairs": 140_000, "queries": 3000, "keys": 2000, "heads": 3, "size": 4, "length": 9}
    check(function, list(make(function, backend, **sizes, ordered=True).values()))


@pytest.mark.parametrize("name", ["coo_rect", "coo_d16"])
def test_golden(backend, name):
    case = golden("pointops_rpe/pointops.npz", backend, f"{name}/")
    runs = [
        (dot, ["q", "index0", "table_q", "rel_idx"], "grad_pairs"),
        (value, ["attn", "v", "index0", "index1", "table_v", "rel_idx"], "grad_points"),
    ]
    for function, names, incoming in runs:
        floats = {n: case[n].requires_grad_() for n in names if case[n].is_floating_point()}
        output = function(*(case[n] for n in names))
        gradients = torch.autograd.grad(
            output, list(floats.values()), case[incoming][: len(output)]
        )
        expected = [
            case[f"{function.__name__}.{n}"] for n in ["out", *(f"grad_{n}" for n in floats)]
        ]
        assert_all_near([output, *gradients], expected)


@both
def test_no_pairs(backend, function):
    check(function, list(make(function, backend, pairs=0).values()))


def test_trailing_queries_without_pairs_are_zero(backend):
    tensors = make(value, backend)
    output = value(**tensors, num_queries=20)
    assert_near(output[:13], value(**tensors))
    assert torch.equal(output[13:], torch.zeros(7, 2, 8, device=backend))


@both
def test_each_gradient_alone(device, function):
    tensors = make(function, device)
    floats = [name for name, x in tensors.items() if x.is_floating_point()]
    expected = with_gradients(function, tensors.values())[1:]
    for name, wanted in zip(floats, expected, strict=True):
        _, gradient = with_gradients(
            lambda x, n=name: function(**{**tensors, n: x}), [tensors[name]]
        )
        assert_near(gradient, wanted)


@pytest.mark.unsanitized
def test_compiles_without_a_row_count(device):
    tensors = list(make(value, device).values())
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = with_gradients(torch.compile(value, fullgraph=True), tensors)
    assert_all_near(actual, with_gradients(value, tensors))


@pytest.mark.unsanitized
def test_without_a_row_count_it_is_left_out_of_compiled_cuda_graphs():
    assert outside_cuda_graphs(exported(value, make(value).values())) == [value.__name__]


INDICES = [(dot, "index", 13), (dot, "rel_idx", 7), (value, "index0", 13), (value, "index1", 17)]
INDICES += [(value, "rel_idx", 7)]


@pytest.mark.parametrize(("function", "name", "limit"), INDICES)
@pytest.mark.parametrize("bad", [-1, None, 2**31 - 1, 2**32, -(2**32)])
def test_bad_indices_raise_or_are_skipped(device, function, name, limit, bad):
    tensors = make(function, device)
    bad = limit if bad is None else bad
    tensors[name] = tensors[name].long()
    tensors[name][40:41].view(-1)[-1] = bad
    call = function if function is dot else partial(value, num_queries=13)
    with pytest.raises(
        IndexError, match=rf"^{name}\[40.*\] is {bad}, outside the range \[0, {limit}\)"
    ):
        call(**tensors)
    check_indices()  # a call that raised leaves nothing behind

    def without_that_pair(*arguments):
        kept = torch.arange(90, device=device) != 40
        output = call(*(x[kept] if len(x) == 90 else x for x in arguments))
        return output.new_zeros(90, 2).index_put([kept], output) if function is dot else output

    actual = with_gradients(partial(call, check=False), tensors.values())
    assert_all_near(actual, with_gradients(without_that_pair, tensors.values()))
    with pytest.raises(IndexError, match=f"earlier call .* {name} on {device.type}"):
        check_indices()
    check_indices()


def test_an_inferred_row_count_has_a_limit(device):
    tensors = make(value, device)
    with pytest.raises(IndexError, match="index0 holds a value outside"):
        value(**{**tensors, "index0": tensors["index0"].long() + 2**40})


@both
def test_an_empty_table_has_no_valid_index(device, function):
    tensors = make(function, device)
    with pytest.raises(IndexError, match="rel_idx"):
        function(**{**tensors, "table": tensors["table"][:0]})


@needs_gpu
@pytest.mark.unsanitized
def test_a_graph_puts_off_the_check():
    tensors = make(value, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        value(**tensors, num_queries=13)
        with pytest.raises(ValueError, match="num_queries: must be given"):
            value(**tensors)
    graph.replay()
    check_indices()
    tensors["index1"][3] = 17
    graph.replay()
    with pytest.raises(IndexError, match="index1 on cuda"):
        check_indices()


@both
@pytest.mark.parametrize("length", [9, 2000])  # a GPU sums the gradient on chip, or by sorting
def test_deterministic_mode_repeats_to_the_bit(backend, function, length):
    torch.use_deterministic_algorithms(True)
    tensors = make(function, backend, pairs=30_000, length=length).values()
    assert all(map(torch.equal, *(with_gradients(function, tensors) for _ in range(2))))


@both
@pytest.mark.parametrize("length", [9, 2000])
def test_deterministic_mode_skips_bad_pairs(backend, function, length):
    tensors = make(function, backend, length=length)
    tensors["rel_idx"][40, 1] = length
    call = partial(function, check=False)
    actual = with_gradients(call, tensors.values())
    with pytest.raises(IndexError, match="rel_idx"):
        check_indices()
    torch.use_deterministic_algorithms(False)
    assert_all_near(actual, with_gradients(call, tensors.values()))
    with pytest.raises(IndexError, match="rel_idx"):
        check_indices()


@pytest.mark.parametrize(
    ("function", "name", "shape", "message"),
    [
        (
            dot,
            "table",
            (7, 3, 2, 8),
            r"table: expected shape \[L, h=2, d=8, 3\], got \[7, 3, 2, 8\]",
        ),
        (dot, "rel_idx", (3, 90), r"rel_idx: expected shape \[M=90, 3\]"),
        (dot, "q", (13, 2, 0), r"q: expected h \* d from 1"),
        (value, "attn", (90, 3), r"attn: expected shape \[M, h=2\]"),
        (value, "index1", (89,), r"index1: expected shape \[M=90\]"),
    ],
)
def test_shapes_must_agree(device, function, name, shape, message):
    tensors = make(function, device)
    with pytest.raises(ValueError, match=message):
        function(**{**tensors, name: tensors[name].new_zeros(shape)})


def test_backend_follows_the_simd_cap(monkeypatch):
    monkeypatch.setenv("KERNELYARD_SIMD", "baseline")
    assert pointops_rpe.backend("cpu") == "cpu (baseline)"
    monkeypatch.setenv("KERNELYARD_SIMD", "sse9")
    with pytest.raises(ValueError, match="KERNELYARD_SIMD: expected baseline, avx2 or avx512"):
        dot(**make(dot))


@pytest.mark.huge
@both
def test_offsets_past_2_to_the_31(device, function):
    small = make(function, device, heads=4, size=16)
    skipped = 2**31 // 64

    def shifted(*tensors):
        named = dict(zip(small, tensors, strict=True))
        for name, x in named.items():
            if name in ("q", "v"):
                named[name] = torch.nn.functional.pad(x, (0, 0, 0, 0, skipped, 0))
            elif name.startswith("index"):
                named[name] = x + skipped
        return function(**named)[0 if function is dot else skipped :]

    assert_all_near(
        with_gradients(shifted, small.values()), with_gradients(function, small.values())
    )
