import pytest
import torch

from kernelyard.pointops_rpe import PairPlan, StratifiedTransformer, WindowAttention, compat
from kernelyard_testing import assert_all_near, assert_near, golden


def small(**options):
    return StratifiedTransformer(
        2, 5, **{"depths": (2, 1, 2), "channels": 8, "num_heads": 2} | options
    )


@pytest.mark.parametrize("drop_in", [False, True])
def test_golden_layer(backend, drop_in):
    case = golden("pointops_rpe/pointops.npz", backend, "layer/")
    window, heads, step = (case[name].item() for name in ("window_size", "num_heads", "quant_size"))
    layer = (
        compat.WindowAttention(32, heads, window, step)
        if drop_in
        else WindowAttention(32, window, heads, step)
    )
    layer.to(backend).load_state_dict(golden("pointops_rpe/pointops.npz", backend, "layer/param."))
    feats = case["feats"].requires_grad_()
    for shift in (0, 1):
        if drop_in:
            offsets, keys = case[f"shift{shift}.offsets"], case[f"shift{shift}.index1"].long()
            queries = torch.repeat_interleave(offsets.diff().long())
            out = layer(feats, case["xyz"], queries, keys, offsets, offsets.diff().max())
        else:
            batch = case["xyz"], case["offset"], window, step
            out = layer(
                feats, PairPlan.from_windows(*batch, shifted=shift, sparse_idx=case["sparse_idx"])
            )
        assert_near(out, case[f"shift{shift}.out"])
    out.backward(case["grad_out"])
    assert_near(feats.grad, case["shift1.grad_feats"])
    for name, parameter in layer.named_parameters():
        assert_near(parameter.grad, case[f"shift1.grad.{name}"], 2e-5)


def test_tables_are_optional_and_start_at_random():
    drop_in = compat.WindowAttention(32, 2, 0.2, 0.01)
    tables = [x for n, x in drop_in.named_parameters() if "table" in n]
    assert len(tables) == 3
    assert all(0.015 < x.std() < 0.025 for x in tables)
    layer = WindowAttention(256, 0.2, 4, 0.01, rel_query=False, rel_key=False)
    assert {n: x.shape for n, x in layer.state_dict().items() if "table" in n} == {
        "relative_pos_value_table": (80, 4, 64, 3)
    }
    plan = PairPlan.from_windows(torch.rand(40, 3), torch.tensor([40]), 0.2, 0.01)
    assert layer(torch.randn(40, 256), plan).shape == (40, 256)
    with pytest.raises(ValueError, match=r"feats: expected shape \[40, 256\]"):
        layer(torch.randn(1, 40, 256), plan)


@pytest.mark.parametrize("stem", ["linear", "kpconv"])
def test_the_network_matches_itself_in_float64(device, stem):
    model = small(stem=stem, drop_path=0).to(device)
    feats, xyz = torch.randn(600, 2, device=device), torch.rand(600, 3, device=device) * 0.5
    layout, results = model.prepare(xyz, torch.tensor([350, 350, 351, 600])), []
    for dtype in (torch.float32, torch.float64):
        scores = model.to(dtype)(feats.to(dtype), layout)
        results.append(
            [scores, *torch.autograd.grad(scores.square().sum(), list(model.parameters()))]
        )
    assert all(gradient.any() for gradient in results[1])
    assert_all_near(*results, 2e-3)


@pytest.mark.unsanitized
def test_a_prepared_call_reads_no_value_back():
    """On a GPU, each value that Python reads would be a wait."""
    model = small()
    layout = model.prepare(torch.rand(200, 3) * 0.5, torch.tensor([200]))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(torch.randn(200, 2), layout)
    names = {event.name for event in profile.events()}
    assert "aten::index_select" in names
    assert not names & {"aten::item", "aten::nonzero"}


def test_clouds_of_a_batch_do_not_mix(device):
    model = small().to(device).eval()
    feats, xyz = torch.randn(500, 2, device=device), torch.rand(500, 3, device=device) * 0.5
    xyz[0] = 0  # the windows start at the batch's corner
    assert_near(
        model(feats, xyz, torch.tensor([300, 500]))[:300], model(feats[:300], xyz[:300]), 1e-4
    )


def test_tiles_of_a_survey_score_as_they_would_at_the_origin(device):
    model = small(window_size=0.125, quant_size=1 / 128).to(device).eval()
    feats, offset = torch.randn(500, 2, device=device), torch.tensor([300, 500])
    near = torch.randint(512, [500, 3], device=device) / 1024
    near[[0, 300]] = 0
    far = near.double() + 6_277_500
    far[300:] += 500_000
    assert_near(model(feats, far, offset), model(feats, near, offset))


@pytest.mark.unsanitized
def test_a_layer_compiles_with_the_building_of_its_plan(device):
    layer = WindowAttention(16, 0.2, 2, 0.01).to(device)
    feats, xyz = torch.randn(300, 16, device=device), torch.rand(300, 3, device=device)

    def attend(feats, xyz):
        return layer(feats, PairPlan.from_windows(xyz, torch.tensor([300]), 0.2, 0.01))

    assert_near(torch.compile(attend, backend="aot_eager")(feats, xyz), attend(feats, xyz))


def test_it_learns_shape_from_positions_alone(device):
    """A floor and a wall, with no features to tell them apart."""
    xyz, labels = torch.rand(400, 3, device=device) * 0.6, (torch.arange(400, device=device) % 2)
    xyz[::2, 2], xyz[1::2, 0] = 0, 1
    model = small(stem="linear", depths=[2], drop_path=0.1).to(device)
    layout, feats = model.prepare(xyz, torch.tensor([400])), torch.ones(400, 2, device=device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(feats, layout), labels)
        loss.backward()
        optimizer.step()
    assert (model.eval()(feats, layout).argmax(1) == labels).float().mean() > 0.9
