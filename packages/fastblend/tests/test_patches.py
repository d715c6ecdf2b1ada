import math
import random
from functools import partial

import pytest
import torch

from kernelyard.fastblend import check_indices, pairwise_patch_error, patch_error, reference, remap
from kernelyard_testing import assert_near, for_reference, golden
from kernelyard_testing.contract import Case, OperatorContract

ARGUMENTS = {
    remap: ["source", "nnf"],
    patch_error: ["source", "nnf", "target"],
    pairwise_patch_error: ["source_a", "nnf_a", "source_b", "nnf_b"],
}
each = pytest.mark.parametrize("function", ARGUMENTS)


def make_field(batch, height, width, region):
    """Squares of `region` pixels move together: 1 is noise, and more is like a converged field."""
    size = torch.tensor([height, width])
    x = torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij"), -1)
    if region == 1:
        return (torch.rand(batch, height, width, 2) * size).int()
    shifts = torch.randint(-5, 6, (batch, height, width, 2))[
        :, x[..., 0] // region, x[..., 1] // region
    ]
    return (x + shifts).clamp(min=0).minimum(size - 1).int()


def make(function, device="cpu", batch=2, height=11, width=14, channels=3, pad=0, region=4):
    def one(name):
        if name.startswith("nnf"):
            return make_field(batch, height, width, region)
        return torch.rand(batch, height + 2 * pad, width + 2 * pad, channels) * 255

    return {name: one(name).to(device) for name in ARGUMENTS[function]}


def by_reference(function, tensors, **sizes):
    return getattr(reference, function.__name__)(*map(for_reference, tensors.values()), **sizes)


def check(function, tensors, **sizes):
    expected = by_reference(function, tensors, **sizes)
    assert_near(function(**tensors, **sizes), expected)


class TestContract(OperatorContract):
    @pytest.fixture(params=ARGUMENTS)
    def case(self, request):
        function = request.param
        return Case(
            lambda *tensors: function(*tensors, patch_size=5, pad_size=1),
            lambda size: make(function, height=11 * size, width=9 + size, pad=1),
            differentiable=False,
        )


@each
@pytest.mark.parametrize("seed", range(24))
def test_random_shapes(backend, function, seed):
    draw = random.Random(seed)
    pad = draw.choice([0, 0, 1, 2, 7])
    tensors = make(
        function,
        backend,
        batch=draw.randint(1, 3),
        height=draw.choice([1, 2, 9, 17, 37]),
        width=draw.choice([1, 3, 16, 33, 45]),
        channels=draw.choice([1, 2, 3, 3, 3, 4, 5, 9]),
        pad=pad,
        region=draw.choice([1, 3, 10, 64]),
    )
    check(function, tensors, patch_size=draw.choice([1, 3, 5, 7, 9]), pad_size=pad)


@each
@pytest.mark.parametrize("patch_size", range(1, 21, 2))
def test_every_patch_size(backend, function, patch_size):
    check(function, make(function, backend, height=35, width=34, region=12), patch_size=patch_size)


@pytest.mark.parametrize("function", [patch_error, pairwise_patch_error])
@pytest.mark.parametrize("patch_size", [3, 7, 15])
def test_batches_large_enough_to_share_rows(device, function, patch_size):
    tensors = make(function, device, batch=1, height=35, width=34, region=12)
    next(x for name, x in tensors.items() if name.startswith("nnf"))[0, 10, 5] = -1
    call = partial(function, patch_size=patch_size, check=False)
    many = call(*(x.expand(1000, -1, -1, -1) for x in tensors.values()))
    assert_near(many.nan_to_num(posinf=0), call(**tensors).nan_to_num(posinf=0).expand_as(many))
    with pytest.raises(IndexError):
        check_indices()


def test_many_channels(backend):
    check(remap, make(remap, backend, channels=70), patch_size=3)


@pytest.mark.filterwarnings("ignore:patch_size 4 is even")
@pytest.mark.parametrize("number", range(6))
def test_golden(backend, number):
    case = golden("fastblend/kernels.npz", backend, f"k{number}_")
    sizes = dict(zip(["patch_size", "pad_size"], case["params"][3:].tolist(), strict=True))
    a, b, nnf = case["a"], case["b"], case["nnf"]
    assert_near(remap(a, nnf, **sizes), case["remap"])
    assert_near(patch_error(a, nnf, b, **sizes), case["patch_error"])
    assert_near(
        pairwise_patch_error(a, nnf, b, case["nnf_b"], **sizes), case["pairwise_patch_error"]
    )


def test_no_padding_is_zero_padding(backend):
    source, nnf, target = make(patch_error, backend).values()
    padded = [torch.nn.functional.pad(x, (0, 0, 3, 3, 3, 3)) for x in (source, target)]
    expected = patch_error(padded[0], nnf, padded[1], patch_size=7, pad_size=3)
    assert_near(patch_error(source, nnf, target, patch_size=7), expected)


