import numpy as np
import pytest
import torch

from kernelyard.pointops_rpe import PairPlan
from kernelyard_testing import golden, needs_gpu, shared_file


def moved(arguments, device):
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in arguments.items()}


def rows(plan):
    """Each pair as (query, key, bins...), in order."""
    queries, keys, bins = (x.cpu() for x in plan.pairs())
    assert (queries.diff() >= 0).all()
    return torch.cat([queries[:, None], keys[:, None], bins], 1)[
        (queries.long() << 32 | keys).argsort()
    ]


@pytest.mark.parametrize("shift", [0, 1])
def test_golden(device, shift):
    case = golden("pointops_rpe/pointops.npz", device, "layer/")
    sizes = case["window_size"].item(), case["quant_size"].item()
    plan = PairPlan.from_windows(
        case["xyz"], case["offset"], *sizes, shifted=shift, sparse_idx=case["sparse_idx"]
    )
    queries = torch.repeat_interleave(case[f"shift{shift}.offsets"].diff())
    expected = [
        queries[:, None],
        case[f"shift{shift}.index1"][:, None],
        case[f"shift{shift}.rel_idx"],
    ]
    assert torch.equal(rows(plan), torch.cat([x.int().cpu() for x in expected], 1))
    assert plan.table_lengths == (64, 64, 64)


@pytest.mark.parametrize(
    ("stage", "options", "pairs", "bins"),
    [
        (1, {}, 1_006_495, 95_095_129),
        (1, {"shifted": True}, 842_813, 79_663_570),
        (0, {}, 3_457_261, 326_583_121),
        (2, {"plain": True, "sparse_idx": None}, 199_686, 199_686 * 45),
    ],
)
def test_a_real_scan(device, stage, options, pairs, bins):
    with np.load(shared_file("data/pointops_rpe/bench_stages.npz")) as arrays:
        given = {
            n: torch.from_numpy(arrays[f"{n}{stage}"]).to(device)
            for n in ("xyz", "offset", "sparse_idx")
        }
    plan = PairPlan.from_windows(
        **given | options, window_size=0.16 * 2**stage, quant_size=0.01 * 2**stage
    )
    assert (plan.num_pairs, plan.pairs()[2].sum()) == (pairs, bins)


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("lattice", [False, True])
def test_against_all_pairs(device, shifted, lattice):
    xyz, clouds = torch.rand(500, 3) * 0.6, torch.arange(500) >= 300
    xyz = (xyz * 50).round() / 50 if lattice else xyz  # on which many lie on a window's face
    sparse = torch.rand(500) < 0.2

    def together(side):
        cells = ((xyz + shifted * side / 2 - xyz.amin(0)) / torch.tensor(side)).long()
        return (cells[:, None] == cells).all(2) & (clouds[:, None] == clouds)

    keys = sparse.nonzero()[:, 0].repeat(2).to(device)  # a repeat adds nothing
    ends = torch.tensor([0, 300, 300, 500])
    plan = PairPlan.from_windows(xyz.to(device), ends, 0.16, 0.01, shifted=shifted, sparse_idx=keys)
    assert torch.equal(
        rows(plan)[:, :2].long(), (together(0.16) | (together(0.32) & sparse)).nonzero()
    )


@needs_gpu
@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("kind", ["stratified", "dense", "plain", "long tables", "vast", "far out"])
def test_cuda_builds_the_cpus_plan(kind, shifted):
    xyz = (torch.randn(4000, 3) * 40).round() / 100 + 300_000 * (kind == "far out")
    xyz[7] += 100_000 * (kind == "vast")  # its cells need more than 64 bits
    given = {"xyz": xyz, "offset": torch.tensor([1500, 1500, 4000]), "shifted": shifted}
    given |= {"window_size": 0.16, "quant_size": 0.001 if kind == "long tables" else 0.01}
    if kind not in ("dense", "plain"):
        given["sparse_idx"] = torch.randint(4000, [900])
    plans = [
        PairPlan.from_windows(**moved(given, x), plain=kind == "plain") for x in ("cpu", "cuda")
    ]
    assert torch.equal(*map(rows, plans))
    assert plans[0].table_lengths == plans[1].table_lengths


def test_points_almost_a_large_window_apart_get_the_end_rows(device):
    xyz = torch.tensor([[0, 0, 0], [0.32 - 5e-5, 0, 0]], device=device)
    plan = PairPlan.from_windows(
        xyz, torch.tensor([2]), 0.16, 0.01, sparse_idx=torch.arange(2, device=device)
    )
    assert rows(plan)[:, 2].tolist() == [31, 0, 63, 31]


@pytest.mark.parametrize("shifted", [False, True])
def test_plain_windows_bin_each_point(device, shifted):
    steps = torch.randint(48, [200, 3])
    steps[0] = 0
    xyz = ((steps + 0.5 * (torch.arange(200) > 0)[:, None]) / 16 + 3).to(device)
    plan = PairPlan.from_windows(xyz, torch.tensor([200]), 1.0, 1 / 16, shifted=shifted, plain=True)
    found, places = rows(plan).long(), (steps + 8 * shifted) % 16
    assert plan.table_lengths == (31, 31, 31)
    assert torch.equal(found[:, 2:], places[found[:, 0]] - places[found[:, 1]] + 15)


