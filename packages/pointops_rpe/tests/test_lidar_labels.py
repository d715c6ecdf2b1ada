"""What the model is told of a tile, and the labels and scores that come of it."""

import numpy as np
import pytest
import torch

from kernelyard_testing import assert_near, surveys
from kernelyard_testing.surveys import BUILDING, GROUND, TREE, labelled, save, town, town_model

surveys.require_extra()
from PIL import Image  # noqa: E402

from kernelyard.pointops_rpe import knn, lidar  # noqa: E402
from kernelyard.pointops_rpe._survey import blocks, features, las, spool, terrain  # noqa: E402


def test_heights_are_those_above_each_squares_erosion_and_opening(device):
    xyz = torch.rand(400, 3) * torch.tensor([30, 12, 9])
    xyz[xyz[:, 0] > 18, 0] += 10  # a gap, over which no square may hang
    clouds, everyone = torch.arange(400) % 2, torch.arange(400)
    found = terrain.heights(
        xyz.to(device),
        clouds.to(device),
        2,
        of=everyone.to(device),
        is_outlier=(everyone < 0).to(device),
    )
    grid = torch.cartesian_prod(torch.arange(40), torch.arange(12))
    for cloud in range(2):
        points = xyz[clouds == cloud].double()
        z, apart = points[:, 2], torch.cdist(grid.double(), points[:, :2].floor(), p=torch.inf)
        own_cell = apart.argmin(0)
        expected = [z.where(apart == 0, torch.inf).amin(1)[own_cell]]
        expected.append(z.where(apart == 0, -torch.inf).amax(1)[own_cell])
        for radius in (1, 2, 4, 8, 16, 32):
            eroded = z.where(apart <= radius, torch.inf).amin(1)
            fits = (apart <= radius) & (apart.amin(1, keepdim=True) <= 1)
            expected += [eroded[own_cell], eroded[:, None].where(fits, -torch.inf).amax(0)]
        assert_near(found.cpu()[clouds == cloud, 2:-1], z[:, None] - torch.stack(expected, 1))


def test_the_ground_follows_a_slope_under_a_roof_and_over_an_outlier(device):
    xy = torch.rand(20_000, 2) * 60
    from_middle = (xy - 30).abs().amax(1)
    above = 10.0 * (from_middle < 6)
    above[0] = -50
    xyz = torch.cat([xy, (0.12 * xy[:, 0] + above)[:, None]], 1).to(device)
    everyone = torch.arange(len(xy), device=device)
    found = terrain.heights(xyz, 0 * everyone, 1, of=everyone, is_outlier=everyone == 0).cpu()
    errors, is_open = (found[:, :2] - above[:, None]).abs(), (from_middle > 10) & (from_middle < 26)
    assert errors.max() < 1
    assert errors[is_open].mean() < 0.02  # without the slope, it would be 0.045
    assert abs(found[is_open, -1].mean() - 0.12) < 0.01


def test_shapes_are_those_of_the_covariances_eigenvectors(device):
    xyz = torch.rand(300, 3) * torch.tensor([8, 8, 0.1])
    xyz[:, 2] += 0.7 * xyz[:, 0] - 0.2 * xyz[:, 1]
    neighbours = knn(xyz, torch.tensor([300]), 16).indices.long()
    inputs = (x.to(device) for x in (xyz, torch.zeros(300, 10), neighbours))
    shapes = features._shapes(*inputs).cpu()
    around = xyz.double()[neighbours]
    centred = around - around.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh(centred.mT @ centred / 16 + 1e-4 * torch.eye(3))
    normal = axes[..., 0]
    assert_near((2 * shapes[:, 3] - 2).exp(), variances[:, 0].sqrt(), 0.02)
    assert_near(shapes[:, 7], normal[:, 2] ** 2, 0.02)
    height = (centred[:, 0] * normal).sum(1) * normal[:, 2]
    assert_near((3 * shapes[:, 2]).sinh() / 40, height, 0.1)


def test_a_device_agrees_with_the_cpu_and_repeats(device, tmp_path):
    tile = save(points := town(1), tmp_path / "in.laz")
    expected = labelled(tile, confidence=True)
    first, second = (labelled(tile, confidence=True, device=device) for _ in range(2))
    assert first.points == second.points
    assert np.median(abs(first.confidence - expected.confidence)) < 1e-3
    assert np.mean(first.classification == points["classification"]) > 0.97


def test_blocks_leave_no_seams(device, tmp_path, monkeypatch):
    """The model is hardly trained, so that its confidence shows any change in what it is told."""
    points = town(1, side=30)
    for axis in "xy":  # four cells of 32 m meet in its middle
        points[axis] += 17 - points[axis].min() % 32
    tile = save(points, tmp_path / "in.las")
    model = lidar.train(save(town(), tmp_path / "known.las"), steps=1, batch=1, device="cpu")
    monkeypatch.setattr(blocks, "BLOCK", 2**6)
    whole = labelled(tile, model=model, confidence=True, device=device)

    seen = []
    monkeypatch.setattr(blocks, "BLOCK", 1)
    monkeypatch.setattr(las, "CHUNK_POINTS", 1000)
    monkeypatch.setattr(blocks, "describe", lambda x: seen.append(x) or features.describe(x))
    blocked = labelled(tile, model=model, confidence=True, device=device)
    assert len(seen) == 4
    # The windows fall differently in each block, which changes every point a little.
    change = abs(blocked.confidence - whole.confidence)
    near_border = np.any([abs((points[axis] + 16) % 32 - 16) < 0.5 for axis in "xy"], 0)
    assert change[near_border].mean() < 2 * change[~near_border].mean()
    assert change.mean() < 0.1 * whole.confidence.std()