@each
def test_nan_stays_within_its_patches(backend, function):
    tensors = make(function, backend, batch=3, height=20, width=20)
    image = next(iter(tensors.values()))
    image[1, 0, 0] = image[1, 9, -1] = image[1, -1, 5] = math.nan  # next in memory to other rows
    expected = by_reference(function, tensors, patch_size=5)
    assert torch.equal(function(**tensors, patch_size=5).isnan().cpu(), expected.isnan())


def test_an_even_patch_warns_and_acts_as_the_odd_one_below(device):
    tensors = make(remap, device)
    with pytest.warns(UserWarning, match="patch_size 6 is even and acts as 5"):
        assert torch.equal(remap(**tensors, patch_size=6), remap(**tensors, patch_size=5))


def test_uint8_images_and_int64_fields(device):
    source, nnf = make(remap, device).values()
    expected = remap(source.floor(), nnf, patch_size=3)
    assert torch.equal(remap(source.to(torch.uint8), nnf.long(), patch_size=3), expected)


@each
@pytest.mark.parametrize("axis", ["batch", "height", "width", "channels"])
@pytest.mark.parametrize("pad", [0, 2])
def test_empty_tensors(backend, function, axis, pad):
    tensors = make(function, backend, pad=pad, region=1, **{axis: 0})
    image, nnf = list(tensors.values())[:2]
    expected = torch.zeros(image.shape if function is remap else nnf.shape[:3])
    assert_near(function(**tensors, patch_size=3, pad_size=pad), expected)


FIELDS = [(f, name) for f, names in ARGUMENTS.items() for name in names if name.startswith("nnf")]


@pytest.mark.parametrize(("function", "name"), FIELDS)
@pytest.mark.parametrize(("axis", "bad"), [(0, -1), (0, 11), (1, 14), (1, 2**31 - 1), (0, 2**32)])
@pytest.mark.parametrize("patch_size", [1, 3, 19])
def test_bad_entries_raise_or_are_skipped(device, function, name, axis, bad, patch_size):
    tensors = make(function, device)
    call = partial(function, patch_size=patch_size)
    expected = call(**tensors)
    tensors[name] = tensors[name].long()
    tensors[name][1, 4, 6, axis] = bad
    with pytest.raises(IndexError, match=rf"^{name}\[1, 4, 6, {axis}\] is {bad}, outside"):
        call(**tensors)
    actual = call(**tensors, check=False)
    with pytest.raises(IndexError, match=f"earlier call .* {name} on {device.type}"):
        check_indices()
    if function is remap:
        source, nnf = map(for_reference, tensors.values())
        nnf[1, 4, 6] = -1000  # too far out for any of its votes to land
        expected = reference.remap(source, nnf, patch_size=patch_size).nan_to_num(0)
    else:
        assert actual[1, 4, 6] == math.inf
        actual[1, 4, 6] = expected[1, 4, 6]
    assert_near(actual, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"patch_size": 0}, ValueError, "patch_size: expected"),
        ({"patch_size": 1001}, ValueError, "patch_size: expected 1 to 255"),
        ({"patch_size": 3.0}, TypeError, "patch_size: expected an integer"),
        ({"pad_size": -1}, ValueError, "pad_size: expected"),
        ({"pad_size": 2}, ValueError, r"source: expected shape \[B=2, H\+2\*pad_size=15, "),
        ({"target": torch.zeros(2, 11, 14, 4)}, ValueError, "target: expected shape .*C=3"),
        ({"nnf": torch.zeros(2, 11, 14, 2)}, TypeError, "nnf: expected dtype int32"),
    ],
)
def test_bad_arguments(device, change, error, message):
    arguments = {**make(patch_error), "patch_size": 3, **change}
    with pytest.raises(error, match=message):
        patch_error(**{k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()})


@pytest.mark.huge
@each
def test_offsets_past_2_to_the_31(device, function):
    pad = 480  # a wide border makes large images of small fields
    small = make(function, device, batch=1, height=64, width=64, pad=pad)
    batch = 2**31 // (3 * 1024**2) + 2
    large = {name: x.new_zeros(batch, *x.shape[1:]) for name, x in small.items()}
    for name, x in small.items():
        large[name][-1:] = x
    call = partial(function, patch_size=5, pad_size=pad)
    assert_near(call(**large)[-1:], call(**small))


@each
@pytest.mark.parametrize("channels", [3, 2])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 5), (301, 333)])
def test_one_bad_entry_is_found_wherever_it_lies(device, function, channels, height, width):
    """On a GPU, blocks that do nothing else share the field out, two entries at a time."""
    tensors = make(function, device, 3, height, width, channels, region=1)
    expected = function(**tensors, patch_size=3)
    count = 3 * height * width
    places = {0, 1, count // 2, count - 2, count - 1, *torch.randint(count, [6]).tolist()}
    for name in (name for name in tensors if name.startswith("nnf")):
        for place in places:
            spoilt = tensors[name].clone()
            spoilt.view(-1, 2)[place, place % 2] = (height, width)[place % 2]
            with pytest.raises(IndexError, match=rf"^{name}\["):
                function(**tensors | {name: spoilt}, patch_size=3)
    # The errors were reported once, and leave nothing behind for later calls.
    assert torch.equal(function(**tensors, patch_size=3), expected)
    check_indices()