def test_signals_are_clamped_to_their_tables(device):
    pairs = torch.cartesian_prod(torch.arange(2), torch.arange(2)).T.to(device)
    signals = torch.tensor([[0, 0, 0], [4, 1.5, 200]], device=device)
    plan = PairPlan.from_pairs(*pairs, None, 2, 2).with_signals(signals, [8, 8, 600])
    assert rows(plan)[:, 2:].tolist() == [[4, 4, 300], [0, 2, 100], [7, 5, 500], [4, 4, 300]]


def test_survey_coordinates_keep_their_digits(device):
    xyz = torch.rand(300, 3, device=device).double()
    xyz = ((xyz - xyz.amin(0)) * 2**20).round() / 2**20
    far = xyz + xyz.new_tensor([770_500, 6_277_500, 20])
    near, there = (
        PairPlan.from_windows(x, torch.tensor([300]), 0.16, 0.01) for x in (xyz.float(), far)
    )
    assert torch.equal(rows(near), rows(there))


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("stray", [0, 3.25, 1e7, -1e12])
def test_each_cloud_of_a_survey_keeps_its_digits_and_the_batchs_windows(device, shifted, stray):
    side, clouds = 0.25, torch.arange(300) >= 180
    places = torch.tensor([[770_500.125, 6_277_550, 20], [650_000, 6_860_000.375, 30]]).double()
    xyz = torch.randint(1024, [300, 3]) / 1024 + places[clouds.long()]
    xyz[::3, 0] += 1.75  # leaves a gap of one or two large windows
    xyz[5] += stray
    sparse = torch.rand(300) < 0.3

    def together(side):
        cells = ((xyz - xyz.amin(0) + shifted * side / 2) / side).long()
        return (cells[:, None] == cells).all(2) & (clouds[:, None] == clouds)

    options = {"shifted": shifted, "sparse_idx": sparse.nonzero()[:, 0].to(device)}
    offset = torch.tensor([180, 180, 300])
    found = rows(PairPlan.from_windows(xyz.to(device), offset, side, 1 / 64, **options)).long()
    assert torch.equal(found[:, :2], (together(side) | (together(2 * side) & sparse)).nonzero())
    offsets = xyz[found[:, 0]] - xyz[found[:, 1]]
    assert torch.equal(found[:, 2:], ((offsets + 2 * side - 1e-4) * 64).long())


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_survey_coordinates_must_be_finite(device, bad):
    xyz = torch.rand(9, 3, device=device).double()
    xyz[4, 1] = bad
    with pytest.raises(ValueError, match="xyz: expected finite"):
        PairPlan.from_windows(xyz, torch.tensor([9]), 0.16, 0.01)


def test_no_points(device):
    xyz, none = torch.zeros(0, 3, device=device), torch.zeros(0, dtype=torch.int32, device=device)
    plan = PairPlan.from_windows(xyz, torch.tensor([0]), 0.16, 0.01, sparse_idx=none)
    assert (plan.num_queries, plan.num_keys, plan.num_pairs) == (0, 0, 0)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"xyz": torch.zeros(3, 9)}, ValueError, r"xyz: expected shape \[N, 3\]"),
        ({"xyz": torch.full([9, 3], torch.nan)}, ValueError, "xyz: expected finite"),
        ({"xyz": torch.eye(9, 3) * 1e9}, ValueError, "window_size: the points span"),
        ({"offset": torch.tensor([5, 4, 9])}, ValueError, "offset: expected ends"),
        ({"offset": torch.tensor([8])}, ValueError, "offset: expected ends"),
        ({"window_size": 0}, ValueError, "window_size: expected a positive"),
        ({"quant_size": 1}, ValueError, "window_size, quant_size: expected tables"),
        ({"sparse_idx": torch.tensor([0, 9])}, IndexError, r"sparse_idx\[1\] is 9"),
        ({"sparse_idx": torch.tensor([0]), "plain": True}, ValueError, "sparse_idx: plain"),
        (
            {"xyz": torch.zeros(50_000, 3), "offset": torch.tensor([50_000])},
            ValueError,
            "makes 2500000000 pairs",
        ),
    ],
)
def test_bad_windows(device, changes, error, message):
    given = {
        "xyz": torch.rand(9, 3),
        "offset": torch.tensor([9]),
        "window_size": 0.16,
        "quant_size": 0.01,
    }
    with pytest.raises(error, match=message):
        PairPlan.from_windows(**moved(given | changes, device))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"index0": torch.tensor([0, 2])},
            IndexError,
            r"index0\[1\] is 2, outside the range \[0, 2\)",
        ),
        ({"index1": torch.tensor([2**32, 0])}, IndexError, r"index1\[0\] is 4294967296"),
        ({"index1": torch.tensor([0])}, ValueError, "index1: expected shape"),
        ({"rel_idx": torch.tensor([[0], [-1]])}, IndexError, r"rel_idx\[1, 0\] is -1"),
        ({"rel_idx": torch.zeros(2, 10).int()}, ValueError, "rel_idx: expected shape"),
        ({"rel_idx": torch.zeros(2, 3)}, TypeError, "rel_idx: expected dtype"),
    ],
)
def test_bad_pairs(changes, error, message):
    given = {"index0": torch.arange(2), "index1": torch.arange(2), "rel_idx": None}
    with pytest.raises(error, match=message):
        PairPlan.from_pairs(**given | changes, num_queries=2, num_keys=2)
