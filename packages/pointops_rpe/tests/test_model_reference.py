"""The layers and the whole network against a second implementation, for values and gradients.

The reference reads a `state_dict` and calls nothing of the plugin. It handles every pair of points
in dense float64 matrices. Only the choices that the design fixes in float32 (a point's window, a
pair's table rows, samples and neighbours) are made in float32.
"""

from typing import NamedTuple

import pytest
import torch
from torch.nn import functional

from kernelyard.pointops_rpe import PairPlan, StratifiedTransformer, WindowAttention
from kernelyard.pointops_rpe._layers import Block, KPConv
from kernelyard_testing import assert_near, for_reference

WINDOW = 0.16
QUANT = 0.02
GRID = 0.06


class Batch(NamedTuple):
    xyz: torch.Tensor  # [N, 3] float32
    cloud: torch.Tensor  # [N], the number of each point's cloud

    def at(self, indices):
        return Batch(self.xyz[indices], self.cloud[indices])


def random_batch(*sizes):
    """Clouds that overlap in space and lie away from the origin, and where each ends."""
    sizes = torch.tensor(sizes)
    xyz = torch.rand(int(sizes.sum()), 3) * torch.tensor([0.8, 0.45, 0.1]) + 0.37
    return Batch(xyz, torch.repeat_interleave(sizes)), sizes.cumsum(0)


def under(prefix, state):
    """The entries of a state_dict that belong to one submodule."""
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in state.items() if name.startswith(start)}


def distances(queries, points):
    """[queries, points], infinite from one cloud to another."""
    apart = (queries.xyz.double()[:, None] - points.xyz.double()).norm(dim=2)
    return apart.masked_fill(queries.cloud[:, None] != points.cloud, torch.inf)