def test_a_crowded_tile_is_labelled_in_shares(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(spool, "MOST_IN_A_CELL", 300)
    monkeypatch.setattr(las, "CHUNK_POINTS", 100)

    def describe(clouds):
        sizes.append(len(clouds[0].inner))
        return features.describe(clouds)

    monkeypatch.setattr(blocks, "describe", describe)
    found = labelled(save(points := town(1), tmp_path / "in.las"))
    assert max(sizes) <= 300
    assert sum(sizes) == len(found)
    assert np.mean(found.classification == points["classification"]) > 0.9


@pytest.mark.parametrize(
    "change", ["8 bits", "a gain", "origin", "pit", "noise", "withheld", "shuffled"]
)
def test_what_should_not_matter_does_not(change, tmp_path):
    points = town(1)
    expected = labelled(save(points, tmp_path / "clean.las", step=0.01), confidence=True)
    count, order = len(expected), np.arange(len(expected))
    if change in ("8 bits", "a gain"):
        points["intensity"] = points["intensity"] // (256 if change == "8 bits" else 10)
    elif change == "shuffled":
        order = np.random.default_rng(0).permutation(count)
        points = {name: values[order] for name, values in points.items()}
    else:
        more = 1 if change in ("origin", "pit") else 200
        points = {name: np.r_[values, values[:more]] for name, values in points.items()}
        points["z"][count:] -= 60 if change == "pit" else 1.5
        points["withheld"] = (np.arange(count + more) >= count) & (change == "withheld")
        points["classification"][count:] = 7 if change == "noise" else 1
        for axis in "xyz" if change == "origin" else "":
            points[axis][count:] = 0
    tile = save(points, tmp_path / "changed.las", step=0.01)
    found = labelled(tile, confidence=True)
    assert np.array_equal(found.classification[:count], expected.classification[order])
    assert abs(found.confidence[:count] - expected.confidence[order]).mean() < 0.003


def test_a_tile_without_intensity_or_returns_is_labelled_by_shape(tmp_path):
    points = town(1)
    del points["intensity"], points["return_number"], points["number_of_returns"]
    with pytest.warns(UserWarning, match="it lacks intensity and returns"):
        found = labelled(save(points, tmp_path / "in.las"))
    assert np.mean(found.classification == points["classification"]) > 0.8


def test_scores_count_every_point_and_own_up_to_unknown_classes(tmp_path):
    points = town(1)
    truth = points["classification"]
    truth[:40], truth[40:50], truth[50:55] = 9, 0, 7
    truth[truth == TREE] = GROUND
    tile = save(points, tmp_path / "in.las")
    found = np.array(labelled(tile).classification)
    scores = lidar.evaluate(town_model(), tile, device="cpu", picture=tmp_path / "a.png")
    codes = [GROUND, TREE, BUILDING, 9]
    assert list(scores.classes) == codes
    assert scores.confusion == [[np.sum((truth == t) & (found == f)) for f in codes] for t in codes]

    is_true, is_found = truth == GROUND, (found == GROUND) & np.isin(truth, codes)
    hits = np.sum(is_true & is_found)
    assert scores.classes[GROUND] == {
        "points": is_true.sum(),
        "iou": hits / np.sum(is_true | is_found),
        "precision": hits / is_found.sum(),
        "recall": hits / is_true.sum(),
        "trained": True,
    }
    assert scores.classes[9] == {
        "points": 40,
        "iou": 0,
        "precision": None,
        "recall": 0,
        "trained": False,
    }
    assert scores.classes[TREE]["recall"] is None
    total = scores.classes[GROUND]["iou"] + scores.classes[BUILDING]["iou"]
    assert scores.miou == pytest.approx(total / 3)
    assert scores.as_dict()["miou_of_trained"] == pytest.approx(total / 2)
    assert scores.as_dict()["points_left_out"] == 15
    assert "never trained on" in next(line for line in str(scores).splitlines() if "water" in line)
    picture = np.array(Image.open(tmp_path / "a.png").convert("RGB"))
    assert 0.01 < np.mean((picture == (0xD6, 0x45, 0x3D)).all(-1)) < 0.2  # the roof's red


def test_scoring_can_merge_and_ignore(tmp_path):
    tile = save(points := town(1), tmp_path / "in.las")
    scores = lidar.evaluate(town_model(), tile, merge={TREE: 4}, ignore=[BUILDING], device="cpu")
    counts = {code: each["points"] for code, each in scores.classes.items() if each["points"]}
    assert counts == dict(zip([2, 4], np.bincount(points["classification"])[[2, 5]], strict=True))
    assert scores.classes[4]["trained"]
    assert scores.miou > 0.9
    with pytest.raises(ValueError, match="every class is ignored"):
        lidar.evaluate(town_model(), tile, ignore=[2, 5, 6], device="cpu")


@pytest.mark.parametrize("code", [0, 1])
def test_an_unlabelled_tile_is_not_scored(code, tmp_path):
    points = town(1, side=9)
    known = save(points, tmp_path / "known.las")
    points["classification"][:] = code
    points["classification"][0] = 7
    raw = save(points, tmp_path / "raw.las")
    with pytest.raises(ValueError, match=r"raw\.las: not classified"):
        lidar.evaluate(town_model(), raw, device="cpu")
    with pytest.warns(UserWarning, match=r"raw\.las: not classified"):
        both = lidar.evaluate(town_model(), tmp_path, device="cpu")
    assert both.as_dict() == lidar.evaluate(town_model(), known, device="cpu").as_dict()


def test_scoring_a_training_tile_says_so(tmp_path):
    with pytest.warns(UserWarning, match=r"renamed\.laz: trained on"):
        lidar.evaluate(town_model(), save(town(), tmp_path / "renamed.laz"), device="cpu")
