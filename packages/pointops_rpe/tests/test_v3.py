"""Point Transformer V3 against the same network written plainly, from a `state_dict` alone."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from kernelyard.pointops_rpe import CURVES, PointTransformerV3, reference, serialize
from kernelyard_testing import assert_all_near, assert_near, needs_gpu
from kernelyard_testing.contract import Recorder

SMALL = {
    "in_channels": 3,
    "order": CURVES,
    "stride": (2, 4),
    "enc_depths": (3, 4, 1),
    "enc_channels": (16, 32, 32),
    "enc_num_head": (1, 2, 1),
    "enc_patch_size": (40, 16, 8),
    "dec_depths": (1, 2),
    "dec_channels": (24, 16),
    "dec_num_head": (2, 1),
    "dec_patch_size": (24, 16),
    "drop_path": 0.0,
    "enable_rpe": True,
    "shuffle_orders": False,
}
FORMS = {
    "v3m1": {},
    "v3m1 without flash": {"enable_flash": False, "stride": (4, 16)},
    "v3m2": {"version": "v3m2", "stride": (3, 2), "layer_scale": 0.5, "qk_scale": 0.4},
    "an encoder": {"version": "v3m2", "enc_mode": True, "enable_rpe": False, "qkv_bias": False},
}


class PlainNetwork:
    def __init__(self, state, settings):
        self.state, self.settings = state, {"version": "v3m1", "enable_flash": True} | settings
        self.is_first_form = self.settings["version"] == "v3m1"

    def pair(self, name):
        return self.state[f"{name}.weight"], self.state.get(f"{name}.bias")

    def linear(self, name, x):
        return functional.linear(x, *self.pair(name))

    def layer_norm(self, name, x):
        return functional.layer_norm(x, x.shape[1:], *self.pair(name))

    def activated(self, name, x):
        if not self.is_first_form:
            return functional.gelu(self.layer_norm(name, x))
        return functional.gelu(
            functional.batch_norm(x, None, None, *self.pair(name), True, eps=1e-3)
        )

    def convolve(self, name, x, located):
        weight, bias = self.pair(name)
        steps = torch.cartesian_prod(*[torch.arange(weight.shape[1]) - weight.shape[1] // 2] * 3)
        indices = reference.neighbour_indices(located[:, 1:], located[:, 0], steps)
        return reference.submanifold_conv(x, weight, indices, bias)

    def blocks(self, side, stage, x, convolved, located, depth):
        scale = self.settings.get("qk_scale")
        cells, sizes = located[:, 1:], located[:, 0].unique(return_counts=True)[1]
        size, heads = (self.settings[f"{side}_{x}"][stage] for x in ("patch_size", "num_head"))
        size = size if self.settings["enable_flash"] else min(size, int(sizes.min()))
        for i in range(self.settings[f"{side}_depths"][stage]):
            at = f"{side}.{side}{stage}.block{i}"
            positions = self.linear(f"{at}.cpe.1", self.convolve(f"{at}.cpe.0", convolved, located))
            x = x + self.layer_norm(f"{at}.cpe.2", positions)
            codes = located[:, 0] << 3 * depth | reference.curve_codes(cells, depth, CURVES[i % 4])
            qkv = self.linear(f"{at}.attn.qkv", self.layer_norm(f"{at}.norm1.0", x))
            mixed = reference.patch_attention(
                qkv.view(len(x), 3, heads, -1), codes.argsort(stable=True), sizes.cumsum(0), size,
                cells, self.state.get(f"{at}.attn.rpe.rpe_table"), scale=scale,
            )  # fmt: skip
            attended = self.linear(f"{at}.attn.proj", mixed.flatten(1))
            x = x + self.state.get(f"{at}.ls1.0.gamma", 1) * attended
            hidden = self.linear(f"{at}.mlp.0.fc1", self.layer_norm(f"{at}.norm2.0", x))
            fed = self.linear(f"{at}.mlp.0.fc2", functional.gelu(hidden))
            x = convolved = x + self.state.get(f"{at}.ls2.0.gamma", 1) * fed
        return x

    def __call__(self, x, cells, offset):
        clouds = torch.bucketize(torch.arange(len(x)), offset, right=True)
        located, depth = torch.cat([clouds[:, None], cells], 1), int(cells.max() + 1).bit_length()
        if self.is_first_form:
            x = self.convolve("embedding.stem.conv", x, located)
        else:
            x = self.linear("embedding.stem.linear", x)
        x = self.activated("embedding.stem.norm", x)
        x, finer = self.blocks("enc", 0, x, x, located, depth), []
        for stage, stride in enumerate(self.settings["stride"], 1):
            if self.is_first_form and stride.bit_length() - 1 > depth:
                stride = 1
            parents = located // torch.tensor([1, stride, stride, stride])
            coarse, clusters = parents.unique(dim=0, return_inverse=True)
            finer.append((x, located, depth, clusters))
            located, depth = coarse, depth - stride.bit_length() + 1
            depth = depth if self.is_first_form else int(located[:, 1:].max() + 1).bit_length()
            x = self.linear(f"enc.enc{stage}.down.proj", x)
            x = torch.stack([x[clusters == i].amax(0) for i in range(len(located))])
            x = self.activated(f"enc.enc{stage}.down.norm.0", x)
            x = self.blocks("enc", stage, x, x, located, depth)
        for stage, (fine, located, depth, clusters) in reversed(list(enumerate(finer))):
            if self.settings.get("enc_mode"):
                x = torch.cat([fine, x[clusters]], 1)
                continue
            at = f"dec.dec{stage}.up.proj"
            skipped = self.activated(f"{at}_skip.1", self.linear(f"{at}_skip.0", fine))
            x = skipped + self.activated(f"{at}.1", self.linear(f"{at}.0", x))[clusters]
            x = self.blocks("dec", stage, x, skipped if self.is_first_form else x, located, depth)
        return x


def make_batch(device="cpu"):
    """Two clouds around an empty one, in which some points share a cell."""
    cells = torch.randint(16, (130, 3)) // torch.tensor([1, 1, 5])
    cells[0], cells[5] = 15, cells[4]  # at 15, the two versions' depths part
    return torch.randn(130, 3, device=device), cells.to(device), torch.tensor([30, 30, 130])


def make_model(device="cpu", **changes):
    model = PointTransformerV3(**SMALL | changes)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.to(device)


def with_parameters_gradients(out, parameters):
    weights = torch.arange(out.numel(), device=out.device).double().sin().view(out.shape)
    gradients = torch.autograd.grad(out, list(parameters), weights.to(out))
    return out, torch.cat([x.flatten() for x in gradients])


@pytest.mark.parametrize("form", FORMS)
def test_matches_the_plain_network(device, form):
    model, (features, cells, offset) = make_model(**FORMS[form]), make_batch()
    state = {name: x.detach().double().requires_grad_() for name, x in model.named_parameters()}
    expected = PlainNetwork(state, SMALL | FORMS[form])(features.double(), cells, offset)
    actual = model.to(device)(features.to(device), cells.to(device), offset)
    assert actual.shape == (130, model.out_channels)
    assert_all_near(
        with_parameters_gradients(actual, model.parameters()),
        with_parameters_gradients(expected, state.values()),
        2e-4,
    )


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("form", ["v3m1", "v3m2"])
def test_autocast_stays_near_float32(form, dtype):
    model, batch = make_model("cuda", **FORMS[form]), make_batch("cuda")
    expected = with_parameters_gradients(model(*batch), model.parameters())
    with torch.autocast("cuda", dtype):
        out = model(*batch)
    actual = with_parameters_gradients(out, model.parameters())
    assert_near(actual[0], expected[0], 8 * torch.finfo(dtype).eps)
    assert torch.cosine_similarity(actual[1], expected[1], 0) > 0.95  # maxima change hands


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("points", "channels", "heads"), [(40_000, 32, 2), (3000, 48, 3), (9000, 192, 6), (70, 512, 32)]
)
def test_a_fused_block_matches_its_layers(dtype, points, channels, heads):
    model = PointTransformerV3(
        stride=(), enc_depths=[2], enc_channels=[channels], enc_num_head=[heads],
        enc_patch_size=[100], enc_mode=True, enable_rpe=True,
        layer_scale=0.5 if heads > 2 else None,
    )  # fmt: skip
    block = model.enc["enc0"]["block1"].cuda()
    with torch.no_grad():
        for parameter in block.parameters():
            parameter += 0.1 * torch.randn_like(parameter) * (parameter.dim() == 1)
    cells = torch.randint(round((3 * points) ** (1 / 3)), (points, 3), device="cuda")
    stage = model.prepare(cells, torch.tensor([points // 3, points])).stages[0]
    inputs = [torch.randn(points, channels, device="cuda", requires_grad=True) for _ in range(2)]
    weights = torch.randn(2, points, channels, device="cuda")

    def run(autocast):
        torch.manual_seed(1)  # for the paths that are dropped
        with torch.autocast("cuda", dtype, enabled=autocast):
            outputs = block(*inputs, stage.table, stage.patches[0][0])
        loss = sum((y * weight).sum() for y, weight in zip(outputs, weights, strict=True))
        return [*outputs, *torch.autograd.grad(loss, [*inputs, *block.parameters()])]

    actual = run(autocast=dtype != torch.float32)
    assert actual[0].grad_fn.name() == "_v3_blockBackward"
    assert all(map(torch.equal, actual, run(autocast=dtype != torch.float32)))
    seen = []
    block.attn.proj.register_forward_hook(lambda *_: seen.append(True))
    assert_all_near(actual, run(autocast=False), max(3 * torch.finfo(dtype).eps, 3e-5))
    assert seen


@needs_gpu
@pytest.mark.unsanitized
def test_the_fused_block_is_a_well_behaved_operator():
    model, (features, cells, offset) = make_model("cuda", version="v3m2"), make_batch("cuda")
    layout = model.prepare(cells, offset)

    def step():
        results = with_parameters_gradients(model(features, layout=layout), model.parameters())
        return [x.detach() for x in results]  # a live autograd graph would tie the capture's stream

    step()  # libraries choose their kernels in a first call, which cannot be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    features.normal_()
    graph.replay()
    assert_all_near(replayed, step(), 1e-4)

    with Recorder() as recorder:
        step()
    calls = {operator.name().partition("::")[2]: (operator, x) for operator, x in recorder.calls}
    for name in ("_v3_block", "_v3_block_backward"):
        operator, arguments = calls[name]
        arguments = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
        torch.library.opcheck(operator, arguments, test_utils=["test_schema", "test_faketensor"])


def test_a_replaced_or_hooked_layer_is_never_skipped():
    block, features = make_model().enc["enc0"]["block0"], torch.ones(4, 16)
    assert block._fusable_parameters(features)
    with block.mlp[0].fc1.register_forward_pre_hook(print):
        assert not block._fusable_parameters(features)
    torch.nn.utils.parametrizations.weight_norm(block.attn.qkv)
    assert not block._fusable_parameters(features)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: setattr(block.mlp[0], "fc2", torch.nn.Linear(64, 16, bias=False)),
        lambda block: block.norm1.__setitem__(0, torch.nn.LayerNorm(16, elementwise_affine=False)),
        lambda block: block.mlp.bfloat16(),
        lambda block: block.attn.rpe.bfloat16(),
    ],
)
def test_a_block_is_not_fused_with_parameters_that_the_kernel_refuses(change):
    block, features = make_model(qkv_bias=False).enc["enc0"]["block0"], torch.ones(4, 16)
    assert block._fusable_parameters(features)
    change(block)
    assert not block._fusable_parameters(features)


@pytest.mark.parametrize("far", [0, 2**12, 2**20])
def test_the_layouts_curves_are_those_of_serialize(device, far):
    cells = torch.randint(9, (300, 3), device=device) + far * torch.randint(
        2, (300, 3), device=device
    )
    offset = torch.tensor([300] if far == 2**20 else [100, 300])  # for codes of 13, 40 and 63 bits
    stage = make_model().prepare(cells, offset).stages[0]
    orders = serialize(stage.cells[:, 1:], offset).orders
    for patches, order in zip(stage.patches[0], orders, strict=True):
        assert torch.equal(
            patches._curve, torch.cat([stage.cells[order, 1:], order[:, None].int()], 1)
        )


@pytest.mark.unsanitized
def test_compiles_whole_with_a_layout():
    changes = {"enc_depths": (1, 0, 0), "dec_depths": (0, 0), "version": "v3m2"}
    model, (features, cells, offset) = make_model(**changes).eval(), make_batch()
    layout = model.prepare(cells, offset)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_near(compiled(features, layout=layout), model(features, layout=layout))


def test_only_training_is_random(device):
    model, (features, cells, offset) = make_model(device, shuffle_orders=True), make_batch(device)
    assert not torch.equal(model(features, cells, offset), model(features, cells, offset))
    model = make_model(
        device, drop_path=0.5, attn_drop=0.1, proj_drop=0.1, shuffle_orders=True
    ).eval()
    layout = model.prepare(cells, offset)
    assert torch.equal(
        model(features, cells, offset), copy.deepcopy(model)(features, layout=layout)
    )


def test_paths_are_dropped_for_single_points_at_rising_rates(device):
    model = make_model(device, drop_path=0.7)
    rates = [layer.drop_path for layer in model.modules() if hasattr(layer, "drop_path")]
    assert rates == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.7, 0.35, 0])
    block, cells = model.enc["enc2"]["block0"], torch.randint(30, (2000, 3), device=device)
    stage = model.prepare(cells, torch.tensor([2000])).stages[0]
    with torch.no_grad():
        for parameter in block.parameters():
            parameter.zero_()
        block.attn.proj.bias.fill_(0.3)
        block.mlp[0].fc2.bias.fill_(0.6)
    zeros = torch.zeros(2000, 32, device=device)
    out, _ = block(zeros, zeros, stage.table, stage.patches[0][0])
    assert torch.equal(out, out[:, :1].expand_as(out))
    shares = out[:, 0].round().long().bincount() / 2000
    assert shares.tolist() == pytest.approx([0.49, 0.21, 0.21, 0.09], abs=0.04)


def test_masked_points_start_from_the_token():
    model, (features, cells, offset) = make_model(version="v3m2", mask_token=True), make_batch()
    mask = torch.rand(130) < 0.3
    out = model(features, cells, offset, mask=mask)
    assert torch.equal(out, model(features + mask[:, None], cells, offset, mask=mask))
    assert not torch.equal(out, model(features, cells, offset))


@pytest.mark.parametrize("points", [0, 1])
def test_the_smallest_batches(device, points):
    features, cells, _ = make_batch(device)
    model = make_model(device, version="v3m2")
    out = model(features[:points], cells[:points], torch.tensor([points]))
    assert out.shape == (points, 24)
    assert with_parameters_gradients(out, model.parameters())[1].isfinite().all()


@needs_gpu
def test_a_prepared_step_never_waits():
    model, (features, cells, offset) = make_model("cuda", drop_path=0.3), make_batch("cuda")
    layout = model.prepare(cells, offset)
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(features, layout=layout).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_default_sizes_are_pointcepts():
    with torch.device("meta"):
        model = PointTransformerV3(enable_rpe=True, enc_patch_size=[1024] * 5)
    shapes = {name: list(x.shape) for name, x in model.state_dict().items()}
    assert shapes["embedding.stem.conv.weight"] == [32, 5, 5, 5, 6]
    assert shapes["enc.enc3.block5.attn.rpe.rpe_table"] == [3 * 63, 16]
    assert shapes["dec.dec0.block1.attn.rpe.rpe_table"] == [3 * 23, 4]
    assert shapes["dec.dec3.up.proj_skip.1.running_var"] == [256]


def test_bad_input_is_named():
    for changes, message in [
        ({"stride": (2, 3)}, "stride: expected powers of two"),
        ({"enc_depths": (1, 1)}, "enc_depths: expected 3 values"),
        ({"dec_num_head": (5, 1)}, "dec_num_head: expected divisors"),
        ({"drop_path": 1}, "drop_path: expected"),
    ]:
        with pytest.raises(ValueError, match=f"^{message}"):
            PointTransformerV3(**SMALL | changes)
    model, (features, cells, offset) = make_model(), make_batch()
    with pytest.raises(ValueError, match=r"^cells: expected coordinates from 0"):
        model(features, cells - 1, offset)
    with pytest.raises(TypeError, match=r"^cells: expected dtype int32 or int64"):
        model(features, cells.float(), offset)
    with pytest.raises(ValueError, match=r"^features: expected shape \[130, 3\]"):
        model(features[:, :2], cells, offset)
    with pytest.raises(ValueError, match=r"^layout: it was prepared by a network of other"):
        model(features, layout=make_model(stride=(2, 2)).prepare(cells, offset))