def farthest_samples(batch, divisor):
    """The indices of n // divisor + 1 points from each cloud of n."""
    apart, samples = distances(batch, batch), []
    for cloud in batch.cloud.unique():
        members = (batch.cloud == cloud).nonzero()[:, 0]
        chosen = [int(members[0])]
        for _ in range(len(members) // divisor):
            to_nearest_chosen = apart[chosen][:, members].amin(0)
            chosen.append(int(members[to_nearest_chosen.argmax()]))
        samples += chosen
    return torch.tensor(samples)


def nearest(queries, points, count):
    """Whether each point is one of each query's `count` nearest, as [queries, points]."""
    apart = distances(queries, points)
    return (apart.argsort(1).argsort(1) < count) & apart.isfinite()


def attended(batch, window, shifted, sparse_idx):
    """Whether each query attends to each key, as [N, N]."""

    def share_a_window(side):
        moved = batch.xyz + side / 2 if shifted else batch.xyz
        cells = ((moved - batch.xyz.amin(0)) / torch.tensor(side)).trunc()
        return (cells[:, None] == cells).all(2) & (batch.cloud[:, None] == batch.cloud)

    is_sparse = torch.isin(torch.arange(len(batch.xyz)), sparse_idx)
    return share_a_window(window) | (share_a_window(2 * window) & is_sparse)


def table_rows(batch, window, quant):
    """The row that each pair reads on each axis, as [N, N, 3]."""
    offsets = ((batch.xyz[:, None] - batch.xyz) * 1e5).round() * (1 / torch.tensor(1e5))
    rows = ((offsets + 2 * window) - 1e-4) * (1 / torch.tensor(quant))
    return rows.long().clamp(0, 2 * int((2 * window + 1e-4) // quant) - 1)


def linear(state, x):
    return functional.linear(x, state["weight"], state.get("bias"))


def layer_norm(state, x):
    return functional.layer_norm(x, x.shape[-1:], state["weight"], state["bias"])


def normed_linear(state, x):
    return linear(under("1", state), layer_norm(under("0", state), x))


def attention(state, x, mask, rows, heads, scale=None):
    q, k, v = linear(under("qkv", state), x).view(len(x), 3, heads, -1).unbind(1)
    q = q * (scale or q.shape[2] ** -0.5)

    def encoding(kind):
        """[N, N, h, d], or 0 for a table that the layer lacks."""
        table = state.get(f"relative_pos_{kind}_table")
        if table is None:
            return 0
        return sum(table[..., axis][rows[..., axis]] for axis in range(3))

    scores = (q[:, None] * k + q[:, None] * encoding("query") + k * encoding("key")).sum(3)
    weights = scores.masked_fill(~mask[..., None], -torch.inf).softmax(1)
    mixed = (weights[..., None] * (v + encoding("value"))).sum(1)
    return linear(under("proj", state), mixed.flatten(1))


def block(state, x, mask, rows, heads, gains=(1, 1)):
    """`gains` multiply the attention's branch and the perceptron's."""
    normed = layer_norm(under("norm1", state), x)
    x = x + gains[0] * attention(under("attn", state), normed, mask, rows, heads)
    hidden = linear(under("mlp.fc1", state), layer_norm(under("norm2", state), x))
    return x + gains[1] * linear(under("mlp.fc2", state), functional.gelu(hidden))


def kpconv(state, x, batch, is_neighbour, influence, training):
    offsets = batch.xyz.double() - batch.xyz.double()[:, None]  # from each centre to each point
    to_kernel_points = (offsets[:, :, None] - state["K_points"]).norm(dim=3)
    shares = (1 - to_kernel_points / influence).relu() * is_neighbour[..., None]
    summed = torch.einsum("ijp,jc,pco->io", shares, x, state["weight"])
    names = ("running_mean", "running_var", "weight", "bias")
    normed = functional.batch_norm(summed, *(state[f"bn.{n}"] for n in names), training, 0.02)
    return torch.where(normed > 0, normed, 0.2 * normed)


def network(state, x, batch, *, depths, heads, downsample_scale, training):
    if "stem.K_points" in state:
        in_ball = distances(batch, batch) < 2.5 * GRID
        assert in_ball.sum(1).min() < 34 < in_ball.sum(1).max(), "the test needs both kinds of ball"
        first_in_ball = in_ball & (in_ball.cumsum(1) <= 34)
        x = kpconv(under("stem", state), x, batch, first_in_ball, GRID, training)
    else:
        x = linear(under("stem", state), x)

    def from_stage(stage, x, batch):
        """Runs this stage and all that are coarser, and returns features of this stage's points."""
        window, quant = WINDOW * 2**stage, QUANT * 2**stage
        sparse_idx = farthest_samples(batch, downsample_scale)
        rows = table_rows(batch, window, quant)
        for number in range(depths[stage]):
            mask = attended(batch, window, number % 2 == 1, sparse_idx)
            x = block(under(f"stages.{stage}.{number}", state), x, mask, rows, heads * 2**stage)
        if stage + 1 == len(depths):
            return x

        coarse = batch.at(farthest_samples(batch, 4))
        widened = normed_linear(under(f"down.{stage}", state), x)
        pooled = torch.where(nearest(coarse, batch, 16)[..., None], widened, -torch.inf).amax(1)
        narrowed = normed_linear(under(f"up.{stage}", state), from_stage(stage + 1, pooled, coarse))
        weights = nearest(batch, coarse, 3) / (distances(batch, coarse) + 1e-8)
        interpolated = weights / weights.sum(1, keepdim=True) @ narrowed
        return normed_linear(under(f"skip.{stage}", state), x) + interpolated

    return normed_linear(under("head", state), from_stage(0, x, batch))


def randomized(module):
    """Moves every parameter far from its start, so that each norm, bias and table counts."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return module


def reference_state(module):
    return {name: for_reference(x).clone() for name, x in module.state_dict().items()}


def assert_matches(module, feats, arguments, reference, tolerance=2e-5):
    """Compares `module(feats, *arguments)` with `reference(state, feats)`.

    That covers the output, the gradients of `feats` and of every parameter, and the buffers.
    """
    state = reference_state(module)
    for name, _ in module.named_parameters():
        state[name].requires_grad_()
    feats, exact_feats = feats.requires_grad_(), for_reference(feats).requires_grad_()
    actual, expected = module(feats, *arguments), reference(state, exact_feats)
    assert_near(actual, expected, tolerance)

    grad_output = torch.randn(expected.shape)
    actual.backward(grad_output.to(actual))
    expected.backward(grad_output.double())
    assert_near(feats.grad, exact_feats.grad, tolerance)
    for name, parameter in module.named_parameters():
        assert_near(parameter.grad, state[name].grad, tolerance)
    for name, buffer in module.named_buffers():
        if buffer.is_floating_point():
            assert_near(buffer, state[name], tolerance)


def plan_and_pairs(device, shifted):
    """The plugin's plan for 120 points, and the reference's mask and table rows for them."""
    (batch, offset), sparse_idx = random_batch(80, 40), torch.arange(0, 120, 5)
    plan = PairPlan.from_windows(
        batch.xyz.to(device),
        offset,
        WINDOW,
        QUANT,
        shifted=shifted,
        sparse_idx=sparse_idx.to(device),
    )
    return plan, attended(batch, WINDOW, shifted, sparse_idx), table_rows(batch, WINDOW, QUANT)


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rel_query": False, "qkv_bias": False},
        {"rel_key": False, "rel_value": False, "qk_scale": 0.7},
    ],
    ids=["defaults", "no query table or bias", "a query table alone, scaled"],
)
def test_window_attention(backend, shifted, options):
    layer = randomized(WindowAttention(32, WINDOW, 2, QUANT, **options)).to(backend)
    plan, mask, rows = plan_and_pairs(backend, shifted)

    def reference(state, x):
        return attention(state, x, mask, rows, heads=2, scale=options.get("qk_scale"))

    assert_matches(layer, torch.randn(120, 32).to(backend), [plan], reference)


def test_a_block_drops_no_path_in_evaluation(device):
    layer = randomized(Block(WindowAttention(12, WINDOW, 3, QUANT), drop_path=0.5))
    plan, mask, rows = plan_and_pairs(device, shifted=True)

    def reference(state, x):
        return block(state, x, mask, rows, heads=3)

    assert_matches(layer.to(device).eval(), torch.randn(120, 12).to(device), [plan], reference)


def test_a_block_in_training_drops_or_scales_up_each_branch_of_each_point(device):
    layer = randomized(Block(WindowAttention(12, WINDOW, 3, QUANT), drop_path=0.25))
    plan, mask, rows = plan_and_pairs(device, shifted=False)
    state, feats = reference_state(layer), torch.randn(120, 12)
    gains = torch.cartesian_prod(*[torch.tensor([0, 4 / 3], dtype=torch.float64)] * 2)
    outcomes = torch.stack([block(state, feats.double(), mask, rows, 3, pair) for pair in gains])

    layer, feats = layer.to(device), feats.to(device)
    actual = torch.stack([for_reference(layer(feats, plan)) for _ in range(20)])
    error, outcome = (actual[:, None] - outcomes).abs().amax(3).min(1)
    assert error.max() < 1e-4
    assert len(outcome[0].unique()) > 1, "the points of one call draw separately"
    shares = outcome.flatten().bincount(minlength=4) / outcome.numel()
    assert shares.tolist() == pytest.approx([1 / 16, 3 / 16, 3 / 16, 9 / 16], abs=0.04)


@pytest.mark.parametrize("training", [True, False])
def test_kpconv(device, training):
    layer = randomized(KPConv(3, 5, influence=GRID)).train(training)
    layer.bn.running_mean.normal_()
    layer.bn.running_var.uniform_(0.5, 2)
    batch, _ = random_batch(150)
    # Each point's 12 nearest, a third of them replaced by the -1 that means no neighbour.
    is_neighbour = nearest(batch, batch, 12)
    neighbours = is_neighbour.nonzero()[:, 1].view(150, 12)
    missing = torch.rand(150, 12) < 1 / 3
    is_neighbour.scatter_(1, neighbours, ~missing)
    arguments = batch.xyz.to(device), neighbours.masked_fill(missing, -1).int().to(device)

    def reference(state, x):
        return kpconv(state, x, batch, is_neighbour, GRID, training)

    assert_matches(layer.to(device), torch.randn(150, 3).to(device), arguments, reference)


def test_kernel_points_are_the_centre_and_14_spread_directions_at_the_grid_size():
    points = StratifiedTransformer(2, 5, depths=[1], grid_size=GRID).stem.K_points
    assert points.norm(dim=1).tolist() == pytest.approx([0] + [GRID] * 14)
    assert torch.pdist(points).min() > 0.9 * GRID


def test_drop_path_rises_evenly_through_the_blocks():
    model = StratifiedTransformer(2, 5, depths=(2, 1, 2), drop_path=0.4)
    rates = [layer.drop_path for stage in model.stages for layer in stage]
    assert rates == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("stem", "depths", "downsample_scale", "training"),
    [
        ("kpconv", (3, 2, 2), 8, True),
        ("kpconv", (1, 2), 3, False),  # more sparse keys than the next stage has points
        ("linear", (2,), 5, True),
    ],
)
def test_the_whole_network(device, stem, depths, downsample_scale, training):
    model = StratifiedTransformer(
        2,
        5,
        depths=depths,
        channels=8,
        num_heads=2,
        window_size=WINDOW,
        quant_size=QUANT,
        downsample_scale=downsample_scale,
        stem=stem,
        grid_size=GRID,
        drop_path=0 if training else 0.3,
    )
    model = randomized(model).train(training).to(device)
    batch, offset = random_batch(200, 0, 1, 39)

    def reference(state, x):
        return network(
            state,
            x,
            batch,
            depths=depths,
            heads=2,
            downsample_scale=downsample_scale,
            training=training,
        )

    arguments = batch.xyz.to(device), offset.to(device)
    assert_matches(model, torch.randn(240, 2).to(device), arguments, reference, 2e-4)
